"""A hold reserves money, and has exactly one ending."""

import pytest

from bahi.client import Leg, errors
from tests.support.bookkeeper import legs, transfer


@pytest.fixture
def a(books):
    return books.wallet(funds=100)


@pytest.fixture
def b(books):
    return books.wallet()


def test_a_hold_ends_when_nothing_of_it_remains(books, a, b):
    hold = books.reserve(a, b, 40)
    assert books.capture(hold.id, amount=40, final=False).ends_hold
    assert books.entry(hold.id).status == "posted"


def test_a_hold_of_three_legs_is_captured_by_postings(books, a, b):
    fees = books.wallet()
    hold = books.hold(legs({a: 100, b: -90, fees: -10}))
    with pytest.raises(errors.InvalidRequest, match="postings"):
        books.capture(hold.id, amount=50)
    for wrong in (transfer(a, b, 95), transfer(a, books.wallet(), 5), transfer(b, a, 5)):
        with pytest.raises(errors.ExceedsHold):
            books.capture(hold.id, postings=wrong)

    books.capture(hold.id, postings=legs({a: 50, b: -45, fees: -5}))
    assert [books.available(name) for name in (a, b, fees)] == [50, 45, 5]


def test_a_new_total_includes_what_is_captured(books, a, b):
    hold = books.reserve(a, b, 40)
    books.capture(hold.id, amount=30, final=False)

    raised = books.adjust_hold(hold.id, amount=80)
    assert (raised.postings, [line.amount for line in raised.reserved]) == ([], [40, -40])
    assert books.available(a) == 20
    with pytest.raises(errors.InsufficientFunds):
        books.adjust_hold(hold.id, amount=101)
    with pytest.raises(errors.ExceedsHold):
        books.adjust_hold(hold.id, amount=29)

    books.adjust_hold(hold.id, amount=35)
    assert books.available(a) == 65
    books.adjust_hold(hold.id, amount=30)
    assert books.entry(hold.id).status == "posted"


def test_a_larger_capture_is_forced_only_once(books, a, b):
    hold = books.reserve(a, b, 80)
    with pytest.raises(errors.Forbidden):
        books.acting_as("service").capture(hold.id, amount=120, force=True)
    capture = books.acting_as("service", may_force=True).capture(hold.id, amount=120, force=True)

    assert (books.posted(a), capture.shortfalls) == (-20, [Leg(a, 20, "INR")])
    with pytest.raises(errors.HoldEnded):
        books.capture(hold.id, amount=1, force=True)


def test_a_capture_within_its_hold_needs_no_other_funds(books, a, b):
    hold = books.reserve(a, b, 100)
    books.pay(a, books.bank, 50, force=True)
    books.capture(hold.id)
    assert books.posted(a) == -50


def test_an_account_with_an_open_hold_cannot_close(books, a, b):
    hold = books.reserve(a, b, 10, expires_at=None)
    with pytest.raises(errors.AccountNotEmpty, match="hold"):
        books.change_account(b, status="closed")
    books.void(hold.id)
    assert books.change_account(b, status="closed").status == "closed"


def test_a_freeze_stops_a_capture_but_not_a_void(books, a, b):
    hold = books.reserve(a, b, 10)
    books.change_account(a, status="frozen")
    with pytest.raises(errors.AccountFrozen):
        books.capture(hold.id)
    books.void(hold.id)
    assert books.available(a) == 100


def test_a_deadline_is_in_the_future_and_only_for_holds(books, a, b):
    with pytest.raises(errors.InvalidRequest) as refusal:
        books.reserve(a, b, 10, expires_at=books.from_now(-1))
    assert refusal.value.field == "expires_at"
    with pytest.raises(errors.InvalidRequest, match="pending"):
        books.pay(a, b, 10, expires_at=books.from_now(60))


def test_a_refund_of_a_hold_points_to_its_capture(books):
    hold = books.hold(transfer(books.wallet(500), books.bank, 200))
    books.capture(hold.id)
    with pytest.raises(errors.NotRefundable, match="refund its capture"):
        books.refund(hold.id)
