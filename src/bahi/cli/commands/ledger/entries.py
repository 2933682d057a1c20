"""bahi entries, and bahi refusals"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.remote import LOCAL, Remote
from bahi.client.models import Entry

entries = App(name="entries", help="Find entries, and post batches of them.")
refusals = App(name="refusals", help="Requests that were declined, and second attempts at them.")

From = Annotated[str | None, Parameter(name="--from", help="A date, or a time with an offset.")]
To = Annotated[str | None, Parameter(name="--to", help="A date, which is included, or a time.")]


@entries.command
def show(entry_id: str, /, *, remote: Remote = LOCAL) -> None:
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
    limit: int = 100,
    remote: Remote = LOCAL,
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
            "Entry": lambda it: it.id,
            "Effective": lambda it: remote.time(it.effective_at),
            "Type": lambda it: it.type,
            "Status": lambda it: "reversed" if it.reversed_by else it.status,
            "Kind": lambda it: it.kind,
            "Reference": lambda it: it.reference,
            "Amount": lambda it: _size(remote, it),
        },
    )


@entries.command
def batch(
    file: Path, /, *, atomic: bool = False, dry_run: bool = False, remote: Remote = LOCAL
) -> None:
    """Post a file: a JSON list of items as the API takes them, each with its idempotency_key."""
    items = arguments.json_list(file)
    for index, item in enumerate(items):
        if not item.get("idempotency_key"):
            raise UsageError(f"item {index} has no idempotency_key, so a rerun would post it twice")
    results = remote.writer(dry_run).post_batch(items, atomic=atomic)
    output.show_batch(remote, results, lambda it: f"{it.status} {it.id or '(dry run)'}")


@refusals.command(name="list")
def list_refusals(
    *, key: str | None = None, code: str | None = None, limit: int = 100, remote: Remote = LOCAL
) -> None:
    """List the refusals that used up their keys, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.refusals(idempotency_key=key, code=code), limit),
        {
            "Key": lambda it: it.idempotency_key,
            "Refused": lambda it: remote.time(it.created_at),
            "From": lambda it: it.principal,
            "Code": lambda it: it.code,
            "Redriven as": lambda it: it.redriven_as,
            "Detail": lambda it: it.message,
        },
    )


@refusals.command
def redrive(
    refused_key: str,
    /,
    *,
    reason: str,
    force: bool = False,
    key: str | None = None,
    dry_run: bool = False,
    remote: Remote = LOCAL,
) -> None:
    """Try a refused request again. At most one attempt posts."""
    entry = remote.writer(dry_run).redrive(refused_key, reason, force, idempotency_key=key)
    output.show_entry(remote, entry)


def _size(remote: Remote, entry: Entry) -> str:
    debits: dict[str, int] = {}
    for line in entry.postings or entry.reserved or entry.released:
        debits[line.currency] = debits.get(line.currency, 0) + max(line.amount, 0)
    return ", ".join(f"{remote.money(total, code)} {code}" for code, total in debits.items())
