"""The commands `bahi shards list` and `bahi in-transit`."""

from cyclopts import App

from bahi.cli import output
from bahi.cli.remote import REMOTE, Remote

shards = App(name="shards", help="List and add shards.")


@shards.command(name="list")
def list_shards(*, remote: Remote = REMOTE) -> None:
    """List the shards, and whether each is up."""
    output.show_list(
        remote,
        remote.client.shards(),
        {
            "Shard": lambda shard: shard.name,
            "Takes": lambda shard: "pinned owners" if shard.reserved else "any owner",
            "State": lambda shard: "up" if shard.up else "down",
            "Records": lambda shard: shard.records,
            "Last commit": lambda shard: remote.time(shard.last_commit_at),
        },
    )


def in_transit(*, remote: Remote = REMOTE) -> None:
    """Show what one shard has begun, and another has not finished."""
    output.show_list(
        remote,
        remote.client.in_transit(),
        {
            "From": lambda transit: transit.source,
            "To": lambda transit: transit.destination,
            "Entries": lambda transit: transit.entries,
            "Net debit": lambda transit: remote.amounts(transit.uncleared),
            "Reserves": lambda transit: transit.reserves,
            "Since": lambda transit: (
                remote.time(transit.since) + (" (overdue)" if transit.overdue else "")
            ),
        },
    )
