"""Random allocation at the same spend: the baseline that tells what targeting adds under a budget or a capacity."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.evaluate.value import EvaluatedRows, Gain

ROUNDS = 50  # of iterative proportional fitting, which converges geometrically


def _chances(odds: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    weights = np.where(allowed, odds + 1e-12, 0)
    return weights / weights.sum(1, keepdims=True)


@dataclass(frozen=True)
class RandomAllocation:
    """Each row draws one of its allowed options, such that every option gets the share that a policy gives it."""

    odds: np.ndarray
    means: np.ndarray
    """Each option's mean reward."""

    @classmethod
    def matching(cls, option: np.ndarray, scored: EvaluatedRows) -> "RandomAllocation":
        """The odds are found by iterative proportional fitting."""
        odds = wanted = scored.by_option(option, scored.weight)
        for _ in range(ROUNDS):
            odds = odds * wanted / (scored.weight @ _chances(odds, scored.allowed)).clip(1e-12)
            odds /= odds.sum()
        return cls(odds, np.average(scored.rewards, axis=0, weights=scored.weight))

    def gain(self, option: np.ndarray, scored: EvaluatedRows, buckets: int) -> Gain:
        """With equal shares the options' means cancel, so they are left out and their spread widens no interval."""
        contrast = scored.indicators(option) - _chances(self.odds, scored.allowed)
        return scored.contrast(contrast, contrast @ self.means, buckets)
