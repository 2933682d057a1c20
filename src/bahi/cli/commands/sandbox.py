"""The `bahi sandbox` commands."""

import sys
from collections.abc import Iterable
from datetime import date

from cyclopts import App

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.banking.transfers import show_transfer
from bahi.cli.options import MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.sandbox import Settlement
from bahi.sandbox.provider.simulator import Incident

sandbox = App(
    name="sandbox", help="Steer the provider, bank and networks of `bahi serve --sandbox`."
)


@sandbox.command
def incident(
    payment_id: str,
    what: Incident,
    amount: str | None = None,
    /,
    *,
    lose_webhooks: bool = False,
    remote: Remote = REMOTE,
) -> None:
    """Have something happen to a payment at the provider, with no call from the ledger.

    Parameters
    ----------
    lose_webhooks
        Send no webhook, so that the ledger learns of it only by reading the provider's events.
    """
    part = remote.amount(amount, remote.client.payment(payment_id).currency) if amount else None
    remote.client.sandbox_incident(payment_id, what, part, webhooks=not lose_webhooks)
    print(f"It has happened. See `bahi payments show {payment_id}`.", file=sys.stderr)


@sandbox.command
def settle(currency: str, /, *, remote: Remote = REMOTE) -> None:
    """Have the provider pay its balance into the bank."""
    _show(remote, [remote.client.settle_sandbox(currency)])


@sandbox.command
def settlements(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List what the provider has paid out, newest first."""
    _show(remote, output.first(remote.client.sandbox_settlements(), limit))


@sandbox.command
def report(settlement_id: str | None = None, /, *, remote: Remote = REMOTE) -> None:
    """Print the provider's report of a settlement, or of the latest."""
    known = (settlement.id for settlement in remote.client.sandbox_settlements())
    if not (settlement_id := settlement_id or next(known, None)):
        raise UsageError("the provider has paid nothing out: run `bahi sandbox settle`")
    output.print_document([remote.client.sandbox_report(settlement_id)])


@sandbox.command
def statement(currency: str, /, *, day: date | None = None, remote: Remote = REMOTE) -> None:
    """Print the bank's statement of today, or of another day."""
    output.print_document([remote.client.sandbox_bank_statement(currency, day), "\n"])


@sandbox.command
def cycle(rail: str, /, *, remote: Remote = REMOTE) -> None:
    """Have a network take its next batch now, settle, and send back its returns."""
    done = remote.client.sandbox_cycle(rail)
    output.show_fields(remote, done, {"Cycle": done.id, "Returned": done.returned})


@sandbox.command
def inward(rail: str, to: str, amount: str, /, *, remote: Remote = REMOTE) -> None:
    """Have a customer of another bank pay an account."""
    currencies = {position.name: position.currency for position in remote.client.rails()}
    if rail not in currencies:
        raise UsageError(f"the bank has no rail {rail!r}")
    receipt = remote.client.sandbox_inward(rail, to, remote.amount(amount, currencies[rail]))
    show_transfer(remote, remote.client.transfer(receipt.transfer_id or ""))


@sandbox.command
def rail_statement(rail: str, /, *, day: date | None = None, remote: Remote = REMOTE) -> None:
    """Print a network's statement of the settlement account, for today or another day."""
    output.print_document([remote.client.sandbox_rail_statement(rail, day), "\n"])


def _show(remote: Remote, found: Iterable[Settlement]) -> None:
    output.show_list(
        remote,
        found,
        {
            "Settlement": lambda settlement: settlement.id,
            "When": lambda settlement: remote.time(settlement.settled_at),
            "Lines": lambda settlement: output.count(settlement.lines),
            "Currency": lambda settlement: settlement.currency,
            "Fee": lambda settlement: remote.money(settlement.fee, settlement.currency),
            "Net": lambda settlement: remote.money(
                settlement.gross - settlement.fee, settlement.currency
            ),
        },
    )
