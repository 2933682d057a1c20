"""Bookings from real businesses, with their right answers."""

from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import Conversion, Leg, errors
from tests.support.bookkeeper import at_once, codes, legs, transfer, unique
from tests.support.servers import eventually


class Marketplace:
    def __init__(self, books):
        self.receivable = books.open("psp_receivable", "asset", clearing=True)
        self.seller = books.open("seller_payable")
        self.commission = books.open("commission", "revenue")
        self.fees = books.open("provider_fees", "expense")
        order = {self.receivable: 124_950, self.seller: -112_455, self.commission: -12_495}
        self.capture = books.post(legs(order))


@pytest.fixture
def market(books):
    return Marketplace(books)


def test_a_marketplace_order_from_capture_to_payout(books, market):
    books.post(legs({books.bank: 122_451, market.fees: 2499, market.receivable: -124_950}))
    books.pay(market.seller, books.bank, 112_455)

    assert books.posted(books.bank) == 9996
    assert books.posted(market.fees) == 2499
    assert books.posted(market.commission) == 12_495
    assert books.posted(market.receivable) == books.posted(market.seller) == 0


def test_tax_on_the_providers_fee(books, market):
    tax = books.open("input_tax", "asset")
    books.post(
        legs({books.bank: 122_001, market.fees: 2499, tax: 450, market.receivable: -124_950})
    )
    assert (books.posted(market.receivable), books.posted(tax)) == (0, 450)


def test_a_wrong_commission_is_reversed_and_booked_again(books, market):
    books.reverse(market.capture.id, "commission is 6%, not 10%")
    books.post(
        legs({market.receivable: 124_950, market.seller: -117_453, market.commission: -7497})
    )

    assert (books.posted(market.seller), books.posted(market.commission)) == (117_453, 7497)
    assert books.entry(market.capture.id).postings == market.capture.postings


def test_a_wrong_commission_is_adjusted(books, market):
    books.pay(market.commission, market.seller, 4998, corrects=market.capture.id, reason="6%")

    assert (books.posted(market.seller), books.posted(market.commission)) == (117_453, 7497)
    assert books.entry(market.capture.id).postings == market.capture.postings


def test_a_refund_after_the_payout_leaves_the_seller_in_debt(books, market):
    books.pay(market.seller, books.bank, 112_455)
    refund = books.refund(market.capture.id, amount=50_000)

    assert [line.amount for line in refund.postings] == [-50_000, 45_000, 5000]
    assert books.posted(market.seller) == -45_000


def test_a_wallet_cannot_fall_into_debt_by_a_refund(books):
    wallet = books.wallet()
    top_up = books.deposit(wallet, 50_000)
    books.pay(wallet, books.bank, 50_000)
    with pytest.raises(errors.InsufficientFunds):
        books.refund(top_up.id, amount=45_000)


def test_a_ride_is_held_and_then_captured_for_less(books):
    wallet = books.wallet(funds=500_000)
    hold = books.reserve(wallet, books.open("rides"), 200_000)
    assert books.available(wallet) == 300_000

    books.capture(hold.id, amount=164_000)
    assert books.posted(wallet) == books.available(wallet) == 336_000


def test_a_tip_after_the_hold_expired_posts_only_by_force(books):
    card, restaurant = books.wallet(funds=200_000), books.open("restaurant")
    soon = datetime.now(UTC) + timedelta(seconds=1)
    hold = books.reserve(card, restaurant, 200_000, expires_at=soon)
    eventually(lambda: books.available(card) == 200_000)
    books.pay(card, books.bank, 150_000)

    with pytest.raises(errors.HoldEnded):
        books.capture(hold.id, amount=220_000)
    tip = books.capture(hold.id, amount=220_000, force=True)

    assert books.posted(card) == -170_000
    assert tip.shortfalls == [Leg(card, 170_000, "INR")]
    assert (card, -170_000) in [(short.account, short.available) for short in books.shortfalls()]


def test_a_dollar_sale_is_paid_in_rupees(books):
    receivable = books.open("receivable", "asset", "USD")
    fx_usd = books.open("fx_usd", "equity", "USD", fx=True)
    fx_inr = books.open("fx_inr", "equity", fx=True)
    seller, spread = books.open("seller"), books.open("fx_revenue", "revenue")

    sale = books.post(
        transfer(receivable, fx_usd, 10_000, "USD")
        + legs({fx_inr: 840_000, seller: -831_600, spread: -8400}),
        fx=Conversion(fx_usd, fx_inr, "84.00", quote_id="q_81"),
    )

    stored = books.entry(sale.id)
    assert (stored.fx.rate, stored.fx.quote_id, len(stored.postings)) == ("84.00", "q_81", 5)
    assert books.posted(seller) == 831_600


def test_a_card_charge_with_a_fee_clears(books):
    clearing, fees = books.open("clearing", "asset", clearing=True), books.open("fees", "revenue")
    pending, available = books.wallet(), books.wallet()
    books.post(legs({clearing: 10_000, pending: -9680, fees: -320}))
    books.pay(books.bank, clearing, 10_000)
    books.pay(pending, available, 9680)
    books.pay(available, books.bank, 9680)

    assert [books.posted(name) for name in (clearing, available, books.bank)] == [0, 0, 320]


def test_opposite_transfers_at_once_both_post(books):
    a, b = books.wallet(funds=50_000), books.wallet(funds=30_000)
    outcomes = at_once([lambda: books.pay(a, b, 50_000), lambda: books.pay(b, a, 30_000)])

    assert codes(outcomes) == ["ok", "ok"]
    assert (books.posted(a), books.posted(b)) == (30_000, 50_000)


def test_suspense_equals_the_transfers_in_flight(books):
    customer, suspense = books.wallet(funds=100_000), books.open("outward", clearing=True)
    books.pay(customer, suspense, 50_000)
    books.pay(customer, suspense, 20_000)
    assert books.posted(suspense) == 70_000

    books.pay(suspense, books.open("network_settlement", "asset"), 50_000)
    books.pay(suspense, customer, 20_000, kind="return")
    assert (books.posted(suspense), books.posted(customer)) == (0, 50_000)


def test_a_rerun_of_the_interest_payment_pays_nobody_twice(books):
    payable, savers = books.wallet(), [books.wallet() for _ in range(3)]
    books.pay(books.open("interest", "expense"), payable, 1000)
    run = [
        {"idempotency_key": f"q4:{saver}", "postings": transfer(payable, saver, 300)}
        for saver in savers
    ]

    assert books.post_batch(run) == books.post_batch(run)
    assert [books.posted(name) for name in (payable, *savers)] == [100, 300, 300, 300]


def test_a_payout_to_ten_thousand_sellers_clears(new_books):
    books, batch = new_books, unique("payout")
    clearing = books.open("payout_clearing", clearing=True)
    for half in (range(5000), range(5000, 10_000)):
        sellers = [f"seller:{number}" for number in half]
        books.open_accounts(
            [{"name": seller, "type": "liability", "currency": "INR"} for seller in sellers]
        )
        payouts = [
            {"postings": transfer(seller, clearing, 700), "reference": batch} for seller in sellers
        ]
        assert set(codes(books.post_batch(payouts))) == {"ok"}
    books.pay(clearing, books.bank, 7_000_000, reference=batch)

    assert books.posted(clearing) == 0
    assert books.totals("seller")[0].posted == -7_000_000


def test_a_late_settlement_file_is_in_the_day_but_was_not_known_on_it(books):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    merchant = books.wallet()
    books.deposit(merchant, 900, effective_at=yesterday)

    assert books.posted(merchant, as_of=yesterday.date()) == 900
    assert books.posted(merchant, as_of=yesterday.date(), known_at=yesterday.date()) == 0


def test_opening_balances_leave_the_trial_balance_at_zero(new_books):
    books = new_books
    equity = books.open("migration", "equity")
    books.pay(books.bank, equity, 90_000)
    books.pay(equity, books.wallet(), 60_000)

    [total] = books.trial_balance().totals
    assert (total.debits, total.credits, total.closing) == (150_000, 150_000, 0)
    assert books.posted(equity) == 30_000
