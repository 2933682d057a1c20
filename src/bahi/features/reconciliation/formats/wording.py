"""A sender's references and narratives, cut to what can be stored."""

from collections.abc import Iterable

from bahi.features.reconciliation.formats.statements import (
    MAX_REFERENCE_BYTES,
    MAX_REFERENCES,
    MAX_TEXT_LENGTH,
)

# What senders write where they have no reference. So is a row of zeros.
_PLACEHOLDERS = {"", "NOTPROVIDED", "NOT PROVIDED", "NONREF", "N/A", "NA", "NULL"}


def label(text: str | None) -> str | None:
    """An id or a name. None if it is blank."""
    if not text:
        return None
    if len(text) > MAX_REFERENCE_BYTES or not text.isascii() or "\0" in text:
        encoded = text.replace("\0", "").strip().encode(errors="replace")
        text = encoded[:MAX_REFERENCE_BYTES].decode(errors="ignore")
    return text.strip() or None


def reference(text: str | None) -> str | None:
    text = label(text)
    return text if text and text.strip("0-").upper() not in _PLACEHOLDERS else None


def references(texts: Iterable[str | None]) -> tuple[str, ...]:
    """In the same order, and each once."""
    return tuple(dict.fromkeys(filter(None, map(reference, texts))))[:MAX_REFERENCES]


def narrative(*parts: str | None) -> str:
    text = " ".join(" ".join(filter(None, parts)).replace("\0", "").split())
    text = text[:MAX_TEXT_LENGTH]
    return text if text.isascii() else text.encode(errors="replace").decode()
