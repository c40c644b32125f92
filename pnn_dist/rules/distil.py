"""The tree that stands in for a network, and the one that is fitted to the rewards directly."""

from dataclasses import replace

import numpy as np

from pnn_dist.data.problem import Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy.choice import adjusted, picked
from pnn_dist.policy.limits import Infeasible, Limits, calibrate
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.table import Rewarded
from pnn_dist.rules.learn import Costs, TreeLearner
from pnn_dist.rules.tree import Tree

MAX_FEATURES = 12
SUPPORTED = 0.9  # the share of a leaf's eligible rows for which an option must have support


def mistakes(option: np.ndarray, rewards: np.ndarray | None, options: int) -> np.ndarray:
    """What departing from each row's `option` costs: its loss of reward, or without rewards 1, as in the paper."""
    departs = np.arange(options) != option[:, None]
    if rewards is None:
        return departs.astype(float)
    loss = picked(rewards, option)[:, None] - rewards
    return departs * loss.clip(0.05 * np.abs(loss).mean() + 1e-12)


def fit_tree(rows: Rewarded, costs: np.ndarray, real: np.ndarray, problem: Problem, encoding: Encoding) -> Tree:
    """Depth and pruning are picked on the validation rows. Only `real` rows count towards a leaf's size."""
    settings, training = problem.spec.tree, rows.training()
    costs = costs - costs.min(1, keepdims=True)
    # An ineligible row falls back to another option, whereas a leaf must not rest on one without support.
    costs = np.where(
        rows.allowed,
        costs,
        np.where(rows.eligible, costs.max(1, keepdims=True) + costs.mean(), costs.mean(1, keepdims=True)),
    )
    costs = costs * rows.weight[:, None]
    counts, least = real[:, None], [settings.min_leaf]
    if settings.min_arm:
        logged = np.unique(rows.option[rows.option >= 0])
        counts = np.column_stack([real, real[:, None] & (rows.option[:, None] == logged)])
        least += [settings.min_arm] * len(logged)
    merit = np.zeros(len(encoding.features))
    np.add.at(merit, encoding.owners, relevance(encoding.inputs(rows.codes[training]), costs[training]) ** 4)
    learner = TreeLearner(
        Costs(rows.codes[training], costs[training]),
        encoding.categorical,
        counts=counts[training].astype(float),
        least=np.array(least),
        bins=settings.bins,
        features=np.sort(np.argsort(-merit, kind="stable")[: min(MAX_FEATURES, max(1, (merit > 0).sum()))]),
        seed=problem.spec.seed,
    )
    tree = learner.select(Costs(rows.codes[~training], costs[~training]), settings.depth, settings.restarts)
    return _within_limits(tree, rows[real], costs[real], problem)


def _within_limits(tree: Tree, rows: Rewarded, costs: np.ndarray, problem: Problem) -> Tree:
    """Rank each leaf's options: those with support first, and at the prices that keep the tree within its limits."""
    routes = list(tree.route(rows.codes))
    merits, support = np.zeros((2, len(routes), costs.shape[1]))
    leaf_of = np.zeros(len(rows), int)
    for at, (leaf, reached) in enumerate(routes):
        leaf_of[reached] = at
        gaps = np.sort(costs[reached].sum(0)) / (rows.weight[reached].sum() or 1)
        merits[at, leaf.ranking] = -gaps - 1e-9 * np.arange(len(gaps))
        support[at] = rows.weight[reached] @ (rows.option[reached, None] == np.arange(len(gaps)))
        support[at] /= rows.weight[reached].sum() or 1
        lacking = rows.allowed[reached].sum(0) < SUPPORTED * rows.eligible[reached].sum(0)
        merits[at] -= 1e3 * (costs.mean() + 1e-9) * lacking
    limits = Limits.of(problem.spec.control, problem.options)
    by_leaf = replace(rows, allowed=rows.eligible, support=support[leaf_of])
    for attempt in (limits, limits.without_targets()):  # whole leaves may be too coarse for an allocation
        try:
            merits = adjusted(merits, np.ones_like(merits, bool), support, calibrate(merits[leaf_of], by_leaf, attempt))
            break
        except Infeasible:
            continue
    return tree.ranked(iter(np.argsort(-merits, kind="stable").tolist()), whole=bool(problem.spec.control.eligible))
