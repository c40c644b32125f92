"""Column types: inferred once at training time, and then the law for every later table."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist.data import images, values
from pnn_dist.data.files import column_named
from pnn_dist.data.levels import level_counts
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Reading, Settings

Kind = Literal["numeric", "boolean", "date", "categorical", "ordinal", "text", "image", "vector"]
Key = TypeVar("Key")
ROW = "pnn:row"
UNSTATED = Reading()
LATEST_SHORT_DATE = 65 * 365.25  # 2035, past which a two-digit year may well be of the last century
MAX_NUMBER = 1e100  # whose square can still be summed
AS_TEXT = "as a number, 2.10 cannot be told from 2.1. Give this column as text."
MAX_TEXT = 1_000_000  # characters


class Column(Settings):
    name: str
    kind: Kind
    order: list[str] = []
    """The levels of an ordinal column."""
    width: int = 0
    """The length of a vector."""
    amounts: bool = False
    """Whether its labels are numbers, or yes and no, among which `NA` is a missing value."""
    missing: list[float] = []
    """Numbers that stand for a missing value."""
    placeholders: list[str] = []
    """Labels that do so, as "guest" does among the ids of customers."""
    cased: bool = False
    """Whether letter case tells its labels apart."""
    versions: bool = False
    """Whether a last 0 tells its labels apart, as in 2.1 and 2.10. They must then come as text."""
    unit: str | None = None
    """Of a number: the one currency, measure or percent sign that its cells may bear. With "" they may bear none."""
    decimal: str | None = None
    day_first: bool | None = None
    """How the training file was written, which settles later values that could be read in two ways."""

    @property
    def is_embedded(self) -> bool:
        return self.kind in ("text", "image", "vector")


class CellError(InputError):
    """A cell that its column cannot hold. `row` counts from 0, and the message from 1."""

    def __init__(self, column: str, row: int, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem

    def __str__(self) -> str:
        return f"Column {self.column!r}, row {self.row + 1}: {self.problem}"


def refuse_first(bad: np.ndarray, column: str, rows: np.ndarray, problem: str) -> None:
    if bad.any():
        raise CellError(column, int(rows[np.argmax(bad)]), problem)


def _fitting(readings: Mapping[Key, np.ndarray]) -> list[Key]:
    """The keys of the readings that leave the fewest cells unread."""
    unread = {key: np.isnan(reading).sum() for key, reading in readings.items()}
    return [key for key in readings if unread[key] == min(unread.values())]


def _number_readings(text: pa.Array) -> dict[str, np.ndarray]:
    marks = ".," if pc.any(pc.match_substring(text, ",")).as_py() or _only_thousands(text) else "."
    return {mark: values.numbers(text, mark) for mark in marks}


def _only_thousands(text: pa.Array) -> bool:
    grouped = pc.match_substring_regex(text[:1000], r"^-?(\d{1,3}|[1-9]\d{0,2}(\.\d{3})+)$")
    return bool(pc.all(grouped).as_py())


def decimal_mark(table: pa.Table) -> str | None:
    """The mark of the first column that is numbers with one mark and not with the other."""
    for cells in table[:1000].columns:
        if values.is_text(cells):
            text = values.words(values.plain(cells))
            whole = [mark for mark in ".," if np.isnan(values.numbers(text, mark)).sum() == text.null_count]
            if len(whole) == 1:
                return whole[0]
    return None


def _numbers_in(cell: str) -> list[str]:
    """Of a list as JSON or NumPy writes it."""
    return cell.strip("[]").replace(",", " ").split()


def _unit(text: pa.Array) -> str | None:
    """The commonest unit. A percent sign beside bare numbers is none, as 15 could then be 15% or 1,500%."""
    if (signs := values.units(text)).null_count == len(signs):
        return None
    unit = next(iter(level_counts(signs)))
    return "" if unit == "%" and np.nansum(np.abs(values.numbers(text.filter(signs.is_null()), "."))) else unit


def _check_units(column: Column, text: pa.Array, rows: np.ndarray) -> None:
    signs = values.units(text)
    if signs.null_count < len(signs):
        unit = _unit(text) if column.unit is None else column.unit
        other = np.asarray(pc.not_equal(signs, unit).fill_null(False))
        problem = f"the column mixes units: this is in {signs[other.argmax()].as_py()!r}, and others "
        refuse_first(
            other,
            column.name,
            rows,
            problem + (f"are in {unit!r}." if unit else "are plain numbers.") + " Convert them to one.",
        )


def infer(name: str, cells: values.Cells) -> Column:
    """The type of an undeclared column."""
    cells = values.plain(cells)
    kind = cells.type
    if values.is_number(cells) or pa.types.is_null(kind):
        return Column(name=name, kind="numeric")
    if pa.types.is_boolean(kind):
        return Column(name=name, kind="boolean")
    if values.is_date(cells):
        return Column(name=name, kind="date")
    if values.is_clock(cells):
        return Column(name=name, kind="numeric", unit=values.HOURS)
    if hasattr(kind, "value_type") and len(cells.drop_null()) and values.is_number(cells.flatten()):
        return Column(name=name, kind="vector", width=pc.mode(pc.list_value_length(cells))[0][0].as_py())
    if pa.types.is_nested(kind) or "binary" in str(kind):
        raise InputError(f"Column {name!r} holds {kind}. Leave it out with --ignore, or declare it with --image.")
    text = values.words(cells).drop_null()
    distinct = text.unique()[:5000]
    if len(distinct) and pc.all(pc.match_substring_regex(distinct, r"^\[[-+\d\s.,e]*\d\s*\]$")).as_py():
        return Column(name=name, kind="vector", width=len(_numbers_in(distinct[0].as_py())))
    if len(distinct) and set(distinct.to_pylist()) <= values.TRUTH.keys():
        return Column(name=name, kind="boolean")

    def mostly(reading: np.ndarray) -> bool:
        # A stray word among numbers is an error to report, not a reason to treat them as categories.
        return np.isnan(reading).sum() <= (len(distinct) // 10 if len(distinct) > 20 else 0)

    if len(distinct) and not np.isnan(values.hours(distinct[:20])).all() and mostly(values.hours(distinct)):
        return Column(name=name, kind="numeric", unit=values.HOURS)
    padded = pc.any(pc.match_substring_regex(distinct, r"^0\d+$")).as_py()
    is_code = bool(padded) and bool(
        len(distinct) <= 100 or np.median(pc.utf8_length(distinct)) >= 4 or len(pc.utf8_length(distinct).unique()) == 1
    )
    unit = _unit(text)
    # Digits past a float's precision, and a few sizes such as 16GB, are names and not amounts.
    is_code |= pc.any(pc.match_substring_regex(distinct, r"^\d{20,}$"), min_count=0).as_py()
    is_code |= len(distinct) <= 20 and bool(unit and re.fullmatch(values.MEASURE, unit))
    readings = _number_readings(distinct)
    commas = pc.any(pc.match_substring(distinct, ",")).as_py()
    if not is_code and mostly(readings[(marks := _fitting(readings))[0]]):
        return Column(name=name, kind="numeric", unit=unit, decimal=marks[0] if len(marks) == 1 and commas else None)
    calendars = values.dates(distinct)
    if calendars and mostly(calendars[(orders := _fitting(calendars))[0]]):
        return Column(name=name, kind="date", day_first=orders[0] if len(orders) == 1 else None)
    return Column(name=name, kind="categorical")


def _settled(
    readings: Mapping[Any, np.ndarray],
    convention: object,
    column: Column,
    text: pa.Array,
    rows: np.ndarray,
    remedy: str,
) -> np.ndarray:
    """The reading that fits best. Where two fit and differ, only a known `convention` can choose."""
    keys = _fitting(readings)
    first, last = readings[keys[0]], readings[keys[-1]]
    if usual := [key for key in keys if key == convention]:
        return readings[usual[0]]
    if np.array_equal(first, last, equal_nan=True):
        return first
    at = int(np.argmax(~np.isclose(first, last, equal_nan=True, rtol=0)))
    raise CellError(column.name, int(rows[at]), f"{text[at].as_py()!r} can be read in two ways. {remedy}")


def _scalars(column: Column, cells: pa.Array, rows: np.ndarray, reading: Reading, mark: str | None) -> np.ndarray:
    """A numeric, boolean, date or ordinal column as float64, with NaN where it is missing."""
    is_number = values.is_number(cells) or pa.types.is_boolean(cells.type)
    if column.kind == "numeric" and column.unit != values.HOURS and is_number:
        return values.floats(cells)
    if column.kind == "date" and values.is_date(cells):
        return values.days(cells)
    if column.unit == values.HOURS and values.is_clock(cells):
        return values.hours(cells)
    text = values.words(cells)
    if column.kind == "numeric" and column.unit != values.HOURS and (reading.decimal or mark or column.decimal) != ",":
        with suppress(pa.ArrowInvalid):  # plain numbers, as most are, have no unit and only one reading
            return values.floats(text)
    if column.unit == values.HOURS:
        # A bare number could count days, as in a workbook, or milliseconds, as in pandas' JSON.
        read, wanted = values.hours(text), "a time of day or a length of time, such as 14:30 or 2 days 03:00:00"
    elif column.kind == "numeric":
        convention = mark or column.decimal or (None if pc.any(pc.match_substring(text, ",")).as_py() else ".")
        readings = (
            {reading.decimal: values.numbers(text, reading.decimal)} if reading.decimal else _number_readings(text)
        )
        read = _settled(
            readings, convention, column, text, rows, "Write plain numbers, or add --decimal . or --decimal ,"
        )
        _check_units(column, text, rows)
        wanted = "a number. Mend it, or declare the column with --categorical"
    elif column.kind == "date":
        calendars = values.dates(text) or {None: np.full(len(text), np.nan)}
        if reading.day_first is not None and reading.day_first in calendars:
            calendars = {reading.day_first: calendars[reading.day_first]}
        read = _settled(
            calendars, column.day_first, column, text, rows, "Write YYYY-MM-DD, or add --day-first or --month-first."
        )
        doubtful = (read > LATEST_SHORT_DATE) & np.asarray(
            pc.match_substring_regex(text, values.SHORT_DATE).fill_null(False)
        )
        refuse_first(doubtful, column.name, rows, "the century is not clear. Write the years with four digits.")
        wanted = "a date like the others"
    elif column.kind == "boolean":
        read, wanted = values.truths(text), "yes or no"
    else:
        levels = pa.array([values.label(level).lower() for level in column.order])
        read = values.floats(pc.index_in(pc.utf8_lower(values.labels(cells)), levels))
        wanted = f"one of {listing(column.order)}"
    if (bad := np.isnan(read) & np.asarray(text.is_valid())).any():
        refuse_first(bad, column.name, rows, f"{str(cells[bad.argmax()])[:40]!r} is not {wanted}.")
    return read


def _vectors(column: Column, cells: pa.Array, rows: np.ndarray) -> pa.Array:
    if values.is_text(cells):
        too_long = np.asarray(pc.binary_length(cells).fill_null(0)) > values.LONGEST * column.width
        refuse_first(too_long, column.name, rows, f"this is not a vector of {column.width} numbers.")
        cells = pa.array(
            [cell and _numbers_in(cell) for cell in values.words(cells).to_pylist()], pa.list_(pa.string())
        )
    cells = cells.cast(pa.list_(pa.float32()))
    cells = cells.take(np.arange(len(cells))) if cells.null_count else cells  # which drops any slots under a null
    wrong = np.asarray(pc.list_value_length(cells).fill_null(column.width)) != column.width
    wrong[np.asarray(pc.list_parent_indices(cells))[~np.isfinite(values.floats(cells.flatten()))]] = True
    refuse_first(wrong, column.name, rows, f"this is not a vector of {column.width} finite numbers.")
    return cells


def _images(column: Column, cells: pa.Array, rows: np.ndarray, origin: str) -> pa.Array:
    """Whole paths, or bytes."""
    if values.is_text(cells):
        return pa.array([images.located(path, origin) for path in cells.to_pylist()], pa.large_string())
    if not pa.types.is_struct(cells.type):
        return cells.cast(pa.large_binary())
    found = []
    for row, cell in zip(rows.tolist(), cells):
        try:
            found.append(images.of_struct(cell, origin))
        except images.BadImage as error:
            raise CellError(column.name, row, str(error)) from None
    return pa.array(found, pa.large_binary())


def _convert(column: Column, cells: pa.Array, rows: np.ndarray, reading: Reading, mark: str | None) -> pa.Array:
    if column.kind == "categorical":
        if column.versions and pa.types.is_floating(cells.type):
            refuse_first(values.floats(cells) % 1 > 0, column.name, rows, AS_TEXT)
        names = values.labels(cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells)
        if absent := [*map(values.label, column.missing), *column.placeholders]:
            names = pc.if_else(pc.is_in(names, pa.array(absent)), None, names)
        return values.as_amounts(names) if column.amounts else names
    if column.kind == "vector":
        return _vectors(column, cells, rows)
    if column.kind == "text":
        text = pc.utf8_trim_whitespace(
            values.labels(cells) if values.is_number(cells) else cells.cast(pa.large_string())
        )
        too_long = np.asarray(pc.utf8_length(text).fill_null(0)) > MAX_TEXT
        refuse_first(too_long, column.name, rows, f"the text is longer than the limit of {MAX_TEXT:,} characters.")
        return pc.if_else(pc.equal(text, ""), None, text).cast(pa.large_string())
    read = _scalars(column, cells, rows, reading, mark)
    problem = "the value is infinite, or as good as that. Replace it, or leave the cell empty."
    refuse_first(np.abs(read) > MAX_NUMBER, column.name, rows, problem)
    if column.missing:
        return pa.array(np.where(np.isin(read, column.missing), np.nan, read))
    return cells if column.kind == "numeric" and cells.type == values.FLOAT and not cells.null_count else pa.array(read)


def typed(
    table: pa.Table, columns: Sequence[Column], first_row: int = 0, reading: Reading = UNSTATED, origin: str = ""
) -> pa.Table:
    """These columns under their own names and types, and the row numbers.

    Categories are text, vectors are lists, and all scalars are float64 with NaN for a missing value.
    What `reading` states is binding. Otherwise the values decide, and then the convention of the training file.
    The paths of images may be relative to the file `origin`.
    """
    rows = np.arange(first_row, first_row + len(table))
    names = table.column_names
    found = {
        column.name: values.plain(table[column_named(column.name, names)], decode=column.kind != "image")
        for column in columns
    }
    spelt = {c.name: found[c.name] for c in columns if c.kind == "numeric" and values.is_text(found[c.name])}
    mark = decimal_mark(pa.table(spelt)) if spelt else None
    result = {ROW: pa.array(rows)}
    for column in columns:
        try:
            cells = found[column.name]
            is_image = column.kind == "image"
            result[column.name] = (
                _images(column, cells, rows, origin) if is_image else _convert(column, cells, rows, reading, mark)
            )
        except (pa.ArrowException, OverflowError, KeyError):  # the last two from a date past any year or zone
            raise InputError(
                f"Column {column.name!r} holds {found[column.name].type}, which cannot be read as {column.kind}."
            ) from None
    return pa.Table.from_arrays(list(result.values()), list(result))
