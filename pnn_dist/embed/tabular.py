"""A typed table as `codes`, one number a feature in the user's units, and codes as a model's `inputs`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from pnn_dist.data import values
from pnn_dist.data.arrays import to_arrow
from pnn_dist.data.checks.dependence import means_by
from pnn_dist.data.columns import Column
from pnn_dist.data.levels import level_codes, level_counts
from pnn_dist.data.options import Options
from pnn_dist.data.schema import Schema
from pnn_dist.embed.pca import Projection
from pnn_dist.errors import InputError
from pnn_dist.spec import Settings

LEVELS = (64, 5), (512, 30)  # a column keeps this many levels of this many rows, and pools the rest as OTHER
SUMMARISED_LEVELS = 5000, 5  # the same, for a category whose levels are described by their means
SUMMARISED_SHARES = 4  # the most treatment columns whose means describe a level
MAX_INPUTS = 10_000
OTHER = -1
UNUSED = "it does not vary, or has only rare levels"
NUMBER, MISSING, SUMMARY = -2, -3, -4
BLOCK_ROWS = 512  # whose inputs stay in the CPU's cache

View = Literal["value", "weekday", "month", "hour", "present", "component"]


class Feature(Settings):
    column: str
    view: View = "value"
    component: int = 0
    levels: list[str] | None = None
    """Of a category, whose code is its place here, OTHER, or NaN."""
    indicated: int | None = None
    """How many of the levels have an indicator among the inputs, if not all do."""
    summaries: list[list[float]] = []
    """Further inputs of a category, each with a number for every level and last for OTHER."""
    low: float = 0
    high: float = 0
    """A number is clipped to these, its `fill` is put for NaN, and then it is centred and scaled."""
    fill: float = 0
    centre: float = 0
    scale: float = 1
    sometimes_missing: bool = False
    least: float = 0
    most: float = 0
    """The range of a number among the training rows."""
    pooled: float = 0
    """The share of them whose category is OTHER."""
    absent: float = 0
    """The share of them that lack the column."""
    small: float = 0
    typical: float = 0
    """The first percentile and the median of the sizes of the numbers that are not 0."""
    cased: bool = False
    """Whether letter case tells levels apart."""

    @property
    def name(self) -> str:
        detail = f"embedding component {self.component + 1}" if self.view == "component" else self.view
        return self.column if self.view == "value" else f"{self.column} ({detail})"

    @property
    def roles(self) -> list[int]:
        """For each of its inputs, the code that it indicates, or else NUMBER, SUMMARY or MISSING."""
        own = [NUMBER] if self.levels is None else list(range(len(self.levels[: self.indicated])))
        return own + [SUMMARY] * len(self.summaries) + [MISSING] * self.sometimes_missing

    @property
    def width(self) -> int:
        return len(self.roles)


def matrix(vectors: values.Cells, width: int) -> np.ndarray:
    """A column of lists as (rows, width), with NaN for a missing one."""
    result = np.full((len(vectors), width), np.nan, np.float32)
    result[np.asarray(vectors.is_valid())] = np.asarray(values.plain(vectors).flatten()).reshape(-1, width)
    return result


def _calendar(days: np.ndarray, view: View) -> np.ndarray:
    if view == "weekday":
        return (np.floor(days) + 3) % 7 + 1  # Monday is 1
    if view == "hour":
        return np.floor(days % 1 * 24 + 1e-7)
    months = np.floor(np.nan_to_num(days)).astype("datetime64[D]").astype("datetime64[M]").astype(int)
    return np.where(np.isnan(days), np.nan, months % 12 + 1)


def _candidates(
    column: Column, cells: values.Cells, projection: Projection | None, *, summarised: bool
) -> Iterator[Feature]:
    if projection:
        yield Feature(column=column.name, view="present")
        yield from (
            Feature(column=column.name, view="component", component=i) for i in range(len(projection.components))
        )
    elif column.kind == "categorical":
        ranked = list(enumerate(level_counts(cells, cased=column.cased).items()))
        common = [level for at, (level, count) in ranked if any(at < most and count >= rows for most, rows in LEVELS)]
        if summarised:
            kept = [level for _, (level, count) in ranked[: SUMMARISED_LEVELS[0]] if count >= SUMMARISED_LEVELS[1]]
            yield Feature(column=column.name, levels=kept, indicated=len(common), cased=column.cased)
        else:
            yield Feature(column=column.name, levels=common, cased=column.cased)
    elif not column.is_embedded:
        views: list[View] = ["value", "weekday", "month", "hour"] if column.kind == "date" else ["value"]
        yield from (Feature(column=column.name, view=view) for view in views)


def _measured(feature: Feature, codes: np.ndarray, scaling: str) -> Feature:
    seen = codes[~np.isnan(codes)]
    found: dict[str, float] = {"sometimes_missing": len(seen) < len(codes)}
    found["absent"] = np.mean(codes == 0 if feature.view == "present" else np.isnan(codes))
    if feature.levels is not None:
        found["pooled"] = np.mean(codes == OTHER)
    else:
        low, high = np.quantile(seen, [0.001, 0.999]) if scaling == "standard" else (0, 0)
        low, high = (seen.min(), seen.max()) if low == high else (low, high)
        clipped = seen.clip(low, high)
        centre, scale = (clipped.mean(), clipped.std()) if scaling == "standard" else (low, high - low)
        found |= {"low": low, "high": high, "fill": np.median(seen), "centre": centre, "scale": scale or 1}
        found |= {"least": seen.min(), "most": seen.max()}
        found |= zip(("small", "typical"), np.quantile(np.abs(seen[seen != 0]), [0.01, 0.5]) if seen.any() else ())
    return Feature.model_validate(feature.model_dump() | found)


def _summarised(
    feature: Feature, codes: np.ndarray, sample: pa.Table, options: Options, outcome: np.ndarray
) -> Feature:
    """Describe each level by its mean treatment, and by its fixed effect: its mean outcome, net of its treatments.

    Two such numbers let a model correct for hundreds of stores, where it could not learn an effect for each.
    """
    level = np.where(codes >= 0, codes, len(feature.levels or [])).astype(int)
    logged = np.column_stack([options.basis(options.logged(sample)), outcome])
    logged -= logged.mean(0)
    means = means_by(level, logged)
    within = logged - means[level]
    effects = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=1e-4)[0]
    axes = np.linalg.eigh(means[level, :-1].T @ means[level, :-1])[1][:, ::-1]
    shares = means[:, :-1] @ axes[:, : min(SUMMARISED_SHARES, len(options) - 1)]
    found = np.column_stack([means[:, -1] - means[:, :-1] @ effects, shares])
    summaries = np.zeros((len(feature.levels or []) + 1, found.shape[1]))
    summaries[: len(found)] = found / found[level].std(0).clip(1e-9)
    summaries[-1] = 0  # the pooled levels may be too few rows to store their mean
    return feature.model_copy(update={"summaries": summaries.T.round(3).tolist()})


@dataclass(frozen=True)
class Encoding:
    """Text and image columns must already hold their vectors."""

    features: list[Feature]
    projections: Mapping[str, Projection]

    @classmethod
    def fit(
        cls,
        sample: pa.Table,
        schema: Schema,
        projections: Mapping[str, Projection],
        scaling: str,
        options: Options,
        outcome: np.ndarray,
    ) -> "Encoding":
        """Fit the encoding to typed training rows and their `outcome`. A feature that does not vary is dropped."""
        candidates = [
            feature
            for name in schema.features
            for feature in _candidates(
                schema.column(name), sample[name], projections.get(name), summarised=name in schema.summarised
            )
        ]
        codes = cls(candidates, projections).codes(sample)
        features = [
            _measured(f if f.indicated is None else _summarised(f, c, sample, options, outcome), c, scaling)
            for f, c in zip(candidates, codes.T)
            if len(np.unique(c)) > 1
        ]
        if not features:
            raise InputError("No feature varies between the training rows, so all cases would get the same option.")
        if (width := sum(feature.width for feature in features)) > MAX_INPUTS:
            raise InputError(
                f"Numbers and category levels make {width:,} inputs; the limit is {MAX_INPUTS:,}. Use fewer columns."
            )
        used = {feature.column for feature in features}
        return cls(features, {name: projection for name, projection in projections.items() if name in used})

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    @property
    def categorical(self) -> np.ndarray:
        return np.array([feature.levels is not None for feature in self.features])

    def in_units(self, weights: np.ndarray, intercept: float) -> dict[str, float]:
        """A linear function of the inputs, as coefficients of the user's own numbers and categories."""
        terms, each = {}, iter(weights.tolist())
        for feature in self.features:
            if feature.levels is None:
                terms[feature.name] = next(each) / feature.scale
                intercept -= terms[feature.name] * feature.centre
            by_level = np.zeros(len(feature.levels or []))
            by_level[: feature.indicated] = [next(each) for _ in by_level[: feature.indicated]]
            by_level += sum(next(each) * np.array(summary[:-1]) for summary in feature.summaries)
            terms |= {
                f"{feature.name} is {level}": term for level, term in zip(feature.levels or [], by_level.tolist())
            }
            terms |= {f"{feature.name} is missing": next(each)} if feature.sometimes_missing else {}
        return {"(intercept)": intercept} | terms

    @cached_property
    def owners(self) -> np.ndarray:
        """The feature that each input comes from."""
        return np.repeat(np.arange(len(self.features)), [feature.width for feature in self.features])

    def codes(self, table: pa.Table) -> np.ndarray:
        """(rows, features) float64."""
        projected = {
            name: project(matrix(table[name], len(project.mean))) for name, project in self.projections.items()
        }
        result = np.empty((len(self.features), len(table)))
        for codes, feature in zip(result, self.features):
            cells = table[feature.column]
            if feature.view == "component":
                codes[:] = projected[feature.column][:, feature.component]
            elif feature.view == "present":
                codes[:] = np.asarray(cells.is_valid())
            elif feature.levels is not None:
                codes[:] = level_codes(cells, feature.levels, cased=feature.cased)
            else:
                codes[:] = cells.to_numpy() if feature.view == "value" else _calendar(cells.to_numpy(), feature.view)
        return np.ascontiguousarray(result.T)

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Each input's role, and a row of constants for each step of scaling."""
        roles = [role for feature in self.features for role in feature.roles]
        constants = [(f.fill, f.low, f.high, f.centre, f.scale) for f in self.features if f.levels is None]
        return np.array(roles), np.array(constants).reshape(-1, 5).T[:, :, None]

    @cached_property
    def _summaries(self) -> dict[int, np.ndarray]:
        """By input, its value for each level."""
        tables = (np.array(summary) for feature in self.features for summary in feature.summaries)
        return dict(zip(np.flatnonzero(self._layout[0] == SUMMARY).tolist(), tables))

    def inputs(self, codes: np.ndarray) -> np.ndarray:
        """(rows, inputs) float32: scaled numbers, indicators of levels, and indicators of missing values."""
        roles, (fill, low, high, centre, scale) = self._layout
        is_number, is_missing = roles == NUMBER, roles == MISSING
        result = np.empty((len(codes), len(roles)), np.float32)
        for start in range(0, len(codes), BLOCK_ROWS):
            block = codes[start : start + BLOCK_ROWS].T[self.owners]
            numbers, inputs = block[is_number], (block == roles[:, None]).astype(np.float32)
            inputs[is_number] = (np.where(np.isnan(numbers), fill, numbers).clip(low, high) - centre) / scale
            inputs[is_missing] = np.isnan(block[is_missing])
            for at, summary in self._summaries.items():
                inputs[at] = summary[np.nan_to_num(block[at], nan=OTHER).astype(int)]
            result[start : start + BLOCK_ROWS] = inputs.T
        return result


def replaced(table: pa.Table, name: str, cells: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, cells)


def with_vectors(table: pa.Table, name: str, vectors: np.ndarray) -> pa.Table:
    """With an encoder's output, in which NaN marks a missing input, in the place of a column."""
    return replaced(table, name, to_arrow(vectors).take(pa.array(np.arange(len(table)), mask=np.isnan(vectors[:, 0]))))
