"""Readers that turn files of events into the messages that the server takes."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bahi.cli import arguments
from bahi.cli.arguments import UsageError
from bahi.cli.remote import Remote
from bahi.client.events import MAX_MESSAGE_BYTES, Message
from bahi.domain.errors import quoted
from bahi.domain.templating.model import ENVELOPE
from bahi.domain.templating.placeholders import word_in
from bahi.domain.text import MAX_KEY_BYTES
from bahi.files.errors import FileError, RowError
from bahi.files.options import Columns, Reading
from bahi.files.table import Row, Table, format_of
from bahi.files.text_files import TextFile

_MOST_SHOWN_BYTES = 10_000
_MOST_PROBLEM_CHARACTERS = 300
# 4471.0 and 4.471, as exports spell 4471. Either would open an account of its own.
_FORMATTED_NUMBER = re.compile(r"[0-9]+\.0+|[1-9][0-9]{0,2}(\.[0-9]{3})+")

_encode = msgspec.json.Encoder(decimal_format="number").encode


class Read(NamedTuple):
    """A message, and what part of its file has been read so far."""

    message: Message
    progress: float


def message_of(position: str, text: str) -> Message:
    """Return the message for an event's text, marked as unreadable if it is too long."""
    if len(text) * 4 > MAX_MESSAGE_BYTES and len(text.encode()) > MAX_MESSAGE_BYTES:
        problem = f"the message is longer than {MAX_MESSAGE_BYTES} bytes"
        return unreadable(position, text.encode(), problem)
    return Message(position, text)


def unreadable(position: str, raw: bytes, problem: str, event_id: str | None = None) -> Message:
    """Return a message that goes straight to the dead letters, with its problem.

    Messages with the same text share a dead letter, so a text that is cut short gets its digest.
    """
    text = raw[:_MOST_SHOWN_BYTES].decode(errors="backslashreplace")
    if len(raw) > _MOST_SHOWN_BYTES:
        text += f"... ({len(raw)} bytes, SHA-256 {sha256(raw).hexdigest()})"
    return Message(position, text, problem[:_MOST_PROBLEM_CHARACTERS], event_id)


class EventLines:
    """Reads JSON Lines. Each line is sent as it is, just as it would be from Kafka."""

    def __init__(self, remote: Remote, path: Path, reading: Reading) -> None:
        if reading.units == "whole" or reading.column:
            raise UsageError("events in JSON Lines are as the API takes them, in minor units")
        Table(path, Columns(needed=[]), reading, remote.zone)  # Refuses what is not JSON Lines.
        self._file = TextFile(path, reading.encoding)

    def __iter__(self) -> Iterator[Read]:
        for number, progress, line in self._file.lines():
            if text := line.strip():
                yield Read(message_of(f"line {number}", text), progress)


class EventRows:
    """Reads a table with a column for each parameter. The chart says which are amounts."""

    def __init__(self, remote: Remote, path: Path, reading: Reading, type: str | None) -> None:
        self._type = type
        self._currencies = remote.currencies
        self._templates = {
            template["name"]: template for template in remote.client.chart().templates
        }
        self._amounts = {name: _amounts_of(template) for name, template in self._templates.items()}
        parameters = {
            name for template in self._templates.values() for name in template.get("parameters", ())
        }
        columns = Columns(
            needed=["id"] if type else ["id", "type"],
            optional=[*ENVELOPE, *sorted(parameters)],
            amounts=sorted({name for amounts in self._amounts.values() for name in amounts}),
            dates=["effective_at"],
        )
        self._table = Table(path, columns, reading, remote.zone)
        known = {*ENVELOPE, *parameters}
        unknown = [name for name in self._table.columns or () if name not in known]
        if unknown and not any(template.get("other_data") for template in self._templates.values()):
            raise FileError(
                f"no template takes the column {unknown[0]}: remove it, apply a chart that takes "
                f"it, or say what it is with --column NAME=HEADING"
            )

    def __iter__(self) -> Iterator[Read]:
        for row in self._table.rows():
            position = f"row {row.number}"
            try:
                message = message_of(position, _encode(self._event(row)).decode())
            except RowError as error:
                cells = _encode({name: str(cell) for name, cell in row.cells.items()})
                message = unreadable(position, cells, error.cause, _id_of(row))
            yield Read(message, row.progress)

    def _event(self, row: Row) -> dict[str, object]:
        type = self._type if self._type and "type" not in row else row.text("type")
        if type not in self._templates:
            raise row.error(f"the chart has no template {quoted(type)}")
        template, amounts = self._templates[type], self._amounts[type]
        texts = {name: row.text(name) for name in row.cells if name not in (*ENVELOPE, *amounts)}
        for name, text in texts.items():
            if _FORMATTED_NUMBER.fullmatch(text) and _is_name(template, name):
                raise row.error(
                    f"{name} {quoted(text)} looks like a formatted number: export the column as "
                    f"text, or if the account is really named so, send the event as JSON"
                )
        data: dict[str, object] = {**texts}
        for name, currency in template_amounts(template, {**row.cells, **texts}).items():
            if currency not in self._currencies:
                raise row.error(f"there is no currency {quoted(currency)}")
            data[name] = row.amount(name, self._currencies[currency])
        event: dict[str, object] = {"id": row.text("id"), "type": type, "data": data}
        if "effective_at" in row:
            event["effective_at"] = row.instant("effective_at")
        if "metadata" in row:
            try:
                event["metadata"] = arguments.json_object(row.text("metadata"), "metadata")
            except UsageError as error:
                raise row.error(str(error)) from None
        return event


def open_events(
    remote: Remote, path: Path, reading: Reading, type: str | None
) -> EventLines | EventRows:
    """Return the reader for a file's format. `type` is for a table's rows that name none."""
    if format_of(path, reading) != "jsonl":
        return EventRows(remote, path, reading, type)
    if type:
        raise UsageError("--type is for tables: in JSON Lines, each event names its own")
    return EventLines(remote, path, reading)


def template_amounts(template: dict[str, Any], given: Mapping[str, object]) -> dict[str, str]:
    """Return the currency of each amount that is given, as far as the other parameters say."""
    values = {**template.get("defaults", {}), **given}
    return {
        name: str(values.get(word_in(currency), currency))
        for name, currency in _amounts_of(template).items()
        if name in given
    }


def _is_name(template: dict[str, Any], parameter: str) -> bool:
    return bool(template.get("parameters", {}).get(parameter) == "name")


def _id_of(row: Row) -> str | None:
    """Return the event id of an unreadable row, so that the mended row closes its dead letter."""
    cell = row.cells.get("id")
    try:
        id = unicodedata.normalize("NFC", cell) if isinstance(cell, str) else row.text("id")
    except RowError:
        return None
    return id if len(id) <= MAX_KEY_BYTES else None


def _amounts_of(template: dict[str, Any]) -> dict[str, str]:
    """Return the currency of each of a template's amounts, as a code or a placeholder."""
    postings = template.get("postings", ())
    return {
        name: posting["currency"] for posting in postings if (name := word_in(posting["amount"]))
    }
