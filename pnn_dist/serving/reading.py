"""A request's body as rows, whose types `data.columns.typed` then settles as it does for a file."""

import base64
import binascii
import struct
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic_core
from msgspec.structs import astuple

from pnn_dist.data import files, values
from pnn_dist.data.columns import AS_TEXT, CellError, Column
from pnn_dist.errors import InputError
from pnn_dist.serving.limits import (
    MAX_ARROW_BATCHES,
    MAX_ARROW_ROWS,
    MAX_JSON_NESTED,
    MAX_JSON_ROWS,
    MAX_JSON_VALUES,
    MAX_SPELT_VALUES,
    TooLarge,
    check_bytes,
    check_rows,
)
from pnn_dist.spec import fold

Row = msgspec.Struct

# For each kind of column, the JSON values that mean the same whatever rows stand beside them.
PLAIN: dict[str, tuple[Any, pa.DataType]] = {
    "numeric": (float, pa.float64()),
    "boolean": (bool, pa.bool_()),
    "date": (Annotated[str, msgspec.Meta(max_length=values.LONGEST, pattern=r"^\d{4}-\d\d-\d\d")], pa.string()),
    "vector": (list[float], pa.list_(pa.float64())),
    "categorical": (str | int | float | bool, pa.string()),
    "ordinal": (str | int | float, pa.string()),
    "text": (str, pa.string()),
    "image": (bytes, pa.binary()),
}


def _check_structure(body: bytes, mark: bytes, most: int) -> None:
    """Refuse JSON with too many of a mark outside its strings, before an object is made of each."""
    if len(body) > most and body.count(mark) > most:
        bare = pc.replace_substring_regex(pa.array([body]), r'(?s)"(?:[^"\\]|\\.)*"', "")
        if pc.count_substring(bare, mark)[0].as_py() > most:
            raise TooLarge(f"The body holds over {most:,} of {mark.decode()!r}. Send fewer rows, or only their fields.")


class Reader:
    def __init__(self, columns: list[Column]) -> None:
        self.columns, self.names = columns, [column.name for column in columns]
        most_values = MAX_JSON_VALUES + MAX_JSON_ROWS * sum(column.width for column in columns)
        self.most = {b"{": MAX_JSON_NESTED, b"[": MAX_JSON_NESTED, b",": most_values}
        kinds = [str if column.versions or column.unit == values.HOURS else PLAIN[column.kind][0] for column in columns]
        fields = [(f"field{at}", kind | None) for at, kind in enumerate(kinds)]
        # msgspec refuses a name with a quote or a control character, so then every request takes the long way.
        self.decoder = None
        with suppress(ValueError):
            row = msgspec.defstruct("Row", fields, rename={f[0]: name for f, name in zip(fields, self.names)}, gc=False)
            body = msgspec.defstruct("Body", [("rows", list[row])], forbid_unknown_fields=True)  # type: ignore[valid-type]
            self.decoder = msgspec.json.Decoder(body)

    def json(self, body: bytes) -> list[Row] | pa.Table:
        """Rows that can be `pooled` with other callers', or a table if they are spelt in any other way.

        How "1,234" or "01/02/2024" reads depends on the other rows, so such a request is typed alone.
        """
        for mark, most in self.most.items():
            _check_structure(body, mark, most)
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if self.decoder:
                check_rows(len(rows := self.decoder.decode(body).rows), MAX_JSON_ROWS)  # type: ignore[attr-defined]
                return rows
        _check_structure(body, b",", MAX_SPELT_VALUES)
        rows, spellings = _rows(body), defaultdict(set)
        if len(fields := set(chain.from_iterable(rows))) > files.MAX_COLUMNS:
            raise TooLarge(f"The rows have {len(fields):,} different fields; the limit is {files.MAX_COLUMNS:,}.")
        for field in fields:
            spellings[fold(field)].add(field)
        return pa.table({column.name: _cells(rows, column, spellings[fold(column.name)]) for column in self.columns})

    def pooled(self, rows: list[Row]) -> pa.Table:
        def array(column: Column, cells: tuple[object, ...]) -> pa.Array:
            if column.unit == values.HOURS:
                return _as_text(cells)
            try:
                return pa.array(cells, PLAIN[column.kind][1], from_pandas=False)
            except pa.ArrowTypeError:
                return _as_text(cells)

        return pa.Table.from_arrays(list(map(array, self.columns, zip(*map(astuple, rows)))), self.names)

    def arrow(self, body: bytes) -> pa.Table:
        try:
            messages = list(islice(pa.ipc.MessageReader.open_stream(body), MAX_ARROW_BATCHES + 1))
            if len(messages) > MAX_ARROW_BATCHES:
                raise TooLarge(f"An Arrow stream may hold {MAX_ARROW_BATCHES:,} batches. Combine them.")
            if any(map(_is_compressed, messages)):
                raise InputError("Send the Arrow stream uncompressed.")
            table = pa.ipc.open_stream(body).read_all()
            check_rows(len(table), MAX_ARROW_ROWS)
            found = pa.table({column.name: _column(table, column) for column in self.columns})
            found.validate(full=True)
            check_bytes(sum(_text_bytes(chunk) for cells in found.columns for chunk in cells.chunks))
            found = files.checked(found)
        except (pa.ArrowException, OSError, struct.error, UnicodeError):
            raise InputError("The body is not a whole Arrow IPC stream.") from None
        return found


def _rows(body: bytes) -> list[dict[str, Any]]:
    try:
        (key, rows), *others = pydantic_core.from_json(body).items()
    except (ValueError, AttributeError):
        key, rows, others = "", None, []
    if key != "rows" or others or not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('The body must be JSON of the form {"rows": [{"column": value, ...}]}, with no other key.')
    check_rows(len(rows), MAX_JSON_ROWS)
    return rows


def _as_text(cells: Iterable[object]) -> pa.Array:
    """What a CSV file would hold."""
    return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells], pa.string())


def _cells(rows: list[dict[str, Any]], column: Column, spellings: set[str]) -> pa.Array:
    cells = []
    for at, row in enumerate(rows):
        if len(sent := {column.name} if column.name in row else row.keys() & spellings) != 1:
            raise CellError(column.name, at, "the field is absent. Send null for a missing value.")
        cell = row[sent.pop()]
        if isinstance(cell, dict) or (isinstance(cell, list) and column.kind != "vector"):
            raise CellError(column.name, at, "the field must be a single value.")
        if column.versions and isinstance(cell, float):
            raise CellError(column.name, at, AS_TEXT)
        if column.kind == "image" and cell is not None:  # always bytes, so that a request can name no file
            try:
                cell = base64.b64decode(cell, validate=True)
            except (binascii.Error, TypeError, ValueError):
                raise CellError(column.name, at, "send the image's bytes in base64.") from None
        cells.append(cell)
    if (
        column.kind == "numeric" and column.unit != values.HOURS
    ):  # a JSON number is no text, to which a decimal comma could apply
        cells = list(map(values.without_mark, cells))
    return pa.array(cells, pa.binary()) if column.kind == "image" else _as_text(cells)


def _column(table: pa.Table, column: Column) -> pa.ChunkedArray:
    try:
        (place,) = table.schema.get_all_field_indices(files.column_named(column.name, table.column_names))
    except ValueError:
        raise CellError(column.name, 0, "the stream must have this column once.") from None
    kind = table[place].type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if column.kind == "image" and kind not in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null()):
        raise CellError(column.name, 0, "send the images' bytes in a binary column.")
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    if kind.num_fields and not (isinstance(table[place].type, lists) and pa.types.is_floating(kind.value_type)):
        raise CellError(column.name, 0, "the column must hold single values, or for a vector lists of floats.")
    return table[place]


def _text_bytes(cells: pa.Array) -> int:
    """Once spelt out. A dictionary or a view can repeat one long value at no cost to the sender."""
    coded = pa.types.is_dictionary(cells.type)
    distinct = cells.dictionary if coded else cells
    if not any(word in str(distinct.type) for word in ("string", "binary")):
        return 0
    if "view" in str(distinct.type):  # each is 16 bytes, and starts with its length
        views = np.frombuffer(distinct.buffers()[1] or b"", np.uint32, 4 * len(distinct), 16 * distinct.offset)
        lengths = pa.array(views[::4])
    else:
        lengths = pc.binary_length(distinct)
    return pc.sum(lengths.take(cells.indices) if coded else lengths, min_count=0).as_py()


def _is_compressed(message: pa.ipc.Message) -> bool:
    """pyarrow would unpack it to any size, and does not show the flag. See Message.fbs in Arrow's format."""
    path = {"record batch": (2, 3), "dictionary": (2, 1, 3)}.get(message.type, ())
    buffer = message.metadata.to_pybytes()

    def number(form: str, at: int) -> int:
        return struct.unpack_from(f"<{form}", buffer, at)[0]

    table = number("I", 0)
    for field in path:
        offsets, slot = table - number("i", table), 4 + 2 * field
        if slot >= number("H", offsets) or not (offset := number("H", offsets + slot)):
            return False
        table += offset + number("I", table + offset)
    return bool(path)
