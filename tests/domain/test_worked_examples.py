"""Bookings from real businesses, with their right answers."""

import pytest

from bahi.client import errors
from tests.support.bookkeeper import legs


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


def test_a_card_charge_with_a_fee_clears(books):
    clearing, fees = books.open("clearing", "asset", clearing=True), books.open("fees", "revenue")
    pending, available = books.wallet(), books.wallet()
    books.post(legs({clearing: 10_000, pending: -9680, fees: -320}))
    books.pay(books.bank, clearing, 10_000)
    books.pay(pending, available, 9680)
    books.pay(available, books.bank, 9680)

    assert [books.posted(name) for name in (clearing, available, books.bank)] == [0, 0, 320]


def test_suspense_equals_the_transfers_in_flight(books):
    customer, suspense = books.wallet(funds=100_000), books.open("outward", clearing=True)
    books.pay(customer, suspense, 50_000)
    books.pay(customer, suspense, 20_000)
    assert books.posted(suspense) == 70_000

    books.pay(suspense, books.open("network_settlement", "asset"), 50_000)
    books.pay(suspense, customer, 20_000, kind="return")
    assert (books.posted(suspense), books.posted(customer)) == (0, 50_000)
