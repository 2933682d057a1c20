"""A provider's payouts, and small differences, are booked from its reports exactly once."""

import pytest

from tests.features.reconciliation.desk import BATCH, balances, booking, charge, march
from tests.support.bookkeeper import at_once
from tests.support.charts import example_chart, template_in

pytestmark = [pytest.mark.long, pytest.mark.one_shard]


@pytest.mark.parametrize("names", ["payout", "payment"])
def test_a_payout_is_booked_once_when_it_reaches_the_bank(market, names):
    booking(market, names)
    market.capture("pay_1", -200)
    monthly_fee = charge("fee_march", -50, payout="po_1", category="fee")
    rows = [*BATCH, charge("pay_1", -200, fee=5, payout="po_1"), monthly_fee]
    report = market.report(*rows)
    assert balances(market) == [1300, 0, 0]

    market.statement((5, 1215, "STRIPE po_1"))
    at_once([market.books.reconcile] * 4)
    assert balances(market) == [0, 1215, 85]
    assert (market.cases(), market.uncleared()) == ([], [])
    [trail] = market.books.trace("pay_2")
    assert market.books.entry(trail.settled_by).effective_at.date() == march(5)

    market.books.withdraw_file(report.id, "sent too soon")
    market.report(*reversed(rows))
    settings = market.books.remove_source("psp")
    market.with_provider(bank="hdfc", template=settings.template).report(*rows)
    assert (market.cases(), balances(market)) == ([], [0, 1215, 85])


def test_a_payout_that_somebody_has_booked_is_not_booked_again(market):
    booking(market)
    market.settle("po_1", 1500, 30)
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE po_1"))
    assert (market.cases(), balances(market)) == ([], [0, 1470, 30])


def test_with_no_bank_a_payout_is_booked_on_the_provider_s_word(desk):
    booking(desk, bank=None)
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.report(*BATCH)
    assert (desk.cases(), balances(desk)) == ([], [0, 1470, 30])


def test_a_payout_that_cannot_be_booked_is_a_case_until_it_can(desk):
    booking(desk, "payment", "amount", bank=None)
    desk.capture("pay_1", 1000)
    desk.capture("pay_0", -200)
    desk.report(charge("pay_1", 1000, payout="po_1"), charge("pay_0", -200, payout="po_1"))
    [case] = desk.cases()
    assert (case.kind, case.reference) == ("not_booked", "po_1")
    assert "amount must not be negative" in case.detail

    booking(desk, "payment", bank=None)
    assert (desk.cases(), balances(desk)) == ([], [0, 800, 0])


def test_a_small_difference_in_fees_goes_to_variance_and_a_large_one_to_a_person(desk):
    variance = desk.books.open("variance", "expense")
    desk.with_provider(fees="at_capture", variance={"account": variance, "up_to": 5})
    for reference in ("exact", "dearer", "cheaper", "far"):
        desk.capture(reference, 980)
    fees = {"exact": 20, "dearer": 25, "cheaper": 18, "far": 26}
    desk.report(*(charge(reference, 1000, fee=fee) for reference, fee in fees.items()))

    assert desk.breaks() == [("amount_differs", "far", -6)]
    assert desk.books.posted(variance) == 3
    closed = desk.cases(status="closed")
    assert [(case.outcome, case.reason_code) for case in closed] == [("resolved", "variance")] * 2


def test_a_small_difference_outside_the_window_goes_to_a_person(desk):
    variance = {"account": desk.books.open("variance", "expense"), "up_to": 5}
    desk.with_provider(window_days=5, variance=variance).capture("plan_7", 500, day=2)
    desk.report(charge("plan_7", 499, day=25))
    assert desk.breaks() == [("amount_differs", "plan_7", -1)]


def test_a_bank_s_charge_on_a_payout_goes_to_variance(market):
    variance = market.books.open("variance", "expense")
    market.with_bank(variance={"account": variance, "up_to": 10})
    booking(market)
    market.report(*BATCH)
    market.statement((4, 1463, "STRIPE po_1"))
    assert (market.cases(), balances(market)) == ([], [0, 1463, 30])
    assert market.books.posted(variance) == 7


def test_the_marketplace_s_own_chart_books_a_settlement_with_tax(desk):
    books, chart = desk.books, example_chart("marketplace")
    books.apply_chart(chart)
    order = {"payment": "pay_7", "provider": "razorpay", "seller": "4471", "amount": 124_950}
    books.book_event("payment.captured", order, effective_at="2026-03-02T10:00:00Z")
    books.set_source("hdfc", "bank", "bank")
    template = template_in(chart, "payment.settled")["name"]
    books.set_source("rzp", "provider", "psp_receivable:razorpay", bank="hdfc", template=template)

    desk.send(
        "transaction_entity,entity_id,amount,currency,fee (exclusive tax),tax,debit,credit,"
        "entity_created_at,settled_at,settlement_id,settlement_utr\n"
        "payment,pay_7,1249.50,INR,24.99,4.50,0,1220.01,2 Mar 2026 15:30,4 Mar 2026,setl_1,UTIB0042"
    )
    desk.statement((4, 122_001, "NEFT-UTIB0042-RAZORPAY"))

    names = ("bank", "provider_fees", "input_tax", "psp_receivable:razorpay")
    assert [books.posted(name) for name in names] == [122_001, 2499, 450, 0]
    assert desk.cases() == []


@pytest.mark.parametrize("names", ["payout", "payment"])
@pytest.mark.parametrize(
    "entries", [{"po_1": (1500, 30)}, {"pay_1": (1000, 20), "pay_2": (500, 10)}]
)
def test_with_no_bank_a_payout_that_somebody_has_booked_is_left_alone(desk, names, entries):
    booking(desk, names, bank=None, settlement_kinds=["paid"])
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    for reference, (gross, fee) in entries.items():
        desk.settle(reference, gross, fee, kind="paid")
    desk.report(*BATCH)
    assert (desk.cases(), balances(desk)) == ([], [0, 1470, 30])


def test_a_payout_whose_entry_was_reversed_is_booked(desk):
    booking(desk, bank=None, settlement_kinds=["paid"])
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.books.reverse(desk.settle("po_1", 15_000, 30, kind="paid").id, "one zero too many")
    desk.report(*BATCH)
    assert (desk.cases(), balances(desk), desk.uncleared()) == ([], [0, 1470, 30], [])


def test_a_payout_that_grows_after_it_is_booked_is_a_case_until_the_rest_is(desk):
    booking(desk, bank=None, settlement_kinds=["paid"])
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.report(BATCH[0])
    desk.report(*BATCH)
    desk.books.reverse(desk.capture("anything", 1).id, "any change has it tried again")
    assert desk.breaks() == [("not_booked", "po_1", 1470)]

    desk.settle("po_1", 500, 10, kind="paid")
    assert (desk.cases(), balances(desk)) == ([], [0, 1470, 30])


PAID = charge("po_1", -1470, day=4, category="payout")


@pytest.mark.parametrize("names", ["payout", "payment"])
def test_a_payout_that_is_booked_before_its_payments_are_reported_lacks_only_its_fees(
    market, names
):
    booking(market, names, settlement_kinds=["paid"])
    market.report(PAID)
    market.statement((4, 1470, "STRIPE po_1"))
    market.report(*BATCH)
    market.books.reverse(market.capture("anything", 1).id, "any change has it tried again")
    assert (market.breaks(), balances(market)) == ([("not_booked", "po_1", 1470)], [30, 1470, 0])

    market.settle("po_1", 30, 30, kind="paid")
    assert (market.cases(), balances(market), market.uncleared()) == ([], [0, 1470, 30], [])


@pytest.mark.parametrize("reference", ["po_1", None])
def test_somebody_s_entry_still_counts_when_its_payout_s_payments_are_reported(market, reference):
    booking(market)
    market.settle(reference, 1500, 30)
    market.report(PAID)
    market.statement((4, 1470, "STRIPE po_1"))
    market.report(*BATCH)
    assert (market.cases(), balances(market)) == ([], [0, 1470, 30])


def test_a_report_in_pages_is_booked_as_it_was_begun_whatever_the_template(desk):
    booking(desk, "payment", bank=None)
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.report(BATCH[0])
    booking(desk, "payout", bank=None)
    desk.report(BATCH[1])
    assert (desk.cases(), balances(desk)) == ([], [0, 1470, 30])


@pytest.mark.parametrize("bank", ["hdfc", None])
def test_a_line_that_is_told_again_with_another_fee_is_not_booked_again(market, bank):
    booking(market, "payment", bank=bank)
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE po_1"))
    retold = market.report(charge("pay_1", 1000, fee=21, payout="po_1"), BATCH[1])
    assert ("duplicate", "pay_1", 1000) in market.breaks()
    assert balances(market) == [0, 1470, 30]

    market.books.withdraw_file(retold.id, "a draft")
    assert (market.cases(), balances(market)) == ([], [0, 1470, 30])


def test_a_report_that_replaces_a_booked_one_books_no_payment_twice(desk):
    booking(desk, "payment", bank=None)
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.books.withdraw_file(desk.report(*BATCH).id, "a fee was wrong")
    desk.report(charge("pay_1", 1000, fee=21, payout="po_1"), BATCH[1])
    desk.capture("pay_3", 70)
    desk.report(charge("pay_3", 70, payout="po_1"))
    assert (desk.breaks(), balances(desk)) == ([("not_booked", "po_1", 1539)], [70, 1470, 30])


def test_a_payout_from_before_a_source_s_start_is_not_booked(desk):
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    desk.settle("po_1", 1500, 30)
    booking(desk, bank=None, since="2026-03-05")
    desk.report(*BATCH)
    assert (desk.cases(), balances(desk)) == ([], [0, 1470, 30])


@pytest.mark.parametrize("names", ["payout", "payment"])
def test_a_payout_that_met_a_frozen_account_is_booked_once_when_it_thaws(market, names):
    booking(market, names)
    market.books.change_account(market.fees, status="frozen")
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE po_1"))
    assert ("not_booked", "po_1", 1470) in market.breaks()

    market.books.change_account(market.fees, status="open")
    market.books.reverse(market.capture("anything", 1).id, "any change has it tried again")
    assert (market.cases(), balances(market)) == ([], [0, 1470, 30])

    settings = market.books.remove_source("psp")
    market.with_provider(bank="hdfc", template=settings.template).report(*BATCH)
    assert (market.cases(), balances(market)) == ([], [0, 1470, 30])


def test_a_corrected_report_does_not_book_its_payments_again(desk):
    booking(desk, "payment", bank=None)
    desk.capture("pay_1", 1000)
    wrong = desk.report(charge("pay_1", 100, payout="po_1"))
    desk.books.withdraw_file(wrong.id, "a digit was lost")
    desk.report(charge("pay_1", 1000, payout="po_1"))
    assert desk.breaks() == [("not_booked", "po_1", 1000)]
    assert balances(desk) == [900, 100, 0]

    [entry] = desk.books.recon_items(type="posting", state="settlement")
    desk.books.reverse(entry.entry_id, "from the wrong report")
    assert (desk.cases(), balances(desk), desk.uncleared()) == ([], [0, 1000, 0], [])


def test_a_payout_is_not_taken_as_booked_by_an_entry_that_only_has_its_amount(market):
    booking(market)
    market.receive("INV-1001", 1470, day=4)
    market.report(*BATCH)
    market.statement((4, 1470, "STRIPE po_1"))
    assert market.breaks() == [("not_booked", "po_1", 1470)]
