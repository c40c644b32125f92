"""Which column plays which part, and with what type."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist.data import values
from pnn_dist.data.columns import Column, Kind, decimal_mark, infer
from pnn_dist.data.files import column_named
from pnn_dist.data.levels import are_cased_codes
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Settings, Spec, fold

IDENTIFIER = "it is an identifier that says nothing about the treatment or the outcome"
MIN_IDENTIFIERS = 20  # a column with fewer values is an ordinary category
EPOCHS = (6e8, 2.2e9)  # the seconds since 1970 of the years 1989 to 2039


class Schema(Settings):
    columns: list[Column]
    """Every column that a fit or an evaluation reads."""
    features: list[str]
    left_out: dict[str, str]
    """Undeclared columns that are not features, each with the reason."""
    boolean_arms: list[str]
    """Arm columns whose values go back to the user as booleans."""
    summarised: list[str] = []
    """Categories with many levels that matter, whose every level is described to the models by its own means."""
    units: list[list[str]] = []
    """Ways in which the data show rows to belong together. Rows that agree in all of one list are one unit."""

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if fold(column.name) == fold(name))


def named_columns(spec: Spec) -> list[str]:
    """Every column that the spec mentions."""
    lists = spec.treatment, spec.dose, spec.feature, spec.known, spec.ignore, spec.categorical, spec.ordinal, spec.real
    named = [name for names in (*lists, spec.text, spec.image, spec.group, spec.propensity_columns) for name in names]
    named += [name for name in spec.missing if name != "*"]
    named += [spec.outcome, *filter(None, [spec.time, spec.weight]), *(each.column for each in spec.control.eligible)]
    return list(dict.fromkeys(named))


def with_missing_codes(columns: Iterable[Column], spec: Spec) -> list[Column]:
    return [
        column.model_copy(update={"missing": spec.missing_codes(column.name) or column.missing}) for column in columns
    ]


def _arms(name: str, cells: values.Cells) -> Column:
    spelt = values.labels(cells).drop_null().unique()
    names = values.as_amounts(spelt).drop_null().unique().to_pylist()
    coded = len(names) > 1 and (values.label_type(names) != "str" or set(map(fold, names)) <= values.TRUTH.keys())
    return Column(name=name, kind="categorical", amounts=coded and not values.are_versions(spelt.to_pylist()))


def _with_exact_labels(column: Column, cells: values.Cells) -> Column:
    """Keep apart the labels that the log keeps apart, such as Aa and aa, or the versions 2.1 and 2.10."""
    if column.kind not in ("numeric", "categorical") or not values.is_text(cells := values.plain(cells)):
        return column
    if column.kind == "categorical":
        return column.model_copy(update={"cased": are_cased_codes(cells.drop_null().unique().to_pylist())})
    names = set(cells.drop_null().unique()[:101].to_pylist())
    twins = any(re.fullmatch(r"\d+\.[1-3]", name) and f"{name}0" in names for name in names)
    is_version = twins and len(names) <= 100 and not any(re.search(r"\.0\d", name) for name in names)
    return Column(name=column.name, kind="categorical", versions=True) if is_version else column


def is_epoch(least: float, most: float) -> bool:
    """Whether numbers in this range could be seconds since 1970, or thousandths, millionths or billionths of them."""
    return any(EPOCHS[0] < least / unit and most / unit < EPOCHS[1] for unit in (1, 1e3, 1e6, 1e9))


def _is_prose(labels: pa.Array) -> bool:
    """Many sentences, or a few that are too long to be the names of categories."""
    if len(labels) < 2:
        return False
    words, length = 1 + np.mean(pc.count_substring(labels, " ")), np.mean(pc.utf8_length(labels))
    return words >= (6 if len(labels) > 50 else 12) or length >= 100


def is_named_as_identifier(name: str) -> bool:
    return bool(re.search(r"(^|[\W_])(?i:id|uuid|key|no|nr|seqn|unnamed: 0)$|[a-z]I[Dd]$|^(?i:id_|index$)", name))


def _not_a_feature(column: Column, cells: pa.Array) -> str | None:
    """Why an undeclared column seems to say nothing about a new case."""
    if column.name.startswith("__index_level_"):
        return "it is a DataFrame's index"
    if (
        column.kind not in ("categorical", "numeric")
        or column.unit
        or (values.is_number(cells) and not values.are_codes(cells))
    ):
        return None
    names, named = values.labels(cells).drop_null(), is_named_as_identifier(column.name)
    distinct = len(names.unique())
    if column.kind == "categorical" and _is_prose(names.unique()):
        return "it is prose; declare it with --text"
    if distinct < MIN_IDENTIFIERS:
        return None
    if column.kind == "categorical":
        return IDENTIFIER if distinct > 0.9 * len(names) or (named and distinct > 100) else None
    if not values.are_whole_numbers(names):
        return None
    numbers = values.numbers(values.words(names), ".")
    counter = distinct == len(numbers) and (np.ptp(numbers) < 2 * distinct or (np.diff(numbers) > 0).all())
    is_time = is_epoch(numbers.min(), numbers.max())
    return IDENTIFIER if (counter and not is_time) or (named and distinct > min(100, len(names) / 2)) else None


def describe(sample: pa.Table, spec: Spec) -> Schema:
    """Type the columns of a sample. Those that look like identifiers are left out, until `roles` has examined them."""
    names = sample.column_names
    declared: dict[Kind, list[str]] = {
        "categorical": [
            *spec.treatment,
            *spec.categorical,
            *(g for g in spec.group if g not in [*spec.feature, *spec.known, spec.time]),
        ],
        "ordinal": [name for name in spec.ordinal if name not in spec.treatment],
        "text": spec.text,
        "image": spec.image,
    }
    kinds = {column_named(name, names): kind for kind, listed in declared.items() for name in listed}
    orders = {column_named(name, names): order for name, order in spec.ordinal.items()}
    measures = [spec.outcome, *spec.dose, *filter(None, [spec.weight, spec.time]), *spec.propensity_columns]
    logged = [*spec.treatment, *measures, *spec.group]
    vouched = [*spec.feature, *spec.known, *spec.text, *spec.image]
    own_name = {column_named(name, names): name for name in [*vouched, *logged]}
    mark = decimal_mark(sample)  # another column may be all that settles "1.200"

    def column(name: str) -> Column:
        found = typed_column(name)
        return found if found.name in measures else _with_exact_labels(found, sample[name])

    def typed_column(name: str) -> Column:
        if (
            pa.types.is_nested(sample[name].type)
            and kinds.get(name) != "image"
            and (name in kinds or own_name.get(name) in logged)
        ):
            raise InputError(f"Column {name!r} must hold single values, but holds {sample[name].type}.")
        if own_name.get(name) in spec.treatment:
            return _arms(own_name[name], sample[name])
        if name in kinds:
            return Column(name=own_name.get(name, name), kind=kinds[name], order=orders.get(name, []))
        found = infer(own_name.get(name, name), sample[name])
        spelt = found.kind == "numeric" and values.is_text(values.plain(sample[name]))
        return found.model_copy(update={"decimal": found.decimal or mark}) if spelt else found

    taken = {column_named(name, names) for name in [*logged, *spec.ignore]}
    candidates = {column_named(name, names) for name in vouched} | (set() if spec.feature else set(names) - taken)
    features, left_out = [], {}
    for name in sorted(candidates, key=fold):  # sorted, so that the order of the columns changes nothing
        found = column(name)
        reason = None if name in kinds else _not_a_feature(found, values.plain(sample[name]))
        if reason and name in own_name and "prose" in reason:
            raise InputError(f"Column {name!r} cannot be a plain feature: {reason}.")
        if reason and name not in own_name:
            left_out[name] = reason
        else:
            features.append(found)
    others = [column(column_named(name, names)) for name in [*logged, *(c.column for c in spec.control.eligible)]]
    schema = Schema(
        columns=with_missing_codes({found.name: found for found in [*features, *others]}.values(), spec),
        features=[found.name for found in features],
        left_out=left_out,
        boolean_arms=[name for name in spec.treatment if pa.types.is_boolean(sample[column_named(name, names)].type)],
    )
    for name in measures:
        if schema.column(name).kind not in (
            ("numeric", "date") if name == spec.time else ("numeric", "boolean", "ordinal")
        ):
            seen = values.labels(sample[column_named(name, names)]).drop_null().unique().to_pylist()
            raise InputError(
                f"Column {name!r} must hold numbers, but holds {listing(seen, 4)}. "
                f"Mend them, or give their order, lowest first, with --ordinal {name}=A,B."
            )
    return schema
