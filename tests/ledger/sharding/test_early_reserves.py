"""A reserve for an entry that may never post changes no outcome, but may make a request wait."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from bahi.domain.access.callers import LEDGER
from bahi.domain.accounts import Limit
from bahi.domain.commands import ChangeAccount, OpenAccount, Post, Request, Submission
from bahi.domain.decide import Verdict, must_wait
from bahi.domain.entries.legs import Leg
from bahi.domain.errors import Code, Fault
from bahi.domain.sharding.messages import Demand, Release, ReserveCredits, Reserved, Routing
from bahi.ledger.sharding.shard_clock import ShardClock
from tests.support.ledgers.in_process import NOON, Writer

pytestmark = pytest.mark.one_shard

DEADLINE = NOON - timedelta(seconds=35)  # The home's clock is 40 seconds behind this shard's.
DEPOSIT = (Leg("bank", 5, "INR"), Leg("wallet", -5, "INR"))


@pytest.fixture
def shard():
    writer = Writer(NOON, ZoneInfo("UTC"))
    writer.draft.shards = 2
    send(writer, OpenAccount("bank", type="asset", currency="INR"))
    send(writer, OpenAccount("wallet", type="liability", currency="INR"))
    return writer


def send(shard, command, key=None):
    request = Request(command, LEDGER, key, key and b"same", routing=Routing(0))
    [verdict] = shard.commit(Submission((request,)))
    return verdict.result


def reserve(shard, account):
    demand = Demand((Leg(account, -30, "INR"),), (), ())
    return send(shard, ReserveCredits("saga", 1, DEADLINE, "transfer", demand))


def test_a_credit_that_would_lower_what_is_available_is_not_reserved_early(shard):
    assert must_wait(reserve(shard, "bank"))
    assert shard.draft.counters["bank"].pending_credits == 0


def test_a_reserve_has_its_homes_deadline_whatever_the_payees_clock_says(shard):
    assert isinstance(reserve(shard, "wallet"), Reserved)
    assert shard.draft.reserves["saga"].deadline == DEADLINE


@pytest.mark.parametrize(
    "change",
    [{"status": "closed"}, {"ceiling": 10}, {"limits": (Limit("credit", "day", max_amount=10),)}],
)
def test_a_close_or_a_rule_on_credits_waits_for_a_reserve_and_keeps_its_key(shard, change):
    reserve(shard, "wallet")
    assert must_wait(send(shard, ChangeAccount("wallet", **change), "change"))

    send(shard, Release("saga"))
    terms = send(shard, ChangeAccount("wallet", **change), "change").terms
    assert {field: getattr(terms, field) for field in change} == change


def test_a_freeze_and_a_limit_on_spending_do_not_wait(shard):
    reserve(shard, "wallet")
    change = ChangeAccount("wallet", "frozen", limits=(Limit("debit", "day", max_amount=10),))
    assert send(shard, change).terms.status == "frozen"


@pytest.mark.parametrize(("pending", "cause"), [(False, "a balance"), (True, "an open hold")])
def test_a_balance_or_a_hold_refuses_a_close_at_once_beside_a_reserve(shard, pending, cause):
    send(shard, Post(DEPOSIT, pending=pending), "deposit")
    reserve(shard, "wallet")

    refusal = send(shard, ChangeAccount("wallet", "closed"))
    assert refusal.code is Code.ACCOUNT_NOT_EMPTY
    assert cause in refusal.detail


def test_a_homes_time_is_known_from_a_new_entry_until_a_step_there_fails(shard):
    clock, entry = ShardClock(), send(shard, Post(DEPOSIT), "deposit")

    async def answer(outcome):
        if isinstance(outcome, Fault):
            raise outcome
        return [outcome]

    def estimate_after(outcome):
        with suppress(Fault):
            asyncio.run(clock.observe(answer(outcome)))
        return clock.estimate()

    assert estimate_after(Verdict(entry, replayed=True)) is None
    assert NOON < estimate_after(Verdict(entry)) < NOON + timedelta(minutes=2)
    assert estimate_after(Fault(Code.OVERLOADED, "one caller has its share"))
    assert estimate_after(Fault(Code.OUTCOME_UNKNOWN, "it hangs")) is None
    assert estimate_after(Verdict(entry))
