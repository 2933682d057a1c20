"""Standing instructions, recurring fees and entries for a later day."""

from datetime import date

import pytest

from bahi.client import errors
from bahi.client.transfers import Order
from bahi.features.banking.schedules.recurrence import Recurrence, next_after
from tests.features.banking.branch import at, example_bank
from tests.support.bookkeeper import transfer

pytestmark = pytest.mark.one_shard


@pytest.mark.parametrize(
    ("start", "every", "month_end", "due_days"),
    [
        ("2024-01-31", "month", "last_day", "2024-02-29 2024-03-31 2024-04-30"),
        ("2024-01-31", "month", "next_month", "2024-03-01 2024-03-31 2024-05-01"),
        ("2024-01-31", "month", "skip", "2024-03-31 2024-05-31 2024-07-31"),
        ("2023-11-30", "quarter", "last_day", "2024-02-29 2024-05-30 2024-08-30"),
        ("2024-02-29", "year", "last_day", "2025-02-28 2026-02-28 2027-02-28 2028-02-29"),
        ("2096-02-29", "year", "skip", "2104-02-29"),
        ("2024-02-22", "week", "skip", "2024-02-29 2024-03-07"),
    ],
)
def test_a_short_month_moves_only_its_own_occurrence(start, every, month_end, due_days):
    day = date.fromisoformat(start)
    recurrence = Recurrence(day, every, month_end=month_end)
    for due_day in due_days.split():
        day = next_after(recurrence, day)
        assert str(day) == due_day


def story(branch, schedule):
    attempts = reversed(list(branch.schedule_attempts(schedule.id)))
    return [f"{attempt.tried_on:%d %b} {attempt.state}" for attempt in attempts]


def test_rent_is_paid_as_each_months_last_day_begins_until_its_end(new_branch):
    branch = new_branch(example_bank("2024-01-30", "0%"))
    asha, landlord = branch.customer(1000, "2024-01-01"), branch.customer()
    order = Order(asha, landlord, 300, "INR")
    rent = branch.add_schedule(order, "2024-01-31", every="month", until="2024-03-30")

    assert branch.ends("2024-01-30").schedules_made == 1
    assert str(branch.schedule(rent.id).next_on) == "2024-02-29"
    branch.ends("2024-02-28")
    assert [line.effective_at for line in branch.statement(landlord).lines] == [
        at("2024-01-31", "00:00:00"),
        at("2024-02-29", "00:00:00"),
    ]
    assert branch.schedule(rent.id).state == "finished"
    assert {transfer.schedule_id for transfer in branch.transfers(account=landlord)} == {rent.id}


def test_for_lack_of_funds_an_occurrence_is_skipped_retried_or_overdraws(new_branch):
    branch = new_branch(example_bank(rate="0%"))
    skips, waits, gives_up, overdraws = (branch.customer() for _ in range(4))

    def fee(account, **options):
        return branch.add_schedule(transfer(account, "fee_income", 50), "2024-01-02", **options)

    emi = Order(waits, "loan 7", 50, "INR", "imps", "HDFC0000001")
    schedules = [
        fee(skips, every="week"),
        branch.add_schedule(emi, "2024-01-02", every="week", if_short="retry"),
        fee(gives_up, if_short="retry", retry_days=1),
        fee(overdraws, if_short="overdraw", kind="fee"),
    ]
    branch.ends("2024-01-02")
    for account in (skips, waits, gives_up):
        branch.pay_in(account, 100)
    branch.ends("2024-01-08")

    assert [story(branch, schedule) for schedule in schedules] == [
        ["02 Jan missed", "09 Jan made"],
        ["02 Jan retrying", "03 Jan retrying", "04 Jan made", "09 Jan made"],
        ["02 Jan retrying", "03 Jan missed"],
        ["02 Jan made"],
    ]
    assert [branch.posted(schedule) for schedule in (skips, waits, gives_up, overdraws)] == [
        50,
        0,
        100,
        -50,
    ]
    attempts = branch.schedule_attempts(schedules[1].id)
    collected = branch.collect_payments("imps").payments
    assert len(collected) == 2
    assert {attempt.transfer_id for attempt in attempts} == {
        payment.id for payment in collected
    }  # One for each occurrence.


def test_a_cancelled_schedule_has_no_more_occurrences(new_branch):
    branch = new_branch(example_bank(rate="0%"))
    asha = branch.customer(1000)
    daily = [transfer(asha, "fee_income", 10), "2024-01-02"]
    schedule = branch.add_schedule(*daily, every="day", idempotency_key="k")
    branch.ends("2024-01-02")

    assert branch.add_schedule(*daily, every="day", idempotency_key="k") == schedule
    assert branch.cancel_schedule(schedule.id).state == "cancelled"
    branch.ends("2024-01-05")
    assert branch.posted(asha) == 980
    assert [schedule.id for schedule in branch.schedules(account=asha, state="cancelled")] == [
        schedule.id
    ]


def test_a_schedule_that_could_never_be_right_is_refused_when_it_is_made(branch):
    asha = branch.customer()
    fee, order = transfer(asha, "fee_income", 5), Order(asha, branch.customer(), 5, "INR")
    service, own = branch.acting_as("service"), branch.acting_as("service", prefixes=[asha])
    for who, what, start, options, complaint in [
        (branch, fee, "2024-01-01", {}, "start must be 2024-01-02 or later"),
        (branch, [fee[0], fee[0]], "2024-02-01", {}, "postings sum to 10"),
        (branch, transfer(asha, "deposit:typo", 5), "2024-02-01", {}, "no account deposit:typo"),
        (branch, fee, "2024-02-01", {"until": "2024-01-31"}, "until must not be before"),
        (branch, order, "2024-02-01", {"if_short": "overdraw"}, "not for a transfer"),
        (service, fee, "2024-02-01", {"if_short": "overdraw"}, "needs the role operator"),
        (own, order, "2024-02-01", {}, "reaches only"),
    ]:
        with pytest.raises(errors.BahiError, match=complaint):
            who.add_schedule(what, start, **options)

    assert list(branch.schedules(account=asha)) == []
