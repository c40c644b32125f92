"""How often cases like this one got each option: the model behind the mask."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import bdtr

from pnn_dist.data.cases import Cases
from pnn_dist.embed.tabular import Encoding
from pnn_dist.rewards.learner import Learner

ROWS = 20_000  # enough to show any gap that holds a hundredth of the rows
GAP_SHARE = 0.02  # a leaf lacks an option when (its rows with that option + 1) / its rows <= GAP_SHARE / options
SHARP = 0.3  # just outside a gap, the option must have at least this much of its overall share
# An absence counts only if its p-value is below this, which allows for the many regions that are tried.
BY_CHANCE = 1e-7
# This is the false discovery rate among the levels that are found to lack an option.
FALSE_LEVELS = 0.02


def _gaps(inputs: np.ndarray, got: np.ndarray, options: int) -> Iterator[np.ndarray]:
    """Find the regions without overlap: (low and high, inputs) boxes that lack an option which is common next door."""
    from sklearn.tree import DecisionTreeClassifier

    tree = (
        DecisionTreeClassifier(criterion="entropy", max_depth=4, min_samples_leaf=20, random_state=0)
        .fit(inputs, got)
        .tree_
    )
    share, rows = tree.value[:, 0, -1], tree.n_node_samples

    def is_gap(node: int, parent: int, sibling: int) -> bool:
        rare = share[node] + 1 / rows[node] <= GAP_SHARE / options and share[node] <= 0.1 * share[0]
        beyond_chance = bdtr(round(share[node] * rows[node]), rows[node], share[parent]) < BY_CHANCE
        return rare and beyond_chance and share[sibling] >= SHARP * share[0]

    def under(node: int, box: np.ndarray) -> Iterator[np.ndarray]:
        left, right = tree.children_left[node], tree.children_right[node]
        for bound, child, sibling in ((1, left, right), (0, right, left)) if left >= 0 else ():
            inner = box.copy()
            inner[bound, tree.feature[node]] = tree.threshold[node]
            yield from [inner] if is_gap(child, node, sibling) else under(child, inner)

    return under(0, np.outer([-np.inf, np.inf], np.ones(inputs.shape[1])))


def _empty_levels(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which levels of one category lack an option beyond chance, given its `counts` among their `sizes` rows.

    Chance is judged by the option's share where it does occur, over all the levels together (Benjamini and Hochberg).
    """
    if not counts.any():
        return counts > 0
    by_chance, empty = (1 - counts.sum() / sizes[counts > 0].sum()) ** sizes, counts == 0
    as_large = sizes >= sizes[:, None]
    passes = empty & (as_large @ by_chance <= FALSE_LEVELS * (as_large @ empty.astype(float)))
    found = empty & (sizes >= sizes[passes].min(initial=sizes.max() + 1))
    return found & ((1 - counts.sum() / sizes.sum()) ** sizes[found].sum() < BY_CHANCE)


@dataclass(frozen=True)
class Support:
    """A propensity model, and the gaps that a rule such as "never over 70" leaves in the log.

    A regularised model follows a smooth tail towards 0, but stays well above 0 behind such a rule.
    """

    model: Learner
    boxes: np.ndarray  # (gaps, low and high, inputs)
    lacking: np.ndarray  # (gaps, options) the option that each gap lacks
    absent: np.ndarray  # (inputs, options) true for the indicator of a level that never got the option
    shares: np.ndarray  # (options,) each option's share of the rows, but at most 1 / options

    @classmethod
    def fit(cls, model: Learner, cases: Cases, encoding: Encoding, options: int) -> "Support":
        inputs, got = encoding.inputs(cases.codes), cases.option[:, None] == np.arange(options)
        found = [(box, each) for each in range(options) for box in _gaps(inputs, got[:, each], options)]
        boxes = np.array([box for box, _ in found]).reshape(len(found), 2, inputs.shape[1])
        absent = np.zeros((inputs.shape[1], options), bool)
        for at, feature in enumerate(encoding.features):
            if len(levels := np.flatnonzero(encoding.owners == at)[np.array(feature.roles) >= 0]):
                sizes, counts = inputs[:, levels].sum(0, dtype=float), inputs[:, levels].T @ got.astype(float)
                absent[levels] = np.column_stack([_empty_levels(each, sizes) for each in counts.T])
        shares = np.where(got.any(0), got.mean(0), 1).clip(max=1 / options)
        return cls(model, boxes, np.eye(options, dtype=bool)[[each for _, each in found]], absent, shares)

    @cached_property
    def _levels(self) -> np.ndarray:
        return np.flatnonzero(self.absent.any(1))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, options) propensities."""
        propensity = self.model.predict(inputs)[:, : self.lacking.shape[1]]
        for box, option in zip(self.boxes, self.lacking):
            bounded = np.isfinite(box).any(0)
            inside = ((box[0, bounded] < inputs[:, bounded]) & (inputs[:, bounded] <= box[1, bounded])).all(1)
            propensity[np.ix_(inside, option)] *= 1e-6
        if len(self._levels):
            propensity[inputs[:, self._levels] @ self.absent[self._levels] > 0] *= 1e-6
        return propensity

    def allowed(self, propensity: np.ndarray, eligible: np.ndarray, level: float) -> np.ndarray:
        """Allow eligible options with propensity >= `level` x min(share, 1 / options), and always the likeliest."""
        open_propensity = np.where(eligible, propensity, -1)
        return open_propensity >= np.minimum(level * self.shares, open_propensity.max(1, keepdims=True))
