"""What a server says of each row: the bundle's prescription, or a draw in its place, with flags and the tree's rule."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from scipy.special import softmax

from pnn_dist.bundle import Bundle
from pnn_dist.data.columns import ROW, refuse_first
from pnn_dist.policy.choice import explored
from pnn_dist.serving.settings import Serving

FLAGS = pa.list_(pa.struct({"field": pa.string(), "reason": pa.string()}))


class Prescription(msgspec.Struct, gc=False, omit_defaults=True):
    treatment: msgspec.Raw
    probabilities: dict[str, float]
    propensity: float
    flags: tuple[dict[str, str], ...]
    rule: dict[str, Any] | None = None


def _draws(keys: pa.ChunkedArray, model: str) -> np.ndarray:
    """A draw from [0, 1) for each key, which is the same in every replica and new for each model."""
    digests = b"".join(hashlib.sha256(f"{model}:{key}".encode()).digest()[:8] for key in keys.to_pylist())
    return (np.frombuffer(digests, "<u8") >> 11) / 2**53


@dataclass(frozen=True)
class Decisions:
    bundle: Bundle
    codes: np.ndarray
    eligible: np.ndarray
    scores: np.ndarray
    option: np.ndarray
    propensity: np.ndarray

    @classmethod
    def of(cls, bundle: Bundle, table: pa.Table, settings: Serving) -> "Decisions":
        """For a typed and embedded table."""
        codes, eligible = bundle.encode(table)
        scores = bundle.scores(codes, eligible, settings.using)
        option, propensity = scores.argmax(1), np.ones(len(scores))
        if settings.explore:
            keys = table[settings.key]
            problem = "this server explores, so each row needs a key that is its own."
            refuse_first(keys.is_null().to_numpy(), settings.key, table[ROW].to_numpy(), problem)
            by_tree = (settings.using or bundle.card.using) == "tree"
            allowed = np.isfinite(bundle.scores(codes, eligible, "single") if by_tree else scores)
            option, propensity = explored(option, allowed, settings.explore, _draws(keys, bundle.id))
        return cls(bundle, codes, eligible, scores, option, propensity)

    @classmethod
    def none(cls, bundle: Bundle) -> "Decisions":
        scores = np.empty((0, len(bundle.card.options)))
        codes = np.empty((0, len(bundle.encoding.features)))
        return cls(bundle, codes, scores > 0, scores, np.empty(0, int), np.empty(0))

    @cached_property
    def flags(self) -> list[tuple[dict[str, str], ...]]:
        familiarity = self.bundle.familiarity
        reasons = familiarity.reasons(self.codes)
        flags: list[tuple[dict[str, str], ...]] = [()] * len(self.codes)
        for row in np.flatnonzero(reasons.any(1)).tolist():
            flags[row] = tuple(familiarity.flags(reasons[row]))
        return flags

    @cached_property
    def rules(self) -> list[dict[str, Any]]:
        """The way of each row through the tree, and what the tree prescribes, which the network need not."""
        bundle = self.bundle
        options = bundle.scores(self.codes, self.eligible, "tree").argmax(1).tolist()
        return [
            {"conditions": conditions, "treatment": bundle.card.options.treatments[option]}
            for conditions, option in zip(bundle.formatter.met(self.codes), options)
        ]

    @cached_property
    def _records(self) -> list[Prescription]:
        options = self.bundle.card.options
        written = [msgspec.Raw(msgspec.json.encode(treatment)) for treatment in options.treatments]
        by_option = softmax(np.ascontiguousarray(self.scores.T), axis=0).tolist()
        chances = map(dict, map(zip, repeat(options.labels), zip(*by_option)))
        treatments = [written[at] for at in self.option.tolist()]
        return list(map(Prescription, treatments, chances, self.propensity.tolist(), self.flags))

    def records(self, rows: slice, *, rule: bool) -> list[Prescription]:
        records = self._records[rows]
        return [replace(record, rule=its) for record, its in zip(records, self.rules[rows])] if rule else records

    def table(self, rows: slice, *, rule: bool) -> pa.Table:
        """The columns of `pnn prescribe`, and then the rest."""
        table = self.bundle.answers(self.scores[rows], self.option[rows])
        table = table.append_column("propensity", pa.array(self.propensity[rows]))
        table = table.append_column("flags", pa.array(self.flags[rows], FLAGS))
        table = table.append_column("rule", pa.array(self.rules[rows])) if rule else table
        return table.replace_schema_metadata({"model": self.bundle.id})
