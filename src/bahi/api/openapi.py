"""The OpenAPI document, made from the routes' own types so that it cannot drift from them."""

import inspect
import sys
from collections.abc import Iterator, Sequence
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
from bahi.workflow.long_requests import InProgress

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


def openapi_document(routes: list[Route]) -> Schema:
    """Return the OpenAPI 3.1 document that describes these routes."""
    shapes = [shape for route in routes for shape in (route.body, _json_answer(route))]
    shapes = [shape for shape in shapes if shape not in (None, Upload, SignedBody)]
    choices = {item: options for shape in shapes for item, options in _batch_items(shape)}
    shapes += [Problem, Awaiting, InProgress]
    shapes += [option for options in choices.values() for option in options]
    structs = _structs_in(shapes)
    shapes += structs
    references, components = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)
    schemas = dict(zip(shapes, references, strict=True))

    def properties_of(shape: Any) -> Any:
        return components[schemas[shape]["$ref"].rpartition("/")[2]]["properties"]

    for (shape, field), options in choices.items():
        batch = properties_of(shape)[field]
        batch["items"] = {"anyOf": [schemas[option] for option in options]}
        if issubclass(shape, Batch):
            batch["maxItems"] = MAX_BATCH_ITEMS
    for shape, struct in structs.items():
        _mark_times(struct, properties_of(shape))
    _widen_amounts(components)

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
    options = get_args(route.answer) if route.document_type or _is_long(route) else [route.answer]
    return next((option for option in options if option not in (Document, InProgress)), None)


def _is_long(route: Route) -> bool:
    return InProgress in get_args(route.answer)


def _batch_items(shape: Any) -> Iterator[tuple[tuple[Any, str], list[Any]]]:
    """Yield each field of a shape that holds a batch, with the shapes that its items may have.

    The items are decoded one by one, so their shapes are an annotation and not a type.
    """
    info = types.type_info(shape)
    for field in info.fields if isinstance(info, types.StructType) else ():
        item = field.type.item_type if isinstance(field.type, types.ListType) else None
        if isinstance(item, types.Metadata) and item.extra:
            yield (shape, field.encode_name), item.extra["one_of"]


def _structs_in(shapes: list[Any]) -> dict[Any, types.StructType]:
    """Return every struct that these shapes are or contain, by its class."""
    structs: dict[Any, types.StructType] = {}
    pending = list(types.multi_type_info(shapes))
    while pending:
        for part in _parts(pending.pop()):
            if isinstance(part, types.StructType) and part.cls not in structs:
                structs[part.cls] = part
                pending += [field.type for field in part.fields]
    return structs


def _parts(info: types.Type) -> Iterator[types.Type]:
    """Yield a type and those that it is built from, without entering a struct."""
    yield info
    inner: Sequence[types.Type] = ()
    match info:
        case types.Metadata():
            inner = [info.type]
        case types.UnionType():
            inner = info.types
        case types.CollectionType():
            inner = [info.item_type]
        case types.DictType():
            inner = [info.value_type]
    for part in inner:
        yield from _parts(part)


def _mark_times(struct: types.StructType, properties: Schema) -> None:
    """Give the format `date-time` to each field that holds a datetime.

    msgspec gives it none, since it cannot know that all of ours have an offset.
    """
    for field in struct.fields:
        if any(isinstance(part, types.DateTimeType) for part in _parts(field.type)):
            for schema in _schemas_in(properties[field.encode_name]):
                if schema.get("type") == "string":
                    schema.setdefault("format", "date-time")


def _widen_amounts(components: Schema) -> None:
    """Let each amount be a string too, as a large one is when a feature's record is served."""
    for schema in _schemas_in(components):
        if schema.get("format") == "amount":
            del schema["format"]
            schema["type"] = ["integer", "string"]


def _schemas_in(value: object) -> Iterator[Schema]:
    """Yield every object in a piece of the document, at any depth."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _schemas_in(part)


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

    if _is_long(route):
        responses["202"] = {
            "description": "Still at work when `wait` ran out: ask again",
            "content": {"application/json": {"schema": schemas[InProgress]}},
        }
    elif route.key:
        provisional = {"anyOf": [schemas[answer], schemas[Awaiting]]}
        responses["202"] = {
            "description": "In transit, or awaiting approval: ask again",
            "content": {"application/json": {"schema": provisional}},
        }

    statuses = [400, 503] if route.public else [400, 401, 403, 404, 503]
    statuses += [500] if route.method == "GET" else [409, 413, 422, 429]
    asked = route.query.__struct_fields__ if route.query else ()
    statuses += [409] if "after" in asked else []
    statuses += [429] if "wait" in asked and not _is_long(route) else []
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
