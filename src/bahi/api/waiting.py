"""Lets a caller of a long request wait for a while, and then be told how far it has come."""

from typing import Annotated

from msgspec import Meta

from bahi.api.decoding import Label, Strict
from bahi.api.routing import Call
from bahi.workflow.long_requests import InProgress, Waiting

MAX_WAIT_SECONDS = 60


class WaitQuery(Strict, kw_only=True):
    """For how long to wait, and for which run."""

    wait: (
        Annotated[
            int,
            Meta(ge=0, le=MAX_WAIT_SECONDS, description="Seconds, after which the answer is 202"),
        ]
        | None
    ) = None
    run: Annotated[Label | None, Meta(description="That of the last 202")] = None

    @property
    def waiting(self) -> Waiting:
        """Return how the caller waits."""
        return Waiting(self.wait, self.run)


def accepted(call: Call, progress: InProgress) -> InProgress:
    """Answer that the work goes on."""
    call.status = 202
    return progress
