"""The demo's reconciliation, and the open work that it leaves for the visitor."""

import tempfile
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from bahi.client import Client, errors
from bahi.client.events import Message
from bahi.demo.market import BANK, NEW_SHOP, RECEIVABLE, SHOPS, Staff, legs
from bahi.demo.outside import BankLine, CardLine, Outside
from bahi.demo.trade import Happening

_LAST_MONTHS_CHARGE = "charge_0417"
_SHORT_CHARGED = "phone_order_58"


def make_differences(staff: Staff, outside: Outside, days: list[date], zone: ZoneInfo) -> str:
    """Make the books differ from the bank's and the provider's records, to give some cases.

    Return the id of the dead letter that causes one of them.
    """
    outside.bank.append(BankLine(days[14], _LAST_MONTHS_CHARGE, "ACCOUNT MAINTENANCE", -59_000))
    outside.bank.append(BankLine(days[-4], "charge_0533", "BULK NEFT CHARGES", -23_600))

    noon = datetime.combine(days[-5], time(12), zone)
    short = Happening(noon, "order.paid", _SHORT_CHARGED, 429_900, SHOPS[7].id)
    staff.checkout.book_event(short.type, short.event()["data"], id=short.key, effective_at=noon)
    outside.cards.append(CardLine(noon, short.order, 419_900))

    price = 164_900
    early = Happening(noon + timedelta(days=1), "order.paid", "phone_order_59", price, NEW_SHOP.id)
    outside.cards.append(CardLine(early.at, early.order, price))
    message = Message("line 59", msgspec.json.encode(early.event()).decode())
    [unbooked] = staff.checkout.ingest("phone_orders.jsonl", [message]).unbooked
    return unbooked.dead_letter


def reconcile(finance: Client, outside: Outside, todays_report: str) -> None:
    """Set up the bank and the card provider as sources, send their files, and match them."""
    terms = {"due_days": 2, "owner": "finance"}
    finance.set_source("bank", "bank", BANK, **terms)
    finance.set_source(
        "cards", "provider", RECEIVABLE, bank="bank", template="cards.settled", **terms
    )
    _send(
        finance,
        {
            ("cards", "card-payouts.csv"): outside.card_report(),
            ("cards", "card-payout-today.csv"): todays_report,
            ("bank", "current-account.csv"): outside.bank_statement(),
        },
    )
    finance.reconcile()


def _send(finance: Client, files: Mapping[tuple[str, str], str]) -> None:
    sent = []
    with tempfile.TemporaryDirectory(prefix="bahi-files-") as folder:
        for (source, name), text in files.items():
            path = Path(folder, name)
            path.write_text(text)
            sent.append(finance.add_file(path, source))
    for file in sent:
        if error := finance.wait_for_file(file.id).error:
            raise errors.InvalidRequest(f"{file.name}: {error}")


def work_cases(finance: Client, zone: ZoneInfo) -> None:
    """Resolve one case and assign another, so that the visitor sees cases at each stage."""
    [charge] = finance.cases(reference=_LAST_MONTHS_CHARGE)
    finance.resolve_case(
        charge.id,
        "expense:bank_charges",
        "bank_charge",
        "The monthly fee for the current account",
        effective_at=datetime.combine(charge.day, time(18), zone),
    )
    [short] = finance.cases(reference=_SHORT_CHARGED)
    finance.assign_case(short.id, "support")
    finance.note_case(short.id, "Was a coupon for 100.00 given on the phone? Asked the shop.")


def propose_reversal(staff: Staff) -> str:
    """Leave a reversal waiting for approval, and return its proposal's id.

    Only reversals need approval, so that the visitor can post and pay without waiting.
    """
    goodwill = legs("expense:goodwill", SHOPS[3].account, 75_000)
    reason = "A parcel broke in our courier's hands"
    for _ in range(2):
        entry = staff.support.post(goodwill, kind="goodwill", reference="ticket_881", reason=reason)
    staff.finance.set_policy(["reversals"])
    try:
        staff.support.reverse(entry.id, "The credit was given twice", reason_code="duplicate")
    except errors.AwaitingApproval as waiting:
        return waiting.proposal_id
    raise AssertionError("the reversal did not wait for approval")
