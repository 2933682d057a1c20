"""Accounts and currencies, as the database keeps, lists and journals them."""

import pytest

from bahi.client import errors
from tests.support.bookkeeper import legs, transfer, unique


def test_opening_an_account_again_changes_nothing(books):
    name = unique("wallet")
    first = books.open_account(name, "liability", "INR", no_overdraft=True)

    assert books.open_account(name, "liability", "INR", no_overdraft=True) == first
    assert (first.normal, first.status, first.owner) == ("credit", "open", name)
    assert [change.type for change in books.account_changes(name)] == ["account.opened"]


@pytest.mark.parametrize("currency", [" ", "", "usd", "USD ", "XYZ", "XAU"])
def test_there_is_no_second_kind_of_dollar(books, currency):
    with pytest.raises(errors.InvalidRequest, match="currency"):
        books.open("cash", "asset", currency)


@pytest.mark.parametrize("name", ["batch", "-", "a.b@c:D_9", "x" * 200, "a:..:b"])
def test_an_odd_but_legal_name_works_everywhere(books, name):
    books.open_account(name, "liability", "INR")
    books.deposit(name, 5)
    assert (books.account(name).name, books.posted(name)) == (name, 5)


def test_a_registered_asset_keeps_its_scale(books):
    assert books.register_currency("ETH", 18) == books.register_currency("ETH", 18)
    for code in ("ETH", "USD"):
        with pytest.raises(errors.CurrencyExists):
            books.register_currency(code, 6)

    vault, holder = books.open("vault", "asset", "ETH"), books.open("holder", currency="ETH")
    books.post(transfer(vault, holder, 250 * 10**18, "ETH"))
    assert books.posted(holder) == 250 * 10**18
    assert [books.currency(code).scale for code in ("JPY", "USD", "KWD", "ETH")] == [0, 2, 3, 18]


def test_an_account_closes_only_when_it_is_empty(books):
    wallet = books.wallet(funds=10)
    with pytest.raises(errors.AccountNotEmpty):
        books.change_account(wallet, status="closed")

    books.pay(wallet, books.bank, 10)
    books.change_account(wallet, status="closed")
    with pytest.raises(errors.AccountClosed):
        books.deposit(wallet, 10)


def test_the_journal_says_who_changed_an_account(books):
    wallet, operator = books.wallet(), books.acting_as("operator")
    limits = [{"direction": "debit", "per": "day", "max_count": 3}]
    operator.change_account(wallet, status="frozen", limits=limits)

    opened, frozen = books.account_changes(wallet)
    assert (opened.principal, opened.account.status) == ("admin", "open")
    assert (frozen.principal, frozen.account.status) == (operator.ledger().principal, "frozen")
    assert frozen.account.limits[0].max_count == 3


def test_an_accounts_metadata_can_be_erased_without_trace(books, database):
    wallet = books.wallet(metadata={"name": "Personal Data"})
    assert books.change_account(wallet, metadata=None).metadata == {}

    for table in ("accounts", "changes", "refusals"):
        assert not database.query(f"SELECT FROM {table} t WHERE t::text LIKE '%Personal Data%'")


def test_a_shared_account_has_no_version_and_takes_no_rule(books):
    revenue = books.open("revenue", "revenue", shared=True)
    entry = books.post(legs({books.bank: 10, revenue: -10}))

    assert [(line.version, line.balance_after) for line in entry.postings] == [
        (1, 10),
        (None, None),
    ]
    assert (books.posted(revenue), books.balance(revenue).version) == (10, None)
    with pytest.raises(errors.InvalidRequest, match="shared"):
        books.change_account(revenue, no_overdraft=True)
    with pytest.raises(errors.InvalidRequest, match="shared"):
        books.deposit(revenue, 1, expected_versions={revenue: 1})


def test_an_account_that_becomes_shared_keeps_its_old_answers(books):
    revenue, key = books.open("revenue", "revenue"), unique()
    first = books.deposit(revenue, 10, idempotency_key=key)
    books.change_account(revenue, shared=True)
    assert books.deposit(revenue, 10, idempotency_key=key) == first


def test_a_prefix_matches_whole_segments(books):
    stem = unique("w")
    for name in (stem, f"{stem}:1", f"{stem}:1:a", f"{stem}s:1", f"{stem}-x", f"{stem}.y:2"):
        books.open_account(name, "asset", "INR")
    assert [account.name for account in books.accounts(stem)] == [stem, f"{stem}:1", f"{stem}:1:a"]


def test_an_atomic_batch_of_accounts_opens_all_or_none(books):
    good = {"name": unique("good"), "type": "asset", "currency": "INR"}
    with pytest.raises(errors.AccountExists) as refusal:
        books.open_accounts([good, {**good, "type": "equity"}], atomic=True)

    assert refusal.value.index == 1
    with pytest.raises(errors.NotFound):
        books.account(good["name"])
