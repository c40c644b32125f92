"""Users' files and DataFrames as Arrow tables. Cells of CSV files stay text until `columns` types them."""

import glob
import gzip
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import PurePosixPath
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pnn_dist import storage
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Reading, fold

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson", ".json")
MAX_COLUMNS = 5000


def _suffix(path: str) -> str:
    return PurePosixPath(path.lower().removesuffix(".gz")).suffix


def is_delimited(path: str) -> bool:
    return _suffix(path) not in SUFFIXES[3:]


def find(data: str, *, outside: str | None = None) -> list[str]:
    """The files that a file, folder or glob names, in order, less any in the folder `outside`."""
    data = storage.absolute(data)
    if storage.info(data).is_file:
        return [data]
    parts = data.split("/")
    root = data if storage.exists(data) else "/".join(takewhile(lambda part: not glob.has_magic(part), parts))
    found = storage.children(root, recursive=True)
    if root == data:
        found = [
            path for path in found if _suffix(path) in SUFFIXES and _suffix(path) not in (".txt", ".json")
        ]
    else:
        depth = None if "**" in parts else len(parts)
        patterns = [data.replace("**/", "*/" * levels) for levels in range(8)]
        found = [path for path in found if depth in (None, path.count("/") + 1)]
        found = [path for path in found if any(PurePosixPath(path).match(pattern) for pattern in patterns)]
    found = [
        path
        for path in found
        if not re.search(r"/[._]", path.removeprefix(root))
        and not (outside and path.startswith(outside + "/"))
        and storage.info(path).is_file
    ]
    if not found:
        raise InputError(f"Found no CSV, Parquet or JSON Lines file at {data}.")
    return found


def read(path: str, reading: Reading, *, root: str = "") -> Iterator[pa.Table]:
    """One file in pieces of `reading.shard_rows`. Folders under `root` named `key=value` add a column."""
    suffix = _suffix(path)
    if suffix not in SUFFIXES and storage.info(path).size and suffix in (".xls", ".xlsx", ".ods", ".zip"):
        raise InputError(f"Cannot read {path}: save it as CSV, Parquet or JSON Lines.")
    folders = os.path.dirname(path).removeprefix(root).split("/") if path.startswith(root or "\0") else []
    partitions = dict(folder.split("=", 1) for folder in folders if "=" in folder)
    try:
        if suffix in (".parquet", ".pq"):
            batches = storage.parquet(path).iter_batches(reading.shard_rows)
            tables: Iterator[pa.Table] = (pa.Table.from_batches([batch]) for batch in batches)
        else:
            tables = _read_text(path, reading, json=suffix in (".jsonl", ".ndjson", ".json"))
        for table in tables:
            for key in partitions.keys() - table.column_names:
                table = table.append_column(key, pa.repeat(unquote(partitions[key]), len(table)))
            if len(table):
                yield checked(table)
    except UnicodeError:
        raise InputError(
            f"{path} is not {reading.encoding} text. Name its encoding, such as --encoding cp1252 or utf-16."
        ) from None
    except (duckdb.Error, pa.ArrowInvalid, gzip.BadGzipFile, EOFError, LookupError) as error:
        # Later lines of DuckDB's messages quote rows.
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def _read_text(path: str, reading: Reading, *, json: bool) -> Iterator[pa.Table]:
    with storage.on_disk(path) as local, tempfile.NamedTemporaryFile("w+", encoding="utf-8") as copy:
        with (gzip.open if local.lower().endswith(".gz") else open)(
            local, "rt", encoding=reading.encoding
        ) as text:
            shutil.copyfileobj(text, copy)
        copy.flush()
        with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
            if json:
                rows = database.sql("FROM read_json($1, sample_size = -1)", params=[copy.name])
                yield from (pa.Table.from_batches([b]) for b in rows.to_arrow_reader(reading.shard_rows))
                return
            options = {"header": False, "all_varchar": True, "null_padding": True, "parallel": False}
            rows = database.read_csv(copy.name, comment="", skiprows=0, max_line_size=2**24, **options)
            yield from _under_header(rows.to_arrow_reader(max(reading.shard_rows, 100)), path)


def _under_header(batches: Iterable[pa.RecordBatch], path: str) -> Iterator[pa.Table]:
    """Drop empty rows and any title, and name the columns after the first row that is mostly filled."""
    tables = (_without_empty_rows(pa.Table.from_batches([batch])) for batch in batches)
    first = next(tables, None)
    if not first:
        return
    top = [list(row.values()) for row in first[:30].to_pylist()]
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    at = next(i for i, count in enumerate(filled) if count > max(filled) / 2 or count > 2)
    names = [(cell or "").strip() for cell in top[at]]
    last = max(i for i, name in enumerate(names) if name)
    for table in chain([first[at + 1 :]], tables):
        if any(column.null_count < len(column) for column in table.columns[last + 1 :]):
            raise InputError(
                f"{path} has rows with more cells than its header ({listing(names[: last + 1])}). "
                "Name every column, and quote cells that hold the separator."
            )
        # A column with no name is a saved DataFrame index, or padding.
        yield table.select([i for i, name in enumerate(names) if name]).rename_columns(
            [n for n in names if n]
        )


def _without_empty_rows(table: pa.Table) -> pa.Table:
    keep = pa.repeat(False, len(table))
    for column in table.columns:
        keep = pc.or_(keep, pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(column), ""), False))
        if pc.all(keep).as_py():
            return table
    return table.filter(keep)


def checked(table: pa.Table) -> pa.Table:
    if table.num_columns > MAX_COLUMNS:
        raise InputError(f"The table has {table.num_columns:,} columns; the limit is {MAX_COLUMNS:,}.")
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f"More than one column is called {listing(twice)}. Give each its own name.")
    return table.select([name for name in table.column_names if not name.startswith("__index_level_")])


def from_frame(frame: pd.DataFrame) -> pa.Table:
    """A column of mixed types becomes text, as it would be in a CSV file."""

    def convert(column: pd.Series) -> pa.Array:
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.array(column.astype("string"), from_pandas=True)

    return checked(pa.table([convert(column) for _, column in frame.items()], [str(name) for name in frame]))


def column_named(name: str, names: list[str]) -> str:
    """The one of `names` that is `name`, but for letter case and padding."""
    found = [name] if name in names else [other for other in names if fold(other) == fold(name)]
    if len(found) > 1:
        raise InputError(f"Column {name!r} could be {listing(found)}. Rename one of them.")
    if not found:
        raise InputError(f"There is no column {name!r}. The columns are {listing(names, 30)}.")
    return found[0]


def stacked(tables: list[pa.Table]) -> pa.Table:
    """Tables one under another, by the first one's column names. Where their types clash, a column becomes text."""
    columns = {}
    for name in tables[0].column_names:
        if all(fold(name) in map(fold, table.column_names) for table in tables):
            parts = [
                table.select([column_named(name, table.column_names)]).rename_columns([name])
                for table in tables
            ]
            try:
                columns[name] = pa.concat_tables(parts, promote_options="permissive")[name]
            except pa.ArrowException:
                columns[name] = pa.concat_tables(part.cast(pa.schema({name: pa.string()})) for part in parts)[
                    name
                ]
    return pa.table(columns)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns and types."""
    try:
        if table.num_columns == len(schema):
            return (
                table.select([column_named(name, table.column_names) for name in schema.names])
                .rename_columns(schema.names)
                .cast(schema)
            )
    except pa.ArrowException:
        pass
    raise InputError(
        "The files differ in their columns or types, so they cannot go into one output. Prescribe for each alone."
    )
