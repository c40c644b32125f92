"""The decision problem as the data define it, and its logged cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist.data import doses, values
from pnn_dist.data.arrays import Arrays, sampled
from pnn_dist.data.columns import ROW, refuse_first
from pnn_dist.data.eligibility import check_conditions, eligible
from pnn_dist.data.levels import level_codes, level_counts
from pnn_dist.data.options import MAX_OPTIONS, OFF_GRID, Options, Value
from pnn_dist.data.schema import Schema
from pnn_dist.data.sentinels import refuse_sentinels
from pnn_dist.data.split import Groups, Part, Split, clusters
from pnn_dist.errors import InputError, listing
from pnn_dist.sections import Model
from pnn_dist.spec import Spec, fold

MIN_ARM_ROWS = 10
MIN_ARM_GROUPS = 3
SAMPLE_ROWS = 100_000
TAIL_ROWS = 20
CANNOT_COMPARE = (
    "This log cannot compare the options: its features all but decide the treatment, so like cases were never "
    "treated differently. Give a share of cases a random option, as `pnn serve --explore` does, and log its propensity."
)


@dataclass(frozen=True)
class Cases(Arrays):
    part: np.ndarray
    slot: np.ndarray
    groups: np.ndarray  # (rows, group columns)
    weight: np.ndarray
    treatment: np.ndarray  # (rows, treatment columns)
    option: np.ndarray  # the logged one, or OFF_GRID
    outcome: np.ndarray
    excess: np.ndarray  # what clipping a heavy tail took from the outcome
    utility: np.ndarray
    known: np.ndarray  # the logged option's propensity, or NaN
    stated: np.ndarray  # (rows, options) every option's propensity, or (rows, 1) NaN if they are not all known
    eligible: np.ndarray  # (rows, options)
    codes: np.ndarray  # (rows, features)

    def training(self) -> np.ndarray:
        return self.part == Part.TRAIN

    def learning(self) -> np.ndarray:
        return self.part != Part.TEST

    def testing(self) -> np.ndarray:
        return self.part == Part.TEST


def _without_tails(outcome: np.ndarray) -> tuple[float, float]:
    """The range of all but a few rows at each end. Where most rows are 0, the few are counted among the others."""
    median = np.median(outcome)
    others = np.sort(outcome[outcome != median])
    few = min(TAIL_ROWS, int(np.sqrt(len(others)) / 2))
    return min(others[few], median), max(others[-1 - few], median)


def _rate(outcome: np.ndarray) -> tuple[float, float] | None:
    low, high = outcome.min(), outcome.max()
    if ((outcome == low) | (outcome == high)).all():
        return low, high
    return (0, 1) if 0 <= low <= high <= 1 else None


class Outcome(Model):
    """Models see (outcome - origin) / unit: 0 and 1 if it is binary, and otherwise standard scores."""

    binary: bool
    origin: float
    unit: float
    bounds: tuple[float, float] | None = None
    """To which a heavy tail is clipped in the rows that a policy learns from."""

    @classmethod
    def of(cls, outcome: np.ndarray, name: str, *, clip: bool = False) -> "Outcome":
        low, high = outcome.min(), outcome.max()
        if low == high:
            raise InputError(
                f"The outcome {name!r} is {low:g} on every row that a model learns from, so nothing can be learnt."
            )
        if ((outcome == low) | (outcome == high)).all():
            return cls(binary=True, origin=low, unit=high - low)
        clipped = outcome.clip(*(bounds := _without_tails(outcome)))
        if clip and 0 < clipped.var() < outcome.var() / 2:
            return cls(binary=False, origin=clipped.mean(), unit=clipped.std(), bounds=bounds)
        return cls(binary=False, origin=outcome.mean(), unit=outcome.std())

    def scaled(self, outcome: np.ndarray) -> np.ndarray:
        return (outcome - self.origin) / self.unit

    def restored(self, scaled: np.ndarray) -> np.ndarray:
        return scaled.astype(float) * self.unit + self.origin


class Problem(Model):
    spec: Spec
    table: Schema
    options: Options
    outcome: Outcome
    split: Split
    counts: list[int]
    """Rows in each part."""
    shares: list[float]
    """Of the rows that got each option."""
    rate: tuple[float, float] | None
    """The outcome's least and greatest possible values, if it has two values or is a proportion."""
    tilts: dict[Part, list[list[float]]]
    """Of the weights of doses off the grid, for the training rows and for the test rows."""
    incomplete: int
    """Rows left out for lack of an outcome or a treatment."""

    def share(self, most: int, *parts: Part) -> float:
        """The share of these parts' rows that makes a sample of `most`."""
        return most / max(1, sum(self.counts[part] for part in parts))

    def training_rows(self, table: pa.Table) -> pa.Table:
        table = complete(table, self.spec)
        return table.filter(self.split.assign(table, self.spec)[0] == Part.TRAIN)

    def training_sample(self, table: pa.Table) -> pa.Table:
        """This typed table's part of the rows that shape the encoding, and that are searched for leaks."""
        table = self.training_rows(table)
        return table.filter(sampled(table[ROW].to_numpy(), self.share(SAMPLE_ROWS, Part.TRAIN)))

    def cases(self, table: pa.Table, codes: np.ndarray) -> Cases:
        """From the `complete` rows of a typed table."""
        spec, options = self.spec, self.options
        treatment, outcome = options.logged(table), (logged := table[spec.outcome].to_numpy())
        option = options.nearest(treatment)
        part, slot = self.split.assign(table, spec)
        if self.outcome.bounds:
            outcome = np.where(part == Part.TEST, outcome, outcome.clip(*self.outcome.bounds))
        return Cases(
            row=table[ROW].to_numpy(),
            part=part,
            slot=slot,
            groups=clusters(table, self.split.groups),
            weight=table[spec.weight].to_numpy() if spec.weight else np.ones(len(table)),
            treatment=treatment,
            option=option,
            outcome=outcome,
            excess=logged - outcome,
            utility=options.utility(outcome, treatment),
            known=(known := known_propensity(table, option, spec, options)),
            stated=every_propensity(table, option, known, spec, options),
            eligible=eligible(table, spec.control.eligible, self.table, options),
            codes=codes,
        )


def groups_of(spec: Spec, schema: Schema) -> Groups:
    return [[name] for name in spec.group] or schema.units


def key_columns(spec: Spec, schema: Schema) -> list[str]:
    """What `survey` reads."""
    named = [*spec.treatment, *spec.dose, spec.outcome, *spec.group, spec.time, spec.weight, *spec.propensity_columns]
    named += [name for unit in schema.units for name in unit]
    named += [schema.column(condition.column).name for condition in spec.control.eligible]
    return [ROW, *dict.fromkeys(filter(None, named))]


def complete(table: pa.Table, spec: Spec) -> pa.Table:
    """The rows that have an outcome, a treatment and some weight. The others stop the fit, unless told not to."""
    rows, keep = table[ROW].to_numpy(), np.ones(len(table), bool)
    for name in filter(None, [spec.outcome, *spec.treatment, *spec.dose, spec.time, spec.weight]):
        missing = np.asarray(table[name].is_null(nan_is_null=True))
        if not spec.drop_incomplete:
            refuse_first(
                missing, name, rows, "the value is missing. Fill it in, or leave such rows out with --drop-incomplete."
            )
        keep &= ~missing
    if spec.weight:
        refuse_first(table[spec.weight].to_numpy() < 0, spec.weight, rows, "a weight cannot be negative.")
        keep &= table[spec.weight].to_numpy() > 0
    return table if keep.all() else table.filter(keep)


def stated_propensities(stated: dict[str, Any], options: Options, table: pa.Table | None = None) -> np.ndarray:
    """(rows, options) from constants and columns. One option may be left out, and takes the rest."""
    matrix = np.full((len(table) if table else 1, len(options)), np.nan)
    named = np.zeros(len(options), bool)
    for key, source in stated.items():
        named |= (which := options.matching(key))
        matrix[:, which] = table[source].to_numpy()[:, None] if table and isinstance(source, str) else source
    if (~named).sum() == 1:
        matrix[:, ~named] = 1 - matrix[:, named].sum(1, keepdims=True)
    if not np.allclose(matrix.sum(1), 1, atol=0.02) or (matrix < 0).any():
        raise InputError(f"The propensities of {listing(options.labels)} must be given for every row, and sum to 1.")
    return matrix


def known_propensity(table: pa.Table, option: np.ndarray, spec: Spec, options: Options) -> np.ndarray:
    if spec.propensity is None or not len(table):
        return np.full(len(table), np.nan)
    if isinstance(spec.propensity, str):
        known, name = table[spec.propensity].to_numpy(), spec.propensity
    else:
        known = stated_propensities(spec.propensity, options, table)[np.arange(len(table)), option]
        name = "propensity"
    bad = ~((known > 0) & (known <= 1)) & (option != OFF_GRID)
    refuse_first(bad, name, table[ROW].to_numpy(), "the logged option's propensity must be above 0 and at most 1.")
    return known


def every_propensity(
    table: pa.Table, option: np.ndarray, known: np.ndarray, spec: Spec, options: Options
) -> np.ndarray:
    """(rows, options) propensities if they are all known, as the logged one settles those of two arms."""
    if isinstance(spec.propensity, dict):
        return np.broadcast_to(stated_propensities(spec.propensity, options, table), (len(table), len(options))).copy()
    if spec.propensity and len(options) == 2 and not options.doses:
        return np.where(option[:, None] == [0, 1], known[:, None], 1 - known[:, None])
    return np.full((len(table), 1), np.nan)


def _check_known(known: np.ndarray, option: np.ndarray, options: Options) -> None:
    """True inverse propensities of an option average 1 over all rows, or less if some could not get it."""
    if (known[option != OFF_GRID] > 1 - 1e-6).all():
        raise InputError(f"The propensity is 1 on every row. {CANNOT_COMPARE}")
    if np.ptp(known) == 0 and abs(known[0] * len(np.unique(option)) - 1) > 0.02:
        raise InputError(
            f"The propensity is {known[0]:g} on every row, which cannot be each option's. "
            f"Write --propensity ARM={known[0]:g}."
        )
    for place, name in enumerate(options.labels):
        inverse = np.where(option == place, 1 / np.where(option == place, known, 1), 0)
        error = 5 * inverse.std() / np.sqrt(len(inverse)) + 0.05
        if inverse.mean() > 1 + error:
            raise InputError(
                f"The given propensities do not fit the log: {name!r} occurs {inverse.mean():.1f} times as often as "
                "they imply. Check them. A single column must hold the chance of the option that each row got; "
                "for the chance of one arm, write --propensity ARM=COLUMN."
            )


def _arms(table: pa.Table, name: str, spec: Spec, schema: Schema) -> list[Value]:
    counts = level_counts(table[name], cased=schema.column(name).cased)
    kind = "bool" if name in schema.boolean_arms else values.label_type(list(counts))
    if len(counts) > MAX_OPTIONS or (kind != "str" and len(counts) > 12 and min(counts.values()) < MIN_ARM_ROWS):
        raise InputError(
            f"Column {name!r} has {len(counts):,} values, too many for arms. "
            f"If it is an amount, give the values to choose from: --dose {name}=V1,V2,V3."
        )
    parse: Any = {"int": int, "float": float, "bool": lambda arm: arm == "True", "str": str}[kind]
    order = {fold(level): place for place, level in enumerate(spec.ordinal.get(name, []))}
    return sorted(map(parse, counts), key=lambda a: (order.get(fold(str(a)), 0), fold(a) if kind == "str" else a, a))


def options_in(table: pa.Table, spec: Spec, schema: Schema) -> Options:
    arms = {name: _arms(table, name, spec, schema) for name in spec.treatment}
    places = [
        level_codes(table[name], list(map(values.label, arms[name])), cased=schema.column(name).cased) for name in arms
    ]
    combinations = pa.table(places, list(arms)).group_by(list(arms)).aggregate([]).to_pylist() if arms else [{}]
    return Options.of(spec, arms, sorted([int(place) for place in each.values()] for each in combinations))


def _weak_arms(
    option: np.ndarray, part: np.ndarray, groups: np.ndarray, unit: Groups, options: Options
) -> Iterator[str]:
    arms = option // (len(options) // len(options.combinations))
    for place in range(len(options.combinations) if options.arms else 0):
        name = ",".join(values.label(a[at]) for a, at in zip(options.arms.values(), options.combinations[place]))
        if (rows := (arms == place).sum()) < MIN_ARM_ROWS:
            yield (
                f"Arm {name!r} of {listing(options.arms)} has {rows} of the {MIN_ARM_ROWS} rows that it needs. "
                "Remove it, or merge it with another."
            )
        elif len(np.unique(groups[arms == place])) < MIN_ARM_GROUPS:
            yield (
                f"Arm {name!r} occurs in fewer than {MIN_ARM_GROUPS} values of {listing(unit[0])}, "
                "so its effect cannot be told from theirs."
            )
        elif not (arms[part == Part.TRAIN] == place).any():
            yield (f"Arm {name!r} occurs in no training row, so nothing can be learnt about it. Lower --test-fraction.")


def survey(keys: pa.Table, spec: Spec, schema: Schema, options: Options | None = None) -> Problem:
    """Define the problem from the `key_columns` of every row. With `options` given, all rows are test rows."""
    table = complete(keys, spec)
    if not len(table):
        raise InputError("No row has both an outcome and a treatment.")
    evaluating = options is not None
    options = options or options_in(table, spec, schema)
    option = options.nearest(treatment := options.logged(table))
    options.utility(np.zeros(len(options)))  # refuses a cost or multiplier that names no option
    if len(np.unique(option[option != OFF_GRID])) < 2:
        raise InputError(f"The logged values of {listing(options.columns)} cover fewer than two of the options.")
    if spec.propensity is not None:
        _check_known(known_propensity(table, option, spec, options), option, options)
    refuse_sentinels(table, filter(None, [spec.outcome, *spec.dose, spec.weight]), spec, schema)
    groups = groups_of(spec, schema)
    split = Split.plan(table, spec, groups, 1 if evaluating else spec.test_fraction)
    part, _ = split.assign(table, spec)
    if not evaluating:
        if weak := list(_weak_arms(option, part, clusters(table, groups[:1])[:, 0], groups, options)):
            raise InputError("\n".join(weak))
        check_conditions(table, spec.control.eligible, schema)
        if spec.control.eligible:
            eligible(table, spec.control.eligible, schema, options)  # refuses rules that leave a row no option
    outcome = table[spec.outcome].to_numpy()
    learnt = outcome if evaluating else outcome[part == Part.TRAIN]
    return Problem(
        spec=spec,
        table=schema,
        options=options,
        outcome=Outcome.of(learnt, spec.outcome, clip=spec.rewards.clip_tails),
        split=split,
        counts=np.bincount(part, minlength=len(Part)).tolist(),
        shares=(np.bincount(option + 1, minlength=len(options) + 1)[1:] / len(option)).tolist(),
        rate=_rate(outcome),
        tilts={
            each: doses.fit_tilts(options, treatment[part == each], option[part == each]).tolist()
            for each in (Part.TRAIN, Part.TEST)
        },
        incomplete=len(keys) - len(table),
    )
