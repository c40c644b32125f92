"""A weighted mean with a 95% interval that allows for clusters, from sums that add up over shards."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import stdtrit

from pnn_dist.evaluate.noise import Noise
from pnn_dist.spec import Settings

EXACT, POOLED = 2**62, 2**16  # buckets for the clusters


class Interval(Settings):
    estimate: float
    low: float
    high: float

    def within(self, least: float, most: float) -> "Interval":
        return Interval(**{name: min(max(value, least), most) for name, value in self})


@dataclass(frozen=True)
class Totals:
    """The weight and the weighted sum in each cluster, for each way of clustering and each combination of ways.

    Clusters lie in buckets by their hash. Fewer buckets bound the memory, and the interval stays valid, as
    a union of independent clusters is a cluster too.
    """

    sums: dict[tuple[int, ...], csr_array]  # (2, buckets)

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray, groups: np.ndarray, buckets: int = EXACT) -> "Totals":
        """`groups` is (rows, ways of clustering)."""

        def summed(ways: tuple[int, ...]) -> csr_array:
            keys = reduce(lambda key, way: pd.util.hash_array(key) ^ way, groups.T[list(ways)].astype(np.uint64))
            places = np.repeat([0, 1], len(keys)), np.tile(keys % buckets, 2).astype(np.int64)
            return csr_array((np.r_[weight, weight * values].astype(float), places), shape=(2, buckets))

        ways = range(groups.shape[1])
        return cls({some: summed(some) for size in ways for some in combinations(ways, size + 1)})

    def __add__(self, other: "Totals") -> "Totals":
        return Totals({ways: sums + other.sums[ways] for ways, sums in self.sums.items()})

    def _by_cluster(self, ways: tuple[int, ...]) -> np.ndarray:
        sums = self.sums[ways]
        clusters, places = np.unique(sums.indices, return_inverse=True)
        return csr_array((sums.data, places, sums.indptr), shape=(2, len(clusters))).toarray()

    def interval(self, noise: Noise | None = None) -> Interval:
        """The weighted mean m, plus and minus t sqrt(V), where over G clusters g and with W the total weight

            V = G / (G - 1) sum_g (sum_(i in g) w_i (value_i - m) / W)^2.

        Several ways of clustering combine by inclusion and exclusion (Cameron, Gelbach and Miller, 2011), but never
        to less than the variance of any one.

        The t quantile has Satterthwaite's degrees of freedom, which are few when a few clusters or a few
        large inverse weights make up most of the variance. `noise` adds what the rows did not happen to show.
        """
        weight, total = self._by_cluster((0,)).sum(1)
        estimate = total / weight
        influence = {ways: [-estimate, 1] @ self._by_cluster(ways) / weight for ways in self.sums}
        widest = max((each for ways, each in influence.items() if len(ways) == 1), key=_variance)
        combined = -sum((-1) ** len(ways) * _variance(each) for ways, each in influence.items())
        variance, squares = max(combined, _variance(widest)), (widest / (np.abs(widest).max() or 1)) ** 2
        freedom = 2 * squares.sum() ** 2 / max(len(squares) * squares.var(), 1e-300)
        of_sum, gained = noise.moderated(variance * weight**2) if noise else (variance * weight**2, 0)
        quantile = stdtrit(max(min(len(widest) - 1, freedom + gained), 1), 0.975)
        half = (quantile * np.sqrt(of_sum) + (noise.extrapolation() if noise else 0)) / weight
        return Interval(estimate=estimate, low=estimate - half, high=estimate + half)


def _variance(influence: np.ndarray) -> float:
    return influence @ influence * len(influence) / max(len(influence) - 1, 1)
