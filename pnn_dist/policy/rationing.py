"""Holding one file of cases to a model's budget and capacities, without holding the file in memory.

The model's prices meet the limits on cases like those it learnt from. A file of other cases may need higher ones.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrik

from pnn_dist.data.arrays import sampled
from pnn_dist.data.split import uniform
from pnn_dist.policy.limits import Infeasible, Limits, shadow_prices

BY_CHANCE = 0.99  # the quantile of the binomial count up to which a capacity may be exceeded
SAMPLE_CELLS = 1_000_000  # of the scores that set the prices
JITTER = 2e-3  # in logits: enough for a price to divide rows that tie, and too little to reorder others
ROUNDS = 12  # each of which is one pass over the scores

Scores = Callable[[], Iterable[np.ndarray]]  # each call goes through the file's (rows, options) scores, piece by piece


@dataclass(frozen=True)
class Usage:
    """What the prescriptions for one file use of one limit, in total."""

    name: str
    used: float
    limit: float


@dataclass(frozen=True)
class Rationing:
    limits: Limits
    counts: np.ndarray
    """Of the rows that get each option."""
    prices: np.ndarray | None = None
    """What is taken off each option's scores, if the model's own choices would break a limit."""

    @property
    def totals(self) -> np.ndarray:
        """Each limit for the whole file. A file of fewer rows than the budget's cases may spend all of the budget."""
        return self.limits.bound * np.maximum(self.counts.sum(), self.limits.cases)

    @property
    def usage(self) -> list[Usage]:
        return list(map(Usage, self.limits.names, (self.limits.usage @ self.counts).tolist(), self.totals.tolist()))

    def broken(self) -> np.ndarray:
        """Which budgets are overspent, and which capacities are exceeded by more than chance explains."""
        limits, rows = self.limits, self.counts.sum()
        by_chance = np.ceil(bdtrik(BY_CHANCE, rows, limits.bound.clip(1e-9, 1 - 1e-9))).clip(1) * (limits.bound > 0)
        most = np.where(limits.cases > 0, self.totals, np.maximum(by_chance, self.totals))
        return ~limits.is_target & (limits.usage @ self.counts > most * (1 + 1e-12))

    def options(self, scores: np.ndarray, first_row: int) -> np.ndarray:
        return (scores if self.prices is None else _jittered(scores, first_row) - self.prices).argmax(1)

    def counted(self, scores: Scores) -> "Rationing":
        counts = np.zeros(self.limits.usage.shape[1], int)
        for piece in scores():
            counts += np.bincount(self.options(piece, counts.sum()), minlength=len(counts))
        return replace(self, counts=counts)


def _jittered(scores: np.ndarray, first_row: int) -> np.ndarray:
    cells = first_row * scores.shape[1] + np.arange(scores.size)
    return scores + JITTER * uniform(cells, 0).reshape(scores.shape)


def _sample(scores: Scores, share: float) -> np.ndarray:
    pieces, rows = [], 0
    for piece in scores():
        pieces.append(_jittered(piece, rows)[sampled(rows + np.arange(len(piece)), share)])
        rows += len(piece)
    return np.vstack(pieces)


def ration(scores: Scores, limits: Limits) -> Rationing:
    """Keep the model's choices if they meet the limits. Otherwise raise the prices until they do.

    Prices are set on a sample and checked on every row. Any excess is subtracted from the next target.
    """
    found = Rationing(limits, np.zeros(0)).counted(scores)
    if not found.broken().any():
        return found
    rows = found.counts.sum()
    sample, aim = _sample(scores, SAMPLE_CELLS / len(found.counts) / rows), found.totals
    for attempt in range(ROUNDS):
        try:
            prices = shadow_prices(sample, np.ones(len(sample)), replace(limits, bound=aim / rows).without_targets())
        except Infeasible:
            break
        found = replace(found, prices=prices).counted(scores)
        if not found.broken().any():
            return found
        aim = aim - 1.5**attempt * found.broken() * (limits.usage @ found.counts - found.totals)
    raise Infeasible(
        f"No prescriptions for these {rows:,} rows keep to the {limits.names[found.broken().argmax()]}, "
        "given the options that are open to each. Give fewer rows, or fit again with looser limits."
    )
