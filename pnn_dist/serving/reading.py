"""A request's body as rows, whose types `data.columns.typed` then settles as it does for a file."""

import base64
import binascii
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pydantic_core
from pydantic_core import core_schema as core

from pnn_dist.data import files
from pnn_dist.data.columns import CellError, Column
from pnn_dist.errors import InputError
from pnn_dist.serving.limits import MAX_ARROW_ROWS, MAX_JSON_ROWS, check_bytes, check_rows

Row = dict[str, Any]

# For each kind of column, the JSON values that mean the same whatever rows stand beside them.
LABEL = core.str_schema(coerce_numbers_to_str=True), pa.string()
PLAIN = {
    "numeric": (core.float_schema(strict=True, allow_inf_nan=False), pa.float64()),
    "boolean": (core.bool_schema(strict=True), pa.bool_()),
    "date": (core.str_schema(pattern=r"^\d{4}-\d\d-\d\d"), pa.string()),
    "vector": (core.list_schema(core.float_schema(strict=True)), pa.list_(pa.float64())),
    "categorical": LABEL,
    "ordinal": LABEL,
    "text": (core.str_schema(), pa.string()),
}
ABSENT = "the field is absent. Send null for a missing value."


@dataclass(frozen=True)
class Reader:
    columns: list[Column]
    validate: Callable[[bytes], dict[str, list[Row]]]
    row_type: pa.DataType

    @classmethod
    def of(cls, columns: list[Column]) -> "Reader":
        forms = {column.name: PLAIN.get(column.kind, (core.none_schema(), pa.binary())) for column in columns}
        fields = {name: core.typed_dict_field(core.nullable_schema(form)) for name, (form, _) in forms.items()}
        rows = core.list_schema(core.typed_dict_schema(fields), max_length=MAX_JSON_ROWS, fail_fast=True)
        body = core.typed_dict_schema({"rows": core.typed_dict_field(rows)}, extra_behavior="forbid")
        row_type = pa.struct({name: kind for name, (_, kind) in forms.items()})
        return cls(columns, pydantic_core.SchemaValidator(body).validate_json, row_type)

    def json(self, body: bytes) -> list[Row] | pa.Table:
        """Rows that can be `pooled` with other callers', or a table if they are spelt in any other way.

        How "1,234" or "01/02/2024" reads depends on the other rows, so such a request is typed alone.
        """
        try:
            return self.validate(body)["rows"]
        except pydantic_core.ValidationError:
            rows = _rows(body)
            return pa.table({column.name: _cells(rows, column) for column in self.columns})

    def pooled(self, rows: list[Row]) -> pa.Table:
        return pa.Table.from_struct_array(pa.array(rows, self.row_type))

    def arrow(self, body: bytes) -> pa.Table:
        try:
            if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(body))):
                raise InputError("Send the Arrow stream uncompressed.")
            table = pa.ipc.open_stream(body).read_all()
            check_rows(len(table), MAX_ARROW_ROWS)
            found = files.checked(pa.table({column.name: _column(table, column) for column in self.columns}))
            found.validate(full=True)
            check_bytes(sum(_text_bytes(chunk) for cells in found.columns for chunk in cells.chunks))
        except (pa.ArrowException, OSError, struct.error, UnicodeError):
            raise InputError("The body is not a whole Arrow IPC stream.") from None
        return found


def _rows(body: bytes) -> list[Row]:
    try:
        (key, rows), *others = pydantic_core.from_json(body).items()
    except (ValueError, AttributeError):
        key, rows, others = "", None, []
    if key != "rows" or others or not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('The body must be JSON of the form {"rows": [{"column": value, ...}]}, with no other key.')
    check_rows(len(rows), MAX_JSON_ROWS)
    return rows


def _cells(rows: list[Row], column: Column) -> pa.Array:
    cells, spelling = [], column.name
    for at, row in enumerate(rows):
        try:
            spelling = spelling if spelling in row else files.column_named(column.name, list(row))
        except InputError:
            raise CellError(column.name, at, ABSENT) from None
        cell = row.get(column.name, row[spelling])
        if isinstance(cell, dict) or (isinstance(cell, list) and column.kind != "vector"):
            raise CellError(column.name, at, "the field must be a single value.")
        if column.kind == "image" and cell is not None:  # always bytes, so that a request can name no file
            try:
                cell = base64.b64decode(cell, validate=True)
            except (binascii.Error, TypeError, ValueError):
                raise CellError(column.name, at, "send the image's bytes in base64.") from None
        cells.append(cell)
    if column.kind == "image":
        return pa.array(cells, pa.binary())
    # As text, which is what a CSV file would hold.
    return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells], pa.string())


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
