"""From features and a cost matrix to a `Tree`: for the paper's Mirrored OCT and Optimal Policy Tree alike."""

import math
from dataclasses import dataclass

import numpy as np

from pnn_dist.rules.search import Leaf, Subtree, TreeSearch
from pnn_dist.rules.tree import Test, Tree

MAX_BINS = 65_000  # so that a bin's number fits in two bytes
TOLERANCE = 0.01  # of the cost of no tree at all, which is given up for a smaller one
LEAF_PRICES = (0, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1)  # likewise


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to, but not including, `high`."""
    for digits in range(-math.ceil(math.log10(max(abs(low), abs(high)))), 300):
        if low <= (near := round((low + high) / 2, digits)) < high:
            return near + 0.0
        if low == round(low, digits):
            break
    return low


@dataclass(frozen=True)
class Costs:
    codes: np.ndarray  # (rows, features), NaN if missing; a category is an integer from -1
    costs: np.ndarray  # (rows, options)

    def of(self, tree: Tree) -> float:
        return sum(self.costs[rows, leaf.ranking[0]].sum() for leaf, rows in tree.route(self.codes))


class TreeLearner:
    """Numbers are split at no more than `bins` quantiles, or with None between any two values.

    `counts` is (rows, k), and every leaf needs `least` of each of its columns. `features` limits the splits.
    """

    def __init__(
        self,
        data: Costs,
        categorical: np.ndarray,
        *,
        counts: np.ndarray | None = None,
        least: np.ndarray | int = 1,
        bins: int | None = None,
        features: np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        self.data, self.categorical = data, categorical
        self.features = np.arange(len(categorical)) if features is None else features
        counts = np.ones((len(data.codes), 1)) if counts is None else counts
        self.real = counts[:, 0] > 0
        binned = np.column_stack([self._binned(feature, bins or MAX_BINS) for feature in self.features.tolist()])
        self.search = TreeSearch(binned, categorical[self.features], data.costs, counts, np.atleast_1d(least), seed)

    def _binned(self, feature: int, bins: int) -> np.ndarray:
        codes = self.data.codes[:, feature]
        seen = codes[~np.isnan(codes)]
        if self.categorical[feature]:
            return np.nan_to_num(codes + 2).astype(int)
        tops = np.unique(seen)
        if len(tops) > bins:
            tops = np.unique(np.quantile(seen, np.arange(1, bins + 1) / bins, method="lower"))
        return np.where(np.isnan(codes), 0, 1 + np.searchsorted(tops, codes))

    def _named(self, tree: Subtree, rows: np.ndarray) -> Tree:
        """Missing values and categories that no row here has go with the larger side."""
        count = int(self.real[rows].sum())
        if isinstance(tree, Leaf):
            return Tree(rows=count, ranking=np.argsort(self.data.costs[rows].sum(0), kind="stable").tolist())
        feature = int(self.features[tree.feature])
        sides = self.search.sides(tree.feature, tree.goes_left, rows)
        children = (tree.left, tree.right)
        if np.isnan(self.data.codes[sides[0], feature]).all():
            sides, children = sides[::-1], children[::-1]
        left, right = (self.data.codes[side, feature] for side in sides)
        missing_left = np.isnan(left).any() or (not np.isnan(right).any() and len(left) > len(right))
        left, right = left[~np.isnan(left)], right[~np.isnan(right)]
        if not len(right):
            test = Test(feature=feature, missing_left=False)
        elif self.categorical[feature]:
            if len(left) > len(right):
                sides = sides[::-1]
                children = children[::-1]
                left = right
                missing_left = not missing_left
            test = Test(feature=feature, levels=np.unique(left).tolist(), missing_left=missing_left)
        else:
            test = Test(
                feature=feature, threshold=roundest(float(left.max()), float(right.min())), missing_left=missing_left
            )
        return Tree(rows=count, test=test, children=[self._named(*pair) for pair in zip(children, sides)])

    def fit(self, depth: int, restarts: int = 4) -> Tree:
        rows = np.arange(len(self.real))
        return self._named(self.search.pruned(self.search.solve(depth, restarts), rows, 0), rows)

    def select(self, validation: Costs, deepest: int, restarts: int) -> Tree:
        """Of every depth and pruning, the smallest tree that does about as well as any on the validation rows."""
        rows = np.arange(len(self.real))
        scale = self.search.leaf(rows).cost
        candidates = []
        for depth in range(1, deepest + 1):
            grown = self.search.solve(depth, restarts)
            for pruned in {
                each.leaves: each for each in (self.search.pruned(grown, rows, scale * p) for p in LEAF_PRICES)
            }.values():
                tree = self._named(pruned, rows)
                candidates.append((pruned.leaves, validation.of(tree), tree))
            if grown.cost <= TOLERANCE * scale:
                break
        spare = TOLERANCE * (validation.costs.sum(0).min() - validation.costs.min(1).sum())
        enough = min(cost for _, cost, _ in candidates) + spare
        return min((each for each in candidates if each[1] <= enough), key=lambda each: each[:2])[2]
