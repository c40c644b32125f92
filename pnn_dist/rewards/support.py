"""How often cases like this one got each option: the model behind the mask."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pnn_dist.rewards.learner import Learner

ROWS = 20_000
VOID_SHARE = 0.02  # over the number of options: the most that an option has of a void's rows, given one more
SHARP = 0.3  # of its overall share: the least that it has across the void's last edge


def _voids(inputs: np.ndarray, got: np.ndarray, options: int) -> Iterator[np.ndarray]:
    """(low and high, inputs) boxes in which the option all but never occurs, though it is common next door."""
    from sklearn.tree import DecisionTreeClassifier

    tree = (
        DecisionTreeClassifier(criterion="entropy", max_depth=4, min_samples_leaf=20, random_state=0)
        .fit(inputs, got)
        .tree_
    )
    share, rows = tree.value[:, 0, -1], tree.n_node_samples

    def under(node: int, box: np.ndarray) -> Iterator[np.ndarray]:
        left, right = tree.children_left[node], tree.children_right[node]
        for bound, child, sibling in ((1, left, right), (0, right, left)) if left >= 0 else ():
            inner = box.copy()
            inner[bound, tree.feature[node]] = tree.threshold[node]
            if share[child] + 1 / rows[child] <= VOID_SHARE / options and share[sibling] >= SHARP * share[0]:
                yield inner
            else:
                yield from under(child, inner)

    return under(0, np.outer([-np.inf, np.inf], np.ones(inputs.shape[1])))


@dataclass(frozen=True)
class Support:
    """A propensity model, and the voids that a rule such as "never over 70" leaves in the log.

    A regularised model follows a smooth tail towards 0, but stays well above 0 behind such a rule.
    """

    model: Learner
    boxes: np.ndarray  # (voids, low and high, inputs)
    lacking: np.ndarray  # (voids, options) the option that each is a void of

    @classmethod
    def fit(cls, model: Learner, inputs: np.ndarray, option: np.ndarray, options: int) -> "Support":
        found = [(box, each) for each in range(options) for box in _voids(inputs, option == each, options)]
        boxes = np.array([box for box, _ in found]).reshape(len(found), 2, inputs.shape[1])
        return cls(model, boxes, np.eye(options, dtype=bool)[[each for _, each in found]])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, options) propensities."""
        propensity = self.model.predict(inputs)[:, : self.lacking.shape[1]]
        for box, option in zip(self.boxes, self.lacking):
            bounded = np.isfinite(box).any(0)
            inside = ((box[0, bounded] < inputs[:, bounded]) & (inputs[:, bounded] <= box[1, bounded])).all(1)
            propensity[np.ix_(inside, option)] *= 1e-6
        return propensity
