"""What a network says of outward transfers. Any report may come twice, late or out of order.

A report only adds facts to a transfer, and its saga books them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from bahi.banking import gateway
from bahi.banking.gateway import SQL, Receipt
from bahi.banking.settings import Rail
from bahi.books import requests
from bahi.books.ledger import Books
from bahi.books.rows import fetch, write
from bahi.domain.access import Caller
from bahi.domain.errors import units
from bahi.storage.connections import Row

Status = Literal["accepted", "credited", "rejected", "not_received"]


class StatusReport(Struct, frozen=True):
    id: str
    status: Status
    reason: str | None = None


class SettledLine(Struct, frozen=True):
    id: str
    amount: int
    returned: bool = False
    reason: str | None = None


class _Change(Struct, frozen=True):
    """To a transfer that is still as it was read. See `record` in gateway.sql."""

    note: str
    outcome: str | None = None
    cycle: str | None = None
    return_cycle: str | None = None
    reason: str | None = None
    accepted: bool = False
    resend: bool = False


Report = TypeVar("Report", StatusReport, SettledLine)


async def take_statuses(
    books: Books, caller: Caller, name: str, reports: Sequence[StatusReport]
) -> list[Receipt]:
    rail = (await gateway.admit(books, caller, name)).rail(name)
    return await _record(books, name, reports, partial(_judge_status, rail))


async def take_settlement(
    books: Books, caller: Caller, name: str, cycle: str, lines: Sequence[SettledLine]
) -> list[Receipt]:
    await gateway.admit(books, caller, name)
    return await _record(books, name, lines, partial(_judge_line, cycle))


def _judge_status(rail: Rail, row: Row, report: StatusReport) -> _Change | Receipt:
    note = ": ".join(filter(None, [f"the network says {report.status}", report.reason]))
    match report.status, row["outcome"]:
        case ("credited", "rejected") | ("rejected", "credited"):
            return Receipt(report.id, "conflict", f"it was {row['outcome']}, and that stands")
        case "credited", None:
            return _Change(note, "credited", cycle="gross" if rail.gross else None)
        case "rejected", None:
            return _Change(note, "rejected", reason=report.reason)
        case "accepted", None if not row["accepted"]:
            return _Change(note, accepted=True)
        # Only as the answer to an enquiry: an older copy must not have it sent a third time.
        case "not_received", None if row["collected_as"] == "enquiry" and not row["accepted"]:
            return _Change(note, resend=True)
    return Receipt(report.id, "repeated")


def _judge_line(cycle: str, row: Row, line: SettledLine) -> _Change | Receipt:
    if line.amount != row["amount"]:
        detail = f"its amount is {row['amount']} {units(row['currency'])}"
        return Receipt(line.id, "conflict", detail)
    if line.returned and not row["return_cycle"]:
        # What comes back must have gone, even if that report is still to come.
        note = ": ".join(filter(None, [f"it came back in {cycle}", line.reason]))
        return _Change(note, "credited", cycle=cycle, return_cycle=cycle, reason=line.reason)
    if not line.returned and not row["cycle"]:
        return _Change(f"the network settled it in {cycle}", "credited", cycle=cycle)
    return Receipt(line.id, "repeated")


async def _record(
    books: Books,
    rail: str,
    reports: Sequence[Report],
    judge: Callable[[Row, Report], _Change | Receipt],
) -> list[Receipt]:
    """In rounds, each of which changes a transfer once, and only if it is still as it was read."""
    receipts: dict[int, Receipt] = {}
    with requests.unknown_if_cut_short("some of the report may have been recorded"):
        while left := {n: it for n, it in enumerate(reports) if n not in receipts}:
            ids = [it.id for it in left.values()]
            rows = {it["id"]: it for it in await fetch(books, SQL["outward"], rail=rail, ids=ids)}
            changes: dict[str, dict[str, object]] = {}
            for place, report in left.items():
                if not (row := rows.get(report.id)):
                    detail = f"nothing with this id has left by {rail}"
                    receipts[place] = Receipt(report.id, "unknown", detail)
                elif report.id not in changes:
                    if isinstance(verdict := judge(row, report), Receipt):
                        receipts[place] = verdict
                    else:
                        known = {"id": report.id, "turn": row["turn"], "place": place}
                        changes[report.id] = msgspec.structs.asdict(verdict) | known
            encoded = msgspec.json.encode([*changes.values()]).decode()
            # Even with no change: "repeated" must not rest on a row that a standby lacks.
            for id, place in await write(books, SQL["record"], changes=encoded):
                receipts[place] = Receipt(id, "recorded")
    return [receipts[place] for place in range(len(reports))]
