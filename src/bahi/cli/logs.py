"""Logs are JSON lines on standard error."""

import logging
import sys
from datetime import UTC, datetime

import msgspec
import structlog
from structlog.typing import EventDict

_encode = msgspec.json.Encoder(enc_hook=repr).encode


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[structlog.processors.format_exc_info, _render],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
        cache_logger_on_first_use=True,
    )


def _render(_: object, level: str, event: EventDict) -> bytes:
    return _encode({"time": datetime.now(UTC), "level": level, "event": event["event"], **event})
