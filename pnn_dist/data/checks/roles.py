"""What a column of identifiers is to a fit: a feature, the unit whose rows belong together, or nothing.

A name only marks a possible identifier. Its role depends on what sampled rows with one value have in common.
"""

import re
import shlex
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import chdtrc

from pnn_dist.data import values
from pnn_dist.data.checks.dependence import BEYOND_CHANCE, Intraclass, Sample, means_by, numbered, sums_by
from pnn_dist.data.checks.units import MIN_UNITS, shared_key
from pnn_dist.data.columns import Column, typed
from pnn_dist.data.files import column_named
from pnn_dist.data.levels import are_cased_codes
from pnn_dist.data.schema import IDENTIFIER, MIN_IDENTIFIERS, Schema, describe, is_named_as_identifier
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Spec, fold

TYPING_ROWS = 20_000  # from which types are inferred; every later cell is then checked against them
MIN_ROWS = 40  # with fewer, nothing can be told from chance
LEVEL_ROWS = 10  # from which a level's own effect can be learnt
ONE_TREATMENT = 0.8  # the correlation from which the rows of one value count as treated together
PERSON = r"(?i)customer|user|patient|client|member|subject|person|household|account|visitor|participant|student"


@dataclass
class Roles:
    """What the sample has shown so far."""

    features: dict[str, Column] = field(default_factory=dict)
    """Columns that become features, or features that become categories."""
    summarised: list[str] = field(default_factory=list)
    units: list[list[str]] = field(default_factory=list)
    placeholders: dict[str, list[str]] = field(default_factory=dict)
    """By column, the labels that stand for no one, such as 0 or "guest"."""


def _keys(sample: Sample, names: list[str]) -> np.ndarray:
    """A row that lacks its one identifier belongs with no other."""
    cells = [sample.cells(name) for name in names]
    return (
        numbered(*cells, np.isnan(cells[0]) * np.arange(1, len(cells[0]) + 1)) if len(names) == 1 else numbered(*cells)
    )


def _order(sample: Sample, name: str) -> np.ndarray:
    """A column's numbers. For labels it is the rank of the digits in each, which orders most amounts and times."""
    if not sample.is_category(name):
        return sample.cells(name)
    digits = pc.replace_substring_regex(sample.table[name], r"\D", "")
    return pd.Series(pc.utf8_lpad(digits, 40, "0").to_numpy()).rank(method="dense").to_numpy()


def _follows_order(order: np.ndarray, measured: np.ndarray) -> bool:
    """Whether neighbouring values have similar means, as the values of a quantity do and codes do not."""
    keys = np.unique(order, return_inverse=True)[1]
    sums, sizes = sums_by(keys, measured), np.bincount(keys)
    between_neighbours = (sums[1:] * sums[:-1]).sum() / (sizes[1:] @ sizes[:-1]) / np.square(measured).sum(1).mean()
    return bool(between_neighbours > 0.4 * Intraclass.of(keys, measured).correlation)


def _refuse_hidden_confounder(sample: Sample, name: str, keys: np.ndarray, others: list[str]) -> None:
    """Stop if the treatment's effect within the values of a column is not its effect between them (Mundlak, 1978)."""
    treatment, outcome = (sample.residuals(each, others, keys) for each in (sample.treatment, sample.outcome))
    design = np.hstack([means_by(keys, treatment)[keys], treatment])
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-6)
    slopes = inverse @ design.T @ outcome
    errors = np.sqrt(np.square(sums_by(keys, design * (outcome - design @ slopes)) @ inverse).sum(0))
    if (np.abs(slopes[:, 0]) > BEYOND_CHANCE * errors)[: treatment.shape[1]].any():
        raise InputError(
            f"Something about each {name!r} drove both its treatments and its outcomes: comparing rows within one "
            "value gives another effect than comparing rows of different values. The values have too few rows each "
            "to correct for that. Add the columns that describe them, or write the column as plain numbers if it is "
            f"an amount. If the other features do hold all that mattered, add {shlex.join(['--group', name])}."
        )


def _placeholders(sample: Sample, name: str) -> np.ndarray:
    """The rows of the few values that are far commoner than all the others, as 0 is among amounts or a guest's id."""
    keys = _keys(sample, [name])
    sizes = np.bincount(keys)
    return (sizes > max(0.05 * len(keys), 10 * np.sort(sizes)[-4:][0]))[keys]


def _is_amount(sample: Sample, name: str, keys: np.ndarray) -> bool:
    """Whether the treatment or the outcome changes gradually with the column's numbers."""
    shared = [each for each in (sample.treatment, sample.outcome) if Intraclass.of(keys, each).is_clear]
    return any(_follows_order(_order(sample, name), each) for each in shared)


def _by_levels(sample: Sample, name: str, roles: Roles, *, suspect: bool, may_learn: bool) -> bool:
    """Give a column the role that the sharing within its values calls for, and return whether there was one."""
    if (filled_in := _placeholders(sample, name)).any():
        roles.placeholders[name] = values.labels(sample.table[name].filter(filled_in)).unique().to_pylist()
        sample = sample.of_rows(~filled_in)
    if len(sample.table) < MIN_ROWS:
        return False
    keys, is_feature = _keys(sample, [name]), name in sample.features
    sizes = np.bincount(keys)
    if (sizes > 1).sum() < MIN_IDENTIFIERS:
        return False
    treatment, named = Intraclass.of(keys, sample.treatment), is_named_as_identifier(name)
    learnable = may_learn and np.mean(sizes[keys] >= LEVEL_ROWS) > 0.5
    is_person = named and bool(re.search(PERSON, name))
    if treatment.is_clear:
        spelt_as_number = not sample.is_category(name) or not (named or is_feature)
        if spelt_as_number and _is_amount(sample, name, keys):
            return False
        is_plain_number = is_feature and not sample.is_category(name) and not named
        if is_plain_number and filled_in.any():
            return False  # an amount that is often 0
        if treatment.correlation > ONE_TREATMENT:
            if named or len(sizes) >= MIN_UNITS:
                roles.units.append([name])
            return named or len(sizes) >= MIN_UNITS
        if is_plain_number and not Intraclass.of(keys, sample.outcome).is_clear:
            return False  # it confounds nothing, and would lose its order
        if not learnable:
            if may_learn:
                _refuse_hidden_confounder(sample, name, keys, [each for each in sample.features if each != name])
            if may_learn or (named and not is_feature):
                roles.units.append([name])
            return True
    elif (
        not (suspect or named)
        or is_feature
        or not (is_person or Intraclass.of(numbered(keys, sample.arms), sample.outcome).is_clear)
    ):
        return False
    elif is_person or not learnable:
        roles.units.append([name])
        return True
    cased = are_cased_codes(sample.table[name].drop_null().unique().to_pylist()) if sample.is_category(name) else False
    roles.features[name] = Column(name=name, kind="categorical", cased=cased)
    roles.summarised.append(name)
    return True


def _by_order(sample: Sample, column: Column, roles: Roles) -> None:
    """Keep a counter that tells something which the features do not, as one that stands for time may."""
    order, measured = _order(sample, column.name), [sample.treatment, sample.outcome]
    ranks = pd.Series(order).rank(na_option="top").to_numpy()

    def trends(each: np.ndarray) -> bool:
        bands = (numbered((count * ranks) // (len(ranks) + 1)) for count in (3, 12))
        return max(Intraclass.of(keys, each).z for keys in bands) > 1.5 * BEYOND_CHANCE  # few bands have a long tail

    if not any(map(trends, measured)):
        return
    in_order = np.argsort(order, kind="stable")
    if any(np.square(np.diff(each[in_order], axis=0)).sum() < 0.2 * np.square(each).sum() for each in measured):
        return  # the file was sorted by the treatment or the outcome before it was numbered
    found = [trends(sample.residuals(each, sample.features, numbered(order))) for each in measured]
    is_row_number = (np.diff(order) > 0).all() and order[0] <= 1 + order[-1] / 100
    if column.kind == "numeric" and (all(found) if is_row_number else any(found)):
        roles.features[column.name] = column
    elif all(found):
        raise InputError(
            f"Column {column.name!r} has another label on nearly every row, yet its order predicts both the treatment "
            "and the outcome, so leaving it out could reverse the result. Write it as plain numbers or as dates "
            f"(YYYY-MM-DD). If it came after the decision, add {shlex.join(['--ignore', column.name])}."
        )


def _coarsest(sample: Sample, units: list[list[str]]) -> list[list[str]]:
    """The units with the fewest values first, without those that lie inside another, as orders do in customers."""
    kept: list[tuple[list[str], np.ndarray]] = []
    for unit, keys in sorted(((unit, _keys(sample, unit)) for unit in units), key=lambda each: each[1].max()):
        repeats = len(keys) - keys.max() - 1
        if all(numbered(keys, coarser).max() - keys.max() > 0.2 * repeats for _, coarser in kept):
            kept.append((unit, keys))
    return [unit for unit, _ in kept[:2]]  # each further one doubles the work of an interval


def _keep_numbers(sample: Sample, unit: list[str], roles: Roles) -> None:
    """A unit's rows share their age too. So a number becomes a category only if one row of each unit still shows it."""
    once = sample.of_rows(~pd.Series(_keys(sample, unit)).duplicated().to_numpy())
    for name in [name for name in roles.summarised if name in sample.features and not sample.is_category(name)]:
        if not Intraclass.of(_keys(once, [name]), once.treatment).is_clear:
            roles.summarised.remove(name)
            del roles.features[name]


def _refuse_split_by_time(sample: Sample, unit: list[str]) -> None:
    """A model would know a test row's treatment and outcome from the unit's earlier rows."""
    keys, times = _keys(sample, unit), sample.cells(str(sample.spec.time))
    late = times >= np.quantile(times, 1 - sample.spec.test_fraction)
    divided = (numbered(keys, late).max() - keys.max()) / len(np.unique(keys[late]))
    if divided > 0.1 and Intraclass.of(keys, sample.treatment).correlation > ONE_TREATMENT:
        raise InputError(
            f"Rows with the same {listing(unit)} kept one treatment over time, so the latest rows are no fair test of "
            f"a model that learnt from the earlier ones. Leave out --time, or accept that with --group {unit[0]}."
        )


def _unread(rows: pa.Table, schema: Schema, spec: Spec) -> list[Column]:
    """The other columns that could name a unit. Only a suspected identifier keeps its numbers as numbers."""
    read, found = {column_named(column.name, rows.column_names) for column in schema.columns}, []
    for name in sorted(set(rows.column_names) - read):
        cells = values.plain(rows[name][:1000])
        if schema.left_out.get(name, IDENTIFIER) != IDENTIFIER or name.startswith("__index_level_"):
            continue
        if (values.is_text(cells) or values.is_number(cells)) and values.are_codes(cells):
            is_exact = (pc.max(pc.utf8_length(values.labels(cells))).as_py() or 0) <= 15  # as a float
            numeric = name in schema.left_out and is_exact and values.are_whole_numbers(values.plain(rows[name]))
            found.append(Column(name=name, kind="numeric" if numeric else "categorical"))
    return found


def _case_matters(sample: Sample, name: str) -> bool:
    """Whether the spellings of one label differ in their outcomes or treatments, as slips of typing would not."""
    cells = sample.table[name]
    spellings, labels = numbered(cells.to_numpy()), numbered(pc.utf8_lower(cells).to_numpy())
    if spellings.max() == labels.max():
        return False
    outcome = pd.Series(sample.cells(sample.spec.outcome)).rank().to_numpy()[:, None]
    comparisons = [(labels, spellings, outcome)]
    if name not in sample.spec.treatment:
        comparisons += [(labels, spellings, sample.treatment)]
        comparisons += [(numbered(labels, sample.arms), numbered(spellings, sample.arms), outcome)]
    for coarse, fine, measured in comparisons:
        within = measured - means_by(coarse, measured)[coarse]
        between = np.square(means_by(fine, within)[fine]).sum() / (np.square(within).sum(1).mean() or 1)
        if chdtrc(fine.max() - coarse.max(), between) < 1e-3:
            return True
    return False


def with_roles(rows: pa.Table, spec: Spec, schema: Schema, *, learning: bool = True) -> Schema:
    """Add to a schema the units, and the identifiers that matter. Unless `learning`, the features stay as they are."""
    unread = _unread(rows, schema, spec)
    scalars = [column for column in schema.columns if not column.is_embedded]
    try:
        table = typed(rows, scalars + unread, 0, spec.reading)
    except InputError:
        return schema  # typing all the rows raises it again, with the row's own number
    for name in filter(None, [spec.outcome, *spec.treatment, *spec.dose, spec.time]):
        table = table.filter(pc.invert(table[name].is_null(nan_is_null=True)))
    features = [column.name for column in scalars if column.name in schema.features]
    sample, roles = Sample(table, spec, features), Roles(units=list(schema.units))
    if len(table) < MIN_ROWS or not sample.treatment.any():
        return schema

    if learning:
        cased = {c.name for c in scalars if c.kind == "categorical" and (c.cased or _case_matters(sample, c.name))}
        columns = [column.model_copy(update={"cased": column.name in cased}) for column in schema.columns]
        schema = schema.model_copy(update={"columns": columns})
    declared = set(map(fold, [*spec.group, *spec.ordinal]))
    for column in [*map(schema.column, features), *unread]:
        name, suspect = column.name, learning and column.name in schema.left_out
        is_code = column.kind == "categorical" or (column.kind == "numeric" and values.are_whole_numbers(table[name]))
        if is_code and fold(name) not in declared:
            may_learn = suspect or (learning and name in features)
            if not _by_levels(sample, name, roles, suspect=suspect, may_learn=may_learn) and suspect:
                _by_order(sample, column, roles)
    if spec.group or spec.independent:
        roles.units.clear()
    else:
        treatment = sample.treatment
        for keys in (_keys(sample, [name]) for name in roles.summarised + schema.summarised):
            treatment = treatment - means_by(keys, treatment)[keys]
        roles.units += filter(None, [shared_key(Sample(table, spec, sorted({*features, *roles.features})), treatment)])
    units = _coarsest(sample, roles.units)
    units = [unit for unit in schema.units[:1] if unit not in units] + units  # by which learnt units are recognised
    if groups := [[name] for name in spec.group if name in table.column_names] or units:
        _keep_numbers(sample, groups[0], roles)
    if units and spec.time and learning and spec.test_fraction:
        _refuse_split_by_time(sample, units[0])
    return _applied(schema, roles, units, spec, learning=learning)


def _applied(schema: Schema, roles: Roles, units: list[list[str]], spec: Spec, *, learning: bool) -> Schema:
    columns = {column.name: column for column in schema.columns} | roles.features
    columns |= {name: Column(name=name, kind="categorical") for unit in units for name in unit if name not in columns}
    # The held-out rows are of other units, so a label of the unit could tell a model nothing about them.
    labels = {unit[0] for unit in units if len(unit) == 1 and columns[unit[0]].kind == "categorical" and learning}
    labels -= {*spec.feature, *spec.known}
    for name in labels & roles.placeholders.keys():
        columns[name] = columns[name].model_copy(update={"placeholders": roles.placeholders[name]})
    left_out = {name: why for name, why in schema.left_out.items() if name not in {*roles.features, *labels}}
    return schema.model_copy(
        update={
            "columns": list(columns.values()),
            "features": sorted({*schema.features, *roles.features} - labels, key=fold),
            "left_out": left_out,
            "summarised": schema.summarised + roles.summarised,
            "units": units,
        }
    )


def schema_of(rows: pa.Table, spec: Spec) -> Schema:
    """Give each column of a sample of the user's table its part and its type."""
    return with_roles(rows, spec, describe(rows.take(np.arange(0, len(rows), -(-len(rows) // TYPING_ROWS))), spec))
