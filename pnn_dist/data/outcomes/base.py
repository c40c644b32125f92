"""What the models need to know about a kind of outcome."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np

from pnn_dist.spec import Settings


class Outcome(Settings):
    """The scale on which models see an outcome, (outcome - origin) / unit, and the likelihood that they fit."""

    is_probability: ClassVar[bool]
    """Whether a model predicts a chance, through a logistic link, and not a mean by least squares."""
    origin: float
    unit: float
    bounds: tuple[float, float] | None = None
    """The range to which a heavy tail is clipped in the rows that a policy learns from."""

    @classmethod
    @abstractmethod
    def of(cls, values: np.ndarray, *, clip_tails: bool) -> Self | None:
        """Fit the scale to these values, or return None if they are not of this kind."""

    @abstractmethod
    def label(self, values: np.ndarray) -> np.ndarray:
        """Return what a model is trained to predict for these outcomes."""

    @abstractmethod
    def variance(self, expected: np.ndarray) -> np.ndarray:
        """Return the variance of outcomes with these expected values, up to a common factor."""

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return (values - self.origin) / self.unit

    def restored(self, scaled: np.ndarray) -> np.ndarray:
        return scaled.astype(float) * self.unit + self.origin

    def clipped(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*self.bounds) if self.bounds else values
