"""Make books with a release's own client: `make_books.py CHAPTER RECORD`.

Every write and its answer are added to the file RECORD, so that they can be sent again later.
"""

import json
import sys
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import httpx

from bahi.client import Client, Leg, errors
from bahi.client.transfers import Order
from bahi.demo import play
from bahi.demo.waiting import wait_until

BANKS_ACCOUNTS = {
    "cash": "asset",
    "network_settlement": "asset",
    "outward_suspense": "liability",
    "unapplied": "liability",
    "interest_payable": "liability",
    "interest_expense": "expense",
    "fee_income": "revenue",
}


def legs(debit, credit, amount):
    return [Leg(debit, amount, "INR"), Leg(credit, -amount, "INR")]


def remit(ledger, amount, reference, to="50100"):
    order = Order("deposit:asha", to, amount, "INR", "imps", "HDFC0000001", "Ravi", reference)
    return ledger.send_transfer(order)


def open_bank(ledger, since):
    """A deposit of 10,000 earns exactly 1 a day."""
    for name, type in BANKS_ACCOUNTS.items():
        ledger.open_account(name, type, "INR", shared=True)
    interest = {
        "rates": [{"since": since, "rate": "3.65%"}],
        "day_count": "actual/365",
        "paid_every": "month",
        "expense": "interest_expense",
        "payable": "interest_payable",
    }
    rail = {
        "currency": "INR",
        "suspense": "outward_suspense",
        "settlement": "network_settlement",
        "unapplied": "unapplied",
        "charges": {"fee_income": 250},
    }
    ledger.set_bank(
        {
            "since": since,
            "automatic": False,
            "products": {"savings": {"prefix": "deposit", "currency": "INR", "interest": interest}},
            "rails": {"imps": rail},
        }
    )
    for shard, customer in enumerate(["deposit:asha", "deposit:bala"], 1):
        ledger.open_account(customer, "liability", "INR", no_overdraft=True, shard=str(shard))
        ledger.post(legs("cash", customer, 1_000_000), effective_at=f"{since}T09:00:00+05:30")


def history(ledger):
    """A bank's first days, and then the demo's marketplace, which closes last month."""
    since = date(2025, 1, 30)
    open_bank(ledger, since)
    third_day = since + timedelta(days=2)
    ledger.end_days(third_day)
    ledger.wait_for_end_of_day(third_day)

    ledger.send_transfer(Order("deposit:asha", "deposit:bala", 5000, "INR", reference="within"))
    settled, rejected = remit(ledger, 7000, "settled"), remit(ledger, 900, "rejected", "rejected")
    wait_until(lambda: ledger.transfer(settled.id).state == "completed", "the credit")
    wait_until(lambda: ledger.transfer(rejected.id).state == "returned", "the rejection")
    ledger.sandbox_cycle("imps")
    ledger.sandbox_inward("imps", "deposit:bala", 4000)
    wait_until(lambda: not list(ledger.transfers(in_flight=True)), "the settlement")

    # The top-up would let either through, were its refusal forgotten.
    with suppress(errors.InsufficientFunds):
        ledger.post(legs("deposit:asha", "deposit:bala", 2_000_000), idempotency_key="too-much")
    with suppress(errors.InsufficientFunds):
        remit(ledger, 2_000_000, "too much")
    ledger.post(legs("cash", "deposit:asha", 5_000_000))
    ledger.hold(legs("deposit:asha", "deposit:bala", 3000), reference="rent", expires_at=None)

    play(ledger)


def unfinished_work(ledger):
    """The server has no workers, so each of these is left part of the way."""
    for name in ("seller:maya", "courier:dev"):
        ledger.open_account(name, "liability", "INR")

    def sell(reference, method="pm_ok", to="seller:maya", **options):
        return ledger.create_payment(
            10_000, "INR", to, method, fee=1000, reference=reference, **options
        )

    sell("to capture", capture="manual")
    sell("to cancel", capture="manual")
    ledger.refund_payment(sell("refunding", "pm_refund_pending").id, 4000)
    ledger.sandbox_incident(sell("disputed").id, "dispute_opened")
    sell("delivery", to="courier:dev")
    ledger.start_payout_run(
        "courier", "INR", clearing="payouts_in_transit", bank="bank:current", suspense="suspense"
    )
    remit(ledger, 6000, "pending")
    ledger.end_days(date(2025, 2, 2))


def record_writes(record):
    send = httpx.Client.send

    def send_and_record(client, request, **options):
        response = send(client, request, **options)
        if "Idempotency-Key" in request.headers:
            write = {
                "path": request.url.raw_path.decode(),
                "headers": {
                    name: request.headers[name] for name in ("Authorization", "Idempotency-Key")
                },
                "body": request.content.decode(),
                "status": response.status_code,
                "answer": response.json(),
            }
            print(json.dumps(write), file=record)
        return response

    httpx.Client.send = send_and_record


if __name__ == "__main__":
    chapter = {"history": history, "unfinished-work": unfinished_work}[sys.argv[1]]
    with Path(sys.argv[2]).open("a") as record, Client(timeout_s=150, deadline_s=150) as ledger:
        record_writes(record)
        chapter(ledger)
