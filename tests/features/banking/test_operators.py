"""What an operator might do by mistake, or should not be able to do alone."""

from functools import partial

import pytest

from bahi.client import errors
from tests.features.audit.damage import run_on, tamper
from tests.features.banking.branch import FEE, approve, example_bank, inward, last_note, propose
from tests.support.bookkeeper import at_once, codes, transfer
from tests.support.servers import eventually

pytestmark = [pytest.mark.long, pytest.mark.one_shard]


def test_what_the_bank_has_dealt_with_in_another_way_cannot_be_redriven(new_branch):
    branch = new_branch(example_bank("2024-01-31", interest={"paid_every": "month"}))
    asha = branch.customer(1_000_000, "2024-01-31")
    on_its_way = branch.sent(asha, 100)
    branch.change_account(asha, status="frozen")
    with pytest.raises(errors.AccountFrozen):
        branch.remit(asha, 200)
    branch.says(on_its_way, "rejected")
    branch.receive_payments("neft", [inward(asha, 300)])
    branch.ends("2024-01-31")
    branch.comes_to_rest()
    branch.change_account(asha, status="open")

    keys = [
        refusal["idempotency_key"] for refusal in branch.http.get("/v1/refusals").json()["data"]
    ]
    attempts = at_once([partial(branch.redrive, key, "it is open again") for key in keys])

    assert codes(attempts) == ["invalid_request"] * 4
    assert branch.posted(asha) == 1_000_000 - 100
    branch.suspense_is_what_is_in_flight()


def test_an_entry_that_a_network_or_a_days_end_counts_on_cannot_be_taken_back(new_branch):
    branch = new_branch(example_bank("2024-01-31", interest={"paid_every": "month"}, fee=FEE))
    asha, bela = branch.customer(1_000_000, "2024-01-31"), branch.customer()
    [outward], [within] = branch.remit(asha, 500).entry_ids, branch.move(asha, bela, 9).entry_ids
    branch.add_schedule(transfer(asha, "fee_income", 3), "2024-02-01", kind="interest.on_loan")
    accrual = branch.ends("2024-01-31").entry_id
    [paid], [fee] = (list(branch.entries(kind=kind)) for kind in ("interest.paid", "fee.charged"))

    for id in (outward, accrual, paid.id):
        assert codes(
            at_once([partial(branch.reverse, id, "a mistake"), partial(branch.refund, id)])
        ) == ["not_reversible", "not_refundable"]
    branch.reverse(within, "a mistake")
    branch.refund(fee.id)
    branch.reverse(next(branch.entries(kind="interest.on_loan")).id, "it was paid off")
    assert branch.posted(asha) == 1_000_000 - 500 + 100


def test_a_freeze_of_the_banks_own_account_delays_its_customers_and_costs_them_nothing(new_branch):
    terms = {"paid_every": "month", "withholding": "10%", "tax": "tax_payable"}
    branch = new_branch(example_bank("2024-01-31", interest=terms, fee=FEE))
    asha = branch.customer(1_000_000, "2024-01-31")
    outward = branch.sent(asha, 500)
    own = ["outward_suspense:imps", "network_settlement:neft", "tax_payable", "fee_income"]
    for name in own:
        branch.change_account(name, status="frozen")
    branch.says(outward, "rejected")
    [receipt] = branch.receive_payments("neft", [inward(asha, 4000)])
    branch.end_days("2024-01-31")

    run = partial(branch.end_of_day, "2024-01-31")
    transfers = [partial(branch.transfer, id) for id in (outward.id, receipt.transfer_id)]
    for name, read in zip(own, [*transfers, run, run], strict=True):
        eventually(lambda name=name, read=read: f"{name} is frozen" in last_note(read()))
        branch.change_account(name, status="open")
    branch.ends("2024-01-31")
    branch.comes_to_rest()

    assert branch.posted(asha) == 1_000_000 + 4000 + 90 - 7


def test_a_days_end_waits_for_a_quarantined_account_and_then_charges_everyone_once(new_branch):
    branch = new_branch(example_bank("2024-01-31", "0%", fee=FEE))
    asha, bela = (branch.customer(100, "2024-01-31", shard=branch.shards()[0].name) for _ in "ab")
    tamper(branch.database, f"UPDATE accounts SET credits = 1100 WHERE name = '{asha}'")
    branch.reserve(asha, bela, 1)  # The checks look at what has been touched.
    eventually(lambda: branch.account(asha).quarantined)

    branch.end_days("2024-02-01")
    eventually(lambda: "quarantine" in last_note(branch.end_of_day("2024-01-31")))
    assert branch.end_of_day("2024-02-01").step == "cut"
    assert run_on(branch.server, branch.database, "rebuild").returncode == 0

    branch.ends("2024-02-01")
    assert [branch.posted(account) for account in (asha, bela, "fee_income")] == [93, 93, 14]


def test_an_overdraft_by_fee_or_schedule_needs_what_any_forced_entry_needs(new_branch):
    branch = new_branch()
    asha, clerk = branch.customer(), branch.acting_as("operator")
    overdrawing = example_bank(fee=FEE | {"if_short": "overdraw"})
    with pytest.raises(errors.Forbidden, match="may force"):
        clerk.set_bank(overdrawing)

    checker = branch.acting_as("admin")
    branch.set_policy(["forced"])
    fine = transfer(asha, "fee_income", 5)
    with pytest.raises(errors.Forbidden, match="policy covers forced"):
        branch.add_schedule(fine, "2024-02-01", if_short="overdraw")
    with pytest.raises(errors.Forbidden, match="have it cover settings too"):
        branch.set_bank(overdrawing)
    assert branch.add_schedule(fine, "2024-02-01").state == "active"

    branch.set_policy(["forced", "settings"])
    approve(checker, propose(branch, overdrawing))
    # Whoever leaves that fee as it is forces nothing.
    approve(checker, propose(clerk, overdrawing | {"fraud_check": True}))
    assert branch.bank_settings()["fraud_check"]


def test_settings_that_are_approved_too_late_accrue_nothing_twice_and_hide_nothing(new_branch):
    branch = new_branch(example_bank() | {"products": {}})
    checker = branch.acting_as("admin")
    branch.set_policy(["settings"])
    without_savings = propose(branch, example_bank() | {"products": {}, "fraud_check": True})
    without_rails = propose(branch, example_bank() | {"rails": {}})
    approve(checker, propose(branch, example_bank()))
    asha = branch.customer(1_000_000, "2024-01-01")
    branch.ends("2024-01-01")
    branch.remit(asha, 500)

    approve(checker, without_savings)
    branch.end_days("2024-01-02")
    eventually(lambda: "must keep its prefix" in last_note(branch.end_of_day("2024-01-02")))
    approve(checker, without_rails)

    [finding] = branch.wait_for_end_of_day("2024-01-02").findings
    assert finding.startswith("imps has transfers in flight")
    assert branch.interest(asha).accrued == 200
