"""Draws and conversions under races, replays and reports, and dry runs that store nothing."""

from functools import partial

import pytest

from bahi.client import Conversion, Draw, Leg, Share, errors
from tests.support.bookkeeper import at_once, codes, transfer, unique
from tests.support.charts import moved
from tests.support.ledgers.exchanges import Exchange


def test_draws_at_once_never_take_the_same_money(books):
    bonus, cash, shop = books.wallet(funds=35), books.wallet(funds=65), books.wallet()
    outcomes = at_once([partial(books.post, draw=Draw([bonus, cash], 10, to=shop))] * 20)
    assert (codes(outcomes).count("ok"), books.posted(shop)) == (10, 100)


def test_a_sweep_takes_what_is_available_up_to_its_cap(books):
    seller, payouts, key = books.wallet(funds=1000), books.wallet(), unique()
    books.reserve(seller, books.bank, 100)
    sweep = partial(books.post, draw=Draw([seller], up_to=600, to=payouts))

    first = sweep(idempotency_key=key)
    assert (moved(first)[seller], moved(sweep())[seller]) == (600, 300)
    assert sweep(idempotency_key=key) == first
    with pytest.raises(errors.InsufficientFunds):
        sweep()


def test_yen_become_dinars_each_at_its_own_scale(new_books):
    books, exchange = new_books, Exchange(new_books, "JPY", "KWD")
    books.post(
        [Leg(exchange.payer, 1000, "JPY")],
        fx=Conversion(exchange.base, exchange.quote, "0.00205"),
        split=[Share(exchange.payee)],
    )

    assert (books.posted(exchange.payer), books.posted(exchange.payee)) == (1000, 2050)
    positions = {position.currency: position.position for position in books.fx_positions()}
    assert positions == {"JPY": 1000, "KWD": -2050}


def test_a_dry_run_shows_the_outcome_and_stores_nothing(books, database):
    a, b, key = books.wallet(funds=100), books.wallet(), unique()
    head = database.value("SELECT seq FROM head")

    trial = books.dry_run().pay(a, b, 30, idempotency_key=key)
    assert (trial.id, [balance.available for balance in trial.balances]) == ("", [70, 30])
    with pytest.raises(errors.InsufficientFunds):
        books.dry_run().pay(a, b, 101, idempotency_key=key)
    batch = books.dry_run().post_batch([{"postings": transfer(a, b, 60)}] * 2)
    assert codes(batch) == ["ok", "insufficient_funds"]
    with pytest.raises(errors.InvalidRequest, match="dry_run"):
        books.dry_run().wallet()

    assert database.value("SELECT seq FROM head") == head
    assert books.pay(a, b, 5, idempotency_key=key).postings[0].balance_after == 95


def test_a_partial_capture_keeps_the_rate_of_its_hold(books):
    dollars, seller = books.open("usd", "asset", "USD"), books.wallet()
    base, quote = books.open("fx", "equity", "USD", fx=True), books.open("fx", "equity", fx=True)

    def converted(cents, paise):
        return transfer(dollars, base, cents, "USD") + transfer(quote, seller, paise)

    hold = books.hold(converted(10_000, 840_000), fx=Conversion(base, quote, "84.00"))
    with pytest.raises(errors.Unbalanced, match="must take 84, not 840000"):
        books.capture(hold.id, postings=converted(1, 840_000))
    books.capture(hold.id, postings=converted(100, 8400))
    assert books.posted(seller) == 8400
