"""A hold has exactly one ending, whoever races for it, and the database keeps each step."""

from datetime import timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique
from tests.support.servers import eventually


def wait_until_freed(books, payer, payee):
    """Nobody waits for an expiry, so on shards it may reach one account before another."""
    eventually(lambda: books.balance(payer).pending_debits == 0)
    eventually(lambda: books.balance(payee).pending_credits == 0)


@pytest.fixture
def a(books):
    return books.wallet(funds=100)


@pytest.fixture
def b(books):
    return books.wallet()


def test_held_money_cannot_be_held_or_spent_again(books, a, b):
    hold = books.reserve(a, b, 60)
    with pytest.raises(errors.InsufficientFunds):
        books.reserve(a, b, 60)
    with pytest.raises(errors.InsufficientFunds):
        books.pay(a, b, 50)

    payer, payee = books.balances([a, b])
    assert (payer.posted, payer.pending_debits, payer.available, payer.version) == (100, 60, 40, 2)
    assert (payee.posted, payee.pending_credits, payee.available) == (0, 60, 0)
    assert list(books.statement(b).lines) == []
    assert hold.expires_at == hold.created_at + timedelta(days=7)


def test_a_refused_hold_leaves_nothing_to_capture(books, a, b):
    with pytest.raises(errors.InsufficientFunds):
        books.reserve(a, b, 500)
    assert list(books.open_holds(a)) == list(books.entries(account=b)) == []
    assert books.balance(a).pending_debits == 0


def test_each_hold_shows_its_true_ending(books, a, b):
    make = partial(books.reserve, a, b, 10, metadata={"status": "pending"})
    captured, voided, lapsed = make(), make(), make(expires_at=books.from_now(1))
    books.capture(captured.id)
    books.void(voided.id)
    wait_until_freed(books, a, b)

    assert books.available(a) == 90
    assert list(books.open_holds(a)) == list(books.open_holds(b)) == []
    statuses = [books.entry(hold.id).status for hold in (captured, voided, lapsed)]
    assert statuses == ["posted", "voided", "expired"]
    expiry = books.entry(books.entry(lapsed.id).ended_by)
    assert (expiry.type, expiry.principal, expiry.postings) == ("expiry", "bahi", [])


def test_of_ten_captures_at_once_one_wins(books, a, b):
    hold = books.reserve(a, b, 40)
    outcomes = at_once([partial(books.capture, hold.id)] * 10)

    assert sorted(codes(outcomes)) == ["hold_ended"] * 9 + ["ok"]
    assert (books.posted(a), books.available(a), books.posted(b)) == (60, 60, 40)


def test_capture_void_and_expiry_race_to_one_ending(books, b):
    payer, start = books.wallet(funds=200 * 40), books.from_now(2)
    deadlines = [start + timedelta(milliseconds=8 * number) for number in range(200)]
    items = [
        {"mode": "pending", "postings": transfer(payer, b, 40), "expires_at": deadline}
        for deadline in deadlines
    ]
    holds = books.post_batch(items)

    def at(instant, step, hold):
        books.wait_until(instant - timedelta(milliseconds=4))
        return step(hold.id)

    pairs = zip(deadlines, holds, strict=True)
    steps = (books.capture, books.void)
    outcomes = at_once([partial(at, due, step, hold) for due, hold in pairs for step in steps])
    wait_until_freed(books, payer, b)

    endings = [entry for entry in books.entries(account=b) if entry.ends_hold]
    assert sorted(entry.hold_id for entry in endings) == [hold.id for hold in holds]
    assert books.posted(b) == 40 * codes(outcomes[::2]).count("ok")
    assert set(codes(outcomes)) <= {"ok", "hold_ended"}


def test_the_deadline_holds_with_no_sweeper_at_work(serve, new_database):
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    a, b = books.wallet(funds=100), books.wallet()
    hold, tipped = (books.reserve(a, b, 40, expires_at=books.from_now(1)) for _ in range(2))
    books.wait_until(tipped.expires_at)

    for step in (
        books.capture,
        books.void,
        partial(books.adjust_hold, expires_at=books.from_now(60)),
    ):
        with pytest.raises(errors.HoldEnded):
            step(hold.id)
    books.capture(tipped.id, amount=5, force=True)
    assert [entry.type for entry in books.entries(linked_to=tipped.id)] == ["expiry", "capture"]

    serve(*new_database.flags)
    eventually(lambda: books.available(a) == 95)
    assert [entry.type for entry in books.entries(linked_to=hold.id)] == ["expiry"]
    new_database.audit()


def test_a_capture_that_waits_past_the_deadline_is_refused(books, database, a, b):
    hold = books.reserve(a, b, 40, expires_at=books.from_now(1))

    def hold_up_the_writer():
        with database.session(schema=f"bahi_{books.account(a).shard}") as session:
            session.execute("BEGIN; SELECT FROM head FOR UPDATE")
            locked.append(True)
            books.wait_until(hold.expires_at)

    def capture():
        eventually(lambda: locked)
        return books.capture(hold.id)

    locked = []
    assert codes(at_once([hold_up_the_writer, capture])) == ["ok", "hold_ended"]


def test_a_voided_or_extended_hold_does_not_expire(books, a, b):
    voided, extended, witness = (
        books.reserve(a, b, 10, expires_at=books.from_now(2)) for _ in range(3)
    )
    books.void(voided.id, "cancelled")
    books.adjust_hold(extended.id, expires_at=None)
    eventually(lambda: books.available(a) == 90)

    assert books.entry(witness.id).status == "expired"
    assert [entry.type for entry in books.entries(linked_to=voided.id)] == ["void"]
    assert [(hold.id, hold.expires_at) for hold in books.open_holds(a)] == [(extended.id, None)]


def test_an_order_is_captured_parcel_by_parcel(books, a, b):
    hold = books.reserve(a, b, 90, kind="order", reference="ord_1")
    parcel = books.capture(hold.id, amount=30, final=False)
    assert (parcel.hold_id, parcel.reference, parcel.ends_hold) == (hold.id, "ord_1", False)
    assert (books.posted(a), books.available(a)) == (70, 10)
    assert books.entry(hold.id).remaining == transfer(a, b, 60)

    with pytest.raises(errors.ExceedsHold):
        books.capture(hold.id, amount=61)
    books.capture(hold.id, amount=20)
    assert (books.posted(a), books.available(a)) == (50, 50)
    assert books.entry(hold.id).captured == transfer(a, b, 50)


def test_a_late_capture_is_forced_only_once_and_is_no_second_ending(books, a, b):
    hold = books.reserve(a, b, 80, expires_at=books.from_now(1))
    eventually(lambda: books.available(a) == 100)
    outcomes = at_once([partial(books.capture, hold.id, force=True)] * 5)

    assert sorted(codes(outcomes)) == ["hold_ended"] * 4 + ["ok"]
    assert (books.entry(hold.id).status, books.posted(a), books.available(a)) == ("expired", 20, 20)


def test_a_capture_can_be_reversed_and_a_hold_cannot(books, a, b):
    key = unique()
    hold = books.reserve(a, b, 10, idempotency_key=key)
    with pytest.raises(errors.NotReversible):
        books.reverse(hold.id, "mistake")
    capture = books.capture(hold.id)
    with pytest.raises(errors.NotAHold):
        books.void(capture.id)

    books.reverse(capture.id, "mistake")
    assert (books.available(a), books.entry(hold.id).status) == (100, "posted")
    assert books.reserve(a, b, 10, idempotency_key=key) == hold
