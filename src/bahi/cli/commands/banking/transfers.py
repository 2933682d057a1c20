"""The `bahi transfers` commands."""

from dataclasses import dataclass

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.options import Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.transfers import Order, Transfer

transfers = App(name="transfers", help="Pay from a customer's account, here or to another bank.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Route:
    """The options that say how a transfer reaches its payee."""

    rail: str | None = None
    "The network to another bank, such as neft. PAYEE is then an account number at that bank."
    bank: str | None = None
    "The payee's bank, such as an IFSC."
    name: str | None = None
    "The payee's name."
    reference: str | None = None

    def order(self, remote: Remote, payer: str, payee: str, amount: str) -> Order:
        """Return the order for a transfer, in the payer's currency."""
        currency = remote.client.account(payer).currency
        size = remote.amount(amount, currency)
        return Order(payer, payee, size, currency, self.rail, self.bank, self.name, self.reference)


WITHIN_THE_BANK = Route()


@transfers.command
def send(
    payer: str,
    payee: str,
    amount: str,
    /,
    *,
    route: Route = WITHIN_THE_BANK,
    key: Key = None,
    remote: Remote = REMOTE,
) -> None:
    """Pay from a customer's account, within the bank or over a --rail."""
    order = route.order(remote, payer, payee, amount)
    show_transfer(remote, remote.client.send_transfer(order, idempotency_key=key))


@transfers.command
def cancel(id: str, /, *, remote: Remote = REMOTE) -> None:
    """Call off a transfer that the gateway has not collected, and give its money back."""
    show_transfer(remote, remote.client.cancel_transfer(id))


@transfers.command
def show(id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a transfer, with its history."""
    show_transfer(remote, found := remote.client.transfer(id))
    output.show_history(remote, found.history)


@transfers.command(name="list")
def list_transfers(
    *,
    account: str | None = None,
    state: str | None = None,
    rail: str | None = None,
    reference: str | None = None,
    in_flight: bool = False,
    unapplied: bool = False,
    stuck: bool = False,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List transfers, newest first.

    Parameters
    ----------
    in_flight
        Only those whose money is in suspense.
    unapplied
        Only those that left money in their rail's unapplied account.
    stuck
        Only those that wait for an operator.
    """
    found = remote.client.transfers(
        account=account,
        state=state,
        rail=rail,
        reference=reference,
        in_flight=in_flight,
        unapplied=unapplied,
        stuck=stuck,
    )
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Transfer": lambda transfer: transfer.id,
            "When": lambda transfer: remote.time(transfer.created_at),
            "From": lambda transfer: transfer.payer,
            "To": lambda transfer: transfer.payee,
            "Rail": lambda transfer: transfer.rail,
            "Currency": lambda transfer: transfer.currency,
            "Amount": lambda transfer: remote.money(transfer.amount, transfer.currency),
            "State": _state,
        },
    )


def show_transfer(remote: Remote, transfer: Transfer) -> None:
    """Print a transfer, without its history."""
    charges = sum(transfer.charges.values())
    fields = {
        "Transfer": transfer.id,
        "State": _state(transfer),
        "Reason": transfer.reason,
        "Amount": f"{remote.money(transfer.amount, transfer.currency)} {transfer.currency}",
        "Network took": transfer.paid_amount != transfer.amount
        and remote.money(transfer.paid_amount, transfer.currency),
        "Charges": charges and remote.money(charges, transfer.currency),
        "From": transfer.payer,
        "To": transfer.payee,
        "Rail": transfer.rail and f"{transfer.rail}, {transfer.direction}",
        "Other bank": ", ".join(filter(None, [transfer.bank, transfer.name])),
        "Reference": transfer.reference,
        "Network's id": transfer.network_id,
        "Returns": transfer.returns,
        "Schedule": transfer.schedule_id,
        "Batch": transfer.batch,
        "Cycle": transfer.cycle,
        "Entries": ", ".join(transfer.entry_ids),
    }
    output.show_fields(remote, transfer, fields)


def _state(transfer: Transfer) -> str:
    if transfer.stuck_at:
        return f"{transfer.state}, and waits for an operator"
    if transfer.unapplied:
        return f"{transfer.state}, with money unapplied"
    return transfer.state + (
        ", not yet settled" if transfer.in_flight and transfer.state == "completed" else ""
    )
