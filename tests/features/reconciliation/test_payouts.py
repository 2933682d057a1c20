"""From the provider's batch to the bank's line, and where the money is meanwhile."""

import csv

import pytest

from tests.features.reconciliation.desk import BATCH, charge

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


def stage(desk, reference):
    desk.books.reconcile()
    [trail] = desk.books.trace(reference)
    return trail.stage


def test_a_payment_is_followed_from_its_capture_to_the_bank(market):
    assert stage(market, "pay_1") == "captured"
    assert market.uncleared() == [("pay_1", 1000, "not_yet_due"), ("pay_2", 500, "not_yet_due")]

    market.report(charge("pay_1", 1000, fee=20), charge("pay_2", 500, fee=10))
    assert stage(market, "pay_1") == "reported"
    held = market.books.clearing("psp")
    assert (held.reported_balance, held.difference, held.fees_to_book) == (1470, 30, 30)

    assert market.report(*BATCH).statements[0].new_lines == 0
    assert stage(market, "pay_1") == "paid_out"
    assert market.uncleared() == [("pay_1", 1000, "paid_out"), ("pay_2", 500, "paid_out")]

    settlement = market.settle("po_1", 1500, 30)
    statement = market.statement((4, 1470, "NEFT STRIPE PAYOUT PO_1"))
    for reference in ("pay_1", "txn_pay_1_charge"):
        [trail] = market.books.trace(reference)
        assert (trail.stage, trail.payout.batch, trail.payout.amount) == ("arrived", "po_1", 1470)
        assert [(line.file, line.place) for line in trail.bank_lines] == [(statement.id, 2)]
        assert (trail.settled_by, trail.postings[0].amount) == (settlement.id, 1000)
    assert (market.uncleared(), market.cases()) == ([], [])
    assert market.books.trace("pay_404") == []


def test_a_payout_that_was_booked_a_payment_at_a_time_matches_its_one_bank_line(market):
    market.settle("pay_1", 1000, 20)
    market.settle("pay_2", 500, 10)
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE"))

    assert (market.cases(), market.uncleared()) == ([], [])
    assert market.states("posting", "hdfc") == ["matched", "matched"]


def test_a_settlement_with_no_reference_is_known_through_the_bank(market):
    market.capture("pay_3", 70)
    market.settle(None, 1500, 30)
    market.report(*BATCH, charge("pay_3", 70))
    market.statement((4, 1470, "STRIPE"))
    assert (market.cases(), market.uncleared()) == ([], [("pay_3", 70, "at_provider")])


def test_a_payout_that_does_not_arrive_or_arrives_short_is_a_case(market):
    market.capture("pay_3", 800)
    market.report(*BATCH, charge("pay_3", 800, payout="po_2"))
    market.statement((4, 1400, "STRIPE po_1"))

    of_payouts = [
        (case.kind, case.reference, case.amount)
        for case in market.cases()
        if case.scope == "payout"
    ]
    assert of_payouts == [("amount_differs", "po_1", -70), ("missing_outside", "po_2", -800)]
    assert [trail.stage for trail in market.books.trace("pay_3")] == ["paid_out"]


def test_what_is_left_after_a_batch_is_settled_is_put_down_to_its_payments(market):
    market.capture("pay_3", 300)
    market.report(
        charge("pay_1", 1000, payout="po_1"),
        charge("pay_2", 490, payout="po_1"),
        charge("stranger", 60, payout="po_1"),
        charge("reserve", -100, payout="po_1", category="risk_reserved_funds"),
    )
    market.settle("po_1", 1450, 0)

    assert market.uncleared() == [
        ("", 100, "held"),
        ("pay_2", 10, "amount_differs"),
        ("pay_3", 300, "missing_outside"),
        ("stranger", -60, "missing_in_ledger"),
    ]
    first = market.books.clearing("psp", limit=3)
    assert len(first.data + market.books.clearing("psp", after=first.next).data) == first.items == 4


def test_the_list_as_a_spreadsheet_holds_no_formula(market):
    market.capture("=HYPERLINK(1)", 25)
    market.books.reconcile()
    rows = list(csv.DictReader("".join(market.books.clearing_csv("psp")).splitlines()))
    assert [
        (line["reference"], line["amount"]) for line in sorted(rows, key=lambda row: row["amount"])
    ] == [
        ("'=HYPERLINK(1)", "0.25"),
        ("pay_1", "10.00"),
        ("pay_2", "5.00"),
    ]


def test_a_customer_s_transfer_is_not_taken_for_a_payout_of_its_amount(market):
    market.receive("INV-1001", 1470, day=4)
    market.report(*BATCH)
    market.statement((4, 1470, "NEFT ACME INV-1001"))
    assert market.breaks() == [("missing_outside", "po_1", -1470)]
    assert stage(market, "pay_1") == "paid_out"


def test_a_source_that_is_added_again_finds_its_payouts_at_the_bank_again(market):
    market.settle("po_1", 1500, 30)
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE po_1"))

    market.books.remove_source("psp")
    market.with_provider(bank="hdfc").report(*BATCH)
    assert (market.cases(), stage(market, "pay_1")) == ([], "arrived")

    market.with_provider().books.remove_source("hdfc")
    market.with_bank().with_provider(bank="hdfc").statement((4, 1470, "STRIPE po_1"))
    assert (market.cases(), stage(market, "pay_1")) == ([], "arrived")


def test_lines_that_offset_each_other_are_listed_while_only_one_is_settled(market):
    market.report(*BATCH, charge("test", 70, payout="po_1"), charge("test", -70))
    market.books.match(
        [item.id for item in market.books.recon_items(state="missing_in_ledger")], "nil"
    )
    market.settle("po_1", 1570, 30)
    assert market.uncleared() == [("test", -70, "at_provider")]


def test_a_trace_shows_a_refund_that_the_ledger_lacks(market):
    market.report(*BATCH, charge("pay_1", -200, day=3))
    payment, refund = market.books.trace("pay_1")
    assert (payment.stage, refund.stage, refund.postings) == ("paid_out", "reported", [])
    assert refund.cases == [case.id for case in market.cases()]


def test_a_payment_that_is_paid_out_in_parts_has_a_trail_for_each(market):
    market.report(charge("pay_1", 600, payout="po_1"), charge("pay_1", 400, id="txn_rest"))
    market.statement((4, 600, "STRIPE po_1"))
    parts = [(trail.stage, trail.provider_lines[0].amount) for trail in market.books.trace("pay_1")]
    assert parts == [("arrived", 600), ("reported", 400)]
