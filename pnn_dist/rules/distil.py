"""The tree that stands in for a network, and the one that is fitted to the rewards directly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pnn_dist.data.arrays import picked, sampled
from pnn_dist.policy.choice import adjusted
from pnn_dist.policy.data import PolicyData, penalised
from pnn_dist.policy.limits import Infeasible, broken_limits, calibrate
from pnn_dist.rewards.relevance import relevance
from pnn_dist.rewards.table import RewardTable
from pnn_dist.rules.learn import Costs, TreeLearner
from pnn_dist.rules.tree import Tree
from pnn_dist.spec import TreeSettings

MAX_FEATURES = 12  # the search takes time in their square
MIXED_UP_TO = 10_000  # rows, to which mixed ones make up a small table
SUPPORTED = 0.9  # the share of a leaf's eligible rows for which an option must have support


def mistakes(option: np.ndarray, rewards: np.ndarray | None, options: int) -> np.ndarray:
    """What departing from each row's `option` costs: its loss of reward, or without rewards 1, as in the paper."""
    departs = np.arange(options) != option[:, None]
    if rewards is None:
        return departs.astype(float)
    loss = picked(rewards, option)[:, None] - rewards
    return departs * loss.clip(0.05 * np.abs(loss).mean() + 1e-12)


def _fit_tree(
    rows: RewardTable, costs: np.ndarray, real: np.ndarray, data: PolicyData, settings: TreeSettings, seed: int
) -> Tree:
    """Depth and pruning are picked on the validation rows. Only `real` rows count towards a leaf's size."""
    encoding, training = data.encoding, rows.training()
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
        seed=seed,
    )
    tree = learner.select(Costs(rows.codes[~training], costs[~training]), settings.depth, settings.restarts)
    return _within_limits(tree, rows[real], costs[real], data)


def _within_limits(tree: Tree, rows: RewardTable, costs: np.ndarray, data: PolicyData) -> Tree:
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
    by_leaf = replace(rows, allowed=rows.eligible, support=support[leaf_of])
    for attempt in (data.limits, data.limits.without_targets()):  # whole leaves may be too coarse for an allocation
        try:
            merits = adjusted(merits, np.ones_like(merits, bool), support, calibrate(merits[leaf_of], by_leaf, attempt))
            break
        except Infeasible:
            continue
    return tree.ranked(iter(np.argsort(-merits, kind="stable").tolist()), whole=data.has_eligibility_rules)


@dataclass(frozen=True)
class Distiller:
    data: PolicyData
    settings: TreeSettings
    seed: int

    def _rows(self) -> tuple[RewardTable, np.ndarray]:
        """The rows that a tree learns from, and which of them are real."""
        real = self.data.rows[sampled(self.data.rows.row, self.settings.rows / len(self.data.rows))]
        rows = RewardTable.stacked([real, self.data.mixed[: max(0, MIXED_UP_TO - len(real))]])
        return rows, np.arange(len(rows)) < len(real)

    def mirrored_tree(self, scores: Callable[[np.ndarray, np.ndarray], np.ndarray], prices: Sequence[float]) -> Tree:
        """The paper's Mirrored OCT, which imitates the network whose `scores` take codes and eligible options."""
        rows, real = self._rows()
        option = scores(rows.codes, rows.eligible).argmax(1)
        rewards = penalised(rows.denoised, rows, self.data.change_penalty) - prices
        # Only with mixed rows are the rewards denoised, and learnt by the network from these very features.
        costs = mistakes(option, rewards if len(self.data.mixed) else None, len(prices))
        return _fit_tree(rows, costs, real, self.data, self.settings, self.seed)

    def policy_tree(self) -> Tree:
        """The Optimal Policy Tree of Amram, Dunn and Zhuo (2022), which maximises the rewards and needs no network."""
        rows, real = self._rows()
        costs = -penalised(rows.denoised, rows, self.data.change_penalty)
        return _fit_tree(rows, costs, real, self.data, self.settings, self.seed)

    def broken_limits(self, tree: Tree) -> list[str]:
        """The names of the limits that the tree breaks, as whole leaves may be too coarse for one."""
        rows, real = self._rows()
        option = tree.scores(rows.codes[real], rows.eligible[real]).argmax(1)
        return broken_limits(option, rows[real], self.data.limits)
