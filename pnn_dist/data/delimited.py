"""CSV and its kin as tables of text. CleverCSV tells the separator, and Arrow streams the rows."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pnn_dist import storage
from pnn_dist.errors import InputError
from pnn_dist.sections import Reading

HEAD = 2**18  # characters that are looked at for the separator and the header
SNIFFED = 2**15
LONGEST_ROW = 2**23  # bytes


def compression(path: str) -> str | None:
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(os.path.splitext(path.lower())[1])


def _separator(head: str) -> str:
    """Quoted cells are blanked first, so that long notes leave the sniffer enough rows. One column has no separator."""
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(re.sub(r'"[^"]*("|\Z)', "x", head)[:SNIFFED], list(",;\t|"))
    return getattr(dialect, "delimiter", "") or ","


def _header(head: str, separator: str) -> tuple[list[str], int]:
    """The first row that is mostly filled, which a title is not, and the number of the line on which it ends."""
    lines = csv.reader(
        io.StringIO(head[: csv.field_size_limit()]), delimiter=separator, skipinitialspace=separator != " "
    )
    rows = [([cell.strip() for cell in row], lines.line_num) for row in islice(lines, 40)]
    filled = [sum(map(bool, cells)) for cells, _ in rows]
    at = next(at for at, count in enumerate(filled) if count > max(filled) / 2 or not max(filled))
    (names, line) = rows[at]
    used = {place for cells, _ in rows[at:] for place, cell in enumerate(cells) if cell}
    return [name or f"Unnamed: {place}" * (place in used) for place, name in enumerate(names)], line


def _without_empty_rows(table: pa.Table) -> pa.Table:
    keep = pa.repeat(False, len(table))
    for column in table.columns:
        keep = pc.or_(keep, pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False))
        if pc.all(keep).as_py():
            return table
    return table.filter(keep)


def _refuse_swallowed_rows(table: pa.Table, separator: str, path: str) -> None:
    """A stray quote turns the rows after it into one cell, which no parser can tell from a long note."""
    if table.num_columns < 2 or not len(table):
        return
    long = [cell for cells in table.columns for cell in cells.filter(pc.greater(pc.count_substring(cells, "\n"), 3))]
    for cell, fewest in [*((cell, 3) for cell in long), (table.columns[-1][-1], 1)]:  # the last may run to the end
        first, *rest = (cell.as_py() or " ").splitlines()
        like_rows = [line.count(separator) == table.num_columns - 1 for line in rest if line.strip()]
        if sum(like_rows) >= max(fewest, 0.75 * len(like_rows)) and (fewest > 1 or cell.as_py().endswith("\n")):
            raise InputError(f"In {path}, a quote before {first[:40]!r} is not closed, and swallows the rows after it.")


def _named(table: pa.Table, names: list[str], path: str, *, padded: bool) -> pa.Table:
    """A column with neither a name nor values is dropped. Arrow keeps the quotes of a cell that is `padded`."""
    columns = []
    for at, (name, cells) in enumerate(zip(names, table.columns), 1):
        if name:
            columns.append(pc.replace_substring_regex(cells, '^ +"(.*)"$', r"\1") if padded else cells)
        elif pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py():
            raise InputError(f"In {path}, column {at} has values but no name. Name it, or delete it.")
    return pa.table(columns, list(filter(None, names)))


def read(path: str, reading: Reading) -> Iterator[pa.Table]:
    fs, inner = storage.locate(path)
    opened = partial(fs.open_input_stream, inner, compression(path))
    with opened() as stream:
        encoding = reading.encoding or json.detect_encoding(stream.read(4))  # which of Unicode's forms
    with io.TextIOWrapper(opened(), encoding) as text:
        head = text.read(HEAD).removeprefix("\ufeff")
    if "\0" in head:
        raise UnicodeError
    if not head.strip():
        return
    names, line = _header(head, separator := reading.separator or _separator(head))
    places, ragged = [str(at) for at in range(len(names))], []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append(row)
        return "error" if ragged else "skip"

    try:
        batches = pyarrow.csv.open_csv(
            opened(),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=LONGEST_ROW,
                skip_rows=line,
                column_names=places,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()), strings_can_be_null=True, null_values=[""]
            ),
        )
        for table in map(pa.table, batches):
            _refuse_swallowed_rows(table, separator, path)
            yield _without_empty_rows(_named(table, names, path, padded=f'{separator} "' in head))
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"In {path}, line {ragged[0].number} has {ragged[0].actual_columns} cells and the "
                f"header has {len(names)}. "
                f"Mend that line, and quote any cell that holds {separator!r}."
            ) from None
        if "Empty CSV" not in str(error):
            raise
