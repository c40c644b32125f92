"""Users' files and DataFrames as Arrow tables. Cells of CSV files stay text until `columns` types them."""

import csv
import glob
import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from pnn_dist import storage
from pnn_dist.data import delimited, values
from pnn_dist.errors import InputError, listing
from pnn_dist.sections import Reading
from pnn_dist.spec import fold

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
IN_FOLDERS = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", *WORKBOOKS)
MAX_COLUMNS = 5000


def _suffix(path: str) -> str:
    return PurePosixPath(path.lower().rsplit(".", 1)[0] if delimited.compression(path) else path.lower()).suffix


def is_delimited(path: str) -> bool:
    return _suffix(path) not in READERS


def find(data: str, *, outside: str | None = None) -> list[str]:
    """The files that a file, folder or glob names, in order, less any in the folder `outside`."""
    storage.check_access(data := storage.absolute(data))
    if storage.info(data).is_file:
        return [data]
    parts = data.split("/")
    root = data if storage.exists(data) else "/".join(takewhile(lambda part: not glob.has_magic(part), parts))
    found = storage.children(root, recursive=True)
    if root == data:
        found = [path for path in found if _suffix(path) in IN_FOLDERS]
    else:
        depth = None if "**" in parts else len(parts)
        patterns = [data.replace("**/", "*/" * levels) for levels in range(8)]
        found = [path for path in found if depth in (None, path.count("/") + 1)]
        found = [path for path in found if any(PurePosixPath(path).match(pattern) for pattern in patterns)]
    found = [
        path
        for path in found
        if not re.search(r"/([._]|~\$)", path.removeprefix(root))
        and not (outside and path.startswith(outside + "/"))
        and storage.info(path).is_file
    ]
    if not found:
        raise InputError(f"Found no CSV, Parquet, JSON Lines or xlsx file at {data}.")
    return found


def read(path: str, reading: Reading, *, root: str = "") -> Iterator[pa.Table]:
    """One file in pieces of `reading.shard_rows`. Folders under `root` named `key=value` add a column."""
    folders = os.path.dirname(path).removeprefix(root).split("/") if root and root != path else []
    if _suffix(path) == ".zip":
        raise InputError(f"{path} is an archive. Unzip it, and name the file or the folder.")
    partitions = dict(folder.split("=", 1) for folder in folders if "=" in folder)
    try:
        for table in _pieces(READERS.get(_suffix(path), delimited.read)(path, reading), reading.shard_rows):
            for key in sorted(partitions.keys() - table.column_names):
                value = None if partitions[key] == "__HIVE_DEFAULT_PARTITION__" else unquote(partitions[key])
                table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            yield checked(table)
    except (UnicodeError, duckdb.Error, pa.ArrowInvalid, OSError, CalamineError, csv.Error) as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise InputError(
                f"{path} is not {reading.encoding or 'Unicode'} text, and does not say which encoding it has. "
                "Name it: --encoding cp1252 is that of Windows in Western Europe and the Americas."
            ) from None
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None  # later lines quote rows


def first_row(path: str, reading: Reading, *, root: str) -> pa.Table | None:
    """Enough to tell a file's columns. None if it has no rows."""
    return next(read(path, reading.model_copy(update={"shard_rows": 1}), root=root), None)


def _pieces(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    rest = None
    for table in tables:
        rest = pa.concat_tables([rest, table]) if rest else table
        while len(rest) >= rows:
            yield rest[:rows]
            rest = rest[rows:]
    if rest:
        yield rest


def _parquet(path: str, reading: Reading) -> Iterator[pa.Table]:
    """One row group at a time, as pyarrow keeps the bytes of all that one call has read."""
    file = storage.parquet(path)
    for group in range(file.num_row_groups):
        yield from map(pa.table, file.iter_batches(reading.shard_rows, [group]))


def _json(path: str, reading: Reading) -> Iterator[pa.Table]:
    """Only ISO dates are read as such, and a field of mixed types is text, so that `columns` decides the rest."""
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    with storage.on_disk(path) as local, duckdb.connect(config=offline) as database:
        iso = "dateformat = 'iso', timestampformat = 'iso'"
        rows = database.sql(
            "FROM read_json($1, sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1, "
            f"{iso})",
            params=[glob.escape(local)],
        )
        names = ['"' + name.replace('"', '""') + '"' for name in rows.columns]
        fields = [f"{name} ->> '$' AS {name}" if str(kind) == "JSON" else name for name, kind in zip(names, rows.types)]
        yield from map(pa.table, rows.project(", ".join(fields)).to_arrow_reader(reading.shard_rows))


def _unmixed(column: pd.Series) -> pd.Series:
    """Before it becomes text: beside a "1,5", the number 1.125 must not turn into 1,125."""
    has_commas = any(isinstance(cell, str) and re.fullmatch(r"\s*-?[\d.]+,\d+\s*", cell) for cell in column)
    return column.map(values.without_mark) if has_commas else column


def _workbook(path: str, reading: Reading) -> Iterator[pa.Table]:
    """A sheet with a single column or row, such as a page of notes, is no table where another one is."""
    sheets = pd.read_excel(
        io.BytesIO(storage.read(path)), None, header=None, dtype=object, keep_default_na=False, engine="calamine"
    )
    filled = [name for name, sheet in sheets.items() if sheet.size]
    tables = [name for name in filled if min(sheets[name].shape) > 1] or filled
    chosen = [name for name in filled if fold(name) == fold(reading.sheet)] if reading.sheet else tables
    if len(chosen) != 1:
        raise InputError(f"The sheets with data in {path} are {listing(tables) or 'none'}. Name one with --sheet.")
    sheet = sheets[chosen[0]].apply(_unmixed)
    texts = pa.array({cell for cell in sheet.to_numpy().ravel() if isinstance(cell, str)} - {""}, pa.string())
    with tempfile.NamedTemporaryFile(suffix=".csv") as copy:  # which finds the header
        sheet.to_csv(copy.name, header=False, index=False)
        pieces = list(delimited.read(copy.name, Reading(separator=",")))

    def restored(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """What the sheet held as numbers is numbers again, so that no decimal mark applies to it."""
        has_fractions = pc.any(pc.match_substring(cells, ".")).as_py()  # among whole numbers, "None" may be an arm
        numbers = values.words(cells) if has_fractions else cells
        with suppress(pa.ArrowInvalid):
            if not pc.any(pc.is_in(cells.filter(numbers.is_valid()), texts), min_count=0).as_py():
                return numbers.cast(pa.float64() if has_fractions else pa.int64())
        return cells

    if pieces:
        table = pa.concat_tables(pieces)
        yield pa.table(list(map(restored, table.columns)), table.column_names)


READERS = {
    **dict.fromkeys([".parquet", ".pq"], _parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _json),
    **dict.fromkeys(WORKBOOKS, _workbook),
}


def checked(table: pa.Table) -> pa.Table:
    if table.num_columns > MAX_COLUMNS:
        raise InputError(f"The table has {table.num_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"More than one column is called {listing(twice)}. Give each its own name.")
    return pa.table(list(map(_without_extension, table.columns)), table.column_names)


def _without_extension(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tensors become lists, and intervals, periods and UUIDs become text."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if not isinstance(kind, pa.BaseExtensionType):
        return cells
    if hasattr(kind.storage_type, "value_type"):
        return pa.chunked_array([chunk.storage for chunk in cells.chunks], kind.storage_type)
    return pa.chunked_array([pa.array(values.plain(cells).to_pandas().astype("string"), pa.string())])


def from_frame(frame: pd.DataFrame) -> pa.Table:
    """A column of mixed types becomes text, as it would be in a CSV file."""

    def convert(column: pd.Series) -> pa.Array:
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.array(_unmixed(column).astype("string"), from_pandas=True)

    return checked(pa.table([convert(column) for _, column in frame.items()], [str(name) for name in frame]))


def column_named(name: str, names: list[str]) -> str:
    """The one of `names` that is `name`, but for letter case and padding."""
    found = [name] if name in names else [other for other in names if fold(other) == fold(name)]
    if len(found) > 1:
        raise InputError(f"Column {name!r} could be {listing(found)}. Rename one of them.")
    if not found:
        raise InputError(f"There is no column {name!r}. The columns are {listing(names, 30)}.")
    return found[0]


def _cells(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Missing values, if the table has no such column."""
    if name in table.column_names or fold(name) in map(fold, table.column_names):
        return table[column_named(name, table.column_names)]
    return pa.chunked_array([pa.nulls(len(table))])


def stacked(tables: list[pa.Table]) -> pa.Table:
    """Tables one under another, with every column that any has. Where their types clash, a column becomes text."""
    names = list(tables[0].column_names)
    for table in tables[1:]:
        known = set(map(fold, names))
        names += [name for name in table.column_names if fold(name) not in known]
    columns = {}
    for name in names:
        parts = [pa.table({name: _cells(table, name)}) for table in tables]
        try:
            columns[name] = pa.concat_tables(parts, promote_options="permissive")[name]
        except pa.ArrowException:
            columns[name] = pa.concat_tables(conformed(part, pa.schema({name: pa.string()})) for part in parts)[name]
    return pa.table(columns)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with these columns and types."""
    columns = []
    for field in schema:
        try:
            columns.append(_cells(table, field.name).cast(field.type))
        except pa.ArrowException:
            raise InputError(f"The files hold types in column {field.name!r} that do not go together.") from None
    return pa.table(columns, schema.names)
