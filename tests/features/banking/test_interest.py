"""Interest, fees and statements, day by day."""

import math
import random
from datetime import date, datetime, timedelta
from fractions import Fraction

import pytest

from bahi.client import errors
from tests.features.banking.branch import MUMBAI, at, days, example_bank
from tests.support.servers import eventually


@pytest.mark.one_shard
@pytest.mark.long
def test_a_quarter_equals_an_independent_calculation_to_the_minor_unit(new_branch):
    """With a leap day, a change of rate, a rate that is put right late, and back-dated entries."""
    rates = [{"since": "2023-01-01", "rate": "3.5%"}, {"since": "2024-02-16", "rate": "4.125%"}]
    settings = example_bank(interest={"rates": rates, "day_count": "actual/actual"})
    branch, dice = new_branch(settings), random.Random(10)
    customers = [branch.customer(overdraft_limit=10**9) for _ in range(12)]
    movements = []

    def record(today):
        account, amount = dice.choice(customers), dice.randrange(-3_000_000, 5_000_000)
        day = today - timedelta(days=dice.choice([0, 0, 1, 3, 20, 100]))
        branch.pay_in(
            account, amount, day, dice.choice(["00:00:00", "13:05:00", "23:59:59.999999"])
        )
        movements.append((account, day, amount))

    quarter = days("2024-01-01", "2024-03-31")
    for today in quarter:
        for _ in range(3):
            record(today)
        if today == date(2024, 3, 10):
            rates.append({"since": "2024-03-04", "rate": "2.718281%"})
            branch.set_bank(settings)
        branch.ends(today)

    def rate_on(day):
        percent = next(rate["rate"] for rate in reversed(rates) if rate["since"] <= str(day))
        return Fraction(percent[:-1]) / 100 / 366

    def exact_interest(account):
        closings = {
            day: sum(amount for whose, on, amount in movements if whose == account and on <= day)
            for day in quarter
        }
        return sum(max(closing, 0) * rate_on(day) for day, closing in closings.items())

    for account in customers:
        owed, found = exact_interest(account), branch.interest(account)
        principal = sum(amount for whose, _, amount in movements if whose == account)
        assert branch.posted(account) == principal + math.floor(owed)
        assert (found.paid, found.unpaid, Fraction(found.carried)) == (
            math.floor(owed),
            0,
            owed % 1,
        )
    total = sum(math.floor(exact_interest(account)) for account in customers)
    assert (branch.posted("interest_expense"), branch.posted("interest_payable")) == (total, 0)
    accrued_on = [
        entry.effective_at.astimezone(MUMBAI).date()
        for entry in branch.entries(kind="interest.accrued")
    ]
    assert len(accrued_on) == len(set(accrued_on)) > 85


def test_a_transfer_at_five_seconds_past_midnight_belongs_to_the_next_day(new_branch):
    branch = new_branch(example_bank("2024-01-31"))
    asha, bela = (branch.customer(1_000_000, "2024-01-31") for _ in range(2))
    branch.pay(asha, bela, 100_000, effective_at=at("2024-01-31", "23:59:55"))
    branch.pay(asha, bela, 500_000, effective_at=at("2024-02-01", "00:00:05"))
    branch.move(asha, bela, 7)

    branch.ends("2024-01-31")
    assert [branch.interest(account).accrued for account in (asha, bela)] == [90, 110]
    assert branch.issued_statement(asha, "2024-01-31").closing_balance == 900_000
    branch.ends("2024-02-01")
    assert [branch.interest(account).accrued for account in (asha, bela)] == [90 + 40, 110 + 160]


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("day_count", "carried"),
    [
        ("actual/365", Fraction(2 * 100, 365)),
        ("actual/360", Fraction(2 * 100, 360)),
        ("actual/actual", Fraction(100, 365) + Fraction(100, 366)),
    ],
)
def test_less_than_a_minor_unit_is_carried_forward_exactly(new_branch, day_count, carried):
    branch = new_branch(example_bank("2023-12-31", "10%", interest={"day_count": day_count}))
    asha = branch.customer(1000, "2023-12-31")

    assert branch.ends("2024-01-01").entry_id is None
    assert Fraction(branch.interest(asha).carried) == carried
    branch.ends("2024-01-03")
    assert (branch.interest(asha).unpaid, branch.posted("interest_payable")) == (1, 1)


def test_money_that_came_and_went_in_the_past_is_trued_up(new_branch):
    branch = new_branch()
    asha = branch.customer()
    branch.ends("2024-01-09")
    branch.pay_in(asha, 1_000_000, "2024-01-03")
    branch.pay_in(asha, -1_000_000, "2024-01-06")

    run = branch.ends("2024-01-10")
    assert (run.products["savings"].interest_accrued, branch.posted(asha)) == (300, 0)
    assert branch.posted("interest_expense", as_of="2024-01-09") == 0


def test_an_account_or_a_product_that_comes_late_earns_for_its_past(new_branch):
    settings = example_bank()
    branch = new_branch(settings)
    saver = branch.open_account("recurring:1", "liability", "INR").name
    branch.pay_in(saver, 1_000_000, "2024-01-01")
    branch.ends("2024-01-04")

    asha = branch.customer(1_000_000, "2024-01-02")
    recurring = example_bank("2024-01-03", prefix="recurring")["products"]["savings"]
    settings["products"]["recurring"] = recurring
    branch.set_bank(settings)
    branch.ends("2024-01-05")
    assert [branch.interest(account).accrued for account in (asha, saver)] == [400, 300]


def test_interest_that_was_overpaid_nets_against_later_interest(new_branch):
    branch = new_branch(example_bank("2024-01-30", interest={"paid_every": "month"}))
    asha = branch.customer(overdraft_limit=1000)
    mistake = branch.pay_in(asha, 1_000_000, "2024-01-30")
    branch.ends("2024-01-31")
    branch.reverse(mistake.id, "It was another's", effective_at=at("2024-01-30"))
    branch.ends("2024-02-01")
    assert (branch.interest(asha).unpaid, branch.posted(asha)) == (-200, 200)

    branch.pay_in(asha, 1_000_000 - 200, "2024-02-25")
    branch.ends("2024-02-29")
    assert branch.posted(asha) == 1_000_000 + 5 * 100 - 200


def test_tax_is_withheld_and_a_frozen_account_is_paid_on_the_next_pay_day(new_branch):
    terms = {"paid_every": "month", "withholding": "10%", "tax": "tax_payable"}
    branch = new_branch(example_bank("2024-01-31", interest=terms))
    asha, bela = branch.customer(1_010_000, "2024-01-31"), branch.customer(100_000, "2024-01-31")
    branch.change_account(bela, status="frozen")

    totals = branch.ends("2024-01-31").products["savings"]
    assert (totals.interest_paid, totals.accounts_paid, totals.accounts_unpaid) == (101, 1, 1)
    assert [branch.posted(account) for account in (asha, "tax_payable", "interest_payable")] == [
        1_010_090,
        11,
        10,
    ]

    branch.change_account(bela, status="open")
    branch.ends("2024-02-29")
    assert branch.posted(bela) == 100_000 + 270


@pytest.mark.parametrize(("if_short", "left"), [("skip", 100), ("overdraw", -18)])
def test_a_products_fee_is_skipped_or_overdraws(new_branch, if_short, left):
    fee = {
        "charges": {"fee_income": 100, "tax_payable": 18},
        "every": "month",
        "if_short": if_short,
    }
    branch = new_branch(example_bank("2024-01-30", "0%", fee=fee))
    rich, poor = branch.customer(1000, "2024-01-01"), branch.customer(100, "2024-01-01")
    later = branch.customer(1000, "2024-02-01")

    branch.ends("2024-02-02")
    assert [branch.posted(account) for account in (rich, poor, later)] == [882, left, 1000]


def test_back_dating_leaves_an_issued_statement_as_it_was_and_heads_the_next(new_branch):
    branch = new_branch(example_bank("2024-01-30", "0%"))
    asha = branch.customer(100, "2023-12-20")
    branch.pay_in(asha, 20, "2024-01-15")
    branch.pay_in(asha, 3, "2024-02-10")
    branch.ends("2024-01-31")
    as_issued = "".join(branch.issued_statement_csv(asha, "2024-01-31"))

    for amount, day in [(4000, "2024-01-20"), (50_000, "2023-11-01")]:
        branch.pay_in(asha, amount, day)
    branch.ends("2024-02-29")
    branch.pay_in(asha, 9, "2024-02-11")

    assert "".join(branch.issued_statement_csv(asha, "2024-01-31")) == as_issued
    assert [
        (statement.opening, statement.closing) for statement in branch.issued_statements(asha)
    ] == [
        (120, 54_123),
        (100, 120),
    ]
    assert [line.balance for line in branch.issued_statement(asha, "2024-01-31").lines] == [120]
    pages, query = [], {"through": "2024-02-29", "limit": 1}
    while "after" not in query or query["after"]:
        page = branch.http.get(f"/v1/accounts/{asha}/statement", params=query).json()
        pages.append([line["balance"] for line in page["data"]])
        query["after"] = page["next"]
    assert pages == [[4120], [54_120], [54_123]]


def test_a_day_is_ended_once_and_only_when_it_is_over(new_branch):
    branch = new_branch()
    branch.customer(1_000_000, "2024-01-01")
    first = branch.ends("2024-01-02")

    assert branch.ends("2024-01-02") == first
    assert branch.posted("interest_payable") == 200
    for day, complaint in [
        (datetime.now(MUMBAI).date() + timedelta(days=1), "is not over"),
        ("2023-12-31", "first day is 2024-01-01"),
        ("2025-06-01", "at most 400 days"),
    ]:
        with pytest.raises(errors.InvalidRequest, match=complaint):
            branch.end_days(day)


def test_days_end_by_themselves_once_they_are_over(new_branch):
    yesterday = datetime.now(MUMBAI).date() - timedelta(days=1)
    branch = new_branch(example_bank(str(yesterday - timedelta(days=1))) | {"automatic": True})

    def ended():
        return [run.day for run in branch.ends_of_day() if run.step == "done"]

    eventually(lambda: yesterday in ended())
    assert max(run.day for run in branch.ends_of_day()) < datetime.now(MUMBAI).date()


def test_the_checks_find_money_in_suspense_or_payable_that_the_bank_did_not_put_there(new_branch):
    branch = new_branch()
    asha = branch.customer(1_000_000, "2024-01-01")
    branch.remit(asha, 500)
    branch.ends("2024-01-01")
    branch.pay("cash", "outward_suspense:imps", 7)
    branch.database.execute("UPDATE deposits SET paid = paid + 9")
    branch.database.execute_on_each_shard(
        "UPDATE accounts SET debits = debits + 1 WHERE name = 'cash'"
    )

    # No record shows that edit, so the end of a day can report it only once a scan has found it.
    def a_scan_has_found_it():
        branch.database.on_each_shard("DELETE FROM patrols")  # So that a round begins now.
        return any(finding.account == "cash" for finding in branch.checks().findings)

    eventually(a_scan_has_found_it)
    branch.end_days("2024-01-02")
    suspense, payable, *others = branch.wait_for_end_of_day("2024-01-02").findings
    branch.database.execute_on_each_shard(
        "UPDATE accounts SET debits = debits - 1 WHERE name = 'cash'"
    )

    assert suspense.startswith("outward_suspense:imps holds 5.07 INR, and 5.00 INR is in flight")
    assert payable.startswith("interest_payable holds 2.00 INR, and 1.91 INR is accrued and unpaid")
    assert any("cash" in finding for finding in others)


def test_a_close_warns_of_days_not_ended_and_their_interest_is_then_booked_after_it(new_branch):
    branch = new_branch(example_bank("2024-01-31"))
    branch.customer(1_000_000, "2024-01-31")
    checklist = branch.http.get("/v1/periods/checklist", params={"through": "2024-01-31"})
    assert "the end of 2024-01-31 has not been run" in checklist.text

    branch.close_period("2024-01-31")
    accrual = branch.entry(branch.ends("2024-01-31").entry_id)
    assert accrual.effective_at == at("2024-02-01", "00:00:00")


@pytest.mark.one_shard
def test_settings_that_would_strand_money_are_refused(new_branch):
    branch = new_branch()
    branch.remit(branch.customer(100, "2024-01-01"), 50)
    branch.ends("2024-01-01")

    def changed(change):
        change(settings := example_bank())
        return settings

    suspense, payable = "outward_suspense:rtgs", "interest_payable"
    only_the_new_rate = [{"since": "2024-02-01", "rate": "3%"}]
    for settings, complaint in [
        (changed(lambda terms: terms["rails"].pop("imps")), "imps has transfers in flight"),
        (
            changed(lambda terms: terms["rails"]["imps"].update(suspense="outward_suspense:b")),
            "flight",
        ),
        (changed(lambda terms: terms["rails"]["neft"].update(unapplied=suspense)), "nothing else"),
        (changed(lambda terms: terms["rails"]["neft"].update(unapplied=payable)), "nothing else"),
        (example_bank(interest={"rates": only_the_new_rate}), "keep its earlier rates"),
        (changed(lambda terms: terms["products"].clear()), "must keep its prefix"),
        (example_bank(interest={"payable": "unapplied:other"}), "must keep its prefix"),
        (example_bank("2024-01-02"), "since must stay 2024-01-01"),
        (example_bank(rate="101%"), "must be from"),
        (example_bank(interest={"withholding": "10%"}), "needs the account tax"),
        (example_bank(interest={"expense": "deposit:1"}), "must not be under a product's prefix"),
        (example_bank(interest={"expense": "typo"}), "there is no account typo"),
        (
            changed(
                lambda terms: terms["products"].update(b={"prefix": "deposit:x", "currency": "INR"})
            ),
            "of both the products",
        ),
    ]:
        with pytest.raises(errors.BahiError, match=complaint):
            branch.set_bank(settings)


def test_a_change_of_rate_can_need_a_second_operator(new_branch):
    branch = new_branch()
    asha, checker = branch.customer(1_000_000, "2024-01-01"), branch.acting_as("admin")
    branch.set_policy(["entries", "settings"])
    with pytest.raises(errors.AwaitingApproval) as waiting:
        branch.set_bank(example_bank(rate="7.3%"))
    with pytest.raises(errors.Forbidden, match="may not do this alone"):
        branch.remit(asha, 5)
    branch.ends("2024-01-01")
    assert branch.interest(asha).accrued == 100

    proposal = checker.proposal(waiting.value.proposal_id)
    checker.approve(proposal.id, proposal.hash)
    branch.ends("2024-01-02")
    assert branch.interest(asha).accrued == 400
