"""What makes an entry, and what its amounts may be."""

from datetime import UTC, datetime

import pytest

from bahi.client import Leg, errors
from tests.support.bookkeeper import legs, transfer, wire


@pytest.mark.parametrize(("debit", "credit"), [(500, 499), (499, 500)])
def test_an_entry_must_balance(books, debit, credit):
    with pytest.raises(errors.Unbalanced):
        books.post(legs({books.bank: debit, books.wallet(): -credit}))


def test_one_currency_does_not_balance_another(books):
    dollars, euros = books.open("usd", "asset", "USD"), books.open("eur", "asset", "EUR")
    with pytest.raises(errors.Unbalanced):
        books.post([Leg(dollars, 500, "USD"), Leg(euros, -500, "EUR")])
    with pytest.raises(errors.CurrencyMismatch) as refusal:
        books.post(transfer(dollars, euros, 10, "USD"))
    assert refusal.value.account == euros


def test_an_unknown_account_is_named(books):
    with pytest.raises(errors.UnknownAccount) as refusal:
        books.deposit("nobody", 10)
    assert refusal.value.account == "nobody"


def test_an_entry_has_2_to_100_postings(books):
    wallet = books.wallet()
    hundred = transfer(books.bank, wallet, 1) * 50
    assert [posting.balance_after for posting in books.post(hundred).postings[1::2]] == list(
        range(1, 51)
    )

    for postings in ([], hundred[:1], hundred + hundred[:2]):
        with pytest.raises(errors.InvalidRequest) as refusal:
            books.post(postings)
        assert refusal.value.field == "postings"


def test_debits_that_would_wrap_around_in_64_bits_do_not_balance(books):
    with pytest.raises(errors.Unbalanced):
        books.post([Leg(books.bank, amount, "INR") for amount in (2**63 - 1, 2**63 - 1, 2)])


def test_an_amount_may_be_a_string_of_digits(books):
    body = wire(books.bank, books.wallet(), 1)
    body["postings"][0]["amount"], body["postings"][1]["amount"] = "250", "-250"
    assert books.send("/v1/entries", body).json()["postings"][0]["amount"] == 250


def test_a_time_is_cut_to_microseconds(books):
    entry = books.deposit(books.wallet(), 1, effective_at="2026-01-01T05:30:00.123456999+05:30")
    assert entry.effective_at == datetime(2026, 1, 1, 0, 0, 0, 123456, UTC)
