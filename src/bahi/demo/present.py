"""Today's business, which goes through the sandbox's provider and a real payout run."""

from random import Random
from zoneinfo import ZoneInfo

from bahi.client import Client
from bahi.client.payments import Payment
from bahi.demo.market import BANK, SHOPS, Shop, Staff
from bahi.demo.outside import BankLine, Outside
from bahi.demo.waiting import wait_until


def pay_shops(finance: Client, outside: Outside, zone: ZoneInfo) -> None:
    """Pay the shops in a payout run, and have one shop's bank send its money back."""
    run = finance.start_payout_run(
        "shop",
        "INR",
        minimum=100_000,
        clearing="payouts_in_transit",
        bank=BANK,
        suspense="suspense",
    )
    run = finance.wait_for_payout_run(run.id)
    finance.confirm_payout_run(run.id, run.total)
    wait_until(lambda: finance.payout_run(run.id).state == "cleared", "the payout run to clear")
    bounced = min(finance.payouts(run.id, state="paid"), key=lambda payout: payout.amount)
    finance.return_payout(bounced.id, "The shop has changed its bank")

    day = run.created_at.astimezone(zone).date()
    outside.bank.append(BankLine(day, run.id, "NEFT BULK PAYOUT", -run.total))
    outside.bank.append(BankLine(day, bounced.id, "NEFT RETURN ACCOUNT CLOSED", bounced.amount))


def take_payments(staff: Staff, outside: Outside, zone: ZoneInfo) -> str:
    """Take today's card payments, and return the provider's report of those that it paid out."""
    checkout, chance = staff.checkout, Random(0)
    orders = (f"order_{number}" for number in range(20_001, 20_100))

    def charge(shop: Shop, method: str = "pm_ok", *, on_shipping: bool = False) -> Payment:
        price = shop.price(chance)
        payment = checkout.create_payment(
            price,
            "INR",
            shop.account,
            method,
            fee=price // 10,
            capture="manual" if on_shipping else "automatic",
            reference=next(orders),
        )
        wait_until(
            lambda: checkout.payment(payment.id).state not in ("created", "unknown"),
            "the provider to answer",
        )
        return payment

    payments = [charge(shop) for shop in SHOPS]
    charge(SHOPS[7], "pm_declined")
    charge(SHOPS[3], "pm_lost_reply")
    refund = checkout.refund_payment(payments[1].id, payments[1].amount // 2)
    wait_until(lambda: checkout.payment_refund(refund.id).state == "succeeded", "the refund")

    settlement = checkout.settle_sandbox("INR")
    day, net = settlement.settled_at.astimezone(zone).date(), settlement.gross - settlement.fee
    outside.bank.append(BankLine(day, settlement.id, "NEFT CARD SETTLEMENT", net))

    # These come too late for that settlement.
    charge(SHOPS[0])
    charge(SHOPS[4])
    charge(SHOPS[7])
    charge(SHOPS[5], on_shipping=True)
    charge(SHOPS[2], on_shipping=True)
    return checkout.sandbox_report(settlement.id)
