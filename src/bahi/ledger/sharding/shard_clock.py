"""Estimating a shard's recorded time from its answers, so that a deadline needs no round trip.

A wrong estimate costs only time: the home and the relay both judge a deadline by the home's clock.
"""

import time
from collections.abc import Awaitable
from datetime import datetime, timedelta

from bahi.domain.decide import Decision, Rejection, Verdict
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Entry, Stamp
from bahi.domain.sharding.messages import Saga
from bahi.domain.sharding.spanning import SAGA_LIFE

_TRUSTED_SECONDS = 60  # A clock may be set, and a head that is in the future hardly advances.


class ShardClock:
    """The time of a shard's last answer to this process, unless a step there has failed since."""

    def __init__(self) -> None:
        self._recorded_at: datetime | None = None
        self._heard_at = 0.0

    def estimate(self) -> datetime | None:
        """Return the shard's recorded time, or None if it is not known to be answering."""
        age = time.monotonic() - self._heard_at
        if self._recorded_at is None or age > _TRUSTED_SECONDS:
            return None
        return self._recorded_at + timedelta(seconds=age)

    async def observe(self, answer: Awaitable[Decision]) -> Decision:
        """Return the shard's answer to a step, and note its time or its failure."""
        try:
            decision = await answer
        except Fault as fault:
            if fault.code is not Code.OVERLOADED:  # That is about one caller's share.
                self._recorded_at = None
            raise
        for verdict in () if isinstance(decision, Rejection) else decision:
            if recorded_at := _time_of(verdict):
                self._recorded_at, self._heard_at = recorded_at, time.monotonic()
                break
        return decision


def _time_of(verdict: Verdict) -> datetime | None:
    """Return when a verdict was reached, if it says."""
    match verdict.result:
        case Entry() if not verdict.replayed:
            return verdict.result.stamp.created_at
        case Stamp():
            return verdict.result.created_at
        case Saga():
            return verdict.result.deadline - SAGA_LIFE
    return None
