"""Users' files and pandas frames as Arrow tables. Cells of CSV files stay text until `columns` types them."""

import csv
import glob
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import compress
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from pnn_dist import storage
from pnn_dist.data import delimited, values
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Reading, extras, fold

MAX_COLUMNS = 5000
SIGNATURES = {b"PAR1": ".parquet", b"{": ".json", b"Obj\x01": ".avro", b"PK\x03\x04": ".zip"}


def ending(path: str) -> str:
    """A file's format, as its usual ending. Athena, Hive and Redshift write none, and then the first bytes tell."""
    named = PurePosixPath(path.lower().rsplit(".", 1)[0] if delimited.compression(path) else path.lower()).suffix
    if not storage.info(path).is_file:
        return "delta"
    if named and named in TABLE_ENDINGS:
        return named
    with delimited.opened(path) as stream:
        start = stream.read(4)
    return next((kind for mark, kind in SIGNATURES.items() if start.startswith(mark)), named)


def is_delimited(path: str) -> bool:
    return ending(path) not in READERS


def read(path: str, reading: Reading, *, root: str = "") -> Iterator[pa.Table]:
    """One file in pieces of `reading.shard_rows`. Folders under `root` named `key=value` add a column."""
    folders = os.path.dirname(path).removeprefix(root).split("/") if root and root != path else []
    partitions = dict(folder.split("=", 1) for folder in folders if "=" in folder)
    try:
        if (kind := ending(path)) in (".zip", ".avro", ".orc"):
            raise InputError(f"{path} is a {kind} file, which cannot be read. Unpack it, or export it as Parquet.")
        for table in _pieces(READERS.get(kind, delimited.read)(path, reading), reading.shard_rows):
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
    file, rows = storage.parquet(path), 0
    # pandas writes an index that is a range only into the metadata.
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    ranges = [index for index in indexes if isinstance(index, dict) and index["name"] not in [None, *file.schema.names]]
    for group in range(file.num_row_groups):
        for table in map(pa.table, file.iter_batches(reading.shard_rows, [group])):
            for index in ranges:
                labels = index["start"] + index["step"] * np.arange(rows, rows + len(table))
                table = table.append_column(str(index["name"]), pa.array(labels))
            rows += len(table)
            yield table


def _delta(path: str, reading: Reading) -> Iterator[pa.Table]:
    """The latest version. With one partition of work, its rows come in the same order each time."""
    extras.require("delta", "A Delta table")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        rows = DeltaTable(path).scan(session_config={"datafusion.execution.target_partitions": "1"})
        yield from map(pa.table, pa.RecordBatchReader.from_stream(rows))
    except DeltaError as error:
        raise OSError(error) from None


def _json(path: str, reading: Reading) -> Iterator[pa.Table]:
    """Only ISO dates are read as such. A field of mixed types is text, and so is one with integers too long to keep."""
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    with storage.on_disk(path) as local, duckdb.connect(config=offline) as database:
        source, options = glob.escape(local), "dateformat = 'iso', timestampformat = 'iso'"
        everything = "sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1"
        described = database.execute(f"DESCRIBE FROM read_json($1, {options}, {everything})", [source]).fetchall()
        kinds, rows = {name: kind for name, kind, *_ in described}, f"FROM read_json($1, {options}, columns = $2)"
        quoted = {name: '"' + name.replace('"', '""') + '"' for name in kinds}
        if wide := [name for name in kinds if kinds[name] in ("DOUBLE", "HUGEINT")]:
            tests = ", ".join(f"bool_or(abs({quoted[name]}) >= 1e18)" for name in wide)
            [is_long] = database.execute(f"SELECT {tests} {rows}", [source, kinds]).fetchall()
            kinds |= dict.fromkeys(compress(wide, is_long), "JSON")
        fields = [f"{field} ->> '$' AS {field}" if kinds[name] == "JSON" else field for name, field in quoted.items()]
        found = database.sql(f"SELECT {', '.join(fields)} {rows}", params=[source, kinds])
        yield from map(pa.table, found.to_arrow_reader(reading.shard_rows))


def _unmixed(column: pd.Series) -> pd.Series:
    """Before it becomes text: beside a "1,5", the number 1.125 must not turn into 1,125."""
    has_commas = any(isinstance(cell, str) and re.fullmatch(r"\s*-?[\d.]+,\d+\s*", cell) for cell in column)
    return column.map(values.without_mark) if has_commas else column


def _sheet_column(cells: pd.Series) -> pd.Series:
    """Numbers stay numbers beside an "n/a", so that no decimal mark applies. Among whole ones, "None" may be an arm."""
    has_fractions = any(isinstance(cell, float) for cell in cells)
    blanks = values.MISSING if has_fractions else [""]
    return cells.map(lambda cell: None if isinstance(cell, str) and cell.strip().lower() in blanks else cell)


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
    sheet = sheets[chosen[0]]
    names, at = delimited.header(sheet[: delimited.HEADER_ROWS].astype(str).to_numpy().tolist())
    rows = sheet[at + 1 :].apply(_sheet_column).dropna(how="all")
    yield delimited.named(from_frame(rows), names, path)


READERS: dict[str, Callable[[str, Reading], Iterator[pa.Table]]] = {
    **dict.fromkeys([".parquet", ".pq"], _parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _workbook),
    "delta": _delta,
}
TABLE_ENDINGS = (*READERS, ".csv", ".tsv", ".txt", "")


def checked(table: pa.Table) -> pa.Table:
    if table.num_columns > MAX_COLUMNS:
        raise InputError(f"The table has {table.num_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"More than one column is called {listing(twice)}. Give each its own name.")
    return pa.table(list(map(_ordinary, table.columns)), table.column_names)


def _ordinary(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tensors become lists, and pandas' intervals, periods and UUIDs become text. Views become plain types."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if kind.id in values.WITHOUT_VIEWS:
        return pa.chunked_array([values.plain(cells, decode=False)])
    if pa.types.is_interval(kind):  # as DuckDB gives a length of time. A month counts as 30 days, as it does there.
        spans = [
            span and timedelta(30 * span.months + span.days, 0, span.nanoseconds // 1000) for span in cells.to_pylist()
        ]
        return pa.chunked_array([pa.array(spans, pa.duration("us"))])
    if pa.types.is_fixed_size_list(kind) and cells.null_count:  # Parquet cannot hold the slots under such a null
        return cells.cast(pa.list_(kind.value_type)).take(np.arange(len(cells)))
    if not isinstance(kind, pa.BaseExtensionType):
        return cells
    if hasattr(kind.storage_type, "value_type"):
        return _ordinary(pa.chunked_array([chunk.storage for chunk in cells.chunks], kind.storage_type))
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
