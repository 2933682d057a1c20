"""Versions, conditions, ceilings and velocity limits, all judged inside the write."""

from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from bahi.client import Condition, errors
from bahi.domain.times import end_of_period
from tests.support.bookkeeper import figures, unique
from tests.support.ledgers.in_process import InProcessBooks
from tests.support.servers import eventually


def daily(**bounds):
    return [{"direction": "debit", "per": "day", **bounds}]


def test_a_condition_bounds_the_resulting_balance(books):
    savings = books.wallet(funds=1000)
    books.reserve(savings, books.bank, 200)
    keep = partial(books.pay, savings, books.bank)

    with pytest.raises(errors.ConditionFailed) as refusal:
        keep(301, conditions=[Condition(savings, min=500)])
    assert figures(refusal.value) == (savings, 499, {"limit": 500})
    with pytest.raises(errors.ConditionFailed) as refusal:
        keep(300, conditions=[Condition(savings, "posted", max=699)])
    assert figures(refusal.value) == (savings, 700, {"limit": 699})
    keep(300, conditions=[Condition(savings, min=500), Condition(savings, "posted", max=700)])
    assert books.available(savings) == 500


def test_a_ceiling_counts_pending_credits(books):
    wallet = books.wallet(funds=600, ceiling=1000)
    top_up = books.reserve(books.bank, wallet, 300)
    with pytest.raises(errors.LimitExceeded) as refusal:
        books.deposit(wallet, 101)
    assert figures(refusal.value) == (wallet, 1001, {"limit": 1000})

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
    hold = books.reserve(card, books.bank, 10, expires_at=books.from_now(1))
    books.wait_until(hold.expires_at)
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


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("per", "last_second"),
    [("day", "2026-03-30T23:59:59+05:30"), ("month", "2026-03-31T23:59:59+05:30")],
)
def test_a_limit_starts_afresh_at_the_ledgers_own_midnight(per, last_second):
    books = InProcessBooks(datetime.fromisoformat("2026-03-30T09:00:00+05:30"), "Asia/Kolkata")
    card = books.wallet(funds=1000, limits=[{"direction": "debit", "per": per, "max_amount": 100}])
    books.pay(card, books.bank, 100)

    books.wait_until(datetime.fromisoformat(last_second))
    with pytest.raises(errors.LimitExceeded):
        books.pay(card, books.bank, 1)
    books.wait_until(books.from_now(1))
    books.pay(card, books.bank, 100)


def test_a_redrive_is_not_forced_because_its_first_attempt_was(books):
    wallet, key = books.wallet(), unique()
    books.change_account(wallet, status="frozen")
    with pytest.raises(errors.AccountFrozen):
        books.pay(wallet, books.bank, 10, force=True, idempotency_key=key)
    books.change_account(wallet, status="open")

    with pytest.raises(errors.InsufficientFunds):
        books.redrive(key, "it is open again")
    books.redrive(key, "the cash was dispensed", force=True)
    assert books.posted(wallet) == -10
