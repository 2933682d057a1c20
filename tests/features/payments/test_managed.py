"""Only its owner moves the money of a payment, a refund, a dispute or a payout."""

import pytest

from bahi.client import errors
from tests.features.payments.shop import RECEIVABLE
from tests.support.bookkeeper import codes, transfer, unique
from tests.support.parties.visitors import Visitor
from tests.support.servers import eventually


def test_a_payouts_entry_cannot_be_refunded_so_its_seller_is_paid_once(shop):
    prefix = unique("sellers")
    seller = shop.open(f"{prefix}:asha")
    shop.sell(seller, 10_000, fee=0)
    first = shop.wait_for_payout_run(shop.start_payout_run(prefix, "INR").id)
    [payout] = shop.payouts(first.id)

    with pytest.raises(errors.ManagedEntry, match=f"/v1/payouts/{payout.id}/return"):
        shop.acting_as("service").refund(payout.entry_id)

    shop.deposit(shop.open("tax"), 5, corrects=payout.entry_id, reason="tax was due on it")
    assert shop.payout(payout.id).history[0].note.endswith("tax was due on it")
    second = shop.wait_for_payout_run(shop.start_payout_run(prefix, "INR").id)
    assert (first.total, second.total) == (10_000, 0)


def test_no_way_in_reverses_or_refunds_what_a_payment_booked(shop, seller):
    payment, key = shop.sell(seller), unique()
    shop.refund_payment(payment.id, 1000)
    shop.sandbox_incident(payment.id, "dispute_opened", 2000)
    eventually(lambda: shop.payment(payment.id).disputes)
    booked = [entry for entry in shop.entries(account=seller) if entry.type != "hold"]
    assert [entry.kind for entry in booked] == ["payment", "refund", "dispute"]
    before = shop.posted(seller)

    for entry in booked:
        for books in (shop, shop.dry_run()):
            with pytest.raises(errors.ManagedEntry, match=entry.managed_by):
                books.refund(entry.id, idempotency_key=key)
            with pytest.raises(errors.ManagedEntry):
                books.reverse(entry.id, "a mistake", force=True)
        item = {"idempotency_key": unique(), "operation": "refund", "entry_id": entry.id}
        assert codes(shop.post_batch([item])) == ["managed_entry"]
        with pytest.raises(errors.ManagedEntry):
            shop.post_batch([item], atomic=True)

    assert shop.posted(seller) == before
    assert shop.deposit(seller, 1, idempotency_key=key).status == "posted"  # The key is unused.


def test_a_payments_hold_ends_only_with_its_payment(shop, seller):
    payment = shop.sell(seller, capture="manual")
    part = transfer(RECEIVABLE, seller, 100)

    for step, options in (
        (shop.capture, {}),
        (shop.capture, {"postings": part, "final": False}),
        (shop.void, {}),
        (shop.adjust_hold, {"expires_at": "2999-01-01T00:00:00Z"}),
    ):
        with pytest.raises(errors.ManagedEntry, match=f"/v1/payments/{payment.id}/cancel"):
            step(payment.hold_id, **options)

    assert (shop.cancel_payment(payment.id).state, shop.posted(seller)) == ("cancelled", 0)
    with pytest.raises(errors.HoldEnded):
        shop.capture(payment.hold_id)


def test_an_operators_adjustment_shows_on_the_payments_history(shop, seller):
    payment, goodwill = shop.sell(seller), shop.open("goodwill", "expense")
    with Visitor(shop.url) as console:
        console.sign_in(shop.api_key)
        page = console.open(f"/console/entries/{payment.entry_id}")
    assert page.texts("//main//a[@class='button']") == ["Adjust"]
    assert f"/console/payments/{payment.id}" in page.links

    adjustment = shop.pay(goodwill, seller, 500, corrects=payment.entry_id, reason="fee waived")

    last_note = shop.payment(payment.id).history[-1].note
    assert last_note.endswith(f"adjusted {payment.entry_id} with {adjustment.id}: fee waived")
    sellers_own = shop.acting_as("reader", prefixes=[seller])
    assert "adjusted" not in sellers_own.payment(payment.id).history[-1].note
    assert shop.reverse(adjustment.id, "it was not").status == "posted"
