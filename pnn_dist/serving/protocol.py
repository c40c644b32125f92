"""Requests and answers of the HTTP interface, apart from any server."""

import base64
import binascii
from typing import Any

import pyarrow as pa
import pydantic_core
from scipy.special import softmax

from pnn_dist.bundle import Bundle, Using
from pnn_dist.data.columns import CellError, Column, typed
from pnn_dist.data.files import column_named
from pnn_dist.errors import InputError

MAX_BYTES = 32 * 2**20
MAX_ROWS = 10_000

JSON_TYPES = {"numeric": "number", "boolean": "boolean", "vector": "array"}


class TooLarge(InputError):
    pass


def _cells(rows: list[dict[str, Any]], column: Column) -> pa.Array:
    cells = []
    for at, row in enumerate(rows):
        try:
            cell = row[column.name if column.name in row else column_named(column.name, list(row))]
        except InputError:
            raise CellError(column.name, at, "the field is absent. Send null for a missing value.") from None
        if isinstance(cell, dict) or (isinstance(cell, list) and column.kind != "vector"):
            raise CellError(column.name, at, "the field must be a single value.")
        if column.kind == "image" and cell is not None:  # always bytes, so that a request can name no file
            try:
                cell = base64.b64decode(cell, validate=True)
            except (binascii.Error, TypeError, ValueError):
                raise CellError(column.name, at, "send the image's bytes in base64.") from None
        cells.append(cell)
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types are text, as they would be in a CSV file
        return pa.array([None if cell is None else str(cell) for cell in cells])


def answer(bundle: Bundle, body: bytes, using: Using | None) -> dict[str, Any]:
    try:
        rows = pydantic_core.from_json(body)["rows"]
    except (ValueError, KeyError, TypeError):
        rows = None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError('The body must be JSON of the form {"rows": [{"column": value, ...}]}.')
    if len(rows) > MAX_ROWS:
        raise TooLarge(f"A request may hold {MAX_ROWS:,} rows, and this one has {len(rows):,}.")
    if not rows:
        return {"model": bundle.id, "prescriptions": []}
    table = typed(
        pa.table({column.name: _cells(rows, column) for column in bundle.columns}),
        bundle.columns,
        0,
        bundle.card.spec.reading,
    )
    scores = bundle.scores(*bundle.encode(bundle.embedded(table)), using)
    options = bundle.card.options
    prescriptions = [
        {"treatment": options.treatments[option], "probabilities": dict(zip(options.labels, chances))}
        for option, chances in zip(scores.argmax(1).tolist(), softmax(scores, axis=1).tolist())
    ]
    return {"model": bundle.id, "prescriptions": prescriptions}


def example(bundle: Bundle) -> dict[str, Any]:
    """A typical row, made from medians and commonest levels."""
    row: dict[str, Any] = dict.fromkeys(column.name for column in bundle.columns)
    for feature in bundle.encoding.features:
        column = bundle.card.table.column(feature.column)
        if feature.view == "value" and column.kind in ("numeric", "boolean"):
            row[column.name] = feature.fill if column.kind == "numeric" else bool(feature.fill)
        elif names := feature.levels or column.order:
            row[column.name] = names[int(feature.fill)]
    return row


def describe(bundle: Bundle, using: Using | None) -> dict[str, Any]:
    options = bundle.card.options
    return {
        "model": bundle.id,
        "using": using or bundle.card.using,
        "columns": {column.name: column.kind for column in bundle.columns},
        "options": dict(zip(options.labels, options.treatments)),
        "outcome": bundle.card.spec.outcome,
        "maximize": bundle.card.spec.maximize,
        "limits": {"bytes": MAX_BYTES, "rows": MAX_ROWS},
    }


def openapi(bundle: Bundle) -> dict[str, Any]:
    def record(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties)}

    def body(description: str, schema: dict[str, Any], **more: Any) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schema, **more}}}

    row = record(
        **{c.name: {"type": [JSON_TYPES.get(c.kind, "string"), "null"], "description": c.kind} for c in bundle.columns}
    )
    prescription = record(
        treatment={"type": "object"}, probabilities={"type": "object", "additionalProperties": {"type": "number"}}
    )
    request = body(
        "null is a missing value; an image is base64.",
        record(rows={"type": "array", "items": row, "maxItems": MAX_ROWS}),
        example={"rows": [example(bundle)]},
    )
    error = record(error={"type": "string"})
    responses = {
        "200": body(
            "One prescription for each row.",
            record(model={"type": "string"}, prescriptions={"type": "array", "items": prescription}),
        ),
        "413": body("Too many bytes or rows.", error),
        "422": body("A bad request. `row` (from 0) and `field` name a bad value.", error),
    }
    plain = {
        path: {"get": {"responses": {"200": body(what, {"type": "object"})}}}
        for path, what in (("/healthz", "The server is up."), ("/model", "The model's columns and options."))
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "pnn-dist", "version": bundle.id},
        "paths": {"/prescribe": {"post": {"requestBody": request | {"required": True}, "responses": responses}}}
        | plain,
    }
