"""The distil stage: the tree that imitates the network, and the features that drive it."""

from typing import Any

import numpy as np

from pnn_dist.bundle import Bundle
from pnn_dist.data.arrays import sampled
from pnn_dist.data.problem import Problem
from pnn_dist.engine.search import Material
from pnn_dist.engine.tasks import gather, submit
from pnn_dist.evaluate.importance import importance
from pnn_dist.policy.choice import Prices, adjusted
from pnn_dist.policy.lesson import penalised
from pnn_dist.rewards.table import Rewarded
from pnn_dist.rules.distil import fit_tree, mistakes
from pnn_dist.rules.tree import Tree
from pnn_dist.run import Stage

MIXED_UP_TO = 10_000  # rows, to which mixed ones make up a small table


def mirrored_tree(material: Material, bundle: Bundle, shadow_prices: list[float]) -> Tree:
    problem, real = material.problem, material.rows
    real = real[sampled(real.row, problem.spec.tree.rows / len(real))]
    rows = Rewarded.stacked([real, material.mixed[: max(0, MIXED_UP_TO - len(real))]])
    option = bundle.scores(rows.codes, rows.eligible).argmax(1)
    rewards = adjusted(
        penalised(rows.denoised, rows, problem),
        np.ones_like(rows.allowed),
        rows.support,
        Prices(options=shadow_prices),
    )
    costs = mistakes(option, rewards if problem.spec.rewards.denoise else None, len(problem.options))
    return fit_tree(rows, costs, np.arange(len(rows)) < len(real), problem, material.encoding)


def distil(rewards: Stage, problem: Problem, bundle: Bundle, shadow_prices: list[float]) -> dict[str, Any]:
    material = submit(Material.load, rewards, problem, bundle.encoding)
    tree, drivers = gather(
        [
            submit(mirrored_tree, material, bundle, shadow_prices),
            submit(lambda m: importance(bundle, m.rows), material),
        ]
    )
    return {"tree": tree, "importance": drivers}
