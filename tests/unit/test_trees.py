from itertools import combinations

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from pnn_dist.rules.learn import Costs, TreeLearner, roundest


def all_splits(codes, categorical):
    for column, is_category in zip(codes.T, categorical):
        levels, missing = np.unique(column[~np.isnan(column)]), np.isnan(column)
        sets = (np.isin(column, some) for size in range(1, len(levels) + 1) for some in combinations(levels, size))
        for left in sets if is_category else (column <= level for level in levels):
            yield from (left, left | missing)


def brute_force(codes, categorical, costs, counts, least, depth):
    best = costs.sum(0).min()
    for left in all_splits(codes, categorical) if depth else ():
        if (counts[left].sum(0) >= least).all() and (counts[~left].sum(0) >= least).all():
            best = min(
                best,
                sum(brute_force(codes[s], categorical, costs[s], counts[s], least, depth - 1) for s in (left, ~left)),
            )
    return best


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_it_is_exact_to_depth_2(seed, depth):
    rng, rows = np.random.default_rng(seed), 30
    codes = np.column_stack([rng.normal(size=rows), rng.integers(5, size=rows), rng.integers(-1, 3, rows)])
    codes[rng.random(codes.shape) < 0.15 * (seed % 2)] = np.nan
    limited = seed % 3 == 0  # sets of categories are exact only where no minimum binds
    categorical = np.array([False, False, not limited])
    data = Costs(codes, rng.normal(size=(rows, 2 + seed % 4)))
    counts = np.column_stack([np.ones(rows), rng.random(rows) < 0.5])
    least = np.array([5, 2] if limited else [1, 0])
    tree = TreeLearner(data, categorical, counts=counts, least=least).fit(depth)
    assert data.of(tree) == pytest.approx(brute_force(codes, categorical, data.costs, counts, least, depth))


def noisy_classes(seed, rows=2000):
    rng = np.random.default_rng(seed)
    codes = rng.normal(size=(rows, 6))
    classes = (codes[:, 0] * codes[:, 1] > 0).astype(int) + (codes[:, 2] + codes[:, 3] + rng.normal(size=rows) > 1)
    return codes, classes, Costs(codes, 1 - np.eye(3)[classes])


@pytest.mark.parametrize("depth", [3, 5, 7])
def test_deep_trees_beat_cart_and_keep_their_minimums(depth):
    codes, classes, data = noisy_classes(depth)
    counts = np.column_stack([np.ones(len(codes)), np.eye(2)[np.arange(len(codes)) % 2]])
    tree = TreeLearner(data, np.zeros(6, bool), counts=counts, least=np.array([15, 5, 5]), bins=64).fit(depth, 2)
    cart = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=15, random_state=0).fit(codes, classes)
    assert data.of(tree) < (cart.predict(codes) != classes).sum()
    assert all((counts[rows].sum(0) >= [15, 5, 5]).all() and leaf.rows == len(rows) for leaf, rows in tree.route(codes))
    assert max(len(path) for _, path in tree.paths()) <= depth


def test_validation_picks_the_true_size():
    rng = np.random.default_rng(0)
    codes = rng.random((3000, 4))
    costs = 1 - np.eye(2)[(((codes[:, 0] > 0.3) & (codes[:, 1] > 0.4)) ^ (rng.random(3000) < 0.1)).astype(int)]
    tree = TreeLearner(Costs(codes[:2000], costs[:2000]), np.zeros(4, bool), bins=128).select(
        Costs(codes[2000:], costs[2000:]), 5, 2
    )
    assert len(list(tree.paths())) == 3


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(49.7, 50.2, 50), (3, 4, 3), (0.1231, 0.1239, 0.1235), (-1, 1, 0), (1e9, 1e9 + 1, 1e9)],
)
def test_thresholds_are_round(low, high, expected):
    assert roundest(low, high) == expected
