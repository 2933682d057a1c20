"""Versions, conditions, ceilings and velocity limits, all judged inside the write."""

from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from bahi.client import Condition, errors
from bahi.domain.times import end_of_period
from tests.support.bookkeeper import at_once, codes, legs
from tests.support.servers import Server, eventually


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """A ledger in whose zone it is about noon, so that no test runs into the next day."""
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    with Server(tmp_path_factory.mktemp("noon"), *database.flags, "--timezone", zone) as running:
        yield running


def daily(**bounds):
    return [{"direction": "debit", "per": "day", **bounds}]


def test_of_writers_that_saw_one_version_one_wins(books):
    wallet = books.wallet(funds=100)
    spend = partial(books.pay, wallet, books.bank, 1, expected_versions={wallet: 1})
    assert sorted(codes(at_once([spend] * 5))) == ["ok"] + ["version_conflict"] * 4


def test_a_condition_bounds_the_resulting_balance(books):
    savings = books.wallet(funds=1000)
    books.reserve(savings, books.bank, 200)
    keep = partial(books.pay, savings, books.bank)

    with pytest.raises(errors.ConditionFailed, match="would be 499, below the min of 500"):
        keep(301, conditions=[Condition(savings, min=500)])
    with pytest.raises(errors.ConditionFailed, match="above the max"):
        keep(300, conditions=[Condition(savings, "posted", max=699)])
    keep(300, conditions=[Condition(savings, min=500), Condition(savings, "posted", max=700)])
    assert books.available(savings) == 500


def test_a_condition_may_look_at_an_account_outside_the_entry(books):
    collateral, borrower = books.wallet(funds=99), books.wallet()
    with pytest.raises(errors.ConditionFailed):
        books.deposit(borrower, 50, conditions=[Condition(collateral, min=100)])


def test_a_ceiling_counts_pending_credits(books):
    wallet = books.wallet(funds=600, ceiling=1000)
    top_up = books.reserve(books.bank, wallet, 300)
    with pytest.raises(errors.LimitExceeded, match="ceiling"):
        books.deposit(wallet, 101)

    books.deposit(wallet, 100)
    books.capture(top_up.id)
    assert books.posted(wallet) == 1000


def test_an_account_above_its_ceiling_can_still_be_spent_from(books):
    wallet = books.wallet(funds=1000)
    books.change_account(wallet, ceiling=100)
    books.pay(wallet, books.bank, 1)

    books.change_account(wallet, ceiling=None)
    books.deposit(wallet, 1)
    assert books.posted(wallet) == 1000


def test_a_daily_amount_holds_under_a_race_and_against_back_dating(books):
    card = books.wallet(funds=1000, limits=daily(max_amount=100))
    outcomes = at_once([partial(books.pay, card, books.bank, 10)] * 30)
    assert codes(outcomes).count("ok") == 10

    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 1, effective_at="2026-01-01T00:00:00Z")
    books.deposit(card, 5000)


def test_a_limit_for_one_kind_ignores_the_others(books):
    card = books.wallet(funds=1000, limits=daily(kind="atm", max_count=2))
    for kind in ("atm", "shop", None, "atm"):
        books.pay(card, books.bank, 1, kind=kind)
    with pytest.raises(errors.LimitExceeded, match="all of its debits of kind atm for this day: 2"):
        books.pay(card, books.bank, 1, kind="atm")


def test_a_hold_counts_once_and_hands_back_what_it_gives_up(books):
    card = books.wallet(funds=1000, limits=daily(max_amount=100, max_count=2))
    books.void(books.reserve(card, books.bank, 100).id)
    hold = books.reserve(card, books.bank, 80)
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 21)

    books.capture(hold.id, amount=60)
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 41)
    books.pay(card, books.bank, 40)


def test_a_capture_forced_after_expiry_counts_like_any_debit(books):
    card = books.wallet(funds=1000, limits=daily(max_count=1))
    hold = books.reserve(card, books.bank, 10, expires_at=datetime.now(UTC) + timedelta(seconds=1))
    eventually(lambda: books.available(card) == 1000)
    books.capture(hold.id, force=True)
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 1)


def test_raising_a_hold_does_not_dodge_the_limit_for_one_transaction(books):
    limits = [{"direction": "debit", "per": "transaction", "max_amount": 100}]
    card = books.wallet(funds=1000, limits=limits)
    hold = books.reserve(card, books.bank, 100)
    with pytest.raises(errors.LimitExceeded):
        books.adjust_hold(hold.id, amount=101)
    books.pay(card, books.bank, 100)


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


@pytest.mark.parametrize(
    ("zone", "instant", "period", "end"),
    [
        ("Asia/Kolkata", "2026-03-31T18:29:59Z", "month", "2026-03-31T18:30:00Z"),
        ("Asia/Kolkata", "2026-03-31T18:30:00Z", "month", "2026-04-30T18:30:00Z"),
        ("UTC", "2026-12-31T23:00:00Z", "month", "2027-01-01T00:00:00Z"),
        ("UTC", "2028-01-31T00:00:00Z", "month", "2028-02-01T00:00:00Z"),
        ("America/New_York", "2026-03-08T05:00:00Z", "day", "2026-03-09T04:00:00Z"),
        ("America/Santiago", "2026-09-05T12:00:00Z", "day", "2026-09-06T04:00:00Z"),
    ],
)
def test_a_limits_day_and_month_end_in_the_ledgers_zone(zone, instant, period, end):
    found = end_of_period(datetime.fromisoformat(instant), period, ZoneInfo(zone))
    assert found == datetime.fromisoformat(end)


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
