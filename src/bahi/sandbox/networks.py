"""The sandbox's payment networks, with their gateway. The number that is paid chooses the fault.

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
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests

SQL = queries.load(__file__, "sandbox")

_FAULTS = ("rejected", "returned", "unanswered", "lost")
_GATEWAY = Caller("sandbox", "service")
_AT_ONCE = 1000
_CARRYING = asyncio.Lock()  # Or an enquiry could overtake its payment.
_CAUGHT_UP: set[tuple[bytes, str]] = set()  # The ledgers and rails that this process has retold.


class SandboxCycle(Struct, frozen=True):
    id: str
    rail: str
    paid: int
    returned: int


async def play(books: Books) -> None:
    """A job."""
    for name, rail in (await settings.get(books)).rails.items():
        if await fetch(books, SQL["is_due"], rail=name):
            async with _CARRYING:
                await _carry(books, name, rail)
        await _tell(books, name)


async def run_cycle(books: Books, name: str) -> SandboxCycle:
    """Close the batch that is filling, settle all that is credited, and send back what returns."""
    async with _CARRYING:
        await _carry(books, name, (await settings.get(books)).rail(name), early=True)
    id = new_id("cycle")
    rows = await _at_network(books, SQL["cycle"], rail=name, cycle=id)
    await _tell(books, name)
    paid, returned = (sum(row[it] == id for row in rows) for it in ("cycle", "return_cycle"))
    return SandboxCycle(id, name, paid, returned)


async def send_in(books: Books, name: str, payee: str, amount: int) -> Receipt:
    (await settings.get(books)).rail(name)
    payment = Inward(new_id("utr"), "50100012345678", payee, amount, "SBOX0000001", "Sandbox")
    inward = msgspec.json.encode(payment).decode()
    await _at_network(books, SQL["send_in"], rail=name, id=payment.id, amount=amount, inward=inward)
    [receipt] = await gateway.receive(books, _GATEWAY, name, [payment])
    return receipt


async def see_booked(books: Books, fraud_check: FraudCheck, name: str) -> None:
    """So that someone who steers the sandbox by hand finds its doings in the balances."""
    saga = transfer_steps.saga(fraud_check)
    for _ in range(2):  # A return is made in the first round.
        at_work = await fetch(books, SQL["at_work"], rail=name)
        await asyncio.gather(*(requests.drive(books, saga, id) for [id] in at_work))


async def statement(books: Books, name: str, day: date | None) -> bytes:
    """Of the bank's settlement account at the network."""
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
    return await books.sandbox.fetch(*queries.bind(sql, **parameters))


async def _carry(books: Books, name: str, rail: Rail, *, early: bool = False) -> None:
    due = await gateway.collect(books, _GATEWAY, name, new_id("collection"), _AT_ONCE, early=early)
    await _at_network(
        books,
        SQL["receive"],
        rail=name,
        ids=[it.id for it in due.payments],
        amounts=[str(it.amount) for it in due.payments],
        fates=[_fate(it) for it in due.payments],
        cycles=[it.batch or ("gross" if rail.gross else None) for it in due.payments],
    )
    answered = [it.id for it in due.payments if _fate(it) not in ("unanswered", "lost")]
    ids = answered + [it.id for it in due.enquiries]
    received = await _at_network(books, SQL["received"], rail=name, ids=ids)
    known = {row["id"]: row for row in received}
    reports = [_status(id, known.get(id)) for id in ids]
    stale = [StatusReport(it.id, "accepted") for it in reports if it.status == "credited"]
    await network_reports.take_statuses(books, _GATEWAY, name, reports + stale + reports)


def _fate(payment: RailPayment) -> str:
    return payment.payee if payment.payee in _FAULTS else "credited"


def _status(id: str, row: Row | None) -> StatusReport:
    if row and row["fate"] == "rejected":
        return StatusReport(id, "rejected", "there is no such account")
    status: Status = "credited" if row else "not_received"
    return StatusReport(id, status)


async def _tell(books: Books, name: str) -> None:
    if (books.id, name) not in _CAUGHT_UP:
        await _at_network(books, SQL["tell_again"], rail=name)
        _CAUGHT_UP.add((books.id, name))
    rows = await _at_network(books, SQL["news"], rail=name, limit=_AT_ONCE)
    if not rows:
        return
    rejections = [_status(row["id"], row) for row in rows if row["fate"] == "rejected"]
    await network_reports.take_statuses(books, _GATEWAY, name, rejections)
    for column in ("return_cycle", "cycle"):
        settled = sorted((it[column], it["id"], it["amount"]) for it in rows if it[column])
        reason = "the account is closed" if column == "return_cycle" else None
        for cycle, found in groupby(settled, lambda it: it[0]):
            lines = [SettledLine(id, amount, bool(reason), reason) for _, id, amount in found]
            await network_reports.take_settlement(books, _GATEWAY, name, cycle, lines * 2)
    # After the settlements, so that a payment which went back before a restore is not credited.
    inward = [msgspec.json.decode(it["inward"], type=Inward) for it in rows if it["inward"]]
    await gateway.receive(books, _GATEWAY, name, inward * 2)
    told = {"ids": [it["id"] for it in rows], "counts": [it["to_tell"] for it in rows]}
    await _at_network(books, SQL["told"], rail=name, **told)
