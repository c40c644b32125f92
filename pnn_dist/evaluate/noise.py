"""What an interval must allow for beyond the spread that the rows happen to show.

With a rare outcome or weak overlap, a few events or a few large weights make up an estimate's variance. A sample that
misses them looks precise. The fitted models say how much variance to expect, whether or not those rows were drawn.
"""

from dataclasses import astuple, dataclass

import numpy as np

PRIOR_FREEDOM = 50  # the degrees of freedom that the expected variance counts for
# Each option's residual variance is shrunk towards the pooled one, with the weight of this many rows.
PRIOR_ROWS = 10
UNSEEN_EVENTS = 2  # large residuals that an option's rows may lack by chance, as a small arm may lack any event


@dataclass(frozen=True)
class Noise:
    """Sums over rows, which add up over shards. The arrays have an entry for each option.

    A row's estimate holds its residual r, times a factor a that depends on the option that it got. The model
    gives that option the propensity e, and r a variance in proportion to v.
    """

    observed: float  # sum of (a r)^2
    second: np.ndarray  # sum of e a^2 v
    fourth: np.ndarray  # sum of e a^4 v
    rows: np.ndarray
    squares: np.ndarray  # sum of r^2
    modelled: np.ndarray  # sum of v
    quartics: float  # sum of r^4
    unchecked: float  # the part of the estimate, in units of r, that no weighted residual corrects

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other))))

    def moderated(self, variance: float) -> tuple[float, float]:
        """The variance of a sum, moved towards the expected one, and the degrees of freedom gained (Smyth, 2004).

        The expected variance has the weight p / (p + f), where f is the degrees of freedom that the observed
        variance is expected to have. With many informative rows f is large, and nothing changes.
        """
        squares, modelled = self.squares.sum(), self.modelled.sum()
        if not squares or not self.second.any():
            return variance, 0
        prior, tail = PRIOR_ROWS / self.rows.sum(), self.quartics / squares
        least = np.minimum(UNSEEN_EVENTS * tail, squares * self.rows / self.rows.sum())
        scale = (np.maximum(self.squares, least) + prior * squares) / (self.modelled + prior * modelled)
        expected = scale @ self.second
        freedom = min(PRIOR_FREEDOM, 2 * squares / tail)  # the residual variance is itself unsure if a few rows make it
        weight = freedom / (freedom + 2 * expected**2 / (tail * scale @ self.fourth))
        moderated = variance + weight * (expected - min(self.observed, variance))
        return moderated, freedom * min(1, expected / moderated)

    def extrapolation(self) -> float:
        """The error of a sum if the outcome model is off by one residual deviation wherever it is unchecked."""
        return self.unchecked * np.sqrt(self.squares.sum() / self.rows.sum())
