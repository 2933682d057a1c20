"""bahi transfers"""

from dataclasses import dataclass

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.payments.payments import Key, show_history
from bahi.cli.remote import LOCAL, Remote
from bahi.client.transfers import Order, Transfer

transfers = App(name="transfers", help="Pay from a customer's account, here or to another bank.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Route:
    rail: str | None = None
    "For a transfer to another bank, such as neft. PAYEE is then a number there."
    bank: str | None = None
    "The payee's bank, such as an IFSC."
    name: str | None = None
    "The payee's name."
    reference: str | None = None

    def order(self, remote: Remote, payer: str, payee: str, amount: str) -> Order:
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
    remote: Remote = LOCAL,
) -> None:
    """Make a transfer."""
    order = route.order(remote, payer, payee, amount)
    show_transfer(remote, remote.client.send_transfer(order, idempotency_key=key))


@transfers.command
def cancel(id: str, /, *, remote: Remote = LOCAL) -> None:
    """Call off a transfer that the gateway has not collected, and give its money back."""
    show_transfer(remote, remote.client.cancel_transfer(id))


@transfers.command
def show(id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a transfer, with its history."""
    show_transfer(remote, found := remote.client.transfer(id))
    show_history(remote, found.history)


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
    limit: int = 100,
    remote: Remote = LOCAL,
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
            "Transfer": lambda it: it.id,
            "When": lambda it: remote.time(it.created_at),
            "From": lambda it: it.payer,
            "To": lambda it: it.payee,
            "Rail": lambda it: it.rail,
            "Currency": lambda it: it.currency,
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "State": _state,
        },
    )


def show_transfer(remote: Remote, it: Transfer) -> None:
    charges = sum(it.charges.values())
    fields = {
        "Transfer": it.id,
        "State": _state(it),
        "Reason": it.reason,
        "Amount": f"{remote.money(it.amount, it.currency)} {it.currency}",
        "Network took": it.paid_amount != it.amount and remote.money(it.paid_amount, it.currency),
        "Charges": charges and remote.money(charges, it.currency),
        "From": it.payer,
        "To": it.payee,
        "Rail": it.rail and f"{it.rail}, {it.direction}",
        "Other bank": ", ".join(filter(None, [it.bank, it.name])),
        "Reference": it.reference,
        "Network's id": it.network_id,
        "Returns": it.returns,
        "Schedule": it.schedule_id,
        "Batch": it.batch,
        "Cycle": it.cycle,
        "Entries": ", ".join(it.entry_ids),
    }
    output.show_fields(remote, it, fields)


def _state(it: Transfer) -> str:
    if it.stuck_at:
        return f"{it.state}, and waits for an operator"
    if it.unapplied:
        return f"{it.state}, with money unapplied"
    return it.state + (", not yet settled" if it.in_flight and it.state == "completed" else "")
