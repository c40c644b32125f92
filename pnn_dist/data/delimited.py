"""CSV and its kin as tables of text. CleverCSV tells the separator, and Arrow streams the rows."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pnn_dist import storage
from pnn_dist.errors import InputError
from pnn_dist.spec import Reading

HEAD = 2**18  # characters that are looked at for the separator and the header
SNIFFED = 2**15  # characters, as the sniffer is slow
HEADER_ROWS = 40  # among which the header must lie, below any title
NO_SEPARATOR = "\x1f"
LONGEST_ROW = 2**23  # bytes


def compression(path: str) -> str | None:
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(os.path.splitext(path.lower())[1])


def opened(path: str) -> pa.NativeFile:
    fs, inner = storage.locate(path)
    return fs.open_input_stream(inner, compression(path))


def _rows(head: str, separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of the line on which it ends."""
    text = io.StringIO(head[: csv.field_size_limit()], newline="")
    lines = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ")
    return [(row, lines.line_num) for row in islice(lines, HEADER_ROWS)]


def _separator(head: str) -> str:
    """Quoted cells are blanked first, so that long notes leave the sniffer enough rows.

    Under a lone name, marks that come in no fixed number or always before a space are the punctuation of one column.
    """
    import clevercsv

    bare = re.sub(r'"[^"]*("|\Z)', "x", head)[:SNIFFED]
    mark = getattr(clevercsv.Sniffer().sniff(bare, list(",;\t|")), "delimiter", "") or ","
    first, *counts = [line.count(mark) for line in bare.splitlines()[:HEADER_ROWS] if line.strip()] or [0]
    is_regular = counts and max(map(counts.count, counts)) > 0.75 * len(counts) and re.search(f"[{mark}]\\S", bare)
    return mark if first or (is_regular and any(counts)) else NO_SEPARATOR


def header(rows: list[list[str]]) -> tuple[list[str], int]:
    """The names in the first row that is mostly filled, which a title is not, and that row's place."""
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    at = next(at for at, count in enumerate(filled) if count > max(filled) / 2 or not max(filled))
    used = {place for row in rows[at:] for place, cell in enumerate(row) if cell}
    return [name or f"Unnamed: {place}" * (place in used) for place, name in enumerate(rows[at])], at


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


def named(table: pa.Table, names: list[str], path: str, *, padded: bool = False) -> pa.Table:
    """A column with neither a name nor values is dropped. Arrow keeps the quotes of a cell that is `padded`."""
    columns = []
    for at, (name, cells) in enumerate(zip(names, table.columns), 1):
        if name:
            columns.append(pc.replace_substring_regex(cells, '^ +"(.*)"$', r"\1") if padded else cells)
        elif pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells.cast(pa.string())), "")).as_py():
            raise InputError(f"In {path}, column {at} has values but no name. Name it, or delete it.")
    return pa.table(columns, list(filter(None, names)))


def read(path: str, reading: Reading) -> Iterator[pa.Table]:
    with opened(path) as stream:
        encoding = reading.encoding or json.detect_encoding(stream.read(4))  # which of Unicode's forms
    with io.TextIOWrapper(opened(path), encoding) as text:
        head = text.read(HEAD).removeprefix("\ufeff")
    if "\0" in head:
        raise UnicodeError
    if not head.strip():
        return
    rows = _rows(head, separator := reading.separator or _separator(head))
    names, at = header([cells for cells, _ in rows])
    if not any(names):
        return
    places, ragged = [str(at) for at in range(len(names))], []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append(row)
        return "error" if ragged else "skip"

    try:
        batches = pyarrow.csv.open_csv(
            opened(path),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=LONGEST_ROW,
                skip_rows=rows[at][1],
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
            table = named(table, names, path, padded=f'{separator} "' in head)
            yield table if len(names) == 1 else _without_empty_rows(table)  # there, `""` is a row with a missing value
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"In {path}, line {ragged[0].number} has {ragged[0].actual_columns} cells and the "
                f"header has {len(names)}. "
                f"Mend that line, and quote any cell that holds {separator!r}."
            ) from None
        if "Empty CSV" not in str(error):
            raise
