"""Records what a network says of outward transfers, which may come twice, late or out of order.

A report only adds facts to a transfer, and its saga books them.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.errors import units
from bahi.features.banking.settings import Rail
from bahi.features.banking.transfers import gateway
from bahi.features.banking.transfers.gateway import SQL, Receipt
from bahi.features.banking.transfers.orders import RETURN_SUFFIX
from bahi.ledger import Books
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row

Status = Literal["accepted", "credited", "rejected", "not_received"]

_GROSS = "gross"  # The cycle of a payment that was settled by its status, which has no amount.


class StatusReport(Struct, frozen=True):
    """What the network has answered about one payment."""

    id: str
    status: Status
    reason: str | None = None


class SettledLine(Struct, frozen=True):
    """A payment that a settlement cycle took the money for, or gave back."""

    id: str
    amount: int
    returned: bool = False
    reason: str | None = None


class _Change(Struct, frozen=True):
    """The facts to add to a transfer, unless it has changed: see `record` in gateway.sql."""

    note: str
    outcome: str | None = None
    cycle: str | None = None
    return_cycle: str | None = None
    paid_amount: int | None = None
    reason: str | None = None
    accepted: bool = False
    resend: bool = False


Report = TypeVar("Report", StatusReport, SettledLine)


async def take_statuses(
    books: Books, caller: Caller, name: str, reports: Sequence[StatusReport]
) -> list[Receipt]:
    """Record the network's answers, and return a receipt for each."""
    rail = (await gateway.admit(books, caller, name)).rail(name)
    is_gateway = bool(await fetch(books, SQL["is_gateway"], rail=name, principal=caller.principal))

    def judge(row: Row, report: StatusReport) -> _Change | Receipt:
        if not is_gateway and _would_overrule_its_gateway(caller, row, report):
            detail = "a gateway has collected it, so only a gateway can say that it was rejected"
            return Receipt(report.id, "conflict", detail)
        return _judge_status(rail, row, report)

    async def keep(unmatched: list[StatusReport]) -> set[str]:
        # On a gross rail this is the settlement, and no line need follow.
        settled = {report.id for report in unmatched if rail.gross and report.status == "credited"}
        lines = [{"id": id} for id in settled]
        still_unknown = await _keep_early(books, name, _GROSS, lines) if lines else set()
        return still_unknown | ({report.id for report in unmatched} - settled)

    return await _record(books, name, reports, judge, keep)


async def take_settlement(
    books: Books, caller: Caller, name: str, cycle: str, lines: Sequence[SettledLine]
) -> list[Receipt]:
    """Record the lines of a settlement cycle, and return a receipt for each."""
    await gateway.admit(books, caller, name)
    keep = partial(_keep_early, books, name, cycle)
    return await _record(books, name, lines, partial(_judge_line, cycle), keep)


async def _keep_early(books: Books, rail: str, cycle: str, lines: Sequence[object]) -> set[str]:
    """Keep settlements of ids that no transfer has, and return those that still have none."""
    encoded = msgspec.json.encode(lines).decode()
    kept = await write(
        books, SQL["keep_early"], rail=rail, cycle=cycle, lines=encoded, suffix=RETURN_SUFFIX
    )
    return {id for [id] in kept}


def _would_overrule_its_gateway(caller: Caller, row: Row, report: StatusReport) -> bool:
    """Return True if this would refund a payer while another principal may be sending it."""
    is_with_another = row["collection"] and not row["collection"].startswith(f"{caller.principal} ")
    return bool(is_with_another) and report.status == "rejected" and not row["outcome"]


def _judge_status(rail: Rail, row: Row, report: StatusReport) -> _Change | Receipt:
    note = ": ".join(filter(None, [f"the network says {report.status}", report.reason]))
    match report.status, row["outcome"]:
        case ("credited", "rejected") | ("rejected", "credited"):
            return Receipt(report.id, "conflict", f"it was {row['outcome']}, and that stands")
        case "credited", None:
            return _Change(note, "credited", cycle=_GROSS if rail.gross else None)
        case "rejected", None:
            return _Change(note, "rejected", reason=report.reason)
        case "accepted", None if not row["accepted"]:
            return _Change(note, accepted=True)
        # Only as the answer to an enquiry: an older copy must not have it sent a third time.
        case "not_received", None if row["collected_as"] == "enquiry" and not row["accepted"]:
            return _Change(note, resend=True)
    return Receipt(report.id, "repeated")


def _judge_line(cycle: str, row: Row, line: SettledLine) -> _Change | Receipt:
    """Believe the first line's amount: after a restore, a key may have come with another."""
    known = row["paid_amount"] or row["amount"]
    was_stated = row["paid_amount"] or row["cycle"] not in (None, _GROSS)
    is_return_of_settled = line.returned and row["cycle"]  # Less may come back than went.
    if (was_stated or is_return_of_settled) and line.amount != known:
        detail = f"it was settled for {known} {units(row['currency'])}"
        return Receipt(line.id, "conflict", detail)
    settled = partial(_Change, outcome="credited", cycle=cycle, paid_amount=line.amount)
    if line.returned and not row["return_cycle"]:
        # What comes back must have gone, even if that report is still to come.
        note = ": ".join(filter(None, [f"it came back in {cycle}", line.reason]))
        return settled(note, return_cycle=cycle, reason=line.reason)
    if not row["cycle"] or line.amount != known:
        return settled(f"the network settled it in {cycle}")
    return Receipt(line.id, "repeated")


async def _record(
    books: Books,
    rail: str,
    reports: Sequence[Report],
    judge: Callable[[Row, Report], _Change | Receipt],
    set_aside: Callable[[list[Report]], Awaitable[set[str]]],
) -> list[Receipt]:
    """Store reports in rounds. Each changes a transfer once, if it is still as it was read.

    `set_aside` takes the reports that name no transfer, and returns the ids that still name none.
    """
    receipts: dict[int, Receipt] = {}
    while left := {index: report for index, report in enumerate(reports) if index not in receipts}:
        ids = [report.id for report in left.values()]
        rows = {row["id"]: row for row in await fetch(books, SQL["outward"], rail=rail, ids=ids)}
        unmatched = [report for report in left.values() if report.id not in rows]
        unknown = await set_aside(unmatched) if unmatched else set()
        changes: dict[str, dict[str, object]] = {}
        for place, report in left.items():
            if report.id in unknown:
                detail = f"nothing with this id has left by {rail}"
                receipts[place] = Receipt(report.id, "unknown", detail)
            elif (row := rows.get(report.id)) and report.id not in changes:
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
