"""The decision problem as the data define it."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from pnn_dist.data import doses, outcomes, values
from pnn_dist.data.arrays import sampled
from pnn_dist.data.cases import Cases
from pnn_dist.data.checks.sentinels import refuse_sentinels
from pnn_dist.data.columns import ROW, refuse_first
from pnn_dist.data.eligibility import check_conditions, eligible
from pnn_dist.data.levels import level_codes, level_counts
from pnn_dist.data.options import MAX_OPTIONS, OFF_GRID, Options, Value
from pnn_dist.data.outcomes import AnyOutcome
from pnn_dist.data.propensities import check_known, every_propensity, known_propensity, stated_propensities
from pnn_dist.data.schema import Schema
from pnn_dist.data.split import Groups, Part, RowSample, Split, clusters
from pnn_dist.errors import Guard, InputError, listing
from pnn_dist.spec import Settings, Spec, fold

MIN_ARM_ROWS = 10  # with fewer, some fold would have none
MIN_ARM_GROUPS = 3  # with fewer, an arm's effect cannot be told from its groups' own
SAMPLE_ROWS = 100_000  # enough for the 0.1% quantiles at which numbers are clipped


def _rate(outcome: np.ndarray) -> tuple[float, float] | None:
    low, high = outcome.min(), outcome.max()
    if ((outcome == low) | (outcome == high)).all():
        return low, high
    return (0, 1) if 0 <= low <= high <= 1 else None


class Problem(Settings):
    spec: Spec
    table: Schema
    options: Options
    outcome: AnyOutcome
    split: Split
    counts: list[int]
    """Rows in each part."""
    shares: list[float]
    """Of the rows that got each option."""
    rate: tuple[float, float] | None
    """The outcome's least and greatest possible values, if it has two values or is a proportion."""
    dose_kernels: dict[Part, list[list[float]]]
    """The coefficients of the kernels that weight doses off the grid, for the training rows and for the test rows."""
    incomplete: int
    """Rows left out for lack of an outcome or a treatment."""

    def rows_in(self, *parts: Part) -> int:
        return sum(self.counts[part] for part in parts)

    def share(self, most: int, *parts: Part) -> float:
        """The share of these parts' rows that makes a sample of `most`, for a step that the report does not list."""
        return self.sample("", most, *parts).share

    def sample(self, purpose: str, most: int, *parts: Part) -> RowSample:
        return RowSample(purpose=purpose, most=most, of=self.rows_in(*parts))

    @property
    def constant_propensities(self) -> np.ndarray | None:
        """Each option's propensity, if the user stated them all as constants."""
        if not isinstance(self.spec.propensity, dict) or self.spec.propensity_columns:
            return None
        return stated_propensities(self.spec.propensity, self.options)[0]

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
        part, subfold = self.split.assign(table, spec)
        outcome = np.where(part == Part.TEST, outcome, self.outcome.clipped(outcome))
        return Cases(
            row=table[ROW].to_numpy(),
            part=part,
            subfold=subfold,
            groups=clusters(table, self.split.groups),
            weight=table[spec.weight].to_numpy() if spec.weight else np.ones(len(table)),
            treatment=treatment,
            option=option,
            outcome=outcome,
            excess=logged - outcome,
            utility=options.utility(outcome, treatment),
            known_propensity=(known := known_propensity(table, option, spec, options)),
            known_propensities=every_propensity(table, option, known, spec, options),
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


def complete(table: pa.Table, spec: Spec, guard: Guard = nullcontext) -> pa.Table:
    """The rows that have an outcome, a treatment and some weight. The others stop the fit, unless told not to."""
    rows, keep = table[ROW].to_numpy(), np.ones(len(table), bool)
    for name in filter(None, [spec.outcome, *spec.treatment, *spec.dose, spec.time, spec.weight]):
        missing = np.asarray(table[name].is_null(nan_is_null=True))
        if not spec.drop_incomplete:
            with guard():
                remedy = "Fill it in, or leave such rows out with --drop-incomplete."
                refuse_first(missing, name, rows, f"the value is missing. {remedy}")
        keep &= ~missing
    if spec.weight:
        refuse_first(table[spec.weight].to_numpy() < 0, spec.weight, rows, "a weight cannot be negative.")
        keep &= table[spec.weight].to_numpy() > 0
    return table if keep.all() else table.filter(keep)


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


def survey(
    keys: pa.Table, spec: Spec, schema: Schema, options: Options | None = None, guard: Guard = nullcontext
) -> Problem:
    """Define the problem from the `key_columns` of every row. With `options` given, all rows are test rows.

    Each check that the rest can do without runs under `guard`, with which `pnn check` notes an error and goes on.
    """
    table = complete(keys, spec, guard)
    if not len(table):
        raise InputError("No row has both an outcome and a treatment.")
    evaluating = options is not None
    options = options or options_in(table, spec, schema)
    option = options.nearest(treatment := options.logged(table))
    options.utility(np.zeros(len(options)))  # refuses a cost or multiplier that names no option
    if len(np.unique(option[option != OFF_GRID])) < 2:
        raise InputError(f"The logged values of {listing(options.columns)} cover fewer than two of the options.")
    if spec.propensity is not None:
        with guard():
            check_known(known_propensity(table, option, spec, options), option, options)
    with guard():
        refuse_sentinels(table, filter(None, [spec.outcome, *spec.dose, spec.weight]), spec, schema)
    groups = groups_of(spec, schema)
    split = Split.plan(table, spec, groups, 1 if evaluating else spec.test_fraction)
    part, _ = split.assign(table, spec)
    if not evaluating:
        with guard():
            if weak := list(_weak_arms(option, part, clusters(table, groups[:1])[:, 0], groups, options)):
                raise InputError("\n".join(weak))
        with guard():
            check_conditions(table, spec.control.eligible, schema)
            if spec.control.eligible:
                eligible(table, spec.control.eligible, schema, options)  # refuses rules that leave a row no option
    outcome = table[spec.outcome].to_numpy()
    learnt = outcome if evaluating else outcome[part == Part.TRAIN]
    return Problem(
        spec=spec,
        table=schema,
        options=options,
        outcome=outcomes.recognise(learnt, spec.outcome, clip_tails=spec.rewards.clip_tails),
        split=split,
        counts=np.bincount(part, minlength=len(Part)).tolist(),
        shares=(np.bincount(option + 1, minlength=len(options) + 1)[1:] / len(option)).tolist(),
        rate=_rate(outcome),
        dose_kernels={
            each: doses.fit_kernels(options, treatment[part == each], option[part == each]).tolist()
            for each in (Part.TRAIN, Part.TEST)
        },
        incomplete=len(keys) - len(table),
    )
