"""Checks callers' text and documents once, so that the database can never choke on them."""

import msgspec

from bahi.domain.errors import invalid_field

MAX_KEY_BYTES = 255
MAX_LABEL_BYTES = 255
MAX_REASON_BYTES = 1000
MAX_DOCUMENT_BYTES = 4096
MAX_DOCUMENT_DEPTH = 8

# Keys that the ledger derives for its own work start with this, and never expire.
RESERVED_KEY_PREFIX = "bahi:"

# Sorted keys and untouched decimals: equal documents have equal bytes, and 1.50 stays 1.50.
_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number")


def parse_text(text: str, field: str, max_bytes: int = MAX_LABEL_BYTES) -> str:
    """Return the text, or refuse it if it is empty, too long or has a NUL."""
    if "\0" in text:
        raise invalid_field(field, "must not contain a NUL character")
    if not 1 <= len(text.encode()) <= max_bytes:
        raise invalid_field(field, f"must be 1 to {max_bytes} bytes long")
    return text


def parse_reason(text: str, field: str) -> str:
    """Return a reason, or refuse one that is blank or too long."""
    if not text.strip():
        raise invalid_field(field, "must say why")
    return parse_text(text, field, MAX_REASON_BYTES)


def parse_key(key: str, field: str) -> str:
    """Return a caller's idempotency key, or refuse one that is malformed or reserved."""
    if key.startswith(RESERVED_KEY_PREFIX):
        raise invalid_field(
            field, f"must not start with {RESERVED_KEY_PREFIX!r}, which is reserved"
        )
    return parse_text(key, field, MAX_KEY_BYTES)


def parse_document(document: dict[str, object], field: str) -> str:
    """Return the document as canonical JSON, which is how it is stored and shown ever after."""
    try:
        encoded = _canonical.encode(document)
    except RecursionError:
        raise invalid_field(field, f"is nested deeper than {MAX_DOCUMENT_DEPTH} levels") from None
    if len(encoded) > MAX_DOCUMENT_BYTES:
        raise invalid_field(
            field, f"is {len(encoded)} bytes of JSON; the limit is {MAX_DOCUMENT_BYTES}"
        )
    # The walk is slow, and few documents have the brackets or the escape that it could object to.
    if encoded.count(b"{") + encoded.count(b"[") > MAX_DOCUMENT_DEPTH or b"\\u0000" in encoded:
        _check_nested(document, field, depth=1)
    return encoded.decode()


def _check_nested(value: object, field: str, depth: int) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise invalid_field(field, "must not contain a NUL character")
    elif isinstance(value, dict | list):
        if depth > MAX_DOCUMENT_DEPTH:
            raise invalid_field(field, f"is nested deeper than {MAX_DOCUMENT_DEPTH} levels")
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_nested(part, field, depth + 1)
