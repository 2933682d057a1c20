"""bahi gateway"""

import sys
from pathlib import Path
from typing import Literal

from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.commands.payments.payments import Key
from bahi.cli.remote import LOCAL, Remote
from bahi.client.gateway import Receipt

gateway = App(name="gateway", help="Act as the gateway to a payment network.")


@gateway.command
def collect(rail: str, /, *, limit: int = 100, key: Key = None, remote: Remote = LOCAL) -> None:
    """Take the payments that are due, and the enquiries. Each payment is handed out once."""
    due = remote.client.collect_payments(rail, limit=limit, idempotency_key=key)
    if remote.json:
        output.print_json(due)
        return
    output.show_list(
        remote,
        due.payments + due.enquiries,
        {
            "Task": lambda it: "send" if it in due.payments else "enquire",
            "Transfer": lambda it: it.id,
            "To": lambda it: it.payee,
            "Bank": lambda it: it.bank,
            "Name": lambda it: it.name,
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "Batch": lambda it: it.batch,
        },
    )


@gateway.command
def status(
    rail: str,
    transfer_id: str,
    status: Literal["accepted", "credited", "rejected", "not_received"],
    /,
    *,
    reason: str | None = None,
    remote: Remote = LOCAL,
) -> None:
    """Say what the network has answered about one transfer."""
    report = {"id": transfer_id, "status": status, "reason": reason}
    _show(remote, remote.client.report_statuses(rail, [report]))


@gateway.command
def settle(rail: str, cycle: str, file: Path, /, *, remote: Remote = LOCAL) -> None:
    """Hand in a settlement cycle's lines, from a JSON list with amounts in minor units."""
    _show(remote, remote.client.report_settlement(rail, cycle, arguments.json_list(file)))


@gateway.command
def inward(rail: str, file: Path, /, *, remote: Remote = LOCAL) -> None:
    """Hand in payments from other banks, from a JSON list with amounts in minor units."""
    _show(remote, remote.client.receive_payments(rail, arguments.json_list(file)))


def _show(remote: Remote, receipts: list[Receipt]) -> None:
    """Exits with 1 if any was not taken."""
    output.show_list(
        remote,
        receipts,
        {
            "Payment": lambda it: it.id,
            "Result": lambda it: ": ".join(filter(None, [it.result, it.detail])),
        },
    )
    if any(it.result in ("conflict", "unknown") for it in receipts):
        sys.exit(1)
