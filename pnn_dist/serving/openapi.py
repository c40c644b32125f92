"""What a server says of its model: `/model`, and the OpenAPI document."""

from datetime import date, timedelta
from typing import Any

from pnn_dist.bundle import Bundle
from pnn_dist.bundle.familiarity import Reason
from pnn_dist.data.columns import MAX_TEXT, Column
from pnn_dist.data.values import HOURS
from pnn_dist.serving.limits import LIMITS, MAX_JSON_ROWS
from pnn_dist.serving.settings import Serving

ARROW = "application/vnd.apache.arrow.stream"
JsonSchema = dict[str, Any]
TEXT, NUMBER, OBJECT = ({"type": name} for name in ("string", "number", "object"))


def example(bundle: Bundle, columns: list[Column]) -> dict[str, Any]:
    """A typical row, made from medians and commonest levels."""
    features = {feature.column: feature for feature in bundle.encoding.features if feature.view == "value"}

    def typical(column: Column) -> object:
        if not (feature := features.get(column.name)):
            return "A short note." if column.kind == "text" else None if column in bundle.columns else "order-1"
        if column.kind == "date":
            return str(date(1970, 1, 1) + timedelta(feature.fill))
        if column.unit == HOURS:
            return str(timedelta(minutes=round(60 * abs(feature.fill))))
        if column.kind in ("numeric", "boolean"):
            return feature.fill if column.kind == "numeric" else bool(feature.fill)
        return names[int(feature.fill)] if (names := feature.levels or column.order) else None

    return {column.name: typical(column) for column in columns}


def description(bundle: Bundle, columns: list[Column], settings: Serving) -> dict[str, Any]:
    options = bundle.card.options
    return {
        "model": bundle.id,
        "using": settings.using or bundle.card.using,
        "columns": {column.name: column.kind for column in columns},
        "options": dict(zip(options.labels, options.treatments)),
        "outcome": bundle.card.spec.outcome,
        "maximize": bundle.card.spec.maximize,
        "explore": settings.explore,
        "limits": LIMITS,
    }


def _field(column: Column, levels: list[str] | None) -> JsonSchema:
    forms: dict[str, tuple[list[str], JsonSchema]] = {
        "numeric": (["number"], {}),
        "boolean": (["boolean"], {}),
        "date": (["string"], {"anyOf": [{"format": "date"}, {"format": "date-time"}]}),
        "categorical": (["string", "number"], {"examples": levels} if levels else {}),
        "ordinal": (["string"], {"enum": [*column.order, None]}),
        "text": (["string"], {"maxLength": MAX_TEXT}),
        "image": (["string"], {"contentEncoding": "base64"}),
        "vector": (["array"], {"items": NUMBER, "minItems": column.width, "maxItems": column.width}),
    }
    types, more = (["string"], {}) if column.unit == HOURS else forms[column.kind]
    return {"type": [*types, "null"], "description": column.kind} | more


def _record(optional: JsonSchema | None = None, /, **required: JsonSchema) -> JsonSchema:
    return OBJECT | {"properties": required | (optional or {}), "required": list(required)}


def _list(items: JsonSchema) -> JsonSchema:
    return {"type": "array", "items": items}


def _body(description: str, schema: JsonSchema, *, arrow: bool = False, **more: object) -> JsonSchema:
    content: JsonSchema = {"application/json": {"schema": schema, **more}} | ({ARROW: {}} if arrow else {})
    return {"description": description, "content": content}


def document(bundle: Bundle, columns: list[Column]) -> JsonSchema:
    levels = {feature.column: feature.levels for feature in bundle.encoding.features}
    row = _record(**{column.name: _field(column, levels.get(column.name)) for column in columns})
    request = _body(
        "Every row needs every field, and null is a missing value.",
        _record(rows=_list(row) | {"maxItems": MAX_JSON_ROWS}) | {"additionalProperties": False},
        arrow=True,
        example={"rows": [example(bundle, columns)]},
    )
    prescription = _record(
        {"rule": _record(conditions=_list(TEXT), treatment=OBJECT)},
        treatment=OBJECT,
        probabilities=OBJECT | {"additionalProperties": NUMBER},
        propensity=NUMBER,
        flags=_list(_record(field=TEXT, reason={"enum": [reason.name for reason in Reason]})),
    )
    error = _record({"row": {"type": "integer"}, "field": TEXT}, model=TEXT, error=TEXT)
    rule = {"name": "rule", "in": "query", "description": "Add the tree's rule.", "schema": {"type": "boolean"}}
    responses = {
        "200": _body("One for each row.", _record(model=TEXT, prescriptions=_list(prescription)), arrow=True),
        "401": _body("No bearer token, or a wrong one.", _record(error=TEXT)),
        "413": _body("Too many bytes or rows.", error),
        "422": _body("A bad request. `row` (from 0) and `field` name a bad value.", error),
        "503": _body("The queue is full. Try again.", error),
    }
    prescribe = {"parameters": [rule], "requestBody": request | {"required": True}, "responses": responses}
    return {
        "openapi": "3.1.0",
        "info": {"title": "pnn-dist", "version": bundle.id},
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}, {}],
        "paths": {
            "/prescribe": {"post": prescribe},
            "/model": {"get": {"responses": {"200": _body("The model's columns, options and limits.", OBJECT)}}},
            "/healthz": {"get": {"responses": {"200": _body("The server is up.", OBJECT)}}},
            "/metrics": {
                "get": {"responses": {"200": {"description": "For Prometheus.", "content": {"text/plain": {}}}}}
            },
        },
    }
