"""Gives each request an id, a log line and a timing, through every interface.

Lines are written ten times a second, and timings are plain counts until Prometheus asks. Through
the general logger and histogram, they would be a quarter of the work of a balance read.
"""

import asyncio
import re
import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate, count
from typing import BinaryIO

import msgspec
import structlog
from msgspec import Struct, field
from prometheus_client.metrics_core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bahi.domain.effects import Effects
from bahi.domain.errors import Code, Fault, LedgerError
from bahi.telemetry.metrics import SECONDS

_FLUSH_SECONDS = 0.1
_BOUNDS = [*map(str, SECONDS), "+Inf"]
_REQUEST_ID = re.compile(rb"[\w.:-]{1,100}")

log = structlog.get_logger()
_encode_lines = msgspec.json.Encoder().encode_lines


class RequestIds:
    """A source of request ids that differ between processes."""

    def __init__(self) -> None:
        self._pattern = secrets.token_hex(4).encode() + b"-%d"
        self._numbers = count(1)

    def given_or_new(self, given: bytes) -> bytes:
        """Return the caller's own id if it is well formed, or else a new one."""
        if given and _REQUEST_ID.fullmatch(given):
            return given
        return self._pattern % next(self._numbers)


def error_to_report(error: Exception, request_id: bytes, effects: Effects) -> LedgerError:
    """Return what to tell the caller. The cause of an unforeseen failure is logged."""
    if isinstance(error, Fault):
        return effects.account_for(error).with_traceback(None)
    if isinstance(error, LedgerError):
        return error.with_traceback(None)
    log.error("request_failed", request_id=request_id.decode(), exc_info=error)
    detail = "the server failed, and logged why; nothing happened"
    return effects.account_for(Fault(Code.INTERNAL_ERROR, detail))


class LogLine(Struct, kw_only=True, gc=False):
    """One request in the log. It omits the query, body and headers, which hold secrets."""

    time: datetime
    level: str = "info"
    event: str = "request"
    request_id: str
    method: str
    path: str | None
    status: int
    code: str | None
    principal: str | None
    microseconds: int


class _Times(Struct):
    """The histogram of one route and status."""

    counts: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    microseconds: int = 0


class RequestLog(Collector):
    """The buffered log of requests, and the histogram of their times."""

    def __init__(self, output: BinaryIO | None, metric: str = "bahi_http_request_seconds") -> None:
        self._output = output
        self._metric = metric
        self._lines: list[LogLine] = []
        self._times: dict[tuple[str, int], _Times] = defaultdict(_Times)

    def note(self, route: str, line: LogLine) -> None:
        """Count a finished request, and queue its line."""
        times = self._times[route, line.status]
        times.counts[bisect_left(SECONDS, line.microseconds / 1e6)] += 1
        times.microseconds += line.microseconds
        if self._output:
            if not self._lines:
                asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)
            self._lines.append(line)

    def flush(self) -> None:
        """Write the queued lines."""
        lines, self._lines = self._lines, []
        if self._output:
            self._output.write(_encode_lines(lines))
            self._output.flush()

    def collect(self) -> Iterator[Metric]:
        """Yield the histogram, when Prometheus asks for it."""
        family = HistogramMetricFamily(self._metric, "Time to answer", labels=["route", "status"])
        for (route, status), times in self._times.items():
            buckets = list(zip(_BOUNDS, accumulate(times.counts), strict=True))
            family.add_metric([route, str(status)], buckets, times.microseconds / 1e6)
        yield family
