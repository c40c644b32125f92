"""The distil stage: the tree that imitates the network, and the features that drive it."""

from typing import Any

import numpy as np

from pnn_dist.bundle import Bundle
from pnn_dist.data.arrays import sampled
from pnn_dist.data.problem import Problem
from pnn_dist.engine.rewards import load_material
from pnn_dist.engine.tasks import call, gather, submit
from pnn_dist.evaluate.importance import importance
from pnn_dist.policy.lesson import penalised
from pnn_dist.policy.limits import Limits, broken_limits
from pnn_dist.policy.material import Material
from pnn_dist.rewards.table import Rewarded
from pnn_dist.rules.distil import fit_tree, mistakes
from pnn_dist.rules.tree import Tree
from pnn_dist.run import Stage

MIXED_UP_TO = 10_000  # rows, to which mixed ones make up a small table


def _rows(material: Material) -> tuple[Rewarded, np.ndarray]:
    """What a tree learns from, and which of it is real."""
    real = material.rows[sampled(material.rows.row, material.problem.spec.tree.rows / len(material.rows))]
    rows = Rewarded.stacked([real, material.mixed[: max(0, MIXED_UP_TO - len(real))]])
    return rows, np.arange(len(rows)) < len(real)


def mirrored_tree(material: Material, bundle: Bundle, found: dict[str, Any]) -> Tree:
    """The paper's Mirrored OCT. `found` is the search's result."""
    problem, (rows, real) = material.problem, _rows(material)
    option = bundle.scores(rows.codes, rows.eligible, "network").argmax(1)
    rewards = penalised(rows.denoised, rows, problem) - list(found["shadow_prices"].values())
    # Only the mixed rows come with denoised rewards that the network has learnt from these very features.
    costs = mistakes(option, rewards if len(material.mixed) else None, len(problem.options))
    return fit_tree(rows, costs, real, problem, material.encoding)


def policy_tree(material: Material) -> Tree:
    """The Optimal Policy Tree of Amram, Dunn and Zhuo (2022), which needs no network."""
    rows, real = _rows(material)
    return fit_tree(rows, -penalised(rows.denoised, rows, material.problem), real, material.problem, material.encoding)


def _broken_limits(material: Material, tree: Tree) -> list[str]:
    """Whole leaves may be too coarse to keep to a limit."""
    problem, (rows, real) = material.problem, _rows(material)
    option = tree.scores(rows.codes[real], rows.eligible[real]).argmax(1)
    return broken_limits(option, rows[real], Limits.of(problem.spec.control, problem.options))


def distil(_: str, rewards: Stage, problem: Problem, bundle: Bundle, found: dict[str, Any]) -> dict[str, Any]:
    material = load_material(rewards, problem, bundle.encoding)
    tree, drivers = gather(
        [submit(mirrored_tree, material, bundle, found), submit(lambda each: importance(bundle, each.rows), material)]
    )
    return {"card": {"tree": tree, "tree_breaks": call(_broken_limits, material, tree)}, "importance": drivers}
