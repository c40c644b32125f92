"""An outcome with two values, which models see as 0 and 1."""

from typing import ClassVar, Literal, Self

import numpy as np

from pnn_dist.data.outcomes.base import Outcome


class Binary(Outcome):
    kind: Literal["binary"] = "binary"
    is_probability: ClassVar[bool] = True

    @classmethod
    def of(cls, values: np.ndarray, *, clip_tails: bool) -> Self | None:
        low, high = values.min(), values.max()
        return cls(origin=low, unit=high - low) if ((values == low) | (values == high)).all() else None

    def label(self, values: np.ndarray) -> np.ndarray:
        return self.scaled(values).round().clip(0, 1)

    def variance(self, expected: np.ndarray) -> np.ndarray:
        chance = self.scaled(expected)
        return (chance * (1 - chance)).clip(1e-9)
