"""A bank on the example chart, in Mumbai, and a teller's shorthand for it."""

import signal
import tomllib
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from bahi.client import errors
from bahi.client.transfers import Order
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.charts import EXAMPLES, example_chart
from tests.support.servers import eventually

MUMBAI = ZoneInfo("Asia/Kolkata")
IN_MUMBAI = ("--timezone", MUMBAI.key)
LAKH = 10_000_000
NEFT_CHARGES = 295


def example_bank(since="2024-01-01", rate="3.65%", **savings):
    """With no fee. By default, a balance of 10,000 earns exactly 1 a day."""
    bank = tomllib.loads((EXAMPLES / "bank/bank.toml").read_text())
    product = bank["products"]["savings"]
    del product["fee"]
    product["interest"]["rates"] = [{"since": since, "rate": rate}]
    product["interest"] |= savings.pop("interest", {})
    product |= savings
    return bank | {"since": since}


def at(day, clock="12:00:00"):
    return datetime.combine(date.fromisoformat(str(day)), time.fromisoformat(clock), MUMBAI)


def days(first, last):
    first, last = date.fromisoformat(str(first)), date.fromisoformat(str(last))
    return [first + timedelta(days=n) for n in range((last - first).days + 1)]


class Branch(Bookkeeper):
    def __init__(self, url, database, **options):
        super().__init__(url, **options)
        self.database = database

    def open_bank(self, settings):
        self.apply_chart(example_chart("bank"))
        self.open_account("cash", "asset", "INR", shared=True)
        self.set_bank(settings)
        return self

    def customer(self, funds=0, on=None, **rules):
        name = self.open_account(f"deposit:{unique('a')}", **rules).name
        if funds:
            self.pay_in(name, funds, on)
        return name

    def pay_in(self, account, amount, on=None, clock="12:00:00"):
        """Or out, if it is negative."""
        return self.pay("cash", account, amount, **({"effective_at": at(on, clock)} if on else {}))

    def move(self, payer, payee, amount, **options):
        return self.send_transfer(Order(payer, payee, amount, "INR"), **options)

    def remit(self, payer, amount, rail="imps", to="50100", reference=None, **options):
        order = Order(payer, to, amount, "INR", rail, "HDFC0000001", "Ravi", reference)
        return self.send_transfer(order, **options)

    def sent(self, payer, amount, rail="imps", **options):
        """A transfer that the gateway has taken."""
        transfer = self.remit(payer, amount, rail, **options)
        eventually(lambda: self.collect_payments(rail) and self.transfer(transfer.id).sent_at)
        return self.transfer(transfer.id)

    def says(self, transfer, status, reason=None):
        report = {"id": transfer.id, "status": status, "reason": reason}
        return self.report_statuses(transfer.rail, [report])[0].result

    def settles(self, transfer, **more):
        line = {"id": transfer.id, "amount": transfer.amount, **more}
        return self.report_settlement(transfer.rail, "cycle 1", [line])[0].result

    def comes_to_rest(self):
        eventually(
            lambda: not self.database.query("SELECT FROM transfers WHERE due_at < 'infinity'"), 90
        )

    def at_rest(self, transfer):
        self.comes_to_rest()
        return self.transfer(transfer.id)

    def suspense_is_what_is_in_flight(self):
        self.comes_to_rest()
        for rail in self.rails():
            listed = sum(
                transfer.amount for transfer in self.transfers(rail=rail.name, in_flight=True)
            )
            assert self.posted(f"outward_suspense:{rail.name}") == listed
            assert (rail.suspense, rail.in_flight) == (listed, listed)

    def ends(self, day):
        self.end_days(day)
        run = self.wait_for_end_of_day(day)
        assert (run.step, run.findings) == ("done", [])
        return run


def inward(to, amount, id=None):
    return {
        "id": id or unique("UTR"),
        "from": "777",
        "to": to,
        "amount": amount,
        "bank": "SBIN0001",
    }


def kill_and_restart(branch, meanwhile):
    branch.server.stop(signal.SIGKILL)
    branch.database.execute(meanwhile)
    branch.database.execute_on_each_shard("UPDATE leases SET until = now()")  # Only to save time.
    branch.server.start()


FEE = {"charges": {"fee_income": 7}, "every": "month"}


def last_note(record):
    return record.history[-1].note if record.history else ""


def propose(maker, settings):
    with pytest.raises(errors.AwaitingApproval) as waiting:
        maker.set_bank(settings)
    return waiting.value.proposal_id


def approve(checker, id):
    checker.approve(id, checker.proposal(id).hash)
