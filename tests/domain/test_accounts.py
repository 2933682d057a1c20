"""Opening, freezing and closing accounts."""

import itertools
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import at_once, codes, figures, transfer, unique

TYPES = {"asset": 1, "expense": 1, "liability": -1, "revenue": -1, "equity": -1}


@pytest.mark.parametrize(
    ("type", "currency", "rules"),
    [("asset", "INR", {}), ("liability", "USD", {}), ("liability", "INR", {"no_overdraft": True})],
)
def test_a_name_cannot_be_opened_with_another_definition(books, type, currency, rules):
    name = books.open("seller")
    with pytest.raises(errors.AccountExists):
        books.open_account(name, type, currency, **rules)


def test_opening_an_account_again_on_other_rules_says_how_to_alter_them(books):
    name = books.open("seller")
    daily = {"direction": "debit", "per": "day", "max_amount": 100}
    with pytest.raises(
        errors.AccountExists, match=r"another value of limits; .* change the account"
    ):
        books.open_account(name, "liability", "INR", limits=[daily])


@pytest.mark.parametrize(
    "name", ["", "a b", "a::b", ":a", "a:", "a/b", "é", "a\n", "..", "x" * 201]
)
def test_a_bad_name_is_refused(books, name):
    with pytest.raises(errors.InvalidRequest) as refusal:
        books.open_account(name, "asset", "INR")
    assert refusal.value.field == "name"


def test_every_type_shows_its_balance_on_its_normal_side(books):
    for debited_type, credited_type in itertools.product(TYPES, repeat=2):
        debited, credited = books.open("a", debited_type), books.open("b", credited_type)
        books.pay(debited, credited, 10)
        assert books.posted(debited) == 10 * TYPES[debited_type]
        assert books.posted(credited) == -10 * TYPES[credited_type]
        books.pay(credited, debited, 10)
        assert books.posted(debited) == books.posted(credited) == 0


def test_an_overdraft_limit_is_available_to_spend(books):
    current = books.open("current", overdraft_limit=500)
    books.pay(current, books.bank, 500)
    with pytest.raises(errors.InsufficientFunds) as refusal:
        books.pay(current, books.bank, 1)
    assert figures(refusal.value) == (current, 1, {"available": 0})
    assert (books.posted(current), books.account(current).no_overdraft) == (-500, True)


def test_an_asset_without_overdraft_cannot_be_credited_below_zero(books):
    till = books.open("till", "asset", no_overdraft=True)
    books.pay(till, books.bank, 10)
    with pytest.raises(errors.InsufficientFunds):
        books.pay(books.bank, till, 11)


def test_an_overdrawn_account_can_always_be_paid_into(books):
    current = books.open("current", overdraft_limit=500)
    books.pay(current, books.bank, 500)
    books.change_account(current, overdraft_limit=0)

    books.deposit(current, 100)
    assert books.available(current) == -400


def test_funds_are_judged_on_the_net_change(books):
    wallet = books.wallet()
    books.post(transfer(wallet, books.bank, 70) + transfer(books.bank, wallet, 100))
    assert (books.posted(wallet), books.balance(wallet).version) == (30, 1)


def test_back_dating_does_not_dodge_the_funds_check(books):
    wallet = books.wallet()
    books.deposit(wallet, 100, effective_at="2026-01-01T00:00:00Z")
    books.pay(wallet, books.bank, 100)
    with pytest.raises(errors.InsufficientFunds):
        books.pay(wallet, books.bank, 100, effective_at="2026-01-02T00:00:00Z")


@pytest.mark.parametrize(
    ("status", "spending", "receiving"),
    [
        ("debits_frozen", "account_frozen", "ok"),
        ("credits_frozen", "ok", "account_frozen"),
        ("frozen", "account_frozen", "account_frozen"),
    ],
)
def test_either_side_can_be_frozen_and_thawed(books, status, spending, receiving):
    wallet = books.wallet(funds=100)
    calls = [partial(books.pay, wallet, books.bank, 1), partial(books.deposit, wallet, 1)]

    books.change_account(wallet, status=status)
    assert codes(at_once(calls)) == [spending, receiving]
    books.change_account(wallet, status="open")
    assert codes(at_once(calls)) == ["ok", "ok"]


def test_a_frozen_account_is_named_before_a_lack_of_funds(books):
    empty, frozen = books.wallet(), books.wallet()
    books.change_account(frozen, status="frozen")
    with pytest.raises(errors.AccountFrozen):
        books.pay(empty, frozen, 1)


def test_in_a_batch_of_accounts_a_bad_one_fails_alone(books):
    good = {"name": unique("good"), "type": "asset", "currency": "INR"}
    clash, typo = {**good, "type": "equity"}, {**good, "type": "assett"}

    results = books.open_accounts([good, clash, typo, good])
    assert codes(results) == ["ok", "account_exists", "invalid_request", "ok"]
