"""A user's program, written for a release's own client, which prints what it saw as JSON."""

import json

from bahi.client import Client, Leg, errors
from bahi.client.transfers import Order
from bahi.demo.waiting import wait_until

LISTS = """
    accounts api_keys cases closes currencies dead_letters ends_of_day entries events files
    fx_positions payment_refunds payments payout_runs proposals providers rails refusals
    sandbox_settlements seals shards sources standings totals transfers
"""


def legs(debit, credit, amount):
    return [Leg(debit, amount, "INR"), Leg(credit, -amount, "INR")]


def use_the_ledger(ledger):
    wallet = ledger.open_account("wallet:zoya", "liability", "INR", no_overdraft=True).name
    top_up = ledger.post(legs("cash", wallet, 1000))
    ledger.refund(top_up.id, amount=100)
    ledger.capture(ledger.hold(legs(wallet, "fee_income", 300)).id, amount=200)
    ledger.dry_run().post(legs(wallet, "cash", 700))
    try:
        ledger.post(legs(wallet, "cash", 701))
    except errors.InsufficientFunds:
        return [line.balance for line in ledger.statement(wallet).lines]


def sell_and_pay_out(ledger):
    seller = ledger.open_account("artist:ira", "liability", "INR").name
    payment = ledger.create_payment(10_000, "INR", seller, "pm_ok", fee=1000, capture="manual")
    wait_until(lambda: ledger.payment(payment.id).state == "authorized", "the authorisation")
    ledger.capture_payment(payment.id)
    wait_until(lambda: ledger.payment(payment.id).state == "captured", "the capture")
    refund = ledger.refund_payment(payment.id, 5000)
    wait_until(lambda: ledger.payment_refund(refund.id).state == "succeeded", "the refund")

    run = ledger.start_payout_run(
        "artist", "INR", clearing="payouts_in_transit", bank="bank:current", suspense="suspense"
    )
    ledger.confirm_payout_run(run.id, ledger.wait_for_payout_run(run.id).total)
    wait_until(lambda: ledger.payout_run(run.id).state == "cleared", "the payout run")
    return [payout.amount for payout in ledger.payouts(run.id)]


def send_money(ledger):
    customer = ledger.open_account("deposit:chitra", "liability", "INR").name
    ledger.post(legs("cash", customer, 10_000))
    transfer = ledger.send_transfer(Order(customer, "50100", 2000, "INR", "imps", "HDFC0000001"))
    wait_until(lambda: ledger.transfer(transfer.id).state == "completed", "the transfer")
    return ledger.balance(customer).posted


if __name__ == "__main__":
    with Client(timeout_s=150, deadline_s=150) as ledger:
        seen = {
            "wallet": use_the_ledger(ledger),
            "payouts": sell_and_pay_out(ledger),
            "deposit": send_money(ledger),
            "rows": {name: len(list(getattr(ledger, name)())) for name in LISTS.split()},
        }
    print(json.dumps(seen))
