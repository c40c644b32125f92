"""An outcome that is an amount, which models see as standard scores."""

from typing import ClassVar, Literal, Self

import numpy as np

from pnn_dist.data.outcomes.base import Outcome

TAIL_ROWS = 20  # clipped at each end, at most: enough to tame a Student's t with 1.5 degrees of freedom


def _without_tails(values: np.ndarray) -> tuple[float, float]:
    """The range of all but a few rows at each end. Where most rows are 0, the few are counted among the others."""
    median = np.median(values)
    others = np.sort(values[values != median])
    few = min(TAIL_ROWS, int(np.sqrt(len(others)) / 2))
    return min(others[few], median), max(others[-1 - few], median)


class Continuous(Outcome):
    kind: Literal["continuous"] = "continuous"
    is_probability: ClassVar[bool] = False

    @classmethod
    def of(cls, values: np.ndarray, *, clip_tails: bool) -> Self:
        """A tail counts as heavy if its few rows hold over half of the variance."""
        clipped = values.clip(*(bounds := _without_tails(values)))
        if clip_tails and 0 < clipped.var() < values.var() / 2:
            return cls(origin=clipped.mean(), unit=clipped.std(), bounds=bounds)
        return cls(origin=values.mean(), unit=values.std())

    def label(self, values: np.ndarray) -> np.ndarray:
        return self.scaled(values)

    def variance(self, expected: np.ndarray) -> np.ndarray:
        return np.ones_like(expected)
