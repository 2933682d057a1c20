"""Closing a customer's account, and keeping it from being shared."""

from datetime import datetime, timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.features.banking.branch import (
    FEE,
    MUMBAI,
    approve,
    example_bank,
    kill_and_restart,
    last_note,
    propose,
)
from tests.support.bookkeeper import at_once, codes, transfer
from tests.support.charts import example_chart
from tests.support.servers import eventually

pytestmark = pytest.mark.long

TAXED = {"paid_every": "month", "withholding": "10%", "tax": "tax_payable"}

# The step that would leave `step` is never stored, until the test has killed the server there.
FORGETTING_STEPS = """
CREATE TABLE public.forgotten (step text PRIMARY KEY, was_killed boolean DEFAULT false);
CREATE FUNCTION forget() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.forgotten VALUES (OLD.step) ON CONFLICT DO NOTHING;
    RETURN CASE WHEN (SELECT was_killed FROM public.forgotten WHERE step = OLD.step) THEN NEW END;
END $$;
CREATE TRIGGER forget BEFORE UPDATE ON closures FOR EACH ROW
WHEN (NEW.step <> OLD.step AND OLD.round = 1) EXECUTE FUNCTION forget();
"""


def days_ago(count):
    return datetime.now(MUMBAI).date() - timedelta(days=count)


def days_earned(branch, closure, first_day):
    """Through the day before the closure, even if the test runs across midnight."""
    paid_at = branch.entry(closure.entry_ids[0]).created_at
    return (paid_at.astimezone(MUMBAI).date() - first_day).days


def close_as_the_release_did(branch, account):
    """No end-of-day run has accrued for it yet, and with no rate it is owed nothing."""
    settings = branch.bank_settings()
    branch.set_bank(example_bank(settings["since"], "0%"))
    branch.change_account(account, status="closed")
    branch.set_bank(settings)


def test_a_closure_pays_each_day_once_whether_or_not_it_has_been_ended(new_branch):
    first = days_ago(5)
    terms = TAXED | {"paid_every": "quarter"}
    branch = new_branch(example_bank(str(first), interest=terms))
    asha, heir = branch.customer(1_000_000, first), branch.open("heir")
    branch.ends(first)
    branch.pay_in(asha, 1_000_000, first)  # Back-dated, so no end-of-day run has seen it.
    newcomer = branch.customer(1_000_000, first)
    locker = branch.add_schedule(transfer(asha, "fee_income", 5), days_ago(-9), every="month")
    with pytest.raises(errors.AccountNotEmpty, match="owed interest"):
        branch.change_account(asha, status="closed")
    paid_at_days_end = branch.interest(asha).paid  # If that day ended a quarter.

    copies = at_once([partial(branch.close_account, asha, heir)] * 4)
    [closure] = {copy.id: copy for copy in copies if copy.entry_ids}.values()
    earned = 200 * days_earned(branch, closure, first)
    assert {copy.state for copy in copies} == {"closed"}
    assert closure.interest + paid_at_days_end == earned
    assert closure.withheld == closure.interest // 10
    assert branch.posted(heir) == closure.moved == 2_000_000 + earned - earned // 10
    assert branch.account(asha).status == "closed"
    assert branch.schedule(locker.id).state == "cancelled"

    other = branch.close_account(newcomer, heir)
    assert other.interest == 100 * days_earned(branch, other, first)
    assert (branch.interest(newcomer).unpaid, branch.posted("interest_payable")) == (0, 0)
    branch.ends(days_ago(1))
    assert [branch.interest(account).unpaid for account in (asha, newcomer)] == [0, 0]
    assert branch.posted("interest_expense") == earned + other.interest
    assert branch.posted("interest_payable") == 0


def test_a_closed_account_gets_a_final_statement_no_fee_and_what_it_is_owed(new_branch):
    branch = new_branch(example_bank("2024-01-30", interest=TAXED, fee=FEE))
    asha, heir = branch.customer(1_000_000, "2024-01-30"), branch.open("heir")
    branch.pay_in(asha, -1_000_000, "2024-02-02")
    close_as_the_release_did(branch, asha)

    branch.ends("2024-03-31")
    statements = [
        (str(statement.through), statement.closing) for statement in branch.issued_statements(asha)
    ]
    assert statements == [("2024-02-29", 0), ("2024-01-31", 1_000_000)]
    assert (branch.posted("fee_income"), branch.interest(asha).unpaid) == (0, 300)
    [page] = branch.feed_pages(types=["interest.unclaimed"], prefix=asha)
    assert len(page.data) == 3

    assert [branch.close_account(asha, heir).moved for _ in range(2)] == [270, 0]
    # A rate that is put right later is paid in the same way.
    branch.set_bank(example_bank("2024-01-30", "7.3%", interest=TAXED, fee=FEE))
    assert branch.close_account(asha, heir).moved == 270
    branch.ends("2024-04-01")
    assert [branch.posted(account) for account in (heir, "tax_payable", "interest_payable")] == [
        540,
        60,
        0,
    ]


def test_a_closure_that_cannot_succeed_is_refused_and_moves_nothing(branch, bahi):
    held, paying, frozen, asha = (branch.customer(10_000, days_ago(2)) for _ in range(4))
    overdrawn, full = branch.customer(overdraft_limit=50), branch.customer(ceiling=5)
    branch.reserve(held, "cash", 1)
    pending = branch.remit(paying, 10)
    branch.change_account(frozen, status="debits_frozen")
    branch.pay_in(overdrawn, -50)
    own_key = branch.acting_as("operator", prefixes=[asha, paying])
    for who, account, to, complaint in [
        (branch, held, asha, "has an open hold"),
        (branch, paying, asha, f"{pending.id} of {paying} is pending"),
        (branch, frozen, asha, "is frozen"),
        (branch, overdrawn, asha, "overdrawn by 50"),
        (branch, asha, full, "its ceiling is 5"),
        (branch, asha, asha, "another account"),
        (branch, asha, "interest_payable", "for nothing else"),
        (branch, asha, "deposit:typo", "no account deposit:typo"),
        (branch, "cash", asha, "not a customer's account"),
        (branch.acting_as("service"), asha, paying, "needs the role operator"),
        (own_key, asha, held, "reaches only"),
    ]:
        with pytest.raises(errors.BahiError, match=complaint):
            who.close_account(account, to)
    assert [branch.interest(account).paid for account in (held, paying, frozen, asha)] == [0] * 4

    assert own_key.close_account(asha, paying).state == "closed"
    branch.cancel_transfer(pending.id)
    assert "closed" in bahi("accounts", "close", paying, "--to", "cash")
    assert "its interest is paid" in bahi("accounts", "closure", paying)


@pytest.mark.timeout(400)
def test_a_closure_outlasts_a_days_end_a_late_credit_and_a_crash_at_each_step(new_branch):
    settings = example_bank("2024-01-31", interest=TAXED)
    settings["products"]["savings"]["interest"]["rates"] += [{"since": "2024-02-02", "rate": "0%"}]
    branch = new_branch(settings, deadline_s=120)
    asha, heir = branch.customer(1_000_000, "2024-01-31"), branch.open("heir")
    clerk, checker, teller = map(branch.acting_as, ("operator", "admin", "service"))
    branch.database.execute(FORGETTING_STEPS)
    branch.set_policy(["entries", "rulings"])
    with pytest.raises(errors.AwaitingApproval) as waiting:
        clerk.close_account(asha, heir, idempotency_key="leaving")
    with pytest.raises(errors.AwaitingApproval) as overtaken:
        clerk.close_account(asha, branch.open("cousin"))

    # The end-of-day run has worked out what it will pay, and is held up before it does.
    branch.change_account("interest_expense", status="frozen")
    branch.end_days("2024-01-31")
    eventually(lambda: "is frozen" in last_note(branch.end_of_day("2024-01-31")))
    approve(checker, waiting.value.proposal_id)
    eventually(lambda: branch.database.query("SELECT FROM closures"))
    eventually(lambda: "waits for the end of" in last_note(branch.closure(asha)))
    late = branch.proposal(overtaken.value.proposal_id)
    assert "being closed to another account" in checker.approve(late.id, late.hash).why_not
    branch.change_account("interest_expense", status="open")

    def next_crash():
        unkilled = branch.database.query("SELECT step FROM public.forgotten WHERE NOT was_killed")
        return unkilled or branch.closure(asha).state != "closing"

    killed_in = []
    while (steps := eventually(next_crash, 120)) is not True:
        killed_in += [step for [step] in steps]
        if killed_in[-1] == "sweep":
            teller.pay("cash", asha, 7)
        kill_and_restart(
            branch,
            "UPDATE public.forgotten SET was_killed = true;"
            "UPDATE closures SET claimed_until = NULL",
        )

    closure = branch.closure(asha)
    assert killed_in == ["pay", "sweep", "close", "plan"]
    assert (closure.state, closure.interest, len(closure.entry_ids)) == ("closed", 100, 3)
    assert branch.posted(heir) == closure.moved == 1_000_000 + 2 * 90 + 7
    assert branch.account(asha).status == "closed"
    branch.ends("2024-02-02")
    assert [branch.posted(name) for name in ("interest_expense", "interest_payable")] == [200, 0]


def test_a_closure_under_four_eyes_moves_nothing_until_it_is_approved_and_fits(new_branch):
    branch = new_branch()
    asha, bela, heir, gone = [branch.customer(funds) for funds in (500, 700, 0, 0)]
    checker = branch.acting_as("admin")
    branch.set_policy(["entries", "rulings"])
    proposed = at_once(
        [partial(branch.close_account, *pair) for pair in ((asha, heir), (bela, gone))]
    )
    assert codes(proposed) == ["awaiting_approval"] * 2
    assert branch.posted(heir) == 0

    branch.change_account(gone, status="closed")
    for waiting in proposed:
        approve(checker, waiting.proposal_id)

    outcomes = [checker.proposal(waiting.proposal_id).status for waiting in proposed]
    assert outcomes == ["approved", "declined"]
    eventually(lambda: branch.account(asha).status == "closed")
    assert (branch.posted(heir), branch.posted(bela)) == (500, 700)


def test_no_way_leads_to_a_shared_deposit_or_to_a_close_that_strands_interest(new_branch):
    branch = new_branch()
    loose = {"shared": True, "no_overdraft": False}
    chart, asha = example_chart("bank"), branch.customer(no_overdraft=False)
    pattern = {"name": "deposit:pool:{n}", "type": "liability", "currency": "INR", "shared": True}
    branch.open_account("recurring:pool", "liability", "INR", shared=True)

    def with_product(prefix):
        settings = example_bank()
        settings["products"]["other"] = {"prefix": prefix, "currency": "INR"}
        return settings

    attempts = [
        partial(branch.change_account, asha, shared=True),
        partial(branch.open_account, "deposit:new", **loose),
        partial(branch.apply_chart, chart | {"accounts": [*chart["accounts"], pattern]}),
        partial(branch.set_bank, with_product("recurring")),
        partial(branch.set_bank, with_product("unapplied:cards")),
    ]
    refusals = at_once(attempts) + branch.open_accounts([{"name": "deposit:new", **loose}])
    refusals += branch.check_import("accounts", [{"name": "deposit:new", **loose}])
    assert all("a shared account gets no interest" in refusal.detail for refusal in refusals)

    # Each of these is in order when it is proposed, and no longer when it is approved.
    checker, bela = branch.acting_as("admin"), branch.customer()
    branch.set_policy(["limits", "settings"])
    late_product = propose(branch, with_product("current"))
    branch.open_account("current:pool", "liability", "INR", shared=True)
    with pytest.raises(errors.AwaitingApproval) as late_close:
        branch.change_account(bela, status="closed", ceiling=10**9)
    branch.pay_in(bela, 1_000_000, "2024-01-01")
    branch.pay_in(bela, -1_000_000, "2024-01-02")

    assert codes(at_once([partial(approve, checker, late_product)])) == ["invalid_request"]
    approve(checker, late_close.value.proposal_id)
    assert "owed interest of 1.00 INR" in checker.proposal(late_close.value.proposal_id).why_not
    assert branch.account(bela).status == "open"


def test_a_deposit_that_is_already_shared_is_found_and_can_be_paid_and_closed(new_branch):
    settings = example_bank()
    settings["products"]["savings"]["interest"]["rates"] += [{"since": "2024-01-04", "rate": "0%"}]
    branch = new_branch(settings)
    asha, fresh = branch.customer(1_000_000, "2024-01-01", no_overdraft=False), branch.customer()
    branch.ends("2024-01-01")
    share_as_the_release_did(branch, asha)

    branch.end_days("2024-01-02")
    [finding] = branch.wait_for_end_of_day("2024-01-02").findings
    assert finding.startswith(f"{asha} is shared")
    assert branch.close_account(asha, fresh).moved == 1_000_300
    with pytest.raises(errors.InvalidRequest, match="cannot be shared"):
        branch.change_account(asha, status="open")
    branch.ends("2024-01-03")


def share_as_the_release_did(branch, account):
    """The rule reads the bank's settings from the journal, where their prefix changes briefly."""
    rename = "UPDATE changes SET subject = replace(subject::text, '{}', '{}')::json"
    only_settings = " WHERE type = 'instruction.given'"
    unguarded = "SET LOCAL session_replication_role = replica;"
    branch.database.execute(unguarded + rename.format("deposit", "elsewhere") + only_settings)
    branch.change_account(account, shared=True)
    branch.database.execute(unguarded + rename.format("elsewhere", "deposit") + only_settings)
