"""A customer pays a seller through the provider, and the marketplace keeps a fee."""

import pytest

from bahi.client import errors
from tests.features.payments.shop import RECEIVABLE, SUSPENSE, Shop
from tests.support.bookkeeper import at_once, codes, unique
from tests.support.charts import moved
from tests.support.servers import eventually


def notes(payment):
    return " / ".join(step.note for step in payment.history)


def test_a_payment_is_held_then_booked_with_its_fee(shop, seller):
    payment = shop.sell(seller, 124_950, fee=12_495, reference="order_7")

    assert (payment.state, payment.captured, payment.captured_fee) == ("captured", 124_950, 12_495)
    entry = shop.entry(payment.entry_id)
    assert moved(entry) == {RECEIVABLE: 124_950, seller: -112_455, "sandbox:fees:INR": -12_495}
    assert (entry.hold_id, entry.reference) == (payment.hold_id, payment.id)
    assert shop.at_provider(payment) == [124_950]
    assert [payment.id for payment in shop.payments(reference="order_7")] == [payment.id]
    told = [event.type for event in shop.events(prefix=seller, types=["payment.*"])]
    assert told == ["payment.authorized", "payment.captured"]


def test_an_authorisation_is_a_hold_until_it_is_captured_in_part(shop, seller):
    payment = shop.sell(seller, capture="manual")
    assert (payment.state, shop.posted(seller)) == ("authorized", 0)
    assert shop.balance(seller).pending_credits == 9000
    with pytest.raises(errors.ExceedsHold):
        shop.capture_payment(payment.id, 10_001)
    with pytest.raises(errors.ExceedsOriginal, match="not captured"):
        shop.refund_payment(payment.id, 1)

    captured = shop.capture_payment(payment.id, 4000)
    assert (captured.state, captured.captured, captured.captured_fee) == ("captured", 4000, 400)
    assert (shop.posted(seller), shop.balance(seller).pending_credits) == (3600, 0)
    for again in (shop.capture_payment, shop.cancel_payment):
        with pytest.raises(errors.HoldEnded):
            again(payment.id)


def test_of_captures_and_cancellations_at_once_one_counts(shop, seller):
    payment = shop.sell(seller, capture="manual")
    ends = [lambda: shop.capture_payment(payment.id), lambda: shop.cancel_payment(payment.id)]
    assert sorted(codes(at_once(ends * 4))) == ["hold_ended"] * 7 + ["ok"]
    shop.comes_to_rest()
    outcome = shop.payment(payment.id).state, shop.posted(seller)
    assert outcome in [("captured", 9000), ("cancelled", 0)]


@pytest.mark.parametrize(
    ("method", "failure"),
    [
        ("pm_declined", "card_declined"),
        ("pm_capture_fails", "card_declined"),
        ("pm_needs_customer", "authentication_required"),
        ("pm_of_nobody", "resource_missing"),
    ],
)
def test_a_payment_that_fails_at_any_step_is_undone_on_both_sides(shop, seller, method, failure):
    payment = shop.becomes(shop.sell(seller, method=method), "failed")
    assert (payment.failure, payment.entry_id, shop.at_provider(payment)) == (failure, None, [])
    assert shop.entry(payment.hold_id).status == "voided"


def test_a_payment_that_the_seller_s_account_refuses_never_reaches_the_card(shop):
    payment = shop.sell(shop.open("seller", ceiling=5000))
    assert (payment.state, payment.failure, payment.provider_id) == (
        "failed",
        "limit_exceeded",
        None,
    )


@pytest.mark.parametrize("method", ["pm_lost_reply", "pm_flaky", "pm_server_error"])
def test_whatever_answers_are_lost_the_card_is_charged_and_refunded_once(shop, seller, method):
    payment = shop.becomes(shop.sell(seller, method=method), "captured")
    shop.refund_becomes(shop.refund_payment(payment.id, 2500), "succeeded")
    other = shop.becomes(shop.sell(seller, method=method, capture="manual"), "authorized")
    shop.becomes(shop.cancel_payment(other.id), "cancelled")

    assert (shop.at_provider(payment), shop.at_provider(other)) == ([10_000, -2500], [])
    assert shop.posted(seller) == 6750


def test_copies_of_a_request_make_one_payment_and_get_one_answer(shop, seller):
    key = unique()
    copies = at_once([lambda: shop.sell(seller, capture="manual", idempotency_key=key)] * 10)
    assert (len({repr(copy) for copy in copies}), len(list(shop.payments(to=seller)))) == (1, 1)

    shop.capture_payment(copies[0].id)
    body = {"amount": 10_000, "currency": "INR", "to": seller, "fee": 1000}
    replay = shop.send("/v1/payments", body | {"payment_method": "pm_ok", "capture": "manual"}, key)
    assert replay.headers["idempotent-replayed"] == "true"
    assert replay.json()["state"] == copies[0].state != "captured"
    with pytest.raises(errors.IdempotencyConflict):
        shop.sell(seller, 10_001, idempotency_key=key)
    with pytest.raises(errors.IdempotencyConflict):
        shop.deposit(seller, 5, idempotency_key=key)


def test_a_malformed_request_makes_nothing_and_leaves_its_key_free(shop, seller):
    key, dollars = unique(), shop.open("seller", currency="USD")
    for error, to, fee in [
        (errors.InvalidRequest, seller, 10_001),
        (errors.UnknownAccount, "nobody", 0),
        (errors.CurrencyMismatch, dollars, 0),
        (errors.InvalidRequest, RECEIVABLE, 0),
    ]:
        with pytest.raises(error):
            shop.sell(to, fee=fee, idempotency_key=key)
    assert shop.http.post("/v1/payments", json={}).status_code == 400
    assert shop.sell(seller, idempotency_key=key).state == "captured"


def test_refunds_return_the_fee_pro_rata_and_never_pass_the_capture(shop, seller):
    payment = shop.sell(seller, 1000, fee=100)
    outcomes = at_once([lambda: shop.refund_payment(payment.id, 333)] * 6)
    assert sorted(codes(outcomes)) == ["exceeds_original"] * 3 + ["ok"] * 3

    last = shop.refund_payment(payment.id)
    whole = shop.payment(payment.id)
    assert (last.amount, whole.refunded, sum(refund.fee for refund in whole.refunds)) == (
        1,
        1000,
        100,
    )
    assert shop.posted(seller) == 0


def test_a_refund_reserves_its_money_before_the_provider_hears_of_it(shop):
    seller = shop.wallet()
    payment = shop.sell(seller, method="pm_refund_pending")
    refund = shop.refund_payment(payment.id, 6000, fee=0)
    assert (refund.state, shop.posted(seller), shop.available(seller)) == ("pending", 9000, 3000)
    key = unique()
    for _ in range(2):
        with pytest.raises(errors.InsufficientFunds):
            shop.refund_payment(payment.id, 4000, fee=0, idempotency_key=key)
        shop.deposit(seller, 1000)

    shop.sandbox_incident(payment.id, "refund_succeeded")
    shop.refund_becomes(refund, "succeeded")
    assert (shop.posted(seller), shop.at_provider(payment)) == (5000, [10_000, -6000])


def test_a_refund_that_fails_at_once_or_days_later_goes_back_to_the_seller(shop, seller):
    refused = shop.refund_payment(shop.sell(seller, method="pm_refund_fails").id)
    assert (refused.state, refused.failure) == ("failed", "charge_not_refundable")

    payment = shop.sell(seller)
    refund = shop.refund_payment(payment.id)
    shop.sandbox_incident(payment.id, "refund_failed")
    shop.refund_becomes(refund, "failed")
    assert (shop.available(seller), shop.payment(payment.id).refunded) == (18_000, 0)
    assert shop.refund_payment(payment.id).state == "succeeded"


def test_money_that_has_moved_is_booked_by_force_or_else_to_suspense(shop):
    spent = shop.wallet()
    payment = shop.sell(spent)
    shop.pay(spent, shop.bank, 9000)
    shop.sandbox_incident(payment.id, "refunded", 5000)
    eventually(lambda: shop.payment(payment.id).refunded == 5000)
    assert shop.posted(spent) == -4500

    left = shop.open("seller")
    late = shop.sell(left, capture="manual")
    shop.change_account(left, status="frozen")
    shop.sandbox_incident(late.id, "captured")
    late = shop.becomes(late, "captured")
    assert (late.in_suspense, shop.posted(left)) == (True, 0)
    assert moved(shop.entry(late.entry_id)) == {RECEIVABLE: 10_000, "sandbox:suspense:INR": -10_000}


def test_a_step_that_went_to_suspense_cannot_be_redriven_and_so_booked_twice(shop, seller):
    payment = shop.sell(seller, capture="manual")
    shop.change_account(seller, status="frozen")
    assert shop.capture_payment(payment.id).in_suspense

    shop.change_account(seller, status="open")
    refused = next(shop.refusals(code="account_frozen"))
    assert payment.id in refused.idempotency_key
    with pytest.raises(errors.InvalidRequest, match="the ledger's own step"):
        shop.redrive(refused.idempotency_key, "the seller is back")
    assert shop.posted(seller) == 0


def test_a_hold_that_was_posted_by_hand_under_the_release_is_not_booked_twice(
    release, serve, new_database
):
    old = serve(*new_database.flags, "--sandbox", PYTHONPATH=str(release.source))
    with Shop(old.url, new_database) as shop:
        payment = shop.sell(shop.open("seller"), capture="manual")
        shop.capture(payment.hold_id)
    old.stop()
    with Shop(serve(*new_database.flags, "--sandbox").url, new_database) as shop:
        assert (shop.capture_payment(payment.id).state, shop.posted(payment.to)) == (
            "captured",
            9000,
        )


def test_an_authorisation_that_lapses_at_the_provider_frees_its_hold(shop, seller):
    payment = shop.sell(seller, capture="manual")
    shop.sandbox_incident(payment.id, "expired")
    assert shop.becomes(payment, "failed").failure == "authorization_expired"


@pytest.mark.parametrize(("outcome", "left"), [("won", 9000), ("lost", -1000)])
def test_a_dispute_is_booked_once_though_its_events_come_twice_in_any_order(shop, outcome, left):
    seller = shop.wallet()
    slow, quick = shop.sell(seller), shop.sell(seller)
    shop.sandbox_incident(slow.id, "dispute_opened")
    eventually(lambda: shop.payment(slow.id).disputes)
    assert shop.posted(seller) == 8000
    with pytest.raises(errors.ExceedsOriginal):
        shop.refund_payment(slow.id, 1)

    shop.sandbox_incident(quick.id, "dispute_opened")
    for payment in (quick, slow):
        shop.sandbox_incident(payment.id, f"dispute_{outcome}")
    shop.comes_to_rest()
    assert [shop.payment(payment.id).disputes[0].state for payment in (slow, quick)] == [
        outcome
    ] * 2
    assert shop.posted(seller) == 2 * left


def test_a_dispute_that_went_to_suspense_is_won_back_to_suspense(shop, seller):
    payment, parked = shop.sell(seller), shop.posted(SUSPENSE)
    shop.change_account(seller, status="debits_frozen")
    shop.sandbox_incident(payment.id, "dispute_opened")
    shop.comes_to_rest()
    assert (shop.posted(seller), shop.posted(SUSPENSE)) == (9000, parked - 10_000)

    shop.sandbox_incident(payment.id, "dispute_won")
    shop.comes_to_rest()
    assert (shop.posted(seller), shop.posted(SUSPENSE)) == (9000, parked)


def test_a_partial_reinstatement_in_another_currency_gives_back_only_that_part(shop):
    seller = shop.open("seller", currency="EUR")
    payment = shop.create_payment(10_000, "EUR", seller, "pm_converted")
    shop.refund_payment(payment.id, 2000)
    shop.sandbox_incident(payment.id, "dispute_opened", 10_000)
    shop.sandbox_incident(payment.id, "dispute_lost")
    shop.comes_to_rest()
    assert (shop.posted(seller), shop.payment(payment.id).disputes[0].withdrawn) == (0, 8000)


def test_what_lost_webhooks_would_have_said_is_booked_on_schedule_and_before_a_run(shop, seller):
    refunded, disputed = shop.sell(seller), shop.sell(seller)
    shop.sandbox_incident(refunded.id, "refunded", 5000, webhooks=False)
    eventually(lambda: shop.posted(seller) == 13_500)

    shop.sandbox_incident(disputed.id, "dispute_opened", webhooks=False)
    assert shop.wait_for_payout_run(shop.start_payout_run(seller, "INR").id).total == 3500


def test_with_no_answer_nothing_is_posted_and_after_ten_minutes_an_operator_decides(shop, seller):
    payment = shop.sell(seller, method="pm_never_answers")
    assert (payment.state, shop.posted(seller)) == ("unknown", 0)
    with pytest.raises(errors.ConditionFailed):
        shop.settle_payment(payment.id, moved=False, reason="too soon")

    def is_handed_over():
        shop.has_waited_ten_minutes("payments", payment.id)
        return [payment.id for payment in shop.payments(stuck=True)] == [payment.id]

    eventually(is_handed_over)
    assert "sandbox answered 500" in notes(shop.payment(payment.id))
    eventually(lambda: shop.metric("bahi_stuck", table="payments") == 1)
    assert [event.data["id"] for event in shop.events(types=["payment.stuck"])] == [payment.id]
    with pytest.raises(errors.Forbidden):
        shop.acting_as("service").settle_payment(payment.id, moved=False, reason="I say so")

    settled = shop.settle_payment(payment.id, moved=False, reason="support has no such charge")
    assert shop.becomes(settled, "failed").stuck_at is None
    assert "ruled that the money did not move" in notes(shop.payment(payment.id))


def test_a_key_reaches_only_the_payments_of_its_own_accounts(shop, seller):
    other = shop.sell(shop.open("seller"))
    own = shop.acting_as("service", prefixes=[seller])
    payment = own.create_payment(500, "INR", seller, "pm_ok")
    assert [payment.id for payment in own.payments()] == [payment.id]
    assert [event.data["id"] for event in own.events(types=["payment.requested"])] == [payment.id]
    for forbidden in (
        lambda: own.payment(other.id),
        lambda: own.refund_payment(other.id),
        lambda: own.create_payment(500, "INR", other.to, "pm_ok"),
        lambda: own.sandbox_incident(payment.id, "refunded"),
        lambda: shop.acting_as("reader").refund_payment(payment.id),
        lambda: shop.acting_as("service", templates=["a.b"]).refund_payment(payment.id),
    ):
        with pytest.raises(errors.Forbidden):
            forbidden()
