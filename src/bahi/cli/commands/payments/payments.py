"""bahi payments"""

from collections.abc import Iterable
from typing import Annotated, Literal

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.remote import LOCAL, Remote
from bahi.client.payments import Note, Payment, Refund

payments = App(name="payments", help="Charge, capture and refund through a provider.")

Key = Annotated[
    str | None,
    Parameter(help="The idempotency key. Default: a new one, so running it twice does it twice."),
]


@payments.command
def create(
    to: str,
    amount: str,
    /,
    *,
    method: str,
    fee: str = "0",
    manual: bool = False,
    provider: str | None = None,
    customer: str | None = None,
    reference: str | None = None,
    key: Key = None,
    remote: Remote = LOCAL,
) -> None:
    """Charge a payment method. The account receives the amount less the fee.

    Parameters
    ----------
    method
        The provider's id of it. The sandbox has pm_ok, pm_declined and others.
    manual
        Only authorise it, and capture it later.
    customer
        The provider's id of them.
    reference
        Your own, such as an order's.
    """
    currency = remote.currency_of(to)
    made = remote.client.create_payment(
        remote.amount(amount, currency),
        currency,
        to,
        method,
        fee=remote.amount(fee, currency),
        capture="manual" if manual else "automatic",
        provider=provider,
        customer=customer,
        reference=reference,
        idempotency_key=key,
    )
    _show(remote, made)


@payments.command
def capture(
    payment_id: str,
    amount: str | None = None,
    /,
    *,
    fee: str | None = None,
    key: Key = None,
    remote: Remote = LOCAL,
) -> None:
    """Capture an authorised payment, in full or in part. The fee is pro rata unless it is given."""
    part, fee_part = _amounts(remote, payment_id, amount, fee)
    _show(
        remote, remote.client.capture_payment(payment_id, part, fee=fee_part, idempotency_key=key)
    )


@payments.command
def cancel(payment_id: str, /, *, key: Key = None, remote: Remote = LOCAL) -> None:
    """Let go of an authorised payment."""
    _show(remote, remote.client.cancel_payment(payment_id, idempotency_key=key))


@payments.command
def refund(
    payment_id: str,
    amount: str | None = None,
    /,
    *,
    fee: str | None = None,
    key: Key = None,
    remote: Remote = LOCAL,
) -> None:
    """Refund an amount, or all that is left. The fee comes back pro rata unless it is given."""
    part, fee_part = _amounts(remote, payment_id, amount, fee)
    made = remote.client.refund_payment(payment_id, part, fee=fee_part, idempotency_key=key)
    _show_refund(remote, made)


@payments.command
def show(id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a payment or a refund, with its history."""
    if _is_refund(id):
        _show_refund(remote, remote.client.payment_refund(id))
    else:
        _show(remote, remote.client.payment(id))


@payments.command(name="list")
def list_payments(
    *,
    state: str | None = None,
    to: str | None = None,
    reference: str | None = None,
    stuck: bool = False,
    refunds: bool = False,
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """List payments, newest first.

    Parameters
    ----------
    stuck
        Only those that wait for an operator.
    refunds
        List their refunds instead.
    """
    client = remote.client
    if refunds:
        of_refunds = client.payment_refunds(state=state, to=to, reference=reference, stuck=stuck)
        _list_refunds(remote, output.first(of_refunds, limit))
        return
    found = client.payments(state=state, to=to, reference=reference, stuck=stuck)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Payment": lambda it: it.id,
            "Made": lambda it: remote.time(it.created_at),
            "To": lambda it: it.to,
            "Currency": lambda it: it.currency,
            "Amount": lambda it: remote.money(it.captured or it.amount, it.currency),
            "Reference": lambda it: it.reference,
            "State": _state,
        },
    )


@payments.command
def unrecorded(*, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List the payments that a provider has and a restore has lost."""
    output.show_list(
        remote,
        output.first(remote.client.unrecorded_payments(), limit),
        {
            "Payment": lambda payment: payment.id,
            "Made": lambda payment: remote.time(payment.created_at),
            "Provider": lambda payment: f"{payment.provider} {payment.provider_id}",
            "Currency": lambda payment: payment.currency,
            "Amount": lambda payment: remote.money(payment.amount, payment.currency),
            "State": lambda payment: payment.state,
        },
    )


@payments.command
def adopt(
    id: str,
    to: str | None = None,
    /,
    *,
    fee: str | None = None,
    original_key: str | None = None,
    remote: Remote = LOCAL,
) -> None:
    """Book an unrecorded payment for an account, or say which key it or a lost refund had.

    Parameters
    ----------
    original_key
        The idempotency key that it had. A request with that key then gets it.
    """
    if fee and not to:
        raise UsageError("--fee needs the account that the payment was for")
    our_fee = remote.amount(fee, remote.currency_of(to)) if fee and to else 0
    _show(remote, remote.client.adopt_payment(id, to, fee=our_fee, original_key=original_key))


@payments.command
def dismiss(ids: list[str], /, *, reason: str, remote: Remote = LOCAL) -> None:
    """Say that no request will be resent for these lost payments or refunds. It books nothing."""
    for id in ids:
        remote.client.dismiss_payment(id, reason)
    output.show_list(remote, ids, {"Dismissed": lambda id: id})


@payments.command
def settle(id: str, /, *, moved: Literal["yes", "no"], reason: str, remote: Remote = LOCAL) -> None:
    """Say what became of a stuck payment or refund, once you have asked its provider.

    Parameters
    ----------
    moved
        Whether the provider took, or repaid, the money.
    """
    if _is_refund(id):
        _show_refund(remote, remote.client.settle_refund(id, moved=moved == "yes", reason=reason))
    else:
        _show(remote, remote.client.settle_payment(id, moved=moved == "yes", reason=reason))


def show_history(remote: Remote, history: Iterable[Note] | None) -> None:
    if history and not remote.json:
        print()
        output.print_table(["When", "What"], [(remote.time(it.at), it.note) for it in history])


def _is_refund(id: str) -> bool:
    return id.startswith("rf_")


def _amounts(remote: Remote, payment_id: str, *texts: str | None) -> list[int | None]:
    currency = remote.client.payment(payment_id).currency
    return [None if text is None else remote.amount(text, currency) for text in texts]


def _state(it: Payment | Refund) -> str:
    failure = f": {it.failure}" if it.failure else ""
    if it.decline_code:
        failure += f" ({it.decline_code})"
    return it.state + failure + (", and waits for an operator" if it.stuck_at else "")


def _with_fee(remote: Remote, amount: int, fee: int, currency: str) -> str:
    whole = f"{remote.money(amount, currency)} {currency}"
    return f"{whole}, of which {remote.money(fee, currency)} is our fee" if fee else whole


def _show(remote: Remote, it: Payment) -> None:
    is_partial = 0 < it.captured != it.amount
    fields = {
        "Payment": it.id,
        "State": _state(it),
        "Cause": it.failure_message,
        "Amount": _with_fee(remote, it.amount, it.fee, it.currency),
        "Captured": is_partial and _with_fee(remote, it.captured, it.captured_fee, it.currency),
        "To": it.to + (", which refused it, so it is in suspense" if it.in_suspense else ""),
        "Available from": remote.time(it.available_at),
        "Reference": it.reference,
        "Provider": " ".join(filter(None, [it.provider, it.provider_id])),
        "Entry": it.entry_id,
        "Undone by": it.undo_entry_id,
    }
    for dispute in it.disputes or ():
        withdrawn = remote.money(dispute.withdrawn, it.currency)
        fields[f"Dispute {dispute.id}"] = f"{dispute.state}, with {withdrawn} withdrawn"
    output.show_fields(remote, it, fields)
    if it.refunds and not remote.json:
        print()
        _list_refunds(remote, it.refunds)
    show_history(remote, it.history)


def _show_refund(remote: Remote, it: Refund) -> None:
    fields = {
        "Refund": f"{it.id}, of {it.payment_id}",
        "State": _state(it),
        "Cause": it.failure_message,
        "Amount": _with_fee(remote, it.amount, it.fee, it.currency),
        "At the provider": it.provider_id,
        "Entry": it.entry_id,
    }
    output.show_fields(remote, it, fields)
    show_history(remote, it.history)


def _list_refunds(remote: Remote, refunds: Iterable[Refund]) -> None:
    output.show_list(
        remote,
        refunds,
        {
            "Refund": lambda it: it.id,
            "Payment": lambda it: it.payment_id,
            "Made": lambda it: remote.time(it.created_at),
            "Currency": lambda it: it.currency,
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "State": _state,
        },
    )
