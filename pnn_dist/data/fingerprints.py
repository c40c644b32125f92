"""Recognising the rows that a model learnt from, in any order and any file format.

A run's stages keep a hash of each such row, which tells exactly which they are. A bundle keeps only a sketch, which
can tell that a file holds many of them, but not whether it holds any one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import chdtr

from pnn_dist.data.arrays import Arrays
from pnn_dist.data.columns import ROW, Column
from pnn_dist.data.split import Groups, clusters, hashed
from pnn_dist.spec import Spec

MAX_COLUMNS = 32  # more would hardly tell more rows apart
DIGITS = 2**12  # binary digits that survive single precision, a spreadsheet, or six printed digits
BUCKET_ROWS = 4  # the fewest distinct rows for each count of a sketch
MAX_BUCKETS = 2**20  # so that a sketch takes at most 4 MB of a bundle
SHUFFLES = 8  # whose mean has an eighth of the variance of the matches themselves
BEYOND_CHANCE = 3  # standard errors

Lookup = Callable[[np.ndarray], np.ndarray]


def _hash(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    def comparable(cells: pa.ChunkedArray) -> np.ndarray:
        if not pa.types.is_floating(cells.type):
            return pc.utf8_lower(cells).fill_null("").to_numpy()
        fraction, exponent = np.frexp(cells.to_numpy().clip(-1e38, 1e38).astype(np.float32))
        return np.nan_to_num(np.ldexp((fraction * DIGITS).round() / DIGITS, exponent), nan=np.inf).astype(float) + 0.0

    return hashed([np.zeros(len(table)), *(comparable(table[name]) for name in names)])


@dataclass(frozen=True)
class Fingerprints(Arrays):
    """Hashes of the parts of each row."""

    features: np.ndarray
    treatment: np.ndarray
    logged: np.ndarray  # the treatment with the outcome
    group: np.ndarray

    @classmethod
    def of(cls, table: pa.Table, features: Sequence[Column], spec: Spec, groups: Groups) -> "Fingerprints":
        """For typed rows. An image is no part of a fingerprint, as it may come as a path or as bytes."""
        names = [column.name for column in features if column.kind not in ("image", "vector")][:MAX_COLUMNS]
        treatment = [*spec.treatment, *spec.dose]
        return cls(
            row=table[ROW].to_numpy(),
            features=_hash(table, names),
            treatment=_hash(table, treatment),
            logged=_hash(table, [*treatment, spec.outcome]),
            group=clusters(table, groups[:1])[:, 0],
        )

    @property
    def whole(self) -> np.ndarray:
        return hashed([self.features, self.logged])

    def distinct(self) -> "Fingerprints":
        """Without the copies of a row within its group."""
        return self[~pd.Series(hashed([self.whole, self.group])).duplicated().to_numpy()]

    def are_cases_unique(self) -> bool:
        """Whether two rows hardly ever have the same features by chance."""
        return bool(pd.Series(self.distinct().features).duplicated().mean() < 0.05)

    def chance(self) -> float:
        """How many of these rows a new row is expected to equal by chance."""
        counts = np.unique(self.distinct().whole, return_counts=True)[1]
        return float(counts @ (counts - 1) / counts.sum())


def _matches(lookup: Lookup, case: np.ndarray, logged: np.ndarray, chance: float = 0) -> tuple[float, float]:
    """Per row, the matches beyond chance, or 0 if they are not clear; and those that the same cases would have anyway.

    A customer who comes back may get the same treatment and outcome again. Shuffling what was logged shows how often.
    """
    rng = np.random.default_rng(0)
    own = lookup(hashed([case, logged]))
    control = np.mean([lookup(hashed([case, rng.permutation(logged)])) for _ in range(SHUFFLES)], axis=0)
    excess = own.mean() - max(control.mean(), 1.2 * chance)
    return excess * (excess > BEYOND_CHANCE * (own - control).std() / np.sqrt(len(own))), control.mean()


def _among(known: np.ndarray) -> Lookup:
    index = pd.Index(pd.unique(known))
    return lambda hashes: 1.0 * (index.get_indexer(hashes) >= 0)


def learnt_rows(new: Fingerprints, learnt: Fingerprints, *, same_groups: bool) -> np.ndarray:
    """Which of the `new` rows were learnt from, or belong to a learnt group that has kept its treatment.

    Where new rows could equal learnt ones by chance, rows are picked by their features alone. Picking them by their
    outcomes too would bias the rest.
    """
    found, is_learnt, chance, some = np.zeros(len(new), bool), _among(learnt.whole), learnt.chance(), new.distinct()
    excess, anyway = _matches(is_learnt, some.features, some.logged, chance)
    if max(chance, anyway) < 0.005:
        found |= (is_learnt(new.whole) > 0) & (excess > 0 or chance + anyway == 0)
    elif excess:
        found |= _among(learnt.features)(new.features) > 0
    rest = new[~found].distinct()
    if len(rest) and learnt.are_cases_unique():  # then a case that kept its treatment is one whose outcome was revised
        with_treatment = _among(hashed([learnt.features, learnt.treatment]))
        if _matches(with_treatment, rest.features, rest.treatment)[0]:
            found |= _among(learnt.features)(new.features) > 0
    if same_groups and not found.all():
        rest = new[~found][np.unique(new.group[~found], return_index=True)[1]]
        if _matches(_among(hashed([learnt.group, learnt.treatment])), rest.group, rest.treatment)[0]:
            found |= _among(learnt.group)(new.group) > 0
    return found


@dataclass(frozen=True)
class Sketch:
    """How many learnt rows fall into each bucket of a hash. A row adds 1 to a count that varies by 2 or more anyway."""

    counts: np.ndarray
    chance: float

    @classmethod
    def of(cls, learnt: Fingerprints) -> "Sketch":
        whole = learnt.distinct().whole
        buckets = int(np.clip(len(pd.unique(whole)) // BUCKET_ROWS, 1, MAX_BUCKETS))
        # An empty bucket would prove that a guessed row was not there.
        return cls(_counts(whole, buckets).clip(1).astype(np.uint32), learnt.chance())

    def overlaps(self, new: Fingerprints) -> bool:
        """Whether clearly some of these rows were learnt from."""
        new, counts = new.distinct(), self.counts.astype(float)
        above_mean = counts - counts.mean()
        if self.chance < 1:
            return (
                _matches(lambda hashes: above_mean[hashes % len(counts)], new.features, new.logged, self.chance)[0] > 0
            )
        # Rows that are alike by chance match anyway. But two independent samples of them differ by sampling noise,
        # so a chi-square far below its degrees of freedom shows that they share rows.
        ours, ratio = _counts(new.whole, len(counts)), len(new) / counts.sum()
        chi_square = (np.square(ours - ratio * counts) / (ratio * (ours + counts))).sum()
        return bool(len(new) > 2 * len(counts) > 2 and chdtr(len(counts) - 1, chi_square) < 1e-5)


def _counts(hashes: np.ndarray, buckets: int) -> np.ndarray:
    return np.bincount((hashes % buckets).astype(np.int64), minlength=buckets)
