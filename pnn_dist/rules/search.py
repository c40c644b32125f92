"""A tree of least total cost over a (rows, options) cost matrix.

It is exact to depth 2. A deeper tree comes from local search with restarts, after Bertsimas and Dunn
(2017): each split in turn is made the best one for the subtrees under it, or gives way to one of them,
and the last two levels are solved exactly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pnn_dist.rules import splits

EPSILON = 1e-7
WIDE, PROMISING = 20, 12  # with more features than the first, a subtree's last two levels start from only the second


@dataclass(frozen=True)
class Leaf:
    cost: float
    option: int
    leaves: int = 1


@dataclass(frozen=True)
class Branch:
    feature: int
    goes_left: np.ndarray  # by bin
    left: "Subtree"
    right: "Subtree"

    @property
    def cost(self) -> float:
        return self.left.cost + self.right.cost

    @property
    def leaves(self) -> int:
        return self.left.leaves + self.right.leaves


Subtree = Leaf | Branch


def _cheapest(*trees: Subtree) -> Subtree:
    return min(trees, key=lambda tree: tree.cost + EPSILON * tree.leaves)


class TreeSearch:
    """`bins` is (rows, features) with 0 for a missing value. Every leaf needs `least` of each column of `counts`."""

    def __init__(
        self,
        bins: np.ndarray,
        unordered: np.ndarray,
        costs: np.ndarray,
        counts: np.ndarray,
        least: np.ndarray,
        seed: int = 0,
    ) -> None:
        costs = costs - costs.min(1, keepdims=True)
        self.costs = costs / (costs.mean() or 1)
        self.bins = np.ascontiguousarray(bins, np.uint16)
        self.columns = np.ascontiguousarray(bins.T, np.uint16)
        # The first count is of all rows, and tells an empty bin. Any other that repeats it is merged into it.
        distinct = ~(counts == 1).all(0)
        self.stats = np.column_stack([self.costs, np.ones(len(bins)), counts[:, distinct]])
        least = np.r_[least[~distinct].max(initial=1), least[distinct]] - 0.5
        self.shape = splits.Shape(bins.max(0).astype(np.int64) + 1, unordered, costs.shape[1], least)
        self.rng = np.random.default_rng(seed)
        self._solved: dict[int, Subtree] = {}

    def solve(self, depth: int, restarts: int = 1) -> Subtree:
        rows = np.arange(len(self.bins))
        return self._restart(
            self._polish(self._grow(rows, depth, randomly=False), rows, depth), rows, depth, restarts - 1
        )

    def sides(self, feature: int, goes_left: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        left = goes_left[self.columns[feature][rows]]
        return rows[left], rows[~left]

    def _histogram(self, rows: np.ndarray, stats: np.ndarray) -> np.ndarray:
        histogram = np.zeros((len(self.columns), self.shape.sizes.max(), stats.shape[1]))
        splits.add_rows(histogram, self.bins, stats, rows, 1.0)
        return histogram

    def leaf(self, rows: np.ndarray) -> Leaf:
        totals = self.costs.take(rows, 0).sum(0)
        return Leaf(totals.min(), int(totals.argmin()))

    def _large_enough(self, rows: np.ndarray) -> bool:
        if len(self.shape.least) == 1:
            return len(rows) >= self.shape.least[0]
        return bool((self.stats[rows, self.shape.options :].sum(0) >= self.shape.least).all())

    def _stump(self, rows: np.ndarray) -> Subtree:
        histogram = self._histogram(rows, self.stats)
        _, _, feature, first, second = splits.best_stump(histogram, self.shape)
        if feature < 0:
            return self.leaf(rows)
        if self.shape.unordered[feature]:
            goes_left = histogram[feature, :, first] < histogram[feature, :, second] - 1e-9
        else:
            goes_left = np.arange(histogram.shape[1]) <= first
            goes_left[0] = second
        return Branch(feature, goes_left, *map(self.leaf, self.sides(feature, goes_left, rows)))

    def _split(self, feature: int, chosen: np.ndarray) -> np.ndarray:
        """These bins go left, and for a number also the empty ones between them, which other rows may fill."""
        bins = np.arange(self.shape.sizes.max())
        return np.isin(bins, chosen) | (~self.shape.unordered[feature] & (bins > 0) & (bins < chosen.max()))

    def _sweep(self, feature: int, histogram: np.ndarray) -> np.ndarray:
        """The occupied bins in an order whose prefixes are the splits worth trying."""
        counts = histogram[:, self.shape.options]
        occupied = np.flatnonzero(counts)
        if not self.shape.unordered[feature]:
            return np.roll(occupied, -1) if counts[0] else occupied
        means = histogram[occupied, : self.shape.options] / counts[occupied, None]
        means -= means.mean(1, keepdims=True)
        leading = np.linalg.svd((means - means.mean(0)) * np.sqrt(counts[occupied, None]), full_matrices=False)[2][0]
        return occupied[np.argsort(means @ leading)]

    def _toggles(self, feature: int, histogram: np.ndarray) -> np.ndarray:
        sweep = self._sweep(feature, histogram)
        if self.shape.unordered[feature] and len(sweep) <= splits.GRAY_LEVELS:
            steps = np.arange(1, 2 ** (len(sweep) - 1))
            return sweep[np.log2(steps & -steps).astype(int)]  # a Gray code, which passes every set once
        # With missing values, go on until all is left, and come back with them staying there.
        return np.r_[sweep, sweep[-2::-1]] if sweep[-1] == 0 and not self.shape.unordered[feature] else sweep

    def _exact(self, rows: np.ndarray, depth: int) -> Subtree:
        if depth < 2:
            return self._stump(rows) if depth else self.leaf(rows)
        if (key := hash(rows.tobytes())) in self._solved:
            return self._solved[key]
        best = self._stump(rows)
        whole = self._histogram(rows, self.stats)
        bins = self.bins.take(rows, 0)
        stats = self.stats.take(rows, 0)
        roots: Sequence[int] = range(len(self.columns))
        if len(roots) > WIDE and len(rows) < len(self.bins):
            roots = [feature for feature, _ in self._promising(whole)[:PROMISING]]
        for feature in roots:
            if best.cost < EPSILON:
                break
            toggles = self._toggles(feature, whole[feature])
            order = np.argsort(bins[:, feature], kind="stable")
            starts = np.append(0, whole[feature, :, self.shape.options].cumsum()).astype(np.int64)
            _, done = splits.best_root(bins, stats, self.shape, whole, order, starts, toggles, best.cost)
            if done:
                goes_left = self._split(feature, np.flatnonzero(np.bincount(toggles[:done]) % 2))
                best = Branch(feature, goes_left, *map(self._stump, self.sides(feature, goes_left, rows)))
        return self._solved.setdefault(key, best)

    def _promising(self, histogram: np.ndarray, *, randomly: bool = False) -> list[tuple[int, np.ndarray]]:
        """Each feature with the bins whose split lowers the variance of the costs most, as in CART; the best first."""
        options, candidates = self.shape.options, []
        for feature in range(len(self.columns)):
            sweep = self._sweep(feature, histogram[feature])
            left = histogram[feature, sweep].cumsum(0)
            total, left = left[-1], left[:-1]
            fits = np.minimum(left, total - left)[:, options:] >= self.shape.least
            if fits.all(1).any():
                share = left[:, options] / total[options]
                gap = left[:, :options] - share[:, None] * total[:options]
                gain = np.where(fits.all(1), gap.var(1) / (share * (1 - share)), -1)
                gain *= self.rng.uniform(0.5, 1, len(gain)) if randomly else 1
                candidates.append((gain.max(), feature, sweep[: gain.argmax() + 1]))
        return [candidate[1:] for candidate in sorted(candidates, key=lambda candidate: -candidate[0])]

    def _grow(self, rows: np.ndarray, depth: int, *, randomly: bool) -> Subtree:
        """Split on the most promising feature, or on a good one."""
        if depth <= 2:
            return self._exact(rows, depth)
        candidates = self._promising(self._histogram(rows, self.stats), randomly=randomly)
        if not candidates or self.leaf(rows).cost < EPSILON:
            return self.leaf(rows)
        feature, chosen = candidates[int(len(candidates) * self.rng.random() ** 3) if randomly else 0]
        goes_left = self._split(feature, chosen)
        return Branch(
            feature,
            goes_left,
            *(self._grow(side, depth - 1, randomly=False) for side in self.sides(feature, goes_left, rows)),
        )

    def route(self, tree: Subtree, rows: np.ndarray) -> Iterator[tuple[Leaf, np.ndarray]]:
        if isinstance(tree, Leaf):
            yield tree, rows
        else:
            for child, side in zip((tree.left, tree.right), self.sides(tree.feature, tree.goes_left, rows)):
                yield from self.route(child, side)

    def _refit(self, tree: Subtree, rows: np.ndarray) -> Subtree:
        """The same splits on other rows, less those that would leave a leaf too small."""
        if isinstance(tree, Leaf):
            return self.leaf(rows)
        left, right = self.sides(tree.feature, tree.goes_left, rows)
        if not (self._large_enough(left) and self._large_enough(right)):
            return self._refit(tree.left if len(left) > len(right) else tree.right, rows)
        return Branch(tree.feature, tree.goes_left, self._refit(tree.left, left), self._refit(tree.right, right))

    def _resplit(self, tree: Branch, rows: np.ndarray) -> Branch:
        """The best split between the two subtrees as they stand."""
        extra = np.zeros((len(self.bins), 1))  # what a row costs on the left beyond what it does on the right
        for child, sign in ((tree.left, 1), (tree.right, -1)):
            for leaf, reached in self.route(child, rows):
                extra[reached, 0] += sign * self.costs[reached, leaf.option]
        by_bin = self._histogram(rows, extra)[..., 0]
        prefixes = by_bin[:, 1:].cumsum(1)
        suffixes = prefixes[:, -1:] - prefixes
        ordered = np.minimum(prefixes, suffixes).min(1) + by_bin[:, 0].clip(max=0)
        feature = int(np.where(self.shape.unordered, by_bin.clip(max=0).sum(1), ordered).argmin())
        goes_left = by_bin[feature] < 0
        if self.shape.unordered[feature]:
            return Branch(feature, goes_left, tree.left, tree.right)
        swap = suffixes[feature].min() < prefixes[feature].min()
        goes_left[0] ^= swap
        goes_left[1:] = np.arange(len(goes_left) - 1) <= (suffixes if swap else prefixes)[feature].argmin()
        return Branch(feature, goes_left, *((tree.right, tree.left) if swap else (tree.left, tree.right)))

    def _improve(self, tree: Subtree, rows: np.ndarray, depth: int) -> Subtree:
        if depth <= 2 or isinstance(tree, Leaf):
            return _cheapest(tree, self._grow(rows, depth, randomly=False))
        moves = (self._resplit(tree, rows), tree.left, tree.right)
        tree = _cheapest(tree, self.leaf(rows), *(self._refit(move, rows) for move in moves))
        if isinstance(tree, Leaf):
            return tree
        left, right = self.sides(tree.feature, tree.goes_left, rows)
        return Branch(
            tree.feature,
            tree.goes_left,
            self._improve(tree.left, left, depth - 1),
            self._improve(tree.right, right, depth - 1),
        )

    def _polish(self, tree: Subtree, rows: np.ndarray, depth: int) -> Subtree:
        """Improve the tree until a pass gains under a thousandth."""
        while (better := self._improve(tree, rows, depth)).cost < 0.999 * tree.cost - EPSILON:
            tree = better
        return better

    def _restart(self, tree: Subtree, rows: np.ndarray, depth: int, restarts: int) -> Subtree:
        """Try other first splits for the whole tree, and then for each subtree in turn."""
        if depth <= 2 or isinstance(tree, Leaf) or not restarts or tree.cost < EPSILON:
            return tree
        tree = _cheapest(
            tree, *(self._polish(self._grow(rows, depth, randomly=True), rows, depth) for _ in range(restarts))
        )
        if isinstance(tree, Leaf):
            return tree
        sides = zip((tree.left, tree.right), self.sides(tree.feature, tree.goes_left, rows))
        return Branch(
            tree.feature, tree.goes_left, *(self._restart(child, side, depth - 1, restarts) for child, side in sides)
        )

    def pruned(self, tree: Subtree, rows: np.ndarray, leaf_price: float) -> Subtree:
        """Without the splits that save less than `leaf_price` for each leaf that they add."""
        if isinstance(tree, Leaf):
            return tree
        sides = zip((tree.left, tree.right), self.sides(tree.feature, tree.goes_left, rows))
        kept = Branch(tree.feature, tree.goes_left, *(self.pruned(child, side, leaf_price) for child, side in sides))
        return kept if (leaf := self.leaf(rows)).cost - kept.cost > (leaf_price + EPSILON) * (kept.leaves - 1) else leaf
