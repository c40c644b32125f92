"""Training, validation and test rows, and the folds inside each, as a pure function of a row's group."""

from collections.abc import Iterable
from enum import IntEnum
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from pnn_dist.data.columns import ROW
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Settings, Spec

Groups = list[list[str]]  # for each way of grouping rows, the columns in which those of one group agree
SUBFOLDS = 6  # the first subfold of each fold is held out to stop a model early


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


LEARNING = Part.TRAIN, Part.VALIDATION


class RowSample(Settings):
    """How many rows some step of a fit sees. Its stage records this for the report."""

    purpose: str
    most: int
    of: int

    @property
    def share(self) -> float:
        return self.most / max(1, self.of)


def hashed(columns: Iterable[np.ndarray]) -> np.ndarray:
    """One hash for each row of these columns."""
    return reduce(lambda key, other: pd.util.hash_array(key) ^ other, map(pd.util.hash_array, columns))


def clusters(table: pa.Table, groups: Groups) -> np.ndarray:
    """(rows, ways of grouping) hashes. Without a group, or with a missing one, a row is its own cluster."""
    own = pd.util.hash_array(table[ROW].to_numpy())
    ways = [[table[name].to_numpy() for name in names] for names in groups]
    return np.column_stack([np.where(pd.isna(way[0]) & (len(way) == 1), own, hashed(way)) for way in ways] or [own])


def uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """A repeatable draw from [0, 1) for each key."""
    return pd.util.hash_array(keys.astype(np.uint64) ^ pd.util.hash_array(np.array([seed]))) / 2.0**64


def _draws(table: pa.Table, spec: Spec, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hash on [0, 1), and its place in the order whose end is the test set."""
    split_hash = uniform(clusters(table, groups[:1])[:, 0], spec.seed)
    return split_hash, table[spec.time].to_numpy() if spec.time else split_hash


def _last(order: np.ndarray, fraction: float) -> float | None:
    """Where the last `fraction` starts. Ties stay together, and something stays before it."""
    if fraction == 0:
        return None
    if fraction == 1 or not len(order):
        return float(order.min(initial=0))
    levels, counts = np.unique(order, return_counts=True)
    after = counts[::-1].cumsum()[::-1] / len(order)
    return float(levels[min(1 + np.abs(after[1:] - fraction).argmin(), len(levels) - 1) if len(levels) > 1 else 0])


class Split(Settings):
    groups: Groups
    test_from: float | None
    validation_from: float | None
    subfold_edges: list[list[float]] = []
    """For each part, the hashes at which a new subfold starts."""

    @classmethod
    def plan(cls, table: pa.Table, spec: Spec, groups: Groups, test_fraction: float) -> "Split":
        split_hash, order = _draws(table, spec, groups)
        cuts = cls(groups=groups, test_from=_last(order, test_fraction), validation_from=None)
        learning = split_hash[cuts.parts(split_hash, order) != Part.TEST]
        cuts = cuts.model_copy(update={"validation_from": _last(learning, spec.validation_fraction)})
        part, edges = cuts.parts(split_hash, order), []
        needed = [
            2 * spec.rewards.folds * (test_fraction < 1),
            test_fraction < 1,
            2 * spec.rewards.folds * (test_fraction > 0),
        ]
        for each, fewest in zip(Part, needed):
            hashes = np.unique(split_hash[part == each])
            if len(hashes) < fewest:
                units = f"values of {listing(groups[0])}" if groups else "rows"
                raise InputError(
                    f"The {each.name.lower()} set would have {len(hashes)} {units}, and needs {fewest:d}. "
                    "Give more data."
                )
            subfolds = min(len(hashes), spec.rewards.folds * SUBFOLDS)
            edges.append([float(hashes[len(hashes) * subfold // subfolds]) for subfold in range(1, subfolds)])
        return cuts.model_copy(update={"subfold_edges": edges})

    def parts(self, split_hash: np.ndarray, order: np.ndarray) -> np.ndarray:
        part = np.full(len(split_hash), Part.TRAIN, np.int8)
        if self.validation_from is not None:
            part[split_hash >= self.validation_from] = Part.VALIDATION
        if self.test_from is not None:
            part[order >= self.test_from] = Part.TEST
        return part

    def assign(self, table: pa.Table, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part, and its subfold, which is its fold modulo the number of folds."""
        split_hash, order = _draws(table, spec, self.groups)
        part = self.parts(split_hash, order)
        subfolds = [np.searchsorted(edges, split_hash, side="right") for edges in self.subfold_edges]
        return part, np.choose(part, subfolds).astype(np.int16)
