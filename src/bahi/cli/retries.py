"""Retries that let a long command outlast a restart or a failover."""

import math
from collections.abc import Callable
from typing import TypeVar

import tenacity

from bahi.cli import output
from bahi.client.errors import OutcomeUnknown, Unavailable

Answer = TypeVar("Answer")

FOR_EVER = math.inf


def with_retries(call: Callable[[], Answer], seconds: float = 120) -> Answer:
    """Repeat a call for up to `seconds` while the ledger is away. It must be safe to repeat."""

    def announce(attempt: tenacity.RetryCallState) -> None:
        if attempt.attempt_number == 1 and attempt.outcome:
            output.note(f"Waiting for the ledger: {attempt.outcome.exception()}")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Unavailable, OutcomeUnknown)),
        wait=tenacity.wait_fixed(0.5),
        stop=tenacity.stop_after_delay(seconds),
        before_sleep=announce,
        reraise=True,
    )
    return retrying(call)
