"""The best tree of depth 1 or 2 on binned features, compiled with numba.

`bins` is (rows, features), and bin 0 is a missing value. `stats` is (rows, channels): first the cost of
each of the `options`, which is never negative, and then counts, of which a leaf needs `least`.
A histogram is the sum of `stats` by (feature, bin). A split is a feature and the bins that go left.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

GRAY_LEVELS = 8  # up to this many categories, every set of them is tried at the root of two levels


class Shape(NamedTuple):
    sizes: np.ndarray  # (features,) bins
    unordered: np.ndarray  # (features,) true for categories
    options: int
    least: np.ndarray


@njit(cache=True, fastmath=True)
def add_rows(histogram: np.ndarray, bins: np.ndarray, stats: np.ndarray, rows: np.ndarray, sign: float) -> None:
    for row in rows:
        for feature in range(bins.shape[1]):
            at = bins[row, feature]
            for channel in range(stats.shape[1]):
                histogram[feature, at, channel] += sign * stats[row, channel]


@njit(cache=True, inline="always")
def _two_leaves(left: np.ndarray, total: np.ndarray, options: int) -> float:
    best_left, best_right = left[0], total[0] - left[0]
    for option in range(1, options):
        best_left = min(best_left, left[option])
        best_right = min(best_right, total[option] - left[option])
    return best_left + best_right


@njit(cache=True, inline="always")
def _large_enough(left: np.ndarray, total: np.ndarray, shape: Shape) -> bool:
    for at in range(len(shape.least)):
        count = left[shape.options + at]
        if min(count, total[shape.options + at] - count) < shape.least[at]:
            return False
    return True


@njit(cache=True, fastmath=True)
def best_stump(histogram: np.ndarray, shape: Shape) -> tuple[float, float, int, int, int]:
    """The least cost with one split or none, the same without `least`, and the feature (or -1) with two numbers.

    For a number they are the last bin that goes left, and whether missing values do. For categories they
    are the options of the two leaves: each category goes to the one that costs it less.
    """
    channels, options = histogram.shape[2], shape.options
    total, left = np.zeros(channels), np.zeros(channels)
    for at in range(shape.sizes[0]):
        for channel in range(channels):
            total[channel] += histogram[0, at, channel]
    best = relaxed = _two_leaves(left, total, options)
    found = (-1, 0, 0)
    for feature in range(len(shape.sizes)):
        if shape.unordered[feature]:
            for first in range(options):
                for second in range(first):
                    left.fill(0)
                    for at in range(shape.sizes[feature]):
                        if histogram[feature, at, first] < histogram[feature, at, second] - 1e-9:
                            for channel in range(channels):
                                left[channel] += histogram[feature, at, channel]
                    cost = _two_leaves(left, total, options)
                    relaxed = min(relaxed, cost)
                    if cost < best - 1e-9 and _large_enough(left, total, shape):
                        best, found = cost, (feature, first, second)
            continue
        for missing_left in range(1 + (histogram[feature, 0, options] > 0.5)):
            left.fill(0)
            for at in range(1 - missing_left, shape.sizes[feature]):
                if histogram[feature, at, options] < 0.5:
                    continue
                for channel in range(channels):
                    left[channel] += histogram[feature, at, channel]
                cost = _two_leaves(left, total, options)
                if cost < best - 1e-9:
                    relaxed = min(relaxed, cost)
                    if _large_enough(left, total, shape):
                        best, found = cost, (feature, at, missing_left)
    return best, relaxed, found[0], found[1], found[2]


@njit(cache=True, fastmath=True)
def best_root(
    bins: np.ndarray,
    stats: np.ndarray,
    shape: Shape,
    whole: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    toggles: np.ndarray,
    best: float,
) -> tuple[float, int]:
    """Move bins of one feature from side to side as `toggles` lists them, with the best stump on each side.

    Returns the least cost under `best` and the number of toggles that gives it, or 0. `order[starts[b]:]`
    are the rows of bin b. Moving a row changes the cost by at most its dearest option, so after a poor split
    the next ones need no look until enough rows have moved (the similarity bound of Demirovic et al., 2022).
    """
    left, right = np.zeros_like(whole), whole.copy()
    is_left = np.zeros(len(starts), np.bool_)
    sums = np.zeros(stats.shape[1])
    total = np.zeros(stats.shape[1])
    for row in order:
        for channel in range(stats.shape[1]):
            total[channel] += stats[row, channel]
    flat_left, flat_right, flat_whole = left.ravel(), right.ravel(), whole.ravel()
    found, floor = 0, 0.0
    for done, at in enumerate(toggles):
        rows, sign = order[starts[at] : starts[at + 1]], -1.0 if is_left[at] else 1.0
        is_left[at] = not is_left[at]
        add_rows(left, bins, stats, rows, sign)
        for row in rows:
            dearest = 0.0
            for channel in range(stats.shape[1]):
                sums[channel] += sign * stats[row, channel]
                dearest = max(dearest, stats[row, channel] * (channel < shape.options))
            floor -= dearest
        if floor < best - 1e-9 and _large_enough(sums, total, shape):
            for cell in range(len(flat_whole)):
                flat_right[cell] = flat_whole[cell] - flat_left[cell]
            one, other = best_stump(left, shape), best_stump(right, shape)
            floor = one[1] + other[1]
            if one[0] + other[0] < best - 1e-9:
                best, found = one[0] + other[0], done + 1
    return best, found
