"""Riding out a restart or a failover."""

import math
from collections.abc import Callable
from typing import TypeVar

import tenacity

from bahi.cli import output
from bahi.client.errors import OutcomeUnknown, Unavailable

Answer = TypeVar("Answer")

FOR_EVER = math.inf


def patiently(call: Callable[[], Answer], seconds: float = 120) -> Answer:
    """The call must be safe to repeat."""

    def say_so(attempt: tenacity.RetryCallState) -> None:
        if attempt.attempt_number == 1 and attempt.outcome:
            output.note(f"Waiting for the ledger: {attempt.outcome.exception()}")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Unavailable, OutcomeUnknown)),
        wait=tenacity.wait_fixed(0.5),
        stop=tenacity.stop_after_delay(seconds),
        before_sleep=say_so,
        reraise=True,
    )
    return retrying(call)
