"""The settings that a search tries, and the rungs of its successive halving."""

import math
from collections.abc import Mapping

import numpy as np

from pnn_dist.policy.plan import Member, Plan
from pnn_dist.spec import Search

SURVIVING = 3  # one trial in this many goes on to the next rung, with this many times the steps
RUNGS = 2


def candidate(number: int, search: Search, seed: int) -> Plan:
    """A trial depends only on its number, so a longer search starts with the trials of a shorter one."""
    rng, space = np.random.default_rng([seed, number]), search.space
    shape = {name: rng.choice(getattr(space, name)).item() for name in ("depth", "width", "batch_size", "dropout")}
    ranges = np.log([space.learning_rate, space.weight_decay])
    centre = rng.uniform(*ranges.T)
    neighbours = np.exp(
        (centre + rng.uniform(-1, 1, (search.stack, 2)) * [0.5, 1.5]).clip(ranges.min(1), ranges.max(1))
    )
    members = [Member(learning_rate=rate, weight_decay=decay, seed=rng.integers(2**31)) for rate, decay in neighbours]
    return Plan(**shape, members=members, steps=search.steps, soft=search.objective == "soft", seed=rng.integers(2**31))


def at_rung(plan: Plan, rung: int) -> Plan:
    """Each rung trains afresh under its own schedule."""
    return plan.model_copy(update={"steps": max(1, plan.steps // SURVIVING ** (RUNGS - 1 - rung))})


def survivors(values: Mapping[int, float]) -> list[int]:
    """Of a finished rung. Ties go to the earlier trial, so the order in which they reported is immaterial."""
    return sorted(sorted(values, key=lambda number: (-values[number], number))[: math.ceil(len(values) / SURVIVING)])


def for_refit(winner: Plan, members: int, seed: int) -> Plan:
    """The settings of the winner's one member, under new seeds."""
    first, *seeds = np.random.default_rng(seed).integers(2**31, size=members + 1).tolist()
    return winner.model_copy(
        update={"members": [winner.members[0].model_copy(update={"seed": each}) for each in seeds], "seed": first}
    )
