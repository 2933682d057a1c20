"""Versions, conditions and limits under races, and as the database keeps them between writes."""

from functools import partial

import pytest

from bahi.client import Condition, errors
from tests.support.bookkeeper import at_once, codes, legs
from tests.support.ledgers.noon import server  # noqa: F401


def daily(**bounds):
    return [{"direction": "debit", "per": "day", **bounds}]


def test_of_writers_that_saw_one_version_one_wins(books):
    wallet = books.wallet(funds=100)
    spend = partial(books.pay, wallet, books.bank, 1, expected_versions={wallet: 1})
    assert sorted(codes(at_once([spend] * 5))) == ["ok"] + ["version_conflict"] * 4


def test_a_condition_may_look_at_an_account_outside_the_entry(books):
    collateral, borrower = books.wallet(funds=99), books.wallet()
    with pytest.raises(errors.ConditionFailed):
        books.deposit(borrower, 50, conditions=[Condition(collateral, min=100)])


def test_a_daily_amount_holds_under_a_race_and_against_back_dating(books):
    card = books.wallet(funds=1000, limits=daily(max_amount=100))
    outcomes = at_once([partial(books.pay, card, books.bank, 10)] * 30)
    assert codes(outcomes).count("ok") == 10

    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 1, effective_at="2026-01-01T00:00:00Z")
    books.deposit(card, 5000)


def test_a_changed_limit_keeps_its_count(books):
    card = books.wallet(funds=1000, limits=daily(max_amount=100))
    books.pay(card, books.bank, 100)
    books.change_account(card, limits=daily(max_amount=150))
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 51)
    books.pay(card, books.bank, 50)


def test_a_new_day_starts_afresh_and_gets_nothing_back_from_the_last(books, database):
    card = books.wallet(funds=1000, limits=daily(max_amount=100))
    yesterdays = books.reserve(card, books.bank, 100)
    database.execute_on_each_shard(f"""
        UPDATE accounts
        SET tallies = jsonb_set(tallies::jsonb, '{{debit/day/,until}}', to_jsonb(now()))
        WHERE name = '{card}';
        UPDATE head SET turn = turn + 1, created_at = now()
    """)

    books.pay(card, books.bank, 100)
    books.void(yesterdays.id)
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 1)


def test_a_hold_that_leaves_an_account_and_comes_back_counts_again(books):
    card = books.wallet(funds=100, limits=[{"direction": "debit", "per": "day", "max_count": 1}])
    shop, bank = books.wallet(), books.bank
    with_card = legs({card: 1, bank: 1, shop: -2})
    hold = books.hold(with_card)
    books.adjust_hold(hold.id, postings=legs({bank: 1, shop: -1}))
    assert list(books.open_holds(card)) == []
    books.pay(card, shop, 1)

    with pytest.raises(errors.LimitExceeded):
        books.adjust_hold(hold.id, postings=with_card)
