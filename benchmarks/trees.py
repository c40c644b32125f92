"""The tree learner's training accuracy and time beside CART's and pycontree's.

python -m benchmarks.trees [--seconds 15] [--large]
"""

import argparse
import time
import warnings

import numpy as np
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from pnn_dist.rules.learn import Costs, TreeLearner


def problems(rows, columns):
    yield ("clusters", *make_classification(rows, columns, n_informative=8, n_classes=3, flip_y=0.05, random_state=0))
    x = np.random.default_rng(0).normal(size=(rows, columns))
    scores = np.tanh(x[:, :10] @ np.random.default_rng(1).normal(size=(10, 16)) / 2) @ np.random.default_rng(2).normal(
        size=(16, 4)
    )
    yield "network", x, scores.argmax(1)


def timed(fit):
    start = time.perf_counter()
    return f"{100 * fit():.2f}% in {time.perf_counter() - start:.1f} s"


def ours(x, y, depth, restarts, bins=64):
    data = Costs(x, 1 - np.eye(y.max() + 1)[y])
    return 1 - data.of(TreeLearner(data, np.zeros(x.shape[1], bool), bins=bins).fit(depth, restarts)) / len(y)


def compare(x, y, depth, seconds):
    from pycontree import ConTree

    yield "ours", timed(lambda: ours(x, y, depth, 4))
    yield "CART", timed(lambda: DecisionTreeClassifier(max_depth=depth, random_state=0).fit(x, y).score(x, y))
    if seconds:
        yield "pycontree", timed(lambda: ConTree(max_depth=depth, time_limit=seconds).fit(x, y).score(x, y))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15, help="pycontree's time limit")
    parser.add_argument("--depths", type=int, nargs="+", default=[3, 4, 5, 6, 7])
    parser.add_argument("--large", action="store_true", help="100,000 x 50 rows at depth 7, without pycontree")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Fitting exceeds")
    ours(*next(problems(200, 20))[1:], 3, 2)  # compiles
    for name, x, y in problems(100_000, 50) if args.large else problems(10_000, 20):
        for depth in [7] if args.large else args.depths:
            results = compare(x, y, depth, 0 if args.large else args.seconds)
            print(f"{name}, depth {depth}: " + ", ".join(map(" ".join, results)), flush=True)
