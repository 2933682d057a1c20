"""The OpenAPI document, made from the routes' own types so that it cannot drift from them."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from msgspec import inspect as types

from bahi import __version__
from bahi.api.decoding import Name, query_parameters
from bahi.api.http.request_bodies import SignedBody, Upload
from bahi.api.problems import STATUS, Awaiting, Problem
from bahi.api.routing import Document, Route
from bahi.api.writes import MAX_BATCH_ITEMS, Batch
from bahi.domain.text import MAX_KEY_BYTES

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


def openapi_document(routes: list[Route]) -> Schema:
    shapes = [shape for route in routes for shape in (route.body, _json_answer(route))]
    shapes = [shape for shape in shapes if shape not in (None, Upload, SignedBody)]
    choices = {item: options for shape in shapes for item, options in _batch_items(shape)}
    shapes += [Problem, Awaiting, *(option for options in choices.values() for option in options)]
    references, components = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)
    schemas = dict(zip(shapes, references, strict=True))
    for (shape, field), options in choices.items():
        items = {"anyOf": [schemas[option] for option in options]}
        batch = components[schemas[shape]["$ref"].rpartition("/")[2]]["properties"][field]
        batch["items"] = items
        if issubclass(shape, Batch):
            batch["maxItems"] = MAX_BATCH_ITEMS
    for component in components.values():
        _mark_times(component)
        _widen_amounts(component)

    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Bahi",
            "version": __version__,
            "description": "A double-entry payments ledger. Amounts are in minor units; "
            "debits are positive and credits negative.",
        },
        "paths": paths,
        "security": [{"apiKey": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _json_answer(route: Route) -> Any:
    options = get_args(route.answer) if route.document_type else [route.answer]
    return next((option for option in options if option is not Document), None)


def _batch_items(shape: Any) -> Iterator[tuple[tuple[Any, str], list[Any]]]:
    """Items of a batch are decoded one by one, so their shapes are an annotation and not a type."""
    info = types.type_info(shape)
    for field in info.fields if isinstance(info, types.StructType) else ():
        item = field.type.item_type if isinstance(field.type, types.ListType) else None
        if isinstance(item, types.Metadata) and item.extra:
            yield (shape, field.encode_name), item.extra["one_of"]


def _mark_times(component: Schema) -> None:
    """msgspec gives a datetime no format, since it cannot know that all of ours have an offset."""
    for name, schema in component.get("properties", {}).items():
        for option in schema.get("anyOf", [schema]):
            if name.endswith(("_at", "_as_of", "since")) and option.get("type") == "string":
                option.setdefault("format", "date-time")


def _widen_amounts(schema: object) -> None:
    """A capability's own record has an `int`, where its answer may have a string."""
    if isinstance(schema, dict) and schema.get("format") == "amount":
        del schema["format"]
        schema["type"] = ["integer", "string"]
    elif isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _widen_amounts(part)


def _operation(route: Route, schemas: dict[Any, Schema]) -> Schema:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    operation: Schema = {
        "operationId": route.handler.__name__,
        "tags": [sys.modules[route.handler.__module__].__doc__],
        "summary": summary,
        "description": description,
        "parameters": list(_parameters(route)),
        "responses": _responses(route, schemas),
    }
    if route.body is Upload:
        file = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
        operation["requestBody"] = {"required": True, "content": file}
    elif route.body:
        schema = {"type": "object"} if route.body is SignedBody else schemas[route.body]
        content = {"application/json": {"schema": schema}}
        operation["requestBody"] = {"required": True, "content": content}
    if route.public:
        operation["security"] = []
    return operation


def _parameters(route: Route) -> Iterator[Schema]:
    if route.parameter:
        schema = msgspec.json.schema(Name if route.parameter == "name" else str)
        yield {"name": route.parameter, "in": "path", "required": True, "schema": schema}
    if route.key:
        yield {
            "name": "Idempotency-Key",
            "in": "header",
            "required": route.key == "required",
            "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES},
        }
    if route.query:
        yield from query_parameters(route.query).values()


def _responses(route: Route, schemas: dict[Any, Schema]) -> Schema:
    content: Schema = {}
    if answer := _json_answer(route):
        content["application/json"] = {"schema": schemas[answer]}
    if route.document_type:
        content[route.document_type] = {"schema": {"type": "string"}}
    responses: Schema = {"200": {"description": "Done", "content": content}}

    if route.key:
        provisional = {"anyOf": [schemas[answer], schemas[Awaiting]]}
        responses["202"] = {
            "description": "In transit, or awaiting approval: ask again",
            "content": {"application/json": {"schema": provisional}},
        }

    statuses = [400, 503] if route.public else [400, 401, 403, 404, 503]
    statuses += [500] if route.method == "GET" else [409, 413, 422, 429]
    asked = route.query.__struct_fields__ if route.query else ()
    statuses += [409] if "after" in asked else []
    statuses += [429] if "wait" in asked else []
    for status in sorted(statuses):
        responses[str(status)] = {
            "description": ", ".join(code for code in STATUS if STATUS[code] == status),
            "content": {"application/problem+json": {"schema": schemas[Problem]}},
        }
        if status in (429, 503):
            wait = {"description": "Seconds to wait", "schema": {"type": "integer"}}
            responses[str(status)]["headers"] = {"Retry-After": wait}
    if route.key:
        replayed = {"description": "true if this repeats an answer", "schema": {"type": "string"}}
        for repeatable in ("200", "409", "422"):
            responses[repeatable]["headers"] = {"Idempotent-Replayed": replayed}
    return responses
