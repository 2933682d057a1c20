"""Only the bank's own runs move interest and the money of rails. The rest stays correctable."""

import pytest

from bahi.client import errors
from tests.features.banking.branch import example_bank
from tests.support.bookkeeper import transfer, unique

pytestmark = pytest.mark.long


def test_interest_cannot_be_paid_by_hand_so_it_is_paid_once(new_branch):
    branch = new_branch(example_bank("2024-03-01", interest={"withholding": "0%"}))
    saver = branch.customer(10_000, on="2024-03-01")
    branch.add_schedule(transfer("interest_payable", saver, 5), "2024-03-10")
    branch.ends("2024-03-20")
    by_hand = {"account": saver.removeprefix("deposit:"), "amount": 20}

    with pytest.raises(errors.ManagedEntry, match="interest_payable is managed"):
        branch.book_event("interest.paid", by_hand, id=unique())
    with pytest.raises(errors.ManagedEntry):
        branch.reserve("interest_payable", saver, 20)
    accrual = next(branch.entries(kind="interest.accrued"))
    with pytest.raises(errors.ManagedEntry):
        branch.pay("interest_payable", saver, 20, corrects=accrual.id, reason="paid early")

    branch.ends("2024-03-31")
    assert (branch.posted(saver), branch.posted("interest_payable")) == (10_031, 0)
    assert branch.account("interest_payable").managed_by == "interest"


def test_a_payable_that_the_settings_no_longer_name_is_an_ordinary_account(new_branch):
    branch = new_branch()
    other = branch.open("payable", shared=True)
    branch.set_bank(example_bank(interest={"payable": other}))

    assert branch.pay("cash", "interest_payable", 1).status == "posted"
    with pytest.raises(errors.ManagedEntry):
        branch.pay("cash", other, 1)


def test_a_transfer_within_the_bank_is_correctable_and_one_by_rail_only_adjustable(branch):
    payer, payee = branch.customer(10_000), branch.customer()
    [within] = branch.move(payer, payee, 100).entry_ids
    outward = branch.remit(payer, 200)

    assert branch.reverse(within, "the wrong payee").status == "posted"
    with pytest.raises(errors.NotRefundable):
        branch.refund(outward.entry_ids[0])
    branch.pay("cash", payer, 5, corrects=outward.entry_ids[0], reason="an apology")

    assert branch.transfer(outward.id).history[-1].note.endswith("an apology")
    assert branch.cancel_transfer(outward.id).state != "pending"
