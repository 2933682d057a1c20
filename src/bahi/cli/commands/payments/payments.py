"""The `bahi payments` commands."""

from collections.abc import Iterable
from typing import Literal

from cyclopts import App

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.payments import Payment, Refund

payments = App(name="payments", help="Charge, capture and refund through a provider.")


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
    remote: Remote = REMOTE,
) -> None:
    """Charge a payment method. The account receives the amount less the fee.

    Parameters
    ----------
    method
        The provider's id of the payment method. The sandbox has pm_ok, pm_declined and others.
    manual
        Only authorise it, and capture it later.
    customer
        The provider's id of the customer.
    reference
        Your own reference, such as an order's number.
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
    remote: Remote = REMOTE,
) -> None:
    """Capture an authorised payment, in full or in part. The fee is pro rata unless it is given."""
    part, fee_part = _amounts(remote, payment_id, amount, fee)
    _show(
        remote, remote.client.capture_payment(payment_id, part, fee=fee_part, idempotency_key=key)
    )


@payments.command
def cancel(payment_id: str, /, *, key: Key = None, remote: Remote = REMOTE) -> None:
    """Release an authorised payment, without capturing it."""
    _show(remote, remote.client.cancel_payment(payment_id, idempotency_key=key))


@payments.command
def refund(
    payment_id: str,
    amount: str | None = None,
    /,
    *,
    fee: str | None = None,
    key: Key = None,
    remote: Remote = REMOTE,
) -> None:
    """Refund an amount, or all that is left. The fee comes back pro rata unless it is given."""
    part, fee_part = _amounts(remote, payment_id, amount, fee)
    made = remote.client.refund_payment(payment_id, part, fee=fee_part, idempotency_key=key)
    _show_refund(remote, made)


@payments.command
def show(id: str, /, *, remote: Remote = REMOTE) -> None:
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
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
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
            "Payment": lambda payment: payment.id,
            "Made": lambda payment: remote.time(payment.created_at),
            "To": lambda payment: payment.to,
            "Currency": lambda payment: payment.currency,
            "Amount": lambda payment: remote.money(
                payment.captured or payment.amount, payment.currency
            ),
            "Reference": lambda payment: payment.reference,
            "State": _state,
        },
    )


@payments.command
def unrecorded(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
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
    remote: Remote = REMOTE,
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
def dismiss(ids: list[str], /, *, reason: str, remote: Remote = REMOTE) -> None:
    """Say that no request will be resent for these lost payments or refunds. It books nothing."""
    for id in ids:
        remote.client.dismiss_payment(id, reason)
    output.show_list(remote, ids, {"Dismissed": lambda id: id})


@payments.command
def settle(
    id: str, /, *, moved: Literal["yes", "no"], reason: str, remote: Remote = REMOTE
) -> None:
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


def _is_refund(id: str) -> bool:
    return id.startswith("rf_")


def _amounts(remote: Remote, payment_id: str, *texts: str | None) -> list[int | None]:
    currency = remote.client.payment(payment_id).currency
    return [None if text is None else remote.amount(text, currency) for text in texts]


def _state(movement: Payment | Refund) -> str:
    failure = f": {movement.failure}" if movement.failure else ""
    if movement.decline_code:
        failure += f" ({movement.decline_code})"
    return movement.state + failure + (", and waits for an operator" if movement.stuck_at else "")


def _with_fee(remote: Remote, amount: int, fee: int, currency: str) -> str:
    whole = f"{remote.money(amount, currency)} {currency}"
    return f"{whole}, of which {remote.money(fee, currency)} is our fee" if fee else whole


def _show(remote: Remote, payment: Payment) -> None:
    is_partial = 0 < payment.captured != payment.amount
    fields = {
        "Payment": payment.id,
        "State": _state(payment),
        "Cause": payment.failure_message,
        "Amount": _with_fee(remote, payment.amount, payment.fee, payment.currency),
        "Captured": is_partial
        and _with_fee(remote, payment.captured, payment.captured_fee, payment.currency),
        "To": payment.to
        + (", which refused it, so it is in suspense" if payment.in_suspense else ""),
        "Available from": remote.time(payment.available_at),
        "Reference": payment.reference,
        "Provider": " ".join(filter(None, [payment.provider, payment.provider_id])),
        "Entry": payment.entry_id,
        "Undone by": payment.undo_entry_id,
    }
    for dispute in payment.disputes or ():
        withdrawn = remote.money(dispute.withdrawn, payment.currency)
        fields[f"Dispute {dispute.id}"] = f"{dispute.state}, with {withdrawn} withdrawn"
    output.show_fields(remote, payment, fields)
    if payment.refunds and not remote.json:
        print()
        _list_refunds(remote, payment.refunds)
    output.show_history(remote, payment.history)


def _show_refund(remote: Remote, refund: Refund) -> None:
    fields = {
        "Refund": f"{refund.id}, of {refund.payment_id}",
        "State": _state(refund),
        "Cause": refund.failure_message,
        "Amount": _with_fee(remote, refund.amount, refund.fee, refund.currency),
        "At the provider": refund.provider_id,
        "Entry": refund.entry_id,
    }
    output.show_fields(remote, refund, fields)
    output.show_history(remote, refund.history)


def _list_refunds(remote: Remote, refunds: Iterable[Refund]) -> None:
    output.show_list(
        remote,
        refunds,
        {
            "Refund": lambda refund: refund.id,
            "Payment": lambda refund: refund.payment_id,
            "Made": lambda refund: remote.time(refund.created_at),
            "Currency": lambda refund: refund.currency,
            "Amount": lambda refund: remote.money(refund.amount, refund.currency),
            "State": _state,
        },
    )
