"""Postings that the ledger works out: draws, splits and conversions. And trying before doing."""

from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bahi.client import Conversion, Draw, Leg, Share, errors
from bahi.domain.money import allocate
from tests.support.bookkeeper import at_once, codes, legs, transfer, unique


def amounts(entry):
    return {line.account: line.amount for line in entry.postings}


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-(10**36), 10**36), st.lists(st.integers(0, 10**6), min_size=1).filter(any))
def test_an_allocation_is_exact_and_fair(amount, shares):
    parts = allocate(amount, shares)
    assert sum(parts) == amount
    for part, share in zip(parts, shares, strict=True):
        assert abs(part - Fraction(amount * share, sum(shares))) < 1


def test_101_is_split_three_ways_without_losing_a_unit(books):
    pool, heirs = books.wallet(funds=202), [books.wallet() for _ in range(3)]
    books.post([Leg(pool, 101, "INR")], split=[Share(heir) for heir in heirs])

    assert [books.posted(heir) for heir in heirs] == [34, 34, 33]
    with pytest.raises(errors.Unbalanced):
        books.post(legs({pool: 101} | dict.fromkeys(heirs, -34)))


def test_a_draw_takes_the_bonus_first_and_then_cash(books):
    bonus, cash, shop = books.wallet(funds=30), books.wallet(funds=100), books.wallet()
    pay = partial(Draw, [bonus, cash], to=shop)

    assert amounts(books.post(draw=pay(20))) == {bonus: 20, shop: -20}
    assert amounts(books.post(draw=pay(50))) == {bonus: 10, cash: 40, shop: -50}
    with pytest.raises(errors.InsufficientFunds, match="60 available"):
        books.post(draw=pay(61))


def test_draws_at_once_never_take_the_same_money(books):
    bonus, cash, shop = books.wallet(funds=35), books.wallet(funds=65), books.wallet()
    outcomes = at_once([partial(books.post, draw=Draw([bonus, cash], 10, to=shop))] * 20)
    assert (codes(outcomes).count("ok"), books.posted(shop)) == (10, 100)


def test_a_draw_can_be_held_and_paid_to_several(books):
    bonus, cash = books.wallet(funds=30), books.wallet(funds=100)
    shop, fees = books.wallet(), books.wallet()
    hold = books.hold(legs({shop: -45, fees: -5}), draw=Draw([bonus, cash], 50))
    assert amounts(books.capture(hold.id)) == {shop: -45, fees: -5, bonus: 30, cash: 20}


def test_a_sweep_takes_what_is_available_up_to_its_cap(books):
    seller, payouts, key = books.wallet(funds=1000), books.wallet(), unique()
    books.reserve(seller, books.bank, 100)
    sweep = partial(books.post, draw=Draw([seller], up_to=600, to=payouts))

    first = sweep(idempotency_key=key)
    assert (amounts(first)[seller], amounts(sweep())[seller]) == (600, 300)
    assert sweep(idempotency_key=key) == first
    with pytest.raises(errors.InsufficientFunds):
        sweep()


class Desk:
    def __init__(self, books, base, quote):
        self.payer = books.open("payer", "asset", base)
        self.payee = books.open("payee", currency=quote)
        self.base = books.open("fx", "equity", base, fx=True)
        self.quote = books.open("fx", "equity", quote, fx=True)
        self.rounding = books.open("rounding", "revenue", quote)


def test_yen_become_dinars_each_at_its_own_scale(new_books):
    books, desk = new_books, Desk(new_books, "JPY", "KWD")
    books.post(
        [Leg(desk.payer, 1000, "JPY")],
        fx=Conversion(desk.base, desk.quote, "0.00205"),
        split=[Share(desk.payee)],
    )

    assert (books.posted(desk.payer), books.posted(desk.payee)) == (1000, 2050)
    positions = {position.currency: position.position for position in books.fx_positions()}
    assert positions == {"JPY": 1000, "KWD": -2050}


def test_a_rounding_remainder_goes_to_its_account_and_a_mistake_does_not(books):
    desk = Desk(books, "USD", "INR")
    fx = Conversion(desk.base, desk.quote, "83.337", rounding_account=desk.rounding)

    def convert(paid_out):
        return books.post([Leg(desk.payer, 101, "USD"), Leg(desk.payee, -paid_out, "INR")], fx=fx)

    assert amounts(convert(8416))[desk.rounding] == -1  # 101 cents are 8417.037 paise.
    assert desk.rounding not in amounts(convert(8417))
    with pytest.raises(errors.Unbalanced):
        convert(8400)


def test_written_fx_postings_must_agree_with_the_rate(books):
    desk = Desk(books, "USD", "INR")
    written = transfer(desk.payer, desk.base, 100, "USD") + transfer(desk.quote, desk.payee, 8500)
    with pytest.raises(errors.Unbalanced, match="must take 8400, not 8500"):
        books.post(written, fx=Conversion(desk.base, desk.quote, "84"))
    with pytest.raises(errors.InvalidRequest, match="not an FX account"):
        books.post(written, fx=Conversion(desk.base, desk.payee, "85"))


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
