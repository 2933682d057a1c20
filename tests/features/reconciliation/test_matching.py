"""Lines against postings: what is matched, and what is left for a person."""

import random
from collections import Counter
from datetime import UTC, datetime

from bahi.client import Leg
from tests.features.reconciliation.desk import STRIPE, charge, march
from tests.support.bookkeeper import legs, unique
from tests.support.ledgers.old_books import OldBooks, dice


def test_each_class_of_difference_is_found_and_nothing_else(desk):
    desk.with_provider()
    for reference, amount in [("ok", 100), ("short", 200), ("lost", 300), ("twice", 400)]:
        desk.capture(reference, amount)
    desk.capture("twice", 400)
    desk.capture("echo", 600)
    desk.books.post(legs({desk.receivable: 700, desk.seller: -700}), reference="today")

    file = desk.report(
        charge("ok", 100),
        charge("short", 190),
        charge("twice", 400),
        charge("stranger", 500),
        charge("echo", 600),
        charge("echo", 600, id="txn_again"),
    )

    assert desk.breaks() == [
        ("amount_differs", "short", -10),
        ("duplicate", "echo", 600),
        ("duplicate", "twice", -400),
        ("missing_in_ledger", "stranger", 500),
        ("missing_outside", "lost", -300),
    ]
    assert file.states == {
        "matched": 3,
        "amount_differs": 1,
        "missing_in_ledger": 1,
        "duplicate": 1,
    }
    assert desk.states("posting")[-1] == "not_yet_due"


def test_one_entry_does_not_match_two_equal_lines_and_a_file_counts_once(desk):
    desk.with_bank().receive(None, 25)
    first = desk.statement((2, 25, "CASH DEPOSIT"), (2, 25, "CASH DEPOSIT"))
    again = desk.statement((2, 25, "CASH DEPOSIT"), (2, 25, "CASH DEPOSIT"))

    assert again.id == first.id
    assert desk.states("line") == ["matched", "duplicate"]
    assert desk.breaks() == [("duplicate", "", 25)]


def test_a_provider_s_line_is_not_taken_for_another_payment_of_its_amount(desk):
    desk.with_provider().capture("pay_1", 500)
    desk.report(charge("pay_2", 500))
    assert desk.breaks() == [
        ("missing_in_ledger", "pay_2", 500),
        ("missing_outside", "pay_1", -500),
    ]


def test_a_payment_and_its_refund_share_a_reference_and_match_apart(desk):
    payment = desk.with_provider().capture("pay_1", 500)
    desk.books.refund(payment.id, amount=200, effective_at="2026-03-03T10:00:00Z")
    desk.report(charge("pay_1", 500), charge("pay_1", -200, day=3))

    assert desk.breaks() == []
    assert len({item.match for item in desk.books.recon_items()}) == 2


def test_a_won_dispute_is_not_taken_for_its_payment_whose_report_comes_later(desk):
    def report(*rows):
        desk.send("\n".join([f"{STRIPE},charge_id", *(f"{row},pay_1" for row in rows)]))

    desk.with_provider(schedule="irregular").capture("pay_1", 700)
    desk.capture("du_1", -700, day=3)
    desk.capture("du_1", 700, day=4)
    report(charge("du_1", 700, day=4, category="dispute_reversal"))
    assert desk.states("posting") == ["not_covered", "not_covered", "matched"]

    report(charge("pay_1", 700), charge("du_1", -700, day=3, category="dispute"))
    assert (desk.states("posting"), desk.cases()) == (["matched"] * 3, [])


def test_several_entries_match_one_line_and_one_entry_several_lines(desk):
    desk.with_bank()
    desk.receive("INV-1001", 300)
    desk.receive("INV-1002", 450)
    desk.receive("INV-1003", 1000)
    desk.statement(
        (2, 750, "NEFT ACME INV-1001 INV1002"),
        (2, 400, "part of inv 1003/INV1003"),
        (3, 600, "rest of INV-1003"),
    )

    assert desk.breaks() == []
    assert sorted(Counter(item.match for item in desk.books.recon_items()).values()) == [3, 3]


def test_an_amount_alone_matches_only_if_there_is_no_doubt(desk):
    desk.with_bank()
    desk.receive("rent", 900)
    desk.receive("first", 500)
    desk.receive("second", 500, day=3)
    desk.statement((2, 900, "TRANSFER"), (3, 500, "TRANSFER"))

    [offer] = desk.cases()
    offered = desk.books.case(offer.id).items
    assert (offer.kind, [item.amount for item in offered]) == ("ambiguous", [500, 500, 500])
    assert [item.rule for item in desk.books.recon_items(state="matched")] == ["amount", "amount"]

    chosen = [item.id for item in offered if item.reference != "first"]
    desk.books.match(chosen, "the remitter confirmed it")
    assert desk.breaks() == [("missing_outside", "first", -500)]


def test_a_fee_in_a_column_of_a_bank_s_table_is_money_that_left(desk):
    desk.with_bank().receive("out_1", -500)
    desk.send(
        "Date,Type,Reference,Amount,Fee\n"
        "2026-03-02,transfer,out_1,-5.00,0.50\n"
        "2026-03-02,fee,plan,-2.00,0.00",
        "hdfc",
    )
    assert desk.breaks() == [("amount_differs", "out_1", -50), ("missing_in_ledger", "plan", -200)]


def test_a_reference_outside_the_window_is_offered_and_not_matched(desk):
    desk.with_provider(window_days=5, schedule="irregular").capture("pay_1", 500, day=2)
    desk.report(charge("pay_1", 500, day=20))
    assert desk.breaks() == [("ambiguous", "pay_1", 0)]

    desk.with_provider(window_days=18, schedule="irregular")
    assert desk.breaks() == []


def test_a_standing_payment_pairs_off_by_date(desk):
    desk.with_bank()
    for day in (2, 9, 16):
        desk.receive("LEASE-7781", 500, day)
    desk.statement((1, 1, "x"), (3, 500, "LEASE-7781"), (17, 500, "LEASE-7781"))

    assert [(case.kind, case.day) for case in desk.cases() if case.amount != 1] == [
        ("missing_outside", march(9))
    ]


def test_a_late_counterpart_closes_its_case_by_itself(desk):
    desk.with_provider().capture("late_there", 300)
    desk.report(charge("late_here", 500))
    opened = desk.cases()
    assert len(opened) == 2

    desk.capture("late_here", 500, day=3)
    desk.report(charge("late_there", 300, day=3))

    closed = [desk.books.case(case.id) for case in opened]
    assert [(case.status, case.outcome) for case in closed] == [("closed", "matched")] * 2
    assert desk.cases() == []


def test_a_mistake_that_was_reversed_or_adjusted_needs_nobody(desk):
    desk.with_provider()
    desk.books.reverse(desk.capture("typo", 900).id, "never happened")
    desk.books.reverse(desk.capture("redone", 5000).id, "one zero too many")
    desk.capture("redone", 500)
    low = desk.capture("low", 90)
    desk.books.post(legs({desk.receivable: 10, desk.seller: -10}), corrects=low.id, reason="short")

    desk.report(charge("redone", 500), charge("low", 100))

    assert desk.breaks() == []
    assert desk.uncleared() == [("low", 100, "at_provider"), ("redone", 500, "at_provider")]


def test_only_a_statement_that_covers_its_day_can_lack_a_posting(desk):
    desk.with_provider()
    for day in (1, 2, 3):
        desk.capture(f"pay_{day}", 100, day)
    desk.report(charge("pay_2", 100))

    assert desk.states("posting") == ["not_covered", "matched", "not_yet_due"]
    assert desk.cases() == []


def test_what_is_before_a_source_s_start_is_one_item(desk):
    desk.capture("old", 700, day=1)
    desk.capture("new", 100, day=5)
    desk.with_provider(since="2026-03-05").report(charge("older", 1, 4), charge("new", 100, 5))

    assert desk.cases() == []
    assert desk.uncleared() == [("", 700, "earlier"), ("new", 100, "at_provider")]


def test_amounts_are_exact_in_every_scale_and_size(desk):
    books, today = desk.books, datetime.now(UTC).date()
    for currency, amount, written in [("JPY", 1234, "1234"), ("KWD", 10**30 + 1, f"{10**27}.001")]:
        cash, other = (books.open("cash", "asset", currency) for _ in range(2))
        books.post([Leg(cash, amount, currency), Leg(other, -amount, currency)])
        books.set_source(currency, "bank", cash)
        file = desk.send(f"date,amount,currency\n{today},{written},{currency}", decimal="point")
        assert (file.statements[0].net, file.states) == (amount, {"matched": 1})


def test_whatever_the_order_of_arrival_no_item_matches_twice_and_every_match_balances(desk):
    dice = random.Random(8)
    desk.with_provider(schedule="irregular", match_on_amount=True)

    def movement():
        return (
            f"pay_{dice.randrange(25)}",
            dice.choice([100, 100, 200, 300, -100]),
            dice.randint(2, 9),
        )

    for _ in range(4):
        for _ in range(20):
            desk.capture(*movement())
        desk.report(*(charge(*movement(), id=unique()) for _ in range(20)))

    open_cases, items = desk.cases(), list(desk.books.recon_items())
    sums = Counter()
    for item in items:
        sums[item.match] += item.amount if item.type == "line" else -item.amount
    assert len({item.id for item in items}) == len(items) == 160
    assert len(sums) > 20
    assert not any(total for match, total in sums.items() if match)
    with_cases = [
        item for item in items if item.state not in ("matched", "not_covered", "not_yet_due")
    ]
    assert {item.case for item in with_cases} == {case.id for case in open_cases}
    signed = [item.amount if item.type == "line" else -item.amount for item in with_cases]
    assert sum(signed) == sum(case.amount for case in open_cases)
    desk.uncleared()


def test_postings_that_have_been_pruned_are_matched_from_the_archive(serve, new_database, tmp_path):
    with OldBooks(serve(*new_database.flags), new_database, size=50, count=2) as books:
        books.make_history(dice())
        books.seal()
        books.prune()
        assert all(books.pruned())
        books.set_source("fees", "provider", "fees")
        books.reconcile()

        lines = [line for line in books.statement("fees").lines if line.amount]
        copied = {item.entry_id: item for item in books.recon_items(type="posting")}
        assert {line.entry_id: (line.amount, line.reference) for line in lines} == {
            id: (value.amount, value.reference) for id, value in copied.items()
        }
        assert books.clearing("fees").balance == -books.posted("fees")
