"""Writes logs as JSON lines on standard error."""

import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import BinaryIO, cast

import msgspec
import structlog
from structlog.typing import EventDict

_encode = msgspec.json.Encoder(enc_hook=repr).encode


class _Output:
    """Standard error. If its disk is full or its reader has gone, only the lines are lost."""

    def write(self, line: bytes) -> None:
        with suppress(OSError):
            sys.stderr.buffer.write(line)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.buffer.flush()


OUTPUT = cast(BinaryIO, _Output())


def configure_logs(level: str) -> None:
    """Send the log's events of this level and above to standard error."""
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _render],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.BytesLoggerFactory(OUTPUT),
        cache_logger_on_first_use=True,
    )


def _render(_: object, level: str, event: EventDict) -> bytes:
    return _encode({"time": datetime.now(UTC), "level": level, "event": event["event"], **event})
