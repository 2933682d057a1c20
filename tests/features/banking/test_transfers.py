"""Transfers within the bank and to other banks, with the test as the gateway."""

from functools import partial
from itertools import permutations

import pytest

from bahi.client import errors
from tests.features.banking.branch import LAKH, NEFT_CHARGES, example_bank, inward
from tests.support.bookkeeper import at_once, codes, unique
from tests.support.servers import eventually, reason


def test_a_transfer_within_the_bank_moves_money_once_however_often_it_is_sent(branch):
    asha, bela = branch.customer(1000), branch.customer()
    copies = at_once([partial(branch.move, asha, bela, 300, idempotency_key="rent")] * 6)

    assert {(copy.id, copy.state) for copy in copies} == {(copies[0].id, "completed")}
    assert (branch.posted(asha), branch.posted(bela)) == (700, 300)
    assert [transfer.id for transfer in branch.transfers(account=bela)] == [copies[0].id]
    with pytest.raises(errors.IdempotencyConflict):
        branch.move(asha, bela, 301, idempotency_key="rent")


def test_a_refused_transfer_stays_refused_after_a_top_up(branch):
    asha, bela = branch.customer(100), branch.customer()
    for _ in range(2):
        with pytest.raises(errors.InsufficientFunds) as refusal:
            branch.move(asha, bela, 300, idempotency_key="too-much")
        assert (refusal.value.account, refusal.value.amount) == (asha, 300)
        assert refusal.value.detail.endswith("needs 300 (minor units of INR)")
        assert refusal.value.message.endswith("needs 3.00 INR")
        branch.pay_in(asha, 500)

    assert branch.posted(bela) == 0
    assert [(transfer.state, transfer.refusal) for transfer in branch.transfers(account=asha)] == [
        ("failed", "insufficient_funds")
    ]


def test_racing_transfers_cannot_pass_a_daily_limit_of_their_rail(branch):
    limit = {"direction": "debit", "per": "day", "kind": "transfer.imps", "max_amount": 300}
    asha = branch.customer(5000, limits=[limit])

    outcomes = codes(at_once([partial(branch.remit, asha, 100)] * 8))

    assert sorted(outcomes) == ["limit_exceeded"] * 5 + ["ok"] * 3
    assert branch.move(asha, branch.customer(), 1000).state == "completed"


def test_an_order_that_cannot_be_right_names_its_fault_and_keeps_its_key(branch):
    asha = branch.customer(10 * LAKH)
    send = partial(branch.remit, idempotency_key="mended")
    move = partial(branch.move, idempotency_key="mended")
    for attempt, complaint in [
        (partial(send, asha, 2 * LAKH - 1, "rtgs"), "rtgs carries at least 20000000"),
        (partial(send, asha, 5 * LAKH + 1, "imps"), "imps carries at most 50000000"),
        (partial(send, asha, 5, "swift"), "no rail 'swift'"),
        (partial(send, "cash", 5), "cash is not a customer's account"),
        (partial(move, asha, "fee_income", 5), "fee_income is not a customer's account"),
        (partial(move, asha, "deposit:typo", 5), "there is no account deposit:typo"),
        (partial(move, asha, asha, 5), "different accounts"),
    ]:
        with pytest.raises(errors.BahiError, match=complaint):
            attempt()

    assert send(asha, 2 * LAKH, "rtgs").state == "pending"


def test_a_neft_transfer_waits_for_its_batch_and_leaves_suspense_when_it_settles(branch):
    asha, paid_before = branch.customer(60_000), branch.posted("network_settlement:neft")
    transfer = branch.remit(asha, 50_000, "neft")
    assert (transfer.state, transfer.in_flight) == ("pending", True)
    assert branch.posted(asha) == 10_000 - NEFT_CHARGES

    [payment] = eventually(lambda: branch.collect_payments("neft").payments)
    sent = branch.transfer(transfer.id)
    assert (payment.id, payment.payee, payment.amount) == (transfer.id, "50100", 50_000)
    assert sent.state == "sent"
    assert payment.batch <= f"neft-{sent.sent_at:%Y%m%dT%H%M%SZ}"
    branch.suspense_is_what_is_in_flight()

    assert [branch.settles(transfer), branch.settles(transfer)] == ["recorded", "repeated"]
    done = branch.at_rest(transfer)
    assert (done.state, done.in_flight, done.cycle) == ("completed", False, "cycle 1")
    assert branch.posted("network_settlement:neft") == paid_before - 50_000


def test_rtgs_settles_as_it_is_credited_and_imps_in_a_later_cycle(branch):
    asha = branch.customer(5 * LAKH)
    gross, instant = branch.sent(asha, 2 * LAKH, "rtgs"), branch.sent(asha, 700, "imps")
    for transfer in (gross, instant):
        branch.says(transfer, "credited")

    states = [
        (transfer.state, transfer.in_flight) for transfer in map(branch.at_rest, (gross, instant))
    ]
    assert states == [("completed", False), ("completed", True)]
    branch.settles(instant)
    assert not branch.at_rest(instant).in_flight


def test_each_payment_is_handed_out_once_but_a_lost_answer_can_be_asked_for_again(branch):
    branch.collect_payments("imps")
    asha = branch.customer(1000)
    ids = sorted(branch.remit(asha, 10).id for _ in range(12))
    keys = [unique() for _ in range(6)]

    def collect(key):
        return [
            payment.id
            for payment in branch.collect_payments("imps", limit=3, idempotency_key=key).payments
        ]

    taken = at_once([partial(collect, key) for key in keys])
    assert sorted(id for each in taken for id in each) == ids
    assert [collect(key) for key in keys] == taken


def test_a_rejected_transfer_goes_back_to_its_customer_less_its_charges(branch):
    asha = branch.customer(1000)
    transfer = branch.sent(asha, 500, "neft")
    results = [
        branch.says(transfer, status, "no such account") for status in ("rejected", "rejected")
    ]

    returned = branch.at_rest(transfer)
    assert results == ["recorded", "repeated"]
    assert (returned.state, returned.reason) == ("returned", "no such account")
    assert branch.posted(asha) == 1000 - NEFT_CHARGES
    assert list(branch.transfers(account=asha, unapplied=True)) == []


def test_the_reports_of_a_return_end_the_same_in_any_order(branch):
    asha, paid_before = branch.customer(10_000), branch.posted("network_settlement:imps")
    reports = [
        lambda transfer: branch.says(transfer, "accepted"),
        lambda transfer: branch.says(transfer, "credited"),
        lambda transfer: branch.settles(transfer),
        lambda transfer: branch.settles(transfer, returned=True, reason="closed"),
    ]

    def story(order):
        transfer = branch.sent(asha, 100)
        assert {report(transfer) for report in order * 2} <= {"recorded", "repeated"}
        return transfer

    transfers = at_once([partial(story, order) for order in permutations(reports)])

    assert {
        (transfer.state, len(transfer.entry_ids)) for transfer in map(branch.at_rest, transfers)
    } == {("returned", 3)}
    assert (branch.posted(asha), branch.posted("network_settlement:imps")) == (10_000, paid_before)


def test_a_report_that_contradicts_the_books_changes_nothing(branch):
    asha = branch.customer(1000)
    transfer = branch.sent(asha, 100)
    branch.says(transfer, "credited")

    assert branch.says(transfer, "rejected") == "conflict"
    assert branch.settles(transfer, id="tr_other") == "unknown"
    assert (
        branch.report_statuses("neft", [{"id": transfer.id, "status": "rejected"}])[0].result
        == "unknown"
    )
    assert (branch.at_rest(transfer).in_flight, branch.posted(asha)) == (True, 900)


def test_money_taken_for_a_rejected_transfer_is_booked_and_its_customer_repaid_once(branch):
    asha, unapplied = branch.customer(1000), branch.posted("unapplied:imps")
    transfer = branch.sent(asha, 100)
    branch.says(transfer, "rejected")
    branch.settles(transfer)
    branch.comes_to_rest()
    assert (branch.posted(asha), branch.posted("unapplied:imps")) == (1000, unapplied - 100)
    assert branch.transfer(transfer.id).unapplied

    branch.settles(transfer, returned=True)
    branch.comes_to_rest()
    assert (branch.posted(asha), branch.posted("unapplied:imps")) == (1000, unapplied)


def test_a_return_to_an_account_that_has_closed_waits_as_unapplied(branch):
    asha, unapplied = branch.customer(100), branch.posted("unapplied:imps")
    transfer = branch.sent(asha, 100)
    branch.change_account(asha, status="closed")
    branch.says(transfer, "rejected")

    returned = branch.at_rest(transfer)
    assert (returned.state, returned.unapplied) == ("returned", True)
    assert any(f"{asha} would not take it" in step.note for step in returned.history)
    assert [transfer.id for transfer in branch.transfers(account=asha, unapplied=True)] == [
        transfer.id
    ]
    assert {rail.name: rail.unapplied for rail in branch.rails()}["imps"] == unapplied + 100
    [page] = branch.feed_pages(types=["transfer.unapplied"], prefix=asha)
    assert [item.data["id"] for item in page.data] == [transfer.id]


def test_silence_brings_an_enquiry_and_only_its_answer_has_the_payment_sent_again(branch):
    transfer = branch.sent(branch.customer(100), 100)

    def tasks():
        due = branch.collect_payments("imps")
        return [
            [result.id for result in each].count(transfer.id)
            for each in (due.payments, due.enquiries)
        ]

    def thirty_seconds_pass():
        branch.database.query("UPDATE transfers SET hand_out_at = now() WHERE id = $1", transfer.id)

    assert branch.says(transfer, "not_received") == "repeated"
    thirty_seconds_pass()
    assert tasks() == [0, 1]
    assert branch.says(transfer, "not_received") == "recorded"
    assert tasks() == [1, 0]
    assert branch.says(transfer, "not_received") == "repeated"
    assert (branch.at_rest(transfer).state, tasks()) == ("sent", [0, 0])


def test_an_inward_payment_is_credited_once(branch):
    asha = branch.customer()
    payment = inward(asha, 4000)
    first = branch.receive_payments("neft", [payment, payment])
    others = [payment | change for change in ({"amount": 1}, {"from": "778"}, {"bank": "ICIC0001"})]
    later = branch.receive_payments("neft", [payment, *others])

    assert [payment.result for payment in first + later] == [
        "recorded",
        *["repeated"] * 2,
        *["conflict"] * 3,
    ]
    branch.comes_to_rest()
    assert [(line.reference, line.balance) for line in branch.statement(asha).lines] == [
        (payment["id"], 4000)
    ]


def test_an_inward_payment_that_cannot_be_credited_goes_back_to_its_sender(branch):
    frozen, full = branch.customer(), branch.customer(ceiling=10)
    branch.change_account(frozen, status="frozen")
    branch.collect_payments("rtgs")
    held = branch.posted("network_settlement:rtgs")
    payments = [inward(to, 50) for to in (frozen, full, "deposit:typo", "fee_income", "no such")]
    receipts = branch.receive_payments("rtgs", payments)
    branch.suspense_is_what_is_in_flight()

    returns = branch.collect_payments("rtgs").payments
    assert {(transfer.returns, transfer.payee, transfer.amount) for transfer in returns} == {
        (payment["id"], "777", 50) for payment in payments
    }
    assert {branch.transfer(receipt.transfer_id).state for receipt in receipts} == {"returned"}
    assert branch.posted("network_settlement:rtgs") == held + 250

    branch.report_statuses(
        "rtgs", [{"id": transfer.id, "status": "credited"} for transfer in returns]
    )
    branch.comes_to_rest()
    assert (branch.posted("network_settlement:rtgs"), branch.posted("unapplied:rtgs")) == (held, 0)


def test_a_pending_transfer_that_is_called_off_is_never_handed_out(branch):
    asha = branch.customer(100)
    transfer = branch.remit(asha, 100)
    branch.says(transfer, "rejected", "the customer called it off")

    assert transfer.id not in [payment.id for payment in branch.collect_payments("imps").payments]
    assert (branch.at_rest(transfer).state, branch.posted(asha)) == ("returned", 100)


def test_a_payment_that_can_neither_be_credited_nor_go_back_waits_as_unapplied(branch):
    unapplied = branch.posted("unapplied:imps")
    [receipt] = branch.receive_payments("imps", [inward("deposit:typo", 50)])
    branch.comes_to_rest()
    back = branch.transfer(f"{receipt.transfer_id}_return")
    branch.collect_payments("imps")
    branch.says(back, "rejected")

    assert (back.unapplied, branch.at_rest(back).unapplied) == (False, True)
    assert branch.posted("unapplied:imps") == unapplied + 50


def test_a_customers_key_reaches_only_its_own_transfers(branch):
    asha, bela = branch.customer(1000), branch.customer(1000)
    own, other = branch.remit(asha, 10), branch.remit(bela, 10, to=asha)
    key = branch.acting_as("service", prefixes=[asha])
    forbidden = [
        lambda: key.transfer(other.id),
        lambda: key.collect_payments("imps"),
        lambda: key.receive_payments("imps", [inward(asha, 5)]),
        lambda: key.report_statuses("imps", [{"id": own.id, "status": "rejected"}]),
        lambda: key.interest(bela),
        lambda: key.issued_statement(bela, "2024-01-31"),
        lambda: key.bank_settings(),
        lambda: branch.acting_as("service").end_days("2024-01-01"),
        lambda: branch.acting_as("service").set_bank(example_bank()),
        lambda: branch.acting_as("reader").collect_payments("imps"),
    ]

    assert [transfer.id for transfer in key.transfers()] == [own.id]
    assert set(codes(at_once(forbidden))) == {"forbidden"}


def test_a_ledger_with_a_real_bank_refuses_to_be_a_sandbox(branch, server, database):
    assert "has a real bank" in reason("serve", "--sandbox", "--data", server.data, *database.flags)
