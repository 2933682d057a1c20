"""A stored conversion is refunded at its own rate, from the client and from the command line."""

import pytest

from bahi.client import Leg, errors
from tests.support.charts import moved
from tests.support.ledgers.exchanges import RupeeExchange


def test_an_amount_refunds_a_conversion_pro_rata_and_the_last_empties_every_leg(books, bahi):
    exchange = RupeeExchange(books)
    sold = [Leg(exchange.payee, -990, "USD"), Leg(exchange.margin, -10, "USD")]
    sale = books.post([*sold, Leg(exchange.customer, 80_000, "INR")], fx=exchange.fx)

    assert moved(books.refund(sale.id, amount=8000)) == {
        **{exchange.customer: -8000, exchange.rupees: 8000},
        **{exchange.dollars: -100, exchange.payee: 99, exchange.margin: 1},
    }
    bahi("refund", sale.id, "333.33")
    with pytest.raises(errors.ExceedsOriginal, match="38667 left"):
        books.refund(sale.id, amount=38_668)
    books.refund(sale.id, amount=38_667)

    assert {books.posted(account) for account in moved(sale)} == {0}
