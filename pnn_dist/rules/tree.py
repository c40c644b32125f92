"""A decision tree over `codes`, in the user's own units, as a bundle stores it."""

from collections.abc import Iterator

import numpy as np

from pnn_dist.spec import Settings


class Test(Settings):
    """Which rows go left: a number up to `threshold`, or a category whose code is among `levels`."""

    __test__ = False  # not for pytest

    feature: int
    threshold: float | None = None
    levels: list[int] | None = None
    missing_left: bool

    def passes(self, codes: np.ndarray) -> np.ndarray:
        """For one feature's codes. With neither threshold nor levels, every value that is present goes left."""
        if self.levels is not None:
            left = np.isin(codes, self.levels)
        else:
            left = codes <= (np.inf if self.threshold is None else self.threshold)
        return np.where(np.isnan(codes), self.missing_left, left)


class Tree(Settings):
    """A leaf if it has no `test`."""

    rows: int
    """Training rows that reach it."""
    ranking: list[int] = []
    """A leaf's options, best first. A row gets the first for which it is eligible."""
    test: Test | None = None
    children: "list[Tree]" = []

    def route(self, codes: np.ndarray, rows: np.ndarray | None = None) -> "Iterator[tuple[Tree, np.ndarray]]":
        """Each leaf, from left to right, with the rows that reach it."""
        rows = np.arange(len(codes)) if rows is None else rows
        if self.test is None:
            yield self, rows
            return
        left = self.test.passes(codes[rows, self.test.feature])
        for child, side in zip(self.children, (left, ~left)):
            yield from child.route(codes, rows[side])

    def paths(self) -> "Iterator[tuple[Tree, list[tuple[Test, bool]]]]":
        """Each leaf, from left to right, with the tests on the way to it and whether they are passed."""
        if self.test is None:
            yield self, []
            return
        for child, passed in zip(self.children, (True, False)):
            yield from ((leaf, [(self.test, passed), *path]) for leaf, path in child.paths())

    def scores(self, codes: np.ndarray, eligible: np.ndarray) -> np.ndarray:
        """0 for each row's prescription, and -inf for the other options."""
        result = np.full(eligible.shape, -np.inf)
        for leaf, rows in self.route(codes):
            ranking = np.array(leaf.ranking)
            result[rows, ranking[eligible[rows][:, ranking].argmax(1)]] = 0
        return result

    def ranked(self, rankings: Iterator[list[int]], *, whole: bool) -> "Tree":
        """With these rankings in its leaves, and no split whose two sides agree: wholly, or on the first option."""
        if self.test is None:
            return Tree(rows=self.rows, ranking=next(rankings))
        left, right = (child.ranked(rankings, whole=whole) for child in self.children)
        compared = slice(None if whole else 1)
        if left.ranking and left.ranking[compared] == right.ranking[compared]:
            return Tree(rows=self.rows, ranking=left.ranking)
        return Tree(rows=self.rows, test=self.test, children=[left, right])
