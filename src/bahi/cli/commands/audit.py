"""The commands that read the checks, the seals and proofs through a server."""

import sys
from datetime import timedelta

from bahi.cli import output
from bahi.cli.options import MaxRows
from bahi.cli.remote import REMOTE, Remote


def checks(*, remote: Remote = REMOTE) -> None:
    """Show what the scheduled checks have found. Exits with 1 if anything is wrong."""
    state = remote.client.checks()
    if remote.json:
        output.print_json(state)
    else:
        rows = []
        for shard in state.shards:
            rounds = [at for at in shard.patrols.values() if at]
            last = remote.time(min(rounds)) if len(rounds) == len(shard.patrols) else "not yet"
            checked = (shard.name, shard.records, shard.checked_through)
            rows.append((*checked, last, shard.faults, shard.warnings))
        columns = ["Shard", "Records", "Checked", "Last full scan", "Faults", "Warnings"]
        output.print_table(columns, rows)
        for found in state.findings:
            where = f"{found.check}, shard {found.shard}"
            print(output.printable(f"{found.level} ({where}): {found.detail}"))
    if not state.sound:
        sys.exit(1)


def open_items(account: str, /, *, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List what is open on a clearing account, by reference."""
    output.show_list(
        remote,
        output.first(remote.client.open_items(account), limit),
        {
            "Reference": lambda item: item.reference or "(none)",
            "Amount": lambda item: remote.money(item.amount, item.currency),
            "Since": lambda item: remote.time(item.since),
            "Age": lambda item: (
                f"{timedelta(seconds=item.age_seconds)}{', overdue' * item.overdue}"
            ),
        },
    )


def seals(*, shard: str | None = None, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List each shard's seals, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.seals(shard), limit),
        {
            "Shard": lambda seal: seal.shard,
            "Seal": lambda seal: seal.number,
            "Records": lambda seal: f"{seal.first_seq} to {seal.last_seq}",
            "Sealed": lambda seal: remote.time(seal.sealed_at),
            "Digest": lambda seal: seal.digest,
            "Set aside by": lambda seal: seal.set_aside_by and f"loss {seal.set_aside_by}",
        },
    )


def prove(entry_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Print the proof that an entry is in a seal. It shows no other entry."""
    output.print_json(remote.client.proof(entry_id))
