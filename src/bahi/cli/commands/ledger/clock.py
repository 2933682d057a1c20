"""The `bahi clock` commands."""

import sys

from cyclopts import App

from bahi.cli import output
from bahi.cli.remote import REMOTE, Remote
from bahi.client.checks import ClockState

clock = App(name="clock", help="Check the ledger's clock, and confirm a jump of it.")


@clock.command
def show(*, remote: Remote = REMOTE) -> None:
    """Show each shard's clock beside the server's. Exits with 1 if writes have stopped for it."""
    _show(remote, remote.client.clock())


@clock.command
def confirm(time: str, /, *, reason: str, remote: Remote = REMOTE) -> None:
    """Confirm that a jump of the clock was real, so that every server writes again.

    TIME is what time it is now, by a clock that you trust, such as 2026-10-27T10:15:00+05:30.
    """
    _show(remote, remote.client.confirm_clock(time, reason))


def _show(remote: Remote, state: ClockState) -> None:
    output.show_list(
        remote,
        state.shards,
        {
            "Shard": lambda shard: shard.shard,
            "Database": lambda shard: remote.time(shard.database_time),
            "Server": lambda shard: remote.time(shard.server_time),
            "Head ahead until": lambda shard: remote.time(shard.head_ahead_until),
            "Stopped because": lambda shard: shard.stopped_because or "",
        },
    )
    if any(shard.stopped_because for shard in state.shards):
        sys.exit(1)
