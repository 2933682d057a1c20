"""The commands `bahi entries` and `bahi refusals`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Atomic, DryRun, Force, From, Key, MaxRows, To
from bahi.cli.remote import REMOTE, Remote
from bahi.client.models import Entry

entries = App(name="entries", help="Find entries, and post batches of them.")
refusals = App(name="refusals", help="List refused requests, and try them again.")


@entries.command
def show(entry_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show an entry, with what has become of it."""
    output.show_entry(remote, remote.client.entry(entry_id))


@entries.command(name="list")
def list_entries(
    *,
    key: str | None = None,
    reference: str | None = None,
    kind: str | None = None,
    type: str | None = None,
    template: str | None = None,
    account: str | None = None,
    linked_to: str | None = None,
    forced: bool = False,
    metadata: Annotated[str | None, Parameter(help="`KEY=VALUE`, for a declared key.")] = None,
    start: From = None,
    end: To = None,
    recorded_from: str | None = None,
    recorded_to: str | None = None,
    newest_first: bool = False,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List entries in recorded order."""
    metadata_key, metadata_value = (
        arguments.pair(metadata, "KEY=VALUE") if metadata else (None, None)
    )
    found = remote.client.entries(
        idempotency_key=key,
        reference=reference,
        kind=kind,
        type=type,
        template=template,
        account=account,
        linked_to=linked_to,
        forced=forced or None,
        metadata_key=metadata_key,
        metadata_value=metadata_value,
        start=start,
        end=end,
        recorded_from=recorded_from,
        recorded_to=recorded_to,
        order="desc" if newest_first else "asc",
    )
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Entry": lambda entry: entry.id,
            "Effective": lambda entry: remote.time(entry.effective_at),
            "Type": lambda entry: entry.type,
            "Status": lambda entry: "reversed" if entry.reversed_by else entry.status,
            "Kind": lambda entry: entry.kind,
            "Reference": lambda entry: entry.reference,
            "Amount": lambda entry: _size(remote, entry),
        },
    )


@entries.command
def batch(
    file: Path, /, *, atomic: Atomic = False, dry_run: DryRun = False, remote: Remote = REMOTE
) -> None:
    """Post a file: a JSON list of items as the API takes them, each with its idempotency_key."""
    items = arguments.json_list(file)
    for index, item in enumerate(items):
        if not item.get("idempotency_key"):
            raise UsageError(f"item {index} has no idempotency_key, so a rerun would post it twice")
    results = remote.writer(dry_run).post_batch(items, atomic=atomic)
    output.show_batch(remote, results, lambda booked: f"{booked.status} {booked.id or '(dry run)'}")


@refusals.command(name="list")
def list_refusals(
    *,
    key: str | None = None,
    code: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List the refusals that used up their keys, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.refusals(idempotency_key=key, code=code), limit),
        {
            "Key": lambda refusal: refusal.idempotency_key,
            "Refused": lambda refusal: remote.time(refusal.created_at),
            "From": lambda refusal: refusal.principal,
            "Code": lambda refusal: refusal.code,
            "Redriven as": lambda refusal: refusal.redriven_as,
            "Detail": lambda refusal: refusal.message,
        },
    )


@refusals.command
def redrive(
    refused_key: str,
    /,
    *,
    reason: str,
    force: Force = False,
    key: Key = None,
    dry_run: DryRun = False,
    remote: Remote = REMOTE,
) -> None:
    """Try a refused request again. At most one attempt posts."""
    entry = remote.writer(dry_run).redrive(refused_key, reason, force, idempotency_key=key)
    output.show_entry(remote, entry)


def _size(remote: Remote, entry: Entry) -> str:
    debits: dict[str, int] = {}
    for line in entry.postings or entry.reserved or entry.released:
        debits[line.currency] = debits.get(line.currency, 0) + max(line.amount, 0)
    return remote.amounts(debits)
