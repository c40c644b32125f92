"""A weighted mean with a 95% interval that allows for clusters."""

from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from pnn_dist.spec import Model


class Interval(Model):
    estimate: float
    low: float
    high: float


def _totals(influence: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of each cluster. Rows are in one if they agree in every column of `groups`."""
    cluster = np.zeros(len(groups), int)
    for column in groups.T:
        levels, codes = np.unique(column, return_inverse=True)
        cluster = np.unique(cluster * len(levels) + codes, return_inverse=True)[1]
    return np.bincount(cluster, influence)


def _variance(totals: np.ndarray) -> float:
    return totals @ totals * len(totals) / max(len(totals) - 1, 1)


def mean_interval(values: np.ndarray, weight: np.ndarray, groups: np.ndarray) -> Interval:
    """`groups` is (rows, ways of clustering).

    Several ways combine by inclusion and exclusion (Cameron, Gelbach and Miller, 2011), and never to less
    than any one alone. The t quantile has Satterthwaite's degrees of freedom, which are few when a few
    clusters or a few large inverse weights make up most of the variance.
    """
    estimate = np.average(values, weights=weight)
    influence = weight * (values - estimate) / weight.sum()
    ways = range(groups.shape[1])
    alone = [_totals(influence, groups[:, [way]]) for way in ways]
    overlaps = sum(
        (-1) ** size * _variance(_totals(influence, groups[:, some]))
        for size in range(2, len(ways) + 1)
        for some in combinations(ways, size)
    )
    widest = max(alone, key=_variance)
    variance = max(sum(map(_variance, alone)) - overlaps, _variance(widest))
    if variance == 0:
        return Interval(estimate=estimate, low=estimate, high=estimate)
    squares = widest**2 / variance
    freedom = min(len(widest) - 1, 2 * squares.sum() ** 2 / max(len(squares) * squares.var(), 1e-300))
    half = stdtrit(max(freedom, 1), 0.975) * np.sqrt(variance)
    return Interval(estimate=estimate, low=estimate - half, high=estimate + half)
