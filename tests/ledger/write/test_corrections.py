"""Reversals, adjustments and refunds under races, and as reports and searches show them."""

from functools import partial

import pytest

from bahi.client import Leg, errors
from tests.support.bookkeeper import at_once, codes


def test_a_reversal_is_linked_both_ways_and_says_who_and_why(books):
    wallet, operator = books.wallet(), books.acting_as("operator")
    mistake = books.deposit(wallet, 45, reference="dep_1", effective_at="2026-01-01T00:00:00Z")
    reversal = operator.reverse(mistake.id, "wrong customer")

    assert books.entry(mistake.id).reversed_by == reversal.id
    assert (reversal.reverses, reversal.reason) == (mistake.id, "wrong customer")
    assert (reversal.principal, reversal.reference) == (operator.ledger().principal, "dep_1")
    assert reversal.effective_at == reversal.created_at


def test_both_lines_of_a_reversed_entry_stay_in_every_report(books):
    wallet = books.wallet()
    reversal = books.reverse(books.deposit(wallet, 45).id, "mistake")

    assert [(line.amount, line.balance) for line in books.statement(wallet).lines] == [
        (-45, 45),
        (45, 0),
    ]
    assert books.posted(wallet, as_of=reversal.effective_at) == 0
    [row] = books.trial_balance(wallet).rows
    assert (row.debits, row.credits, row.closing) == (45, 45, 0)


def test_of_ten_reversals_at_once_one_posts(books):
    a, b = books.wallet(funds=100), books.wallet(funds=100)
    entry = books.pay(a, b, 30)
    outcomes = at_once([partial(books.reverse, entry.id, "mistake")] * 10)

    assert sorted(codes(outcomes)) == ["already_reversed"] * 9 + ["ok"]
    with pytest.raises(errors.AlreadyReversed):
        books.reverse(entry.id, "once more")
    assert (books.posted(a), books.posted(b), len(list(books.entries(account=a)))) == (100, 100, 3)


def test_a_reversal_that_would_overdraw_needs_force_and_the_right_to_it(books):
    wallet = books.wallet()
    mistake = books.deposit(wallet, 100)
    books.pay(wallet, books.bank, 80)

    with pytest.raises(errors.InsufficientFunds):
        books.reverse(mistake.id, "not theirs")
    with pytest.raises(errors.Forbidden):
        books.acting_as("operator").reverse(mistake.id, "not theirs", force=True)
    forced = books.acting_as("operator", may_force=True).reverse(
        mistake.id, "not theirs", force=True
    )

    assert (books.posted(wallet), forced.shortfalls) == (-80, [Leg(wallet, 80, "INR")])
    assert list(books.entries(account=wallet, forced=True)) == [forced]


def test_an_adjustment_points_at_what_it_corrects(books):
    wallet = books.wallet()
    entry = books.deposit(wallet, 100)
    adjustment = books.deposit(wallet, 5, corrects=entry.id, reason="it was 105")

    assert (adjustment.type, adjustment.corrects) == ("adjustment", entry.id)
    assert list(books.entries(linked_to=entry.id)) == [adjustment]
    with pytest.raises(errors.InvalidRequest, match="reason"):
        books.deposit(wallet, 5, corrects=entry.id)
    with pytest.raises(errors.NotFound):
        books.deposit(wallet, 5, corrects="je_nothing", reason="x")


def test_refunds_at_once_never_pass_the_original(books):
    a, b = books.wallet(funds=100), books.wallet(funds=1000)
    sale = books.pay(a, b, 100)
    outcomes = at_once([partial(books.refund, sale.id, amount=60)] * 6)

    assert sorted(codes(outcomes)) == ["exceeds_original"] * 5 + ["ok"]
    assert books.entry(sale.id).refunded == [Leg(a, -60, "INR"), Leg(b, 60, "INR")]


def test_refunds_and_a_reversal_never_return_the_same_money_twice(books):
    wallet = books.wallet(funds=1000)
    sale = books.deposit(wallet, 100)
    refund = books.refund(sale.id, amount=40)
    with pytest.raises(errors.ExceedsOriginal):
        books.reverse(sale.id, "mistake")

    undone = books.reverse(refund.id, "refunded by mistake")
    with pytest.raises(errors.NotReversible):
        books.reverse(undone.id, "it was due after all")
    books.reverse(sale.id, "mistake")
    with pytest.raises(errors.AlreadyReversed):
        books.refund(sale.id, amount=1)
    with pytest.raises(errors.NotRefundable):
        books.refund(refund.id)
    assert books.posted(wallet) == 1000
