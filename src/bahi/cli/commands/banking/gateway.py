"""The `bahi gateway` commands."""

import sys
from pathlib import Path
from typing import Literal

from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.options import Key
from bahi.cli.remote import REMOTE, Remote
from bahi.client.gateway import Receipt

gateway = App(name="gateway", help="Act as the gateway to a payment network.")


@gateway.command
def collect(rail: str, /, *, limit: int = 100, key: Key = None, remote: Remote = REMOTE) -> None:
    """Take the payments that are due, and the enquiries. Each payment is handed out once."""
    due = remote.client.collect_payments(rail, limit=limit, idempotency_key=key)
    if remote.json:
        output.print_json(due)
        return
    output.show_list(
        remote,
        due.payments + due.enquiries,
        {
            "Task": lambda payment: "send" if payment in due.payments else "enquire",
            "Transfer": lambda payment: payment.id,
            "To": lambda payment: payment.payee,
            "Bank": lambda payment: payment.bank,
            "Name": lambda payment: payment.name,
            "Amount": lambda payment: remote.money(payment.amount, payment.currency),
            "Batch": lambda payment: payment.batch,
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
    remote: Remote = REMOTE,
) -> None:
    """Say what the network has answered about one transfer."""
    report = {"id": transfer_id, "status": status, "reason": reason}
    _show(remote, remote.client.report_statuses(rail, [report]))


@gateway.command
def settle(rail: str, cycle: str, file: Path, /, *, remote: Remote = REMOTE) -> None:
    """Hand in a settlement cycle's lines, from a JSON list with amounts in minor units."""
    _show(remote, remote.client.report_settlement(rail, cycle, arguments.json_list(file)))


@gateway.command
def inward(rail: str, file: Path, /, *, remote: Remote = REMOTE) -> None:
    """Hand in payments from other banks, from a JSON list with amounts in minor units."""
    _show(remote, remote.client.receive_payments(rail, arguments.json_list(file)))


def _show(remote: Remote, receipts: list[Receipt]) -> None:
    """Print receipts, and exit with 1 if the ledger did not accept one of the items."""
    output.show_list(
        remote,
        receipts,
        {
            "Payment": lambda receipt: receipt.id,
            "Result": lambda receipt: ": ".join(filter(None, [receipt.result, receipt.detail])),
        },
    )
    if any(receipt.result in ("conflict", "unknown") for receipt in receipts):
        sys.exit(1)
