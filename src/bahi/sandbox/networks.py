"""Simulates payment networks and their gateway. The number that is paid chooses the fault.

They keep books of their own, and tell the ledger everything twice, the later news first. When a
server starts, the gateway reports all that it has ever heard, as a real one must after a restore.
"""

import asyncio
from datetime import date
from itertools import groupby

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.features.banking import settings
from bahi.features.banking.settings import Rail
from bahi.features.banking.transfers import gateway, network_reports, transfer_steps
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.banking.transfers.gateway import Inward, RailPayment, Receipt
from bahi.features.banking.transfers.network_reports import SettledLine, Status, StatusReport
from bahi.ledger import Books
from bahi.ledger.read import chart
from bahi.ledger.rows import fetch, new_id
from bahi.sandbox.statements import Line, camt053
from bahi.storage.locks import ServerLock
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests

SQL = queries.load(__file__, "sandbox")

_FAULTS = ("rejected", "returned", "unanswered", "lost")
_GATEWAY = Caller("sandbox", "service")
_AT_ONCE = 1000
_DELIVERING = ServerLock("delivering")  # It keeps an enquiry from overtaking its payment.
_CAUGHT_UP: set[tuple[bytes, str]] = set()  # The ledgers and rails that were told everything.


class SandboxCycle(Struct, frozen=True):
    """A settlement cycle of a simulated network, and how many payments it paid and returned."""

    id: str
    rail: str
    paid: int
    returned: int


async def run_networks(books: Books) -> None:
    """Deliver each rail's due payments to its network, and report the network's news."""
    for name, rail in (await settings.get(books)).rails.items():
        if await fetch(books, SQL["is_due"], rail=name):
            async with _DELIVERING:
                await _deliver(books, name, rail)
        await _report_news(books, name)


async def run_cycle(books: Books, name: str) -> SandboxCycle:
    """Close the batch that is filling, settle all that is credited, and send back what returns."""
    async with _DELIVERING:
        await _deliver(books, name, (await settings.get(books)).rail(name), early=True)
    id = new_id("cycle")
    rows = await _at_network(books, SQL["cycle"], rail=name, cycle=id)
    await _report_news(books, name)
    paid, returned = (
        sum(row[column] == id for row in rows) for column in ("cycle", "return_cycle")
    )
    return SandboxCycle(id, name, paid, returned)


async def send_in(books: Books, name: str, payee: str, amount: int) -> Receipt:
    """Have another bank pay an account, and return the ledger's receipt."""
    (await settings.get(books)).rail(name)
    payment = Inward(new_id("utr"), "50100012345678", payee, amount, "SBOX0000001", "Sandbox")
    inward = msgspec.json.encode(payment).decode()
    await _at_network(books, SQL["send_in"], rail=name, id=payment.id, amount=amount, inward=inward)
    [receipt] = await gateway.receive(books, _GATEWAY, name, [payment])
    return receipt


async def wait_until_booked(books: Books, fraud_check: FraudCheck, name: str) -> None:
    """Drive a rail's due transfers, so that whoever steers the sandbox sees the new balances."""
    saga = transfer_steps.saga(fraud_check)
    for _ in range(2):  # A return is made in the first round.
        at_work = await fetch(books, SQL["at_work"], rail=name)
        await asyncio.gather(*(requests.drive(books, saga, id) for [id] in at_work))


async def statement(books: Books, name: str, day: date | None) -> bytes:
    """Return a day's statement of the bank's settlement account at a network."""
    rail = (await settings.get(books)).rail(name)
    lines = [
        Line(at.astimezone(books.zone).date(), id, amount, what, f"{id}-{what}")
        for at, id, amount, what in await _at_network(books, SQL["lines"], rail=name)
    ]
    currency = await chart.get_currency(books, rail.currency)
    [[now]] = await _at_network(books, SQL["now"])
    return camt053(f"SANDBOX-{name}", currency, day or now.astimezone(books.zone).date(), lines)


async def _at_network(books: Books, sql: str, **parameters: object) -> list[Row]:
    """Run a statement on the network's own books, which a restore of the ledger leaves alone."""
    return await books.sandbox.query(sql, **parameters)


async def _deliver(books: Books, name: str, rail: Rail, *, early: bool = False) -> None:
    due = await gateway.collect(books, _GATEWAY, name, new_id("collection"), _AT_ONCE, early=early)
    await _at_network(
        books,
        SQL["receive"],
        rail=name,
        ids=[payment.id for payment in due.payments],
        amounts=[str(payment.amount) for payment in due.payments],
        fates=[_fate(payment) for payment in due.payments],
        cycles=[payment.batch or ("gross" if rail.gross else None) for payment in due.payments],
    )
    answered = [
        payment.id for payment in due.payments if _fate(payment) not in ("unanswered", "lost")
    ]
    ids = answered + [enquiry.id for enquiry in due.enquiries]
    received = await _at_network(books, SQL["received"], rail=name, ids=ids)
    known = {row["id"]: row for row in received}
    reports = [_status(id, known.get(id)) for id in ids]
    stale = [
        StatusReport(report.id, "accepted") for report in reports if report.status == "credited"
    ]
    await network_reports.take_statuses(books, _GATEWAY, name, reports + stale + reports)


def _fate(payment: RailPayment) -> str:
    return payment.payee if payment.payee in _FAULTS else "credited"


def _status(id: str, row: Row | None) -> StatusReport:
    if row and row["fate"] == "rejected":
        return StatusReport(id, "rejected", "there is no such account")
    status: Status = "credited" if row else "not_received"
    return StatusReport(id, status)


async def _report_news(books: Books, name: str) -> None:
    if (books.id, name) not in _CAUGHT_UP:
        await _at_network(books, SQL["tell_again"], rail=name)
        _CAUGHT_UP.add((books.id, name))
    rows = await _at_network(books, SQL["news"], rail=name, limit=_AT_ONCE)
    if not rows:
        return
    rejections = [_status(row["id"], row) for row in rows if row["fate"] == "rejected"]
    await network_reports.take_statuses(books, _GATEWAY, name, rejections)
    for column in ("return_cycle", "cycle"):
        settled = sorted((row[column], row["id"], row["amount"]) for row in rows if row[column])
        reason = "the account is closed" if column == "return_cycle" else None
        for cycle, found in groupby(settled, lambda line: line[0]):
            lines = [SettledLine(id, amount, bool(reason), reason) for _, id, amount in found]
            await network_reports.take_settlement(books, _GATEWAY, name, cycle, lines * 2)
    # After the settlements, so that a payment which went back before a restore is not credited.
    inward = [msgspec.json.decode(row["inward"], type=Inward) for row in rows if row["inward"]]
    await gateway.receive(books, _GATEWAY, name, inward * 2)
    told = {"ids": [row["id"] for row in rows], "counts": [row["to_tell"] for row in rows]}
    await _at_network(books, SQL["told"], rail=name, **told)
