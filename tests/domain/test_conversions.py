"""A part of a conversion goes back, or is captured, at the conversion's own rate."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bahi.client import errors
from bahi.domain import journal
from bahi.domain.entries import conversions
from bahi.domain.entries import legs as arithmetic
from tests.support.ledgers.exchanges import RupeeExchange


@pytest.mark.parametrize("states_its_rate", [True, False])
def test_a_refund_that_breaks_the_rate_is_refused(books, states_its_rate):
    exchange = RupeeExchange(books)
    sale = books.post(
        exchange.legs(80_000, 1000), **({"fx": exchange.fx} if states_its_rate else {})
    )

    for paise, cents in ((1, 1000), (80_000, 1), (40_000, 502)):
        with pytest.raises(errors.Unbalanced) as refusal:
            books.refund(sale.id, postings=exchange.legs(-paise, -cents))
        assert (refusal.value.account, refusal.value.amount) == (exchange.dollars, -cents)
    with pytest.raises(errors.Unbalanced):
        books.refund(sale.id, postings=exchange.legs(-1, -1000)[2:])

    books.refund(sale.id, postings=exchange.legs(-40_000, -500))
    assert (books.posted(exchange.customer), books.posted(exchange.payee)) == (-40_000, 500)


@pytest.mark.parametrize("step", ["refund", "capture"])
def test_many_small_parts_cannot_each_round_in_the_callers_favour(books, step):
    exchange = RupeeExchange(books)
    whole = (books.post if step == "refund" else books.hold)(
        exchange.legs(80_000, 1000), fx=exchange.fx
    )

    def a_cent_for_a_paisa():
        if step == "refund":
            return books.refund(whole.id, postings=exchange.legs(-1, -1))
        return books.capture(whole.id, postings=exchange.legs(1, 1), final=False)

    a_cent_for_a_paisa()
    with pytest.raises(errors.Unbalanced):
        a_cent_for_a_paisa()


@pytest.mark.one_shard
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    sold=st.integers(1, 10**9),
    bought=st.integers(2, 10**9),
    margin=st.integers(-1, 1),
    shares=st.lists(st.integers(1, 1000), min_size=1, max_size=8),
)
def test_parts_pro_rata_balance_keep_to_the_rate_and_add_up(sold, bought, margin, shares):
    fx = journal.Conversion("base", "quote", "1")
    base = [("payer", -sold, "USD"), ("base", sold, "USD")]
    quote = [("quote", -bought, "INR"), ("payee", bought - margin, "INR"), ("fee", margin, "INR")]
    whole = left = tuple(arithmetic.Leg(*leg) for leg in base + quote if leg[1])
    amounts = [sold * share // sum(shares) for share in shares[1:]]

    for amount in filter(None, [*amounts, sold - sum(amounts)]):
        part = (arithmetic.Leg("payer", -amount, "USD"), arithmetic.Leg("base", amount, "USD"))
        part += conversions.other_currencies(fx, whole, left, part)
        assert arithmetic.total_in(part, "INR") == 0
        assert not arithmetic.excess(part, left)
        conversions.check_rate(fx, whole, arithmetic.excess(whole, left), part)
        left = arithmetic.excess(left, part)
    assert not left
