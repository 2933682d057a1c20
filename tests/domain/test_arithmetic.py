"""Postings that the ledger works out: draws, splits and conversions."""

from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bahi.client import Conversion, Draw, Leg, Share, errors
from bahi.domain.money import allocate
from tests.support.bookkeeper import figures, legs, transfer
from tests.support.charts import moved
from tests.support.ledgers.exchanges import Exchange


@pytest.mark.one_shard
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

    assert moved(books.post(draw=pay(20))) == {bonus: 20, shop: -20}
    assert moved(books.post(draw=pay(50))) == {bonus: 10, cash: 40, shop: -50}
    with pytest.raises(errors.InsufficientFunds) as refusal:
        books.post(draw=pay(61))
    assert (refusal.value.amount, refusal.value.amounts) == (61, {"available": 60})


def test_a_draw_can_be_held_and_paid_to_several(books):
    bonus, cash = books.wallet(funds=30), books.wallet(funds=100)
    shop, fees = books.wallet(), books.wallet()
    hold = books.hold(legs({shop: -45, fees: -5}), draw=Draw([bonus, cash], 50))
    assert moved(books.capture(hold.id)) == {shop: -45, fees: -5, bonus: 30, cash: 20}


def test_a_rounding_remainder_goes_to_its_account_and_a_mistake_does_not(books):
    exchange = Exchange(books, "USD", "INR")
    fx = Conversion(exchange.base, exchange.quote, "83.337", rounding_account=exchange.rounding)

    def convert(paid_out):
        return books.post(
            [Leg(exchange.payer, 101, "USD"), Leg(exchange.payee, -paid_out, "INR")], fx=fx
        )

    assert moved(convert(8416))[exchange.rounding] == -1  # 101 cents are 8417.037 paise.
    assert exchange.rounding not in moved(convert(8417))
    with pytest.raises(errors.Unbalanced):
        convert(8400)


def test_written_fx_postings_must_agree_with_the_rate(books):
    exchange = Exchange(books, "USD", "INR")
    written = transfer(exchange.payer, exchange.base, 100, "USD") + transfer(
        exchange.quote, exchange.payee, 8500
    )
    with pytest.raises(errors.Unbalanced) as refusal:
        books.post(written, fx=Conversion(exchange.base, exchange.quote, "84"))
    assert figures(refusal.value) == (exchange.quote, 8500, {"expected": 8400})
    with pytest.raises(errors.InvalidRequest, match="not an FX account"):
        books.post(written, fx=Conversion(exchange.base, exchange.payee, "85"))
