"""Decodes bytes into typed shapes. Nothing is guessed: what has two readings is refused."""

import re
from datetime import datetime
from functools import cache
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import parse_qsl

import jiter
import msgspec
from msgspec import Meta, Struct

from bahi.domain.accounts import parse_name
from bahi.domain.errors import Refusal, invalid, invalid_field, quoted
from bahi.domain.money import parse_amount
from bahi.domain.text import parse_document, parse_text
from bahi.domain.times import parse_instant
from bahi.ledger import MAX_PAGE_ROWS, Paging

Shape = TypeVar("Shape")

MAX_QUERY_BYTES = 32_768


class Strict(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    """The base of every request's shape, which refuses unknown fields."""


class PageQuery(Strict, kw_only=True):
    """The query parameters that choose a page of a list."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = 100
    after: Annotated[str | None, Meta(description="The `next` of the page before")] = None

    @property
    def paging(self) -> Paging:
        """Return the page that is asked for."""
        return Paging(self.limit, self.after)


def described(description: str, **schema: object) -> Meta:
    """Return words and bounds for OpenAPI alone. The domain checks them, with a better message."""
    return Meta(description=description, extra_json_schema=schema)


Amount = Annotated[
    int | Annotated[str, described("ASCII digits", pattern="^-?[0-9]{1,36}$")],
    Meta(description="Minor units, in at most 36 digits"),
]
Name = Annotated[
    str,
    described(
        "An account's name, or a prefix of whole segments",
        pattern="^[A-Za-z0-9_.@-]+(:[A-Za-z0-9_.@-]+)*$",
        maxLength=200,
    ),
]
CurrencyCode = Annotated[str, described("Such as INR", pattern="^[A-Z][A-Z0-9_]{1,15}$")]
Label = Annotated[str, described("At most 255 bytes", minLength=1, maxLength=255)]
Reason = Annotated[str, described("Why, in at most 1,000 bytes", minLength=1, maxLength=1000)]
ReasonCode = Annotated[Label, Meta(description="Your own class of reason, such as duplicate")]
Instant = Annotated[str, described("RFC 3339, with an offset", format="date-time")]
DayOrInstant = Annotated[
    str,
    described(
        "RFC 3339 with an offset, or a date, which is that whole day in the ledger's zone",
        anyOf=[{"format": "date-time"}, {"format": "date"}],
    ),
]
Json = Annotated[dict[str, Any], Meta(description="At most 4 KiB and 8 levels")]


def parse_json(raw: bytes, what: str = "the body") -> object:
    """Return the value of a JSON text, or refuse it. `what` names it in the message."""
    # Not msgspec's parser, which keeps the last of two equal keys. Decimals keep their digits.
    try:
        return jiter.from_json(
            raw or b"{}", catch_duplicate_keys=True, float_mode="decimal", allow_inf_nan=False
        )
    except (ValueError, ArithmeticError) as error:
        raise invalid_field(what, f"is not valid JSON: {_short(error)}") from None


def shaped(value: object, shape: type[Shape]) -> Shape:
    """Convert a decoded value to a shape, or refuse it and name the field at fault."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _misshapen(error, "field") from None


def parse_query(raw: bytes, shape: type[Shape]) -> Shape:
    """Convert a query string to a shape, or refuse a repeated, empty or unknown parameter."""
    if len(raw) > MAX_QUERY_BYTES:
        raise invalid(f"the query is longer than {MAX_QUERY_BYTES} bytes")
    try:
        pairs = parse_qsl(raw.decode(), keep_blank_values=True, errors="strict") if raw else []
    except ValueError:
        raise invalid("the query is not percent-encoded UTF-8") from None
    values: dict[str, str] = {}
    for name, value in pairs:
        if name in values:
            raise invalid(f"the query parameter {quoted(name)} is given twice", field=_short(name))
        if not value or "\0" in value:
            raise invalid(
                f"the query parameter {quoted(name)} is empty, or holds a NUL", field=_short(name)
            )
        values[name] = value
    try:
        query = msgspec.convert(values, shape, strict=False)
    except msgspec.ValidationError as error:
        raise _misshapen(error, "query parameter") from None
    # A search term goes to the database as it is, so the domain never sees its length.
    described_as = query_parameters(cast(type, shape))
    for name, value in values.items():
        if limit := described_as[name]["schema"].get("maxLength"):
            parse_text(value, name, limit)
    return query


@cache
def query_parameters(shape: type) -> dict[str, dict[str, Any]]:
    """Return each parameter of a shape as OpenAPI describes it, by name."""
    [_], components = msgspec.json.schema_components([shape])
    query = components[shape.__name__]
    parameters = {}
    for name, schema in query["properties"].items():
        # A query parameter is left out, and never null.
        options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
        schema = {**options[0], **schema} if len(options) == 1 else schema
        if reference := schema.pop("$ref", None):
            schema = {**components[reference.rpartition("/")[2]], **schema}
        if schema.get("default", 0) is None:
            del schema["default"]
        if schema.get("type") == "string":
            schema.setdefault("minLength", 1)
        required = name in query.get("required", ())
        parameters[name] = {"name": name, "in": "query", "required": required, "schema": schema}
    return parameters


def optional_text(text: str | None, field: str) -> str | None:
    """Check a label, if it is given."""
    return None if text is None else parse_text(text, field)


def optional_name(name: str | None, field: str) -> str | None:
    """Check an account's name, if it is given."""
    return None if name is None else parse_name(name, field)


def optional_instant(text: str | None, field: str) -> datetime | None:
    """Parse a time, if it is given."""
    return None if text is None else parse_instant(text, field)


def optional_document(document: dict[str, Any] | None, field: str) -> str | None:
    """Return a document as canonical JSON, if it is given."""
    return None if document is None else parse_document(document, field)


def positive_amount(value: int | str, field: str) -> int:
    """Return an amount, or refuse one that is not above 0."""
    if (amount := parse_amount(value, field)) <= 0:
        raise invalid_field(field, "must be above 0")
    return amount


def unsigned_amount(value: int | str, field: str) -> int:
    """Return an amount, or refuse a negative one."""
    if (amount := parse_amount(value, field)) < 0:
        raise invalid_field(field, "must not be negative")
    return amount


def _misshapen(error: msgspec.ValidationError, noun: str) -> Refusal:
    what, _, where = str(error).rpartition(" - at `$")
    if not what:
        what, where = where, ""
    named = re.fullmatch(r"Object (?:contains unknown|missing required) field `(.*)`", what)
    what = what.replace("Object contains unknown field", f"unknown {noun}")
    what = what.replace("Object missing required field", f"missing {noun}")
    what = re.sub(r"Expected `int \| str.*?`", "expected a whole number of minor units", what)
    what = re.sub(
        r"Expected `str( \| null)?`, got `(int|decimal)`", "expected text, in quotes", what
    )
    where = where.strip(".`")
    field = ".".join(filter(None, [where, named and named[1]]))
    return invalid(_short(f"{where}: {what}" if where else what), field=_short(field) or None)


def _short(message: object) -> str:
    return str(message)[:300].replace("\0", "")
