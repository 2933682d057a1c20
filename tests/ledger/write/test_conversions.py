"""A part of a conversion goes back, or is captured, at the conversion's own rate."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bahi.client import Conversion, Leg, errors
from bahi.domain import journal
from bahi.domain.entries import conversions
from bahi.domain.entries import legs as arithmetic


class Desk:
    """It changes a customer's rupees into dollars, at 80 to the dollar."""

    def __init__(self, books):
        self.customer = books.open("customer", currency="INR")
        self.payee = books.open("payee", currency="USD")
        self.margin = books.open("margin", "revenue", "USD")
        self.rupees = books.open("fx", "equity", "INR", fx=True)
        self.dollars = books.open("fx", "equity", "USD", fx=True)
        self.fx = Conversion(self.rupees, self.dollars, "0.0125")

    def legs(self, paise, cents):
        return [
            *(Leg(self.customer, paise, "INR"), Leg(self.rupees, -paise, "INR")),
            *(Leg(self.dollars, cents, "USD"), Leg(self.payee, -cents, "USD")),
        ]


def amounts(entry):
    return {line.account: line.amount for line in entry.postings}


@pytest.mark.parametrize("states_its_rate", [True, False])
def test_a_refund_that_breaks_the_rate_is_refused(books, states_its_rate):
    desk = Desk(books)
    sale = books.post(desk.legs(80_000, 1000), **({"fx": desk.fx} if states_its_rate else {}))

    for paise, cents in ((1, 1000), (80_000, 1), (40_000, 502)):
        with pytest.raises(errors.Unbalanced, match="at the rate"):
            books.refund(sale.id, postings=desk.legs(-paise, -cents))
    with pytest.raises(errors.Unbalanced):
        books.refund(sale.id, postings=desk.legs(-1, -1000)[2:])

    books.refund(sale.id, postings=desk.legs(-40_000, -500))
    assert (books.posted(desk.customer), books.posted(desk.payee)) == (-40_000, 500)


@pytest.mark.parametrize("step", ["refund", "capture"])
def test_many_small_parts_cannot_each_round_in_the_callers_favour(books, step):
    desk = Desk(books)
    whole = (books.post if step == "refund" else books.hold)(desk.legs(80_000, 1000), fx=desk.fx)

    def a_cent_for_a_paisa():
        if step == "refund":
            return books.refund(whole.id, postings=desk.legs(-1, -1))
        return books.capture(whole.id, postings=desk.legs(1, 1), final=False)

    a_cent_for_a_paisa()
    with pytest.raises(errors.Unbalanced):
        a_cent_for_a_paisa()


def test_an_amount_refunds_a_conversion_pro_rata_and_the_last_empties_every_leg(books, bahi):
    desk = Desk(books)
    sold = [Leg(desk.payee, -990, "USD"), Leg(desk.margin, -10, "USD")]
    sale = books.post([*sold, Leg(desk.customer, 80_000, "INR")], fx=desk.fx)

    assert amounts(books.refund(sale.id, amount=8000)) == {
        **{desk.customer: -8000, desk.rupees: 8000},
        **{desk.dollars: -100, desk.payee: 99, desk.margin: 1},
    }
    bahi("refund", sale.id, "333.33")
    with pytest.raises(errors.ExceedsOriginal, match="38667 left"):
        books.refund(sale.id, amount=38_668)
    books.refund(sale.id, amount=38_667)

    assert {books.posted(account) for account in amounts(sale)} == {0}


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
