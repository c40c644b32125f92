"""How much the rows that share a key, such as a customer, have in common beyond chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from pnn_dist.data.split import uniform
from pnn_dist.spec import Spec

BEYOND_CHANCE = 5  # standard errors, which allows for the many keys that are tried
MAX_ARMS = 8  # the commonest arms of a column stand for all of them


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of these columns' values from 0. A missing value counts as a value."""
    keys = pd.factorize(columns[0], use_na_sentinel=False)[0]
    for column in columns[1:]:
        levels = pd.factorize(column, use_na_sentinel=False)[0]
        keys = pd.factorize(keys * (levels.max(initial=0) + 1) + levels)[0]
    return keys


def sums_by(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Add up (rows, columns) values for each key."""
    return np.column_stack([np.bincount(keys, column) for column in values.T])


def means_by(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return sums_by(keys, values) / np.bincount(keys).clip(1)[:, None]


def _standard_ranks(values: np.ndarray) -> np.ndarray:
    ranks = pd.Series(values).rank().to_numpy()
    return (ranks - ranks.mean()) / (ranks.std() or 1)


@dataclass(frozen=True)
class Intraclass:
    """The correlation of centred values between rows with the same key, as in a one-way analysis of variance.

    With r the values and n the rows of a key, it is

        sum_keys sum_(i != j) r_i . r_j / n   over   sum_keys (n - 1) mean |r|^2.
    """

    correlation: float = 0
    z: float = 0
    """The correlation in standard errors, if rows were independent."""
    design_effect: float = 1
    """The factor by which the sharing raises the variance of a typical key's mean. No key counts for more than 10."""

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "Intraclass":
        sizes, squares = np.bincount(keys).clip(1), np.square(values).sum(1)
        repeats, variance = (sizes - 1).sum(), squares.mean() if len(keys) else 0
        if not repeats or variance < 1e-12:
            return cls()
        own = np.bincount(keys, squares)
        by_key = (np.square(sums_by(keys, values)).sum(1) - own) / sizes / variance
        # The observed products keep one pair of rare values from looking like evidence.
        observed = ((own**2 - np.bincount(keys, squares**2)) / sizes**2).sum() / variance**2
        alignment = np.square(values.T @ values / len(values)).sum() / variance**2
        error = np.sqrt(2 * alignment * max(observed, (1 - 1 / sizes).sum()))
        return cls(by_key.sum() / repeats, by_key.sum() / error, 1 + by_key[sizes > 1].clip(max=10).mean())

    @property
    def is_clear(self) -> bool:
        return self.z > BEYOND_CHANCE


@dataclass(frozen=True)
class Sample:
    """Typed rows that have a treatment and an outcome, as the centred numbers whose sharing is measured."""

    table: pa.Table
    spec: Spec
    features: Sequence[str]

    def of_rows(self, rows: np.ndarray) -> "Sample":
        return replace(self, table=self.table.filter(rows))

    def cells(self, name: str) -> np.ndarray:
        """A column's numbers, or a number for each of its labels, with NaN for a missing value."""
        cells = self.table[name].combine_chunks()
        coded = cells if pa.types.is_floating(cells.type) else cells.dictionary_encode().indices.cast(pa.float64())
        return coded.to_numpy(zero_copy_only=False)

    def is_category(self, name: str) -> bool:
        return not pa.types.is_floating(self.table[name].type)

    @cached_property
    def arms(self) -> np.ndarray:
        return numbered(np.zeros(len(self.table)), *map(self.cells, self.spec.treatment))

    @cached_property
    def treatment(self) -> np.ndarray:
        """(rows, columns): an indicator of each common arm, and the rank of each dose."""
        counts = np.bincount(self.arms)
        common = np.argsort(-counts, kind="stable")[: min(MAX_ARMS, len(counts) - (len(counts) <= 2))]
        indicators = (self.arms[:, None] == common) - counts[common] / len(self.arms)
        doses = [_standard_ranks(self.cells(name)) for name in self.spec.dose]
        return np.column_stack([indicators / (np.sqrt(indicators.var(0).sum()) or 1), *doses])

    @cached_property
    def outcome(self) -> np.ndarray:
        """(rows, 1): the outcome's rank, less the mean rank of the row's arm."""
        ranks = _standard_ranks(self.cells(self.spec.outcome))[:, None]
        return ranks - means_by(self.arms, ranks)[self.arms]

    def residuals(self, values: np.ndarray, inputs: Sequence[str], keys: np.ndarray) -> np.ndarray:
        """What boosted trees on the columns `inputs` leave of `values`, when they never see a row's own key."""
        if not inputs:
            return values
        import xgboost as xgb

        design, half = np.column_stack([self.cells(name) for name in inputs]), uniform(keys, 0) < 0.5
        kinds = ["c" if self.is_category(name) else "q" for name in inputs]
        left = values.copy()
        for rows in (half, ~half):
            fitting = xgb.DMatrix(design[~rows], values[~rows], feature_types=kinds, enable_categorical=True)
            settings = {"max_depth": 4, "eta": 0.2, "max_bin": 128, "lambda": 30, "gamma": 8, "base_score": 0}
            left[rows] -= xgb.train(settings, fitting, 40).inplace_predict(design[rows]).reshape(rows.sum(), -1)
        return left - left.mean(0)
