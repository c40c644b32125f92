"""Prescribing for files: one row out for each row in, in order, a piece at a time."""

import contextlib
import re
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
from pnn_dist.spec import Reading
from pnn_dist.storage import outputs

if TYPE_CHECKING:
    from pnn_dist.policy.rationing import Usage

ScoredPieces = Iterable[tuple[pa.Table, np.ndarray, np.ndarray]]  # the user's rows with their codes and their scores
FlaggedPieces = Iterable[tuple[pa.Table, pa.Array, np.ndarray]]  # the same, with flags in the place of the codes

# A spreadsheet takes a cell that starts like this for a formula, unless it is a plain number.
FORMULA, PLAIN_NUMBER = r"^(\s*[=+\-@]|[\t\r])", r"^\s*[+-]?[\d., $€£¥]*([eE][+-]?\d+)?%?$"


def _holds_prescriptions(path: str) -> bool:
    """And nothing after them, as it would once the outcomes had been added."""
    with contextlib.suppress(InputError):
        names = "\n".join(first.column_names) if (first := files.first_row(path, Reading(), root="")) else ""
        return bool(re.search(r"(^|\n)prescribed_.*(\np_.*){2,}(\n(pnn_)?flags)?\Z", names))
    return False


def check_output(out: str, inputs: list[str], *, overwrite: bool) -> None:
    if not out.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out must end in .csv or .parquet, and {out!r} does not.")
    outputs.check_not_input(out, inputs)
    outputs.check_replaceable(out, "prescribe", _holds_prescriptions, overwrite=overwrite)


def scored(bundle: Bundle, paths: list[str], root: str, using: Using | None, reading: Reading) -> ScoredPieces:
    """Score the files in this process."""
    rows = 0
    for path in paths:
        for table in files.read(path, reading, root=root):
            cells = typed_from(path, table, bundle.columns, rows, reading)
            yield table, *bundle.scored(bundle.embedded(cells), using)
            rows += len(table)


def _inert(text: pa.Array) -> pa.Array:
    risky = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, PLAIN_NUMBER))
    return (
        pc.if_else(risky, pc.replace_substring_regex(text, "^", "'", max_replacements=1), text)
        if pc.any(risky).as_py()
        else text
    )


def _as_written(cells: pa.Array) -> pa.Array:
    """Arrow would write a length of time as a bare count of its unit."""
    if pa.types.is_duration(cells.type):
        return pa.array(cells.to_pandas().astype("string"), pa.string())
    return _inert(cells) if values.is_text(cells) else cells


def _for_csv(table: pa.Table) -> pa.Table:
    table = pa.table(list(map(values.plain, table.columns)), table.column_names)
    if nested := [each.name for each in table.schema if pa.types.is_nested(each.type) or "binary" in str(each.type)]:
        raise InputError(f"A CSV file cannot hold the columns {listing(nested)}. Let --out end in .parquet.")
    return pa.table(
        list(map(_as_written, map(values.plain, table.columns))), _inert(pa.array(table.column_names)).to_pylist()
    )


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
    flagged: int = 0
    """Rows with a value that the model has not seen the like of."""
    usage: "list[Usage]" = field(default_factory=list)
    """Of each of the model's limits."""
    rationed: bool = False
    """Whether some rows got another option than the model's own choice, to keep to the limits."""


def _flagged(bundle: Bundle, pieces: ScoredPieces, *, allow_unfamiliar: bool) -> FlaggedPieces:
    """After the last piece, this raises if a whole column was unfamiliar."""
    counts = np.zeros((1, 1), int)
    for table, codes, scores in pieces:
        counts = counts + bundle.familiarity.counts(codes)
        yield table, bundle.familiarity.as_text(codes), scores
    if not allow_unfamiliar:
        bundle.familiarity.check(counts)


def _within_limits(
    bundle: Bundle, pieces: FlaggedPieces, using: Using | None, written: Written, *, exact: bool
) -> Iterator[tuple[pa.Table, pa.Array, pa.Table]]:
    """The pieces wait in temporary files until the limits are settled."""
    from pnn_dist.policy.rationing import Rationing

    with tempfile.TemporaryFile() as of_scores, tempfile.TemporaryFile() as of_rows:
        sizes = []
        for table, flags, scores in pieces:
            np.save(of_scores, scores)
            with pa.ipc.new_stream(of_rows, (table := table.add_column(0, "pnn:flags", flags)).schema) as stream:
                stream.write_table(table)
            sizes.append(len(scores))

        def stored() -> Iterator[np.ndarray]:
            of_scores.seek(0)
            return (np.load(of_scores) for _ in sizes)

        if not sizes:
            return
        if exact:
            option = bundle.exact(np.vstack(list(stored())))
            rationing = Rationing(bundle.limits, np.bincount(option, minlength=len(bundle.card.options)))
        else:
            rationing = bundle.ration(stored, using)
        written.usage, written.rationed = rationing.usage, rationing.prices is not None
        of_rows.seek(0)
        for scores, start in zip(stored(), accumulate(sizes, initial=0)):
            table = pa.ipc.open_stream(of_rows).read_all()
            chosen = option[start : start + len(table)] if exact else rationing.options(scores, start)
            yield table.remove_column(0), table[0], bundle.answers(scores, chosen)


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
    pieces: ScoredPieces,
    paths: list[str],
    root: str,
    reading: Reading,
    out: str,
    using: Using | None,
    *,
    exact: bool,
    allow_unfamiliar: bool,
) -> Written:
    """`pieces` are those of the files `paths`. A failure leaves whatever was at `out`."""
    written, as_csv = Written(), out.lower().endswith(".csv")
    flagged = _flagged(bundle, pieces, allow_unfamiliar=allow_unfamiliar)
    if bundle.is_limited:
        answered = _within_limits(bundle, flagged, using, written, exact=exact)
    else:
        answered = ((table, flags, bundle.answers(scores)) for table, flags, scores in flagged)
    if (first := next(answered, None)) is None:
        raise InputError("There are no rows to prescribe for.")
    schema = _schema(first[0], paths, root, reading, as_csv=as_csv)
    bundle.check_names(schema.names)
    with storage.replacing(out, outputs.permissions(paths, out)) as file, contextlib.ExitStack() as stack:
        writer = None
        for table, flags, answers in chain([first], answered):
            table, answers = files.conformed(table, schema), bundle.flagged(answers, flags, schema.names)
            table = pa.table(table.columns + answers.columns, table.column_names + answers.column_names)
            table = _for_csv(table) if as_csv else table
            writer = writer or stack.enter_context(
                (pyarrow.csv.CSVWriter if as_csv else pq.ParquetWriter)(file, table.schema)
            )
            writer.write_table(table)
            written.rows += len(table)
            written.flagged += len(flags) - flags.null_count
    return written
