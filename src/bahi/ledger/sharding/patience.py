"""How long a request waits for others that have its key or its accounts."""

import asyncio
import random
import time

from bahi.domain.errors import Code, Fault, Refusal

_PATIENCE_SECONDS = 10  # Longer than a dead request's reserve can be in the way.


class Patience:
    """Pauses that grow longer, up to a deadline."""

    def __init__(self) -> None:
        self.has_waited = False
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._longest = 0.002

    async def wait(self, cause: object) -> None:
        """Pause before the next attempt, or raise `unavailable` if the time is up."""
        if time.monotonic() > self._deadline:
            busy = "its accounts on other shards kept changing; nothing happened"
            raise Fault(Code.UNAVAILABLE, cause.detail if isinstance(cause, Refusal) else busy)
        self.has_waited = True
        await asyncio.sleep(random.uniform(0, self._longest))
        self._longest = min(2 * self._longest, 0.2)
