"""Reversals, adjustments and refunds: history is added to, and never edited."""

import pytest

from bahi.client import errors
from tests.support.bookkeeper import legs, transfer


def test_force_does_not_open_a_frozen_account(books):
    wallet = books.wallet()
    entry = books.deposit(wallet, 100)
    books.change_account(wallet, status="frozen")
    with pytest.raises(errors.AccountFrozen):
        books.reverse(entry.id, "mistake", force=True)


def test_a_mistaken_reversal_is_reversed_in_turn(books):
    wallet = books.wallet()
    reversal = books.reverse(books.deposit(wallet, 100).id, "a mistake")
    books.reverse(reversal.id, "it was no mistake")
    assert books.posted(wallet) == 100


def test_many_small_refunds_empty_every_leg_exactly(books):
    seller, fees = books.wallet(), books.wallet()
    sale = books.post(legs({books.bank: 10, seller: -7, fees: -3}))
    for _ in range(10):
        books.refund(sale.id, amount=1)

    assert books.posted(seller) == books.posted(fees) == 0
    with pytest.raises(errors.ExceedsOriginal):
        books.refund(sale.id)


def test_a_refund_may_keep_the_fee_but_not_reach_other_accounts(books):
    seller, fees = books.wallet(funds=500), books.wallet()
    sale = books.post(legs({books.bank: 100, seller: -90, fees: -10}))
    for wrong in (
        transfer(seller, books.bank, 91),
        transfer(seller, books.wallet(), 10),
        transfer(books.bank, seller, 10),
    ):
        with pytest.raises(errors.ExceedsOriginal):
            books.refund(sale.id, postings=wrong)

    books.refund(sale.id, postings=transfer(seller, books.bank, 90))
    assert (books.posted(seller), books.posted(fees)) == (500, 10)
