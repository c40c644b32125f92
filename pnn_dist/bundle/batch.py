"""Prescribing for files: one row out for each row in, in order, a piece at a time."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from pnn_dist.policy.rationing import Usage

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
    if nested := [each.name for each in table.schema if pa.types.is_nested(each.type) or "binary" in str(each.type)]:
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


@dataclass
class Written:
    rows: int = 0
    usage: "list[Usage]" = field(default_factory=list)
    """Of each of the model's limits."""
    rationed: bool = False
    """Whether some rows got another option than the model's own choice, to keep to the limits."""


def _within_limits(
    bundle: Bundle, pieces: Scored, tables: Iterable[pa.Table], using: Using | None, written: Written, *, exact: bool
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """The scores wait in a temporary file until the limits are settled, and then the `tables` are read again."""
    from pnn_dist.policy.rationing import Rationing

    with tempfile.TemporaryFile() as file:
        sizes = []
        for _, scores in pieces:
            np.save(file, scores)
            sizes.append(len(scores))

        def stored() -> Iterator[np.ndarray]:
            file.seek(0)
            return (np.load(file) for _ in sizes)

        if not sizes:
            return
        starts = list(accumulate(sizes, initial=0))
        if exact:
            option = bundle.exact(np.vstack(list(stored())))
            rationing = Rationing(bundle.limits, np.bincount(option, minlength=len(bundle.card.options)))
        else:
            rationing = bundle.ration(stored, using)
        written.usage, written.rationed = rationing.usage, rationing.prices is not None
        for table, scores, start in zip(tables, stored(), starts):
            chosen = option[start : start + len(table)] if exact else rationing.options(scores, start)
            yield table, bundle.answers(scores, chosen)


def _schema(first: pa.Table, paths: list[str], root: str, reading: Reading, *, as_csv: bool) -> pa.Schema:
    """One that holds the rows of every file. For Parquet, CSV columns of plain numbers become numbers."""
    heads = filter(None, (files.first_row(path, reading, root=root) for path in paths[1:]))
    schema = files.stacked([first[:0], *heads]).schema
    if as_csv or not all(map(files.is_delimited, paths)):
        return schema
    types = _numeric_types(table for path in paths for table in files.read(path, reading))
    return pa.schema({each.name: types.get(each.name, each.type) for each in schema})


def write(
    bundle: Bundle,
    pieces: Scored,
    paths: list[str],
    root: str,
    reading: Reading,
    out: str,
    using: Using | None,
    *,
    exact: bool,
) -> Written:
    """`pieces` are those of the files `paths`. A failure leaves whatever was at `out`."""
    written, as_csv = Written(), out.lower().endswith(".csv")
    if bundle.is_limited:
        tables = (table for path in paths for table in files.read(path, reading, root=root))
        answered = _within_limits(bundle, pieces, tables, using, written, exact=exact)
    else:
        answered = ((table, bundle.answers(scores)) for table, scores in pieces)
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
            written.rows += len(table)
    return written
