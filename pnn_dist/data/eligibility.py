"""Which options are open to each row."""

import operator
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pnn_dist.data import values
from pnn_dist.data.columns import ROW, CellError, Column, refuse_first, typed
from pnn_dist.data.levels import level_codes, level_counts
from pnn_dist.data.options import Options
from pnn_dist.data.schema import Schema
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Condition

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def bounds(condition: Condition, column: Column) -> list[float] | list[str]:
    """The condition's values, typed like its column."""
    if column.is_embedded or (column.kind == "categorical" and condition.test in ORDERINGS):
        raise InputError(
            f"Eligibility for {condition.option!r} cannot use {condition.test!r} on the {column.kind} "
            f"column {column.name!r}."
        )
    try:
        cells = typed(pa.table({column.name: condition.values}), [column])[column.name]
        missing = cells.is_null(nan_is_null=True).to_numpy()
        refuse_first(missing, column.name, np.arange(len(cells)), "a rule cannot compare with a missing value.")
        return cells.to_pylist()
    except CellError as error:
        raise InputError(f"Eligibility for {condition.option!r}: {error.problem}") from None


def meets(condition: Condition, column: Column, cells: values.Cells) -> np.ndarray:
    listed = bounds(condition, column)
    if column.kind == "categorical":
        known = level_codes(cells, list(map(str, listed)), cased=column.cased)
        among = known >= 0
    else:
        known = values.floats(cells)
        if condition.test in ORDERINGS:
            return ORDERINGS[condition.test](known, listed[0])
        among = np.isin(known, listed)
    return among if condition.test in ("==", "in") else ~among & ~np.isnan(known)


def check_conditions(table: pa.Table, conditions: Sequence[Condition], schema: Schema) -> None:
    """A category that no row has is taken for a slip, as a misspelt `!=` would leave everyone eligible."""
    for condition in conditions:
        if (column := schema.column(condition.column)).kind == "categorical":
            levels, listed = list(level_counts(table[column.name], cased=column.cased)), bounds(condition, column)
            codes = level_codes(pa.array(listed), levels, cased=column.cased)
            if unknown := [each for each, code in zip(listed, codes) if not code >= 0]:
                raise InputError(
                    f"Eligibility for {condition.option!r}: {column.name!r} is never {listing(unknown)}. "
                    "Its values are "
                    f"{listing(levels)}. Each rule takes one comparison; repeat --eligible for more."
                )


def eligible(table: pa.Table, conditions: Sequence[Condition], schema: Schema, options: Options) -> np.ndarray:
    """(rows, options), from a typed table."""
    result = np.ones((len(table), len(options)), bool)
    for condition in conditions:
        column = schema.column(condition.column)
        result &= meets(condition, column, table[column.name])[:, None] | ~options.matching(condition.option)
        problem = "the eligibility rules leave this row no option. Keep one open to everyone."
        refuse_first(result.sum(1) == 0, column.name, table[ROW].to_numpy(), problem)
    return result
