"""A marketplace with a bank of its own, whose every step is chosen by seeded dice.

Each order, refund and transfer has an amount that no other has. So what the outside parties did
twice shows in their own books, with no help from the ledger's ids.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

from bahi.client import errors
from bahi.client.payouts import SentPayout
from bahi.client.transfers import Order
from tests.features.banking.branch import example_bank
from tests.support.bookkeeper import codes, transfer, unique
from tests.support.charts import example_chart

SELLERS = [f"seller:{name}" for name in ("asha", "bela", "chitra")]
SAVERS = [f"deposit:{number}" for number in (1001, 1002)]
SAVINGS = 10_000_000
FEE = 500

METHODS = ["pm_ok"] * 5 + ["pm_lost_reply", "pm_declined", "pm_capture_fails", "pm_refund_pending"]
PAYEES = ["50100"] * 3 + ["rejected", "returned"]
INCIDENTS = {
    "authorized": ["captured", "expired"],
    "captured": [
        *("refunded", "refund_succeeded", "refund_failed"),
        *("dispute_opened", "dispute_opened", "dispute_won", "dispute_lost"),
    ],
}


class Business:
    def __init__(self, deployment, dice):
        self.deployment = deployment
        self.dice = dice
        self.orders = {}  # By its amount, each one's seller.
        self.transfers = []
        self.bank_files = {}  # By the key of its run, the lines that the bank has paid.
        self.returned = {}  # By the payout's id, the lines that the bank has sent back.
        self.tried = Counter()
        self._numbers = count(1)
        # What must be sent again if the last backup is restored, in its first order.
        self._requests = []

    @property
    def books(self):
        return self.deployment.books

    def open(self):
        settings = example_bank(rate="0%")
        settings["rails"]["neft"]["batch_every"] = 86_400  # So that there is time to cancel.
        self.books.apply_chart(example_chart("bank"))
        self.books.set_bank(settings)
        self.books.open_account("cash", "asset", "INR", shared=True)
        for seller in SELLERS:
            self.books.open_account(seller, "liability", "INR")
        for saver in SAVERS:
            self.books.open_account(saver)
            self.books.pay("cash", saver, SAVINGS)

    def work(self, steps):
        weights = {
            self.sell: 5,
            self.end_an_authorisation: 2,
            self.refund: 3,
            self.something_happens_at_the_provider: 5,
            self.pay_sellers: 1,
            self.return_a_payout: 1,
            self.remit: 3,
            self.cancel_a_transfer: 1,
            self.run_the_network: 1,
            self.post_by_hand: 1,
            self.meddle: 3,
        }
        for step in self.dice.choices(list(weights), list(weights.values()), k=steps):
            step()

    # Faults

    def crash(self, *, back_up):
        """Kill the server in the middle of a request, which its client goes on retrying."""
        request = self.dice.choice([self.sell, self.refund, self.remit])
        pause = self.dice.random() / 10
        if back_up:
            self.forget_requests()
        with ThreadPoolExecutor(1) as thread:
            under_way = thread.submit(request)
            time.sleep(pause)
            self.deployment.kill()
            if back_up:
                self.deployment.back_up()
            self.deployment.restart()
            under_way.result()

    def restore(self, *, provider_has_forgotten):
        self.deployment.kill()
        if provider_has_forgotten:
            self.deployment.sandbox.execute("DELETE FROM sandbox_keys")
        self.deployment.restore()
        self.send_requests_again()

    def forget_requests(self):
        """Call it at a backup: what was asked before then need never be sent again."""
        self._requests = []

    def send_requests_again(self):
        for send_again in self._requests:
            send_again()

    # Payments

    def sell(self):
        amount, seller = 10_000 + next(self._numbers), self.dice.choice(SELLERS)
        self.orders[amount] = seller
        terms = (amount, "INR", seller, self.dice.choice(METHODS))
        capture = self.dice.choice(["automatic", "automatic", "manual"])
        self._send("create_payment", *terms, fee=FEE, capture=capture)

    def end_an_authorisation(self):
        if payment := self._a_payment("authorized"):
            part = self.dice.choice([None, payment.amount // 2])
            if self.dice.random() < 0.7:
                self._send("capture_payment", payment.id, part)
            else:
                self._send("cancel_payment", payment.id)

    def refund(self):
        if payment := self._a_payment("captured"):
            self._send("refund_payment", payment.id, 1000 + next(self._numbers))

    def something_happens_at_the_provider(self):
        if payment := self._a_payment(*INCIDENTS):
            incident = self.dice.choice(INCIDENTS[payment.state])
            amount = 1000 + next(self._numbers) if incident == "refunded" else None
            is_heard = self.dice.random() < 0.5
            with suppress(errors.InvalidRequest):  # It cannot happen to this payment now.
                self.books.sandbox_incident(payment.id, incident, amount, webhooks=is_heard)
                self.tried["incident" if is_heard else "lost webhook"] += 1

    # Payouts

    def pay_sellers(self):
        key = unique()
        run = self.books.start_payout_run("seller", "INR", idempotency_key=key)
        self.books.wait_for_payout_run(run.id)
        lines = [
            SentPayout(payout.account, payout.amount, payout.id)
            for payout in self.books.payouts(run.id)
            if payout.entry_id
        ]
        if not lines:
            return
        self.bank_files[key] = lines

        def book_the_file_again():
            again = self.books.start_payout_run("seller", "INR", sent=lines, idempotency_key=key)
            assert self.books.wait_for_payout_run(again.id).id == run.id

        self._requests.append(book_the_file_again)
        total = sum(line.amount for line in lines)
        self._send("confirm_payout_run", run.id, total)

    def return_a_payout(self):
        paid = [line for lines in self.bank_files.values() for line in lines]
        if paid and (line := self.dice.choice(paid)).id not in self.returned:
            self._send("return_payout", line.id, "closed")
            self.returned[line.id] = line

    # Transfers

    def remit(self):
        payer, payee = self.dice.choice(SAVERS), self.dice.choice(PAYEES)
        rail = self.dice.choice(["imps", "neft"])
        order = Order(payer, payee, 2000 + next(self._numbers), "INR", rail, "HDFC0000001")
        self.transfers.append(self._send("send_transfer", order).id)

    def cancel_a_transfer(self):
        def cancel(id):
            with suppress(errors.AlreadySent):
                self.books.cancel_transfer(id)
                self.tried["cancel_transfer"] += 1

        if self.transfers:
            self._requests.append(partial(cancel, self.dice.choice(self.transfers[-3:])))
            self._requests[-1]()

    def run_the_network(self):
        rail = self.dice.choice(["imps", "neft"])
        self.books.sandbox_inward(rail, self.dice.choice(SAVERS), 3000 + next(self._numbers))
        self.books.sandbox_cycle(rail)

    # Plain entries

    def post_by_hand(self):
        """Give a seller a little, through a hold, and perhaps take it back."""
        hold = self.books.reserve("cash", self.dice.choice(SELLERS), 50)
        capture = self.books.capture(self.books.adjust_hold(hold.id, amount=40).hold_id)
        match self.dice.choice(["keep", "refund", "reverse"]):
            case "refund":
                self.books.refund(capture.id, amount=10)
            case "reverse":
                self.books.reverse(capture.id, "a mistake")

    def meddle(self):
        """Try every plain operation on something that a saga booked. Only an adjustment passes."""
        booked = [entry for entry in self.books.entries() if entry.principal == "bahi"]
        if not booked:
            return
        entry = self.dice.choice(booked[-20:])
        for step in (
            self.books.capture,
            self.books.void,
            partial(self.books.adjust_hold, expires_at="2999-01-01T00:00:00Z"),
            self.books.refund,
            partial(self.books.reverse, reason="a mistake", force=True),
        ):
            with pytest.raises(errors.Refused) as refusal:
                step(entry.id)
            self.tried[refusal.value.code] += 1
        batch = [
            {"idempotency_key": unique(), "operation": operation, "entry_id": entry.id}
            for operation in ("post", "void", "refund")
        ]
        assert "ok" not in codes(self.books.post_batch(batch))
        goodwill = transfer("cash", self.dice.choice(SELLERS), 7)
        self.books.post(goodwill, corrects=entry.id, reason="goodwill")

    def _a_payment(self, *states):
        fit = [payment for payment in self.books.payments() if payment.state in states]
        # By amount, since a restore may change their order.
        return fit and self.dice.choice(sorted(fit, key=lambda payment: payment.amount))

    def _send(self, method, *arguments, **options):
        """Make a request, and keep it for a restore, after which it must get the same id."""
        key, first = unique(), []

        def send():
            try:
                answer = getattr(self.books, method)(*arguments, idempotency_key=key, **options)
            except (errors.HoldEnded, errors.ExceedsOriginal, errors.NotRefundable):
                return None  # Something that happened at the provider has overtaken it.
            first.append(answer.id)
            assert answer.id == first[0]
            self.tried[method] += 1
            return answer

        if answer := send():  # One that was refused for good must not be sent again.
            self._requests.append(send)
        return answer
