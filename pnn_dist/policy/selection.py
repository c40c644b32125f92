"""Choosing what ships: the search's best network, or the best single option for everyone."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.policy.data import PolicyData
from pnn_dist.policy.network import Network, PiecewiseLinearEncoding
from pnn_dist.policy.plan import Plan
from pnn_dist.policy.results import TrialResult
from pnn_dist.rewards.table import RewardTable
from pnn_dist.spec import Settings

EVIDENCE = 1.645  # standard errors: where effects do not vary, one fit in twenty would still ship a network
LONGER = 3  # times the steps of a trial, for the final networks, as denoised rewards hold no noise to overfit


class Selection(Settings):
    winner: Literal["network", "single_option"]
    validation_values: dict[str, float | None]
    """The network and the single option each have a value, which is None if it breaks the limits."""
    plan: Plan
    """The best network's settings."""
    single: list[float]
    """Scores that give everyone the best single option."""


class Unexplored(Settings):
    """The share of rows for which the reward model favours a masked arm, and the mean gain that it expects there."""

    share: float
    gain: float


def single_option_ranks(data: PolicyData) -> np.ndarray:
    """Scores that give everyone the best single option that the limits admit, or where it is masked the next."""
    rows, limits, count = data.rows, data.limits, data.rows.allowed.shape[1]
    fallback = np.average(rows.denoised, axis=0, weights=rows.weight).argsort().argsort()
    merits = []
    for first in np.eye(count):
        option = np.where(rows.allowed, fallback + count * first, -1).argmax(1)
        admitted = not (limits.excess(option, rows.weight) > 0)[~limits.is_target].any()
        mostly_given = first[option].mean() >= 0.5
        merits.append((admitted, mostly_given, np.average(picked(rows.denoised, option), weights=rows.weight)))
    return (fallback + count * np.eye(count)[merits.index(max(merits))]).astype(float)


def _is_unconstrained(ranks: np.ndarray, data: PolicyData) -> bool:
    """Whether the limits admit the best option of all for everyone, so that only varying effects call for a network."""
    if data.limits.is_target.any() or data.limits.max_changed is not None or data.change_penalty:
        return False
    return bool(ranks.argmax() == np.average(data.rows.denoised, axis=0, weights=data.rows.weight).argmax())


def select(
    data: PolicyData, input_layer: PiecewiseLinearEncoding, best: TrialResult, heterogeneity: float | None
) -> Selection:
    """Choose the best trial, unless one option does as well or `heterogeneity` does not show that the effects vary."""
    ranks = single_option_ranks(data)
    values = {"network": best.value, "single_option": data.validation_value(Network.constant(input_layer, ranks))}
    unproven = heterogeneity is not None and heterogeneity < EVIDENCE and _is_unconstrained(ranks, data)
    steps = LONGER * best.plan.steps if len(data.mixed) else best.best_steps[best.member]
    return Selection(
        winner="single_option" if unproven or values["single_option"] >= best.value > -math.inf else "network",
        validation_values={name: value if value > -math.inf else None for name, value in values.items()},
        plan=best.plan.model_copy(update={"members": [best.plan.members[best.member]], "steps": steps}),
        single=ranks.tolist(),
    )


def unexplored(rows: RewardTable, labels: Sequence[str]) -> dict[str, Unexplored]:
    """What the reward model expects of each masked arm that it favours for some rows."""
    best = np.where(rows.allowed, rows.denoised, -np.inf).max(1, keepdims=True)
    gains = np.where(rows.eligible & ~rows.allowed, rows.denoised - best, 0)
    favoured = rows.weight[:, None] * ((gains > 0) & (gains == gains.max(1, keepdims=True)))
    return {
        label: Unexplored(share=weight.sum() / rows.weight.sum(), gain=np.average(gain, weights=weight))
        for label, weight, gain in zip(labels, favoured.T, gains.T)
        if weight.any()
    }
