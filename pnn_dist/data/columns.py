"""Column types: inferred once at training time, and then the law for every later table."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist.data import values
from pnn_dist.data.files import MAX_COLUMNS, column_named
from pnn_dist.errors import InputError, listing
from pnn_dist.sections import Model, Reading
from pnn_dist.spec import fold

Kind = Literal["numeric", "boolean", "date", "categorical", "ordinal", "text", "image", "vector"]
ROW = "pnn:row"
UNSTATED = Reading()
LATEST_SHORT_DATE = 65 * 365.25  # 2035, past which a two-digit year may well be of the last century
MAX_NUMBER = 1e100  # whose square can still be summed
MAX_TEXT = 1_000_000  # characters


class Column(Model):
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


def _fitting(readings: Mapping[Any, np.ndarray]) -> list[Any]:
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
    if hasattr(kind, "value_type") and len(cells.drop_null()) and values.is_number(cells.flatten()):
        return Column(name=name, kind="vector", width=pc.mode(pc.list_value_length(cells))[0][0].as_py())
    if pa.types.is_nested(kind) or "binary" in str(kind) or pa.types.is_duration(kind):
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

    padded = pc.any(pc.match_substring_regex(distinct, r"^0\d+$")).as_py()
    is_code = padded and (
        len(distinct) <= 100 or np.median(pc.utf8_length(distinct)) >= 4 or len(pc.utf8_length(distinct).unique()) == 1
    )
    readings = _number_readings(distinct)
    commas = pc.any(pc.match_substring(distinct, ",")).as_py()
    if not is_code and mostly(readings[(marks := _fitting(readings))[0]]):
        return Column(name=name, kind="numeric", decimal=marks[0] if len(marks) == 1 and commas else None)
    calendars = values.dates(distinct)
    if calendars and mostly(calendars[(orders := _fitting(calendars))[0]]):
        return Column(name=name, kind="date", day_first=orders[0] if len(orders) == 1 else None)
    return Column(name=name, kind="categorical")


def _settled(
    readings: Mapping[Any, np.ndarray], habit: Any, column: Column, text: pa.Array, rows: np.ndarray, remedy: str
) -> np.ndarray:
    """The reading that fits best. Where two fit and differ, only a known `habit` can choose."""
    keys = _fitting(readings)
    first, last = readings[keys[0]], readings[keys[-1]]
    if habit in keys:
        return readings[habit]
    if np.array_equal(first, last, equal_nan=True):
        return first
    at = int(np.argmax(~np.isclose(first, last, equal_nan=True, rtol=0)))
    raise CellError(column.name, int(rows[at]), f"{text[at].as_py()!r} can be read in two ways. {remedy}")


def _scalars(column: Column, cells: pa.Array, rows: np.ndarray, reading: Reading, mark: str | None) -> np.ndarray:
    """A numeric, boolean, date or ordinal column as float64, with NaN where it is missing."""
    if column.kind == "numeric" and (values.is_number(cells) or pa.types.is_boolean(cells.type)):
        return values.floats(cells)
    if column.kind == "date" and values.is_date(cells):
        return values.days(cells)
    text = values.words(cells)
    if column.kind == "numeric":
        habit = mark or column.decimal or (None if pc.any(pc.match_substring(text, ",")).as_py() else ".")
        readings = (
            {reading.decimal: values.numbers(text, reading.decimal)} if reading.decimal else _number_readings(text)
        )
        read = _settled(readings, habit, column, text, rows, "Write plain numbers, or add --decimal . or --decimal ,")
        if len(signs := values.currencies(text)) > 1:
            raise InputError(f"Column {column.name!r} mixes the currencies {listing(signs)}. Convert them to one.")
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
        cells = pa.array(
            [cell and _numbers_in(cell) for cell in values.words(cells).to_pylist()], pa.list_(pa.string())
        )
    cells = cells.cast(pa.list_(pa.float32()))
    wrong = np.asarray(pc.list_value_length(cells).fill_null(column.width)) != column.width
    wrong[np.asarray(pc.list_parent_indices(cells))[~np.isfinite(values.floats(cells.flatten()))]] = True
    refuse_first(wrong, column.name, rows, f"this is not a vector of {column.width} finite numbers.")
    return cells


def _convert(column: Column, cells: pa.Array, rows: np.ndarray, reading: Reading, mark: str | None) -> pa.Array:
    if column.kind == "categorical":
        names = values.labels(cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells)
        if column.missing:
            names = pc.if_else(pc.is_in(names, pa.array(map(values.label, column.missing))), None, names)
        return values.as_amounts(names) if column.amounts else names
    if column.kind == "vector":
        return _vectors(column, cells, rows)
    if column.kind == "image":
        if pa.types.is_struct(cells.type):  # as the `datasets` library stores images
            cells = cells.field("bytes")
        return cells.cast(pa.large_string() if values.is_text(cells) else pa.large_binary())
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


def typed(table: pa.Table, columns: Sequence[Column], first_row: int = 0, reading: Reading = UNSTATED) -> pa.Table:
    """These columns under their own names and types, and the row numbers.

    Categories are text, vectors are lists, and all scalars are float64 with NaN for a missing value.
    What `reading` states is binding. Otherwise the values decide, and then the habit of the training file.
    """
    rows = np.arange(first_row, first_row + len(table))
    names = table.column_names
    found = {column.name: values.plain(table[column_named(column.name, names)]) for column in columns}
    spelt = {c.name: found[c.name] for c in columns if c.kind == "numeric" and values.is_text(found[c.name])}
    mark = decimal_mark(pa.table(spelt)) if spelt else None
    result = {ROW: pa.array(rows)}
    for column in columns:
        try:
            result[column.name] = _convert(column, found[column.name], rows, reading, mark)
        except (pa.ArrowException, OverflowError, KeyError):  # the last two from a date past any year or zone
            raise InputError(
                f"Column {column.name!r} holds {found[column.name].type}, which cannot be read as {column.kind}."
            ) from None
    return pa.Table.from_arrays(list(result.values()), list(result))


@lru_cache(MAX_COLUMNS)
def _places(levels: tuple[str, ...]) -> dict[str, float]:
    places: dict[str, float] = dict.fromkeys(values.BLANKS, np.nan)
    # A reader that took the code "007" for a number hands us 7.
    places |= {re.sub(r"^0+(?=\d+$)", "", level): place for place, level in enumerate(levels)}
    return places | {fold(level): place for place, level in enumerate(levels)}


def level_codes(cells: values.Cells, levels: Sequence[str]) -> np.ndarray:
    """Each label's place among `levels`: NaN if it is missing, and -1 if it is not there."""
    places, coded = _places(tuple(levels)), values.plain(cells).dictionary_encode("encode")
    known = [np.nan if name is None else places.get(fold(name), -1) for name in coded.dictionary.to_pylist()]
    return np.array(known, float)[coded.indices.to_numpy()]


def level_counts(cells: values.Cells) -> dict[str, int]:
    """The labels that differ by more than letter case, each in its commonest spelling, commonest first."""
    spellings: dict[str, str] = {}
    counts: dict[str, int] = {}
    tally = pc.value_counts(cells.drop_null()).to_pylist()
    for entry in sorted(tally, key=lambda entry: (-entry["counts"], entry["values"])):
        name = spellings.setdefault(fold(entry["values"]), entry["values"])
        counts[name] = counts.get(name, 0) + entry["counts"]
    return dict(sorted(counts.items(), key=lambda item: (-item[1], fold(item[0]))))
