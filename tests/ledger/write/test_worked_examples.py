"""Bookings from real businesses that need reports, replays or many writers."""

from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import Conversion, Leg, errors
from tests.support.bookkeeper import at_once, codes, legs, transfer, unique
from tests.support.servers import eventually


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


def test_opposite_transfers_at_once_both_post(books):
    a, b = books.wallet(funds=50_000), books.wallet(funds=30_000)
    outcomes = at_once([lambda: books.pay(a, b, 50_000), lambda: books.pay(b, a, 30_000)])

    assert codes(outcomes) == ["ok", "ok"]
    assert (books.posted(a), books.posted(b)) == (30_000, 50_000)


def test_a_rerun_of_the_interest_payment_pays_nobody_twice(books):
    payable, savers = books.wallet(), [books.wallet() for _ in range(3)]
    books.pay(books.open("interest", "expense"), payable, 1000)
    run = [
        {"idempotency_key": f"q4:{saver}", "postings": transfer(payable, saver, 300)}
        for saver in savers
    ]

    assert books.post_batch(run) == books.post_batch(run)
    assert [books.posted(name) for name in (payable, *savers)] == [100, 300, 300, 300]


@pytest.mark.long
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
