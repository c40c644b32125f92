"""The BART paper's two readable families, each fitted by cross-entropy to labels between 0 and 1."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pnn_dist.rules.learn import Costs, TreeLearner
from pnn_dist.rules.tree import Tree

# A leaf's cross-entropy is least at its mean label. With these as the options, it is a cost like any other.
LEAF_CHANCES = expit(np.linspace(-5, 5, 24))


@dataclass(frozen=True)
class ChanceTree:
    tree: Tree
    chances: np.ndarray  # of each leaf

    @classmethod
    def fit(
        cls, codes: np.ndarray, categorical: np.ndarray, labels: np.ndarray, depth: int, min_leaf: int
    ) -> "ChanceTree":
        costs = -np.outer(labels, np.log(LEAF_CHANCES)) - np.outer(1 - labels, np.log1p(-LEAF_CHANCES))
        tree = TreeLearner(Costs(codes, costs), categorical, least=min_leaf, bins=64).fit(depth)
        return cls(tree, np.array([labels[rows].mean() for _, rows in tree.route(codes)]))

    def predict(self, codes: np.ndarray) -> np.ndarray:
        result = np.empty(len(codes))
        for chance, (_, rows) in zip(self.chances, self.tree.route(codes)):
            result[rows] = chance
        return result

    def rule(self, treated: int) -> Tree:
        """The option `treated` wherever the chance is over a half."""
        firsts = (treated if chance > 0.5 else 1 - treated for chance in self.chances)
        return self.tree.ranked(([first, 1 - first] for first in firsts), whole=False)


@dataclass(frozen=True)
class Logistic:
    weights: np.ndarray
    intercept: float

    @classmethod
    def fit(cls, inputs: np.ndarray, labels: np.ndarray) -> "Logistic":
        """Each row counts as a 1 and as a 0, by its label. A slight penalty keeps separable labels finite."""
        from sklearn.linear_model import LogisticRegression

        labels = labels.clip(1e-6, 1 - 1e-6)
        model = LogisticRegression(C=100, solver="newton-cholesky")
        model.fit(np.tile(inputs.astype(float), (2, 1)), np.repeat([1, 0], len(labels)), np.r_[labels, 1 - labels])
        return cls(model.coef_[0], float(model.intercept_[0]))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return expit(inputs @ self.weights + self.intercept)
