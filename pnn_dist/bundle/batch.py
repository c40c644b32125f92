"""Prescribing for files: one row out for each row in, in order, a piece at a time."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from pnn_dist import storage
from pnn_dist.bundle.model import Bundle, Using
from pnn_dist.data import files, values
from pnn_dist.data.pieces import typed_from
from pnn_dist.errors import InputError, listing
from pnn_dist.sections import Reading

Scored = Iterable[tuple[pa.Table, np.ndarray]]  # the user's rows with their scores

# A spreadsheet takes a cell that starts like this for a formula, unless it is a plain number.
FORMULA, PLAIN_NUMBER = r"^(\s*[=+\-@]|[\t\r])", r"^\s*[+-]?[\d., $€£¥]*([eE][+-]?\d+)?%?$"


def check_output(out: str, inputs: list[str]) -> None:
    if not out.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out must end in .csv or .parquet, and {out!r} does not.")
    if out in inputs:
        raise InputError(f"{out} is an input. Give another --out.")


def scored(bundle: Bundle, paths: list[str], root: str, using: Using | None, reading: Reading) -> Scored:
    """Score the files in this process."""
    rows = 0
    for path in paths:
        for table in files.read(path, reading, root=root):
            cells = typed_from(path, table, bundle.columns, rows, reading)
            yield table, bundle.scores(*bundle.encode(bundle.embedded(cells)), using)
            rows += len(table)


def _inert(text: pa.Array) -> pa.Array:
    risky = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, PLAIN_NUMBER))
    return (
        pc.if_else(risky, pc.replace_substring_regex(text, "^", "'", max_replacements=1), text)
        if pc.any(risky).as_py()
        else text
    )


def _for_csv(table: pa.Table) -> pa.Table:
    if nested := [
        field.name for field in table.schema if pa.types.is_nested(field.type) or "binary" in str(field.type)
    ]:
        raise InputError(f"A CSV file cannot hold the columns {listing(nested)}. Let --out end in .parquet.")
    columns = [_inert(cells) if values.is_text(cells) else cells for cells in map(values.plain, table.columns)]
    return pa.table(columns, _inert(pa.array(table.column_names)).to_pylist())


def _numeric_types(tables: Iterable[pa.Table]) -> dict[str, pa.DataType]:
    """The text columns that hold nothing but plainly written numbers, with the type that keeps them all."""
    patterns = {
        pa.int64(): r"^-?(0|[1-9]\d{0,17})$",
        pa.float64(): r"^-?(0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?(e[+-]\d\d)?$",
    }
    possible: dict[str, list[pa.DataType]] = {}
    for table in tables:
        for name, cells in zip(table.column_names, table.columns):
            kinds = possible.get(name, list(patterns)) if values.is_text(cells) else []
            possible[name] = [
                kind for kind in kinds if pc.all(pc.match_substring_regex(cells, patterns[kind]), min_count=0).as_py()
            ]
    return {name: kinds[0] for name, kinds in possible.items() if kinds}


def _answered(bundle: Bundle, pieces: Scored, *, exact: bool) -> Iterator[tuple[pa.Table, pa.Table]]:
    if not exact:
        return ((table, bundle.answers(scores)) for table, scores in pieces)
    tables, scores = zip(*pieces) if (pieces := list(pieces)) else ((), ())
    options = (
        np.split(bundle.exact(np.vstack(scores)), np.cumsum([len(table) for table in tables])[:-1]) if tables else []
    )
    return zip(tables, map(bundle.answers, scores, options))


def _schema(first: pa.Table, paths: list[str], root: str, reading: Reading, *, as_csv: bool) -> pa.Schema:
    """One that holds the rows of every file. For Parquet, CSV columns of plain numbers become numbers."""
    heads = filter(None, (files.first_row(path, reading, root=root) for path in paths[1:]))
    schema = files.stacked([first[:0], *heads]).schema
    if as_csv or not all(map(files.is_delimited, paths)):
        return schema
    types = _numeric_types(table for path in paths for table in files.read(path, reading))
    return pa.schema({field.name: types.get(field.name, field.type) for field in schema})


def write(
    bundle: Bundle, pieces: Scored, paths: list[str], root: str, reading: Reading, out: str, *, exact: bool
) -> int:
    """`pieces` are those of the files `paths`. Returns the number of rows. A failure leaves whatever was at `out`."""
    answered = _answered(bundle, pieces, exact=exact)
    as_csv = out.lower().endswith(".csv")
    rows = 0
    if (first := next(answered, None)) is None:
        raise InputError("There are no rows to prescribe for.")
    schema = _schema(first[0], paths, root, reading, as_csv=as_csv)
    bundle.check_names(schema.names)
    with storage.replacing(out) as file, contextlib.ExitStack() as stack:
        writer = None
        for table, answers in chain([first], answered):
            table = files.conformed(table, schema)
            table = pa.table(table.columns + answers.columns, table.column_names + answers.column_names)
            table = _for_csv(table) if as_csv else table
            writer = writer or stack.enter_context(
                (pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter)(file, table.schema)
            )
            writer.write_table(table)
            rows += len(table)
    return rows
