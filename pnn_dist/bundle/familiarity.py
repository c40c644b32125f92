"""How new rows differ from those that a model learnt from: flags for single values, and a stop for whole columns."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa

from pnn_dist.data.schema import Schema, is_epoch
from pnn_dist.data.values import HOURS
from pnn_dist.embed.tabular import Feature
from pnn_dist.errors import InputError

FAR = 0.5  # of the training range, past either end of it
RESCALED = 60  # the factor from which typical values count as being in another unit
MIN_ROWS = 10  # with fewer, a column is no more than its rows, which are flagged
RARE = 0.1  # the most of the training rows that may be empty or pooled, for a column of nothing else to be a fault
TIME = re.compile(r"(?i)year|month|week|day|date|time|epoch|period|quarter|(^|_)(at|ts|yr)$")


class Reason(IntEnum):
    unseen_category = 1
    out_of_range = 2
    missing = 3


def _bounds(feature: Feature) -> tuple[float, float]:
    """The codes that count as familiar. A positive amount also has a margin on the scale of its logarithm."""
    if feature.levels is not None:
        return 0, np.inf
    if feature.view != "value":
        return -np.inf, np.inf
    least, most = feature.least, feature.most
    low = least - FAR * (most - least)
    if least >= 0:
        low = max(low, least * (least / most) ** FAR if least > 0.01 * feature.fill and least else 0)
    return low, most + FAR * (most - least)


@dataclass(frozen=True)
class Familiarity:
    features: list[Feature]
    schema: Schema

    @cached_property
    def _limits(self) -> np.ndarray:
        """(low and high, features)"""
        return np.array([_bounds(feature) for feature in self.features]).T

    @cached_property
    def _traits(self) -> dict[str, np.ndarray]:
        """For each feature. A column's first feature `leads`, and stands for it."""
        features, columns = self.features, [each.column for each in self.features]
        return {
            "reason": np.array(
                [Reason.out_of_range if each.levels is None else Reason.unseen_category for each in features], np.int8
            ),
            "leads": np.array([name != before for before, name in zip([None, *columns], columns)]),
            "marks_presence": np.array([each.view == "present" for each in features]),
            "never_empty": np.array([not each.sometimes_missing and each.view != "present" for each in features]),
        }

    def _empty(self, codes: np.ndarray) -> np.ndarray:
        return np.isnan(codes) | ((codes == 0) & self._traits["marks_presence"])

    def _beyond(self, codes: np.ndarray) -> np.ndarray:
        return (codes < self._limits[0]) | (codes > self._limits[1])

    def reasons(self, codes: np.ndarray) -> np.ndarray:
        """(rows, features): a `Reason`, or 0. An empty cell has one if training had none there, or the row is empty."""
        found, traits = self._beyond(codes) * self._traits["reason"], self._traits
        if (empty := self._empty(codes)).any():
            found[empty & traits["leads"] & (traits["never_empty"] | empty.all(1, keepdims=True))] = Reason.missing
        return found

    def flags(self, reasons: np.ndarray) -> list[dict[str, str]]:
        """Of one row."""
        return [
            {"field": self.features[at].column, "reason": Reason(reasons[at]).name} for at in np.flatnonzero(reasons)
        ]

    def as_text(self, codes: np.ndarray) -> pa.Array:
        """Each row's flags as `income: out_of_range; region: missing`, or null if it has none."""
        reasons = self.reasons(codes)
        flagged, place = reasons.any(1), np.zeros(len(codes), int)
        _, first, place[flagged] = np.unique(
            reasons[flagged].view(f"V{reasons.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        texts = ["; ".join(": ".join(flag.values()) for flag in self.flags(row)) for row in reasons[flagged][first]]
        return pa.array(texts, pa.string()).take(pa.array(place, mask=~flagged))

    def counts(self, codes: np.ndarray) -> np.ndarray:
        """(5, features) counts of all rows, and of the empty, unfamiliar, non-zero and rescaled values. They add up."""
        size = np.abs(codes)
        small = [min(each.small, each.typical / RESCALED) for each in self.features]
        large = [max(abs(each.low), abs(each.high), RESCALED * each.typical or np.inf) for each in self.features]
        found = self._empty(codes), self._beyond(codes), size > 0, (size > 0) & ((size < small) | (size > large))
        return np.array([np.full(len(self.features), len(codes)), *(each.sum(0) for each in found)])

    def _fault(self, feature: Feature, counts: np.ndarray) -> str | None:
        rows, empty, unfamiliar, non_zero, rescaled = counts
        column = self.schema.column(feature.column)
        if empty == rows:
            never = not feature.sometimes_missing and feature.view != "present"
            return "is empty" if never or 0 < feature.absent < RARE else None
        if feature.levels is not None:
            is_new = unfamiliar >= max(MIN_ROWS, 0.9 * (rows - empty)) and feature.pooled < RARE
            return "holds hardly any of the categories that the model knows" if is_new else None
        if column.kind != "numeric" or column.unit == HOURS:  # a time says which unit it is in
            return None
        # Time moves on, so later rows lie past the training range by right.
        moves_on = TIME.search(feature.column) or is_epoch(feature.least, feature.most)
        if rescaled >= max(MIN_ROWS, non_zero / 2) or (
            unfamiliar >= max(MIN_ROWS, (rows - empty) / 2) and not moves_on
        ):
            return f"seems to be in another unit: in the log, a typical value was {feature.typical or feature.fill:g}"
        return None

    def check(self, counts: np.ndarray) -> None:
        """Raise if, by the `counts` of a whole file, a column is plainly not what the model learnt from."""
        if counts[0, 0] < MIN_ROWS:
            return
        faults = [
            (self.features[at], self._fault(self.features[at], counts[:, at]))
            for at in np.flatnonzero(self._traits["leads"])
        ]
        lines = [f"Column {feature.column!r} {fault}." for feature, fault in faults if fault]
        if lines := lines or ["Every feature is empty."] * bool((counts[0] == counts[1]).all()):
            remedy = "Mend the data. To prescribe for them as they are, add --allow-unfamiliar (allow_unfamiliar=True)."
            raise InputError("\n".join([*lines[:12], remedy]))
