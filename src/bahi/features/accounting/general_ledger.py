"""The daily exports for a general ledger. Each is made once, and then never changes."""

from collections.abc import Sequence
from datetime import date, datetime

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account, require_role, require_template
from bahi.domain.errors import Code, Refusal, invalid, quoted, with_amounts
from bahi.features.accounting.gl_postings import SQL
from bahi.features.accounting.gl_summaries import Coverage, Line, Reach, summarise
from bahi.ledger import Books, Page, Pager, Paging, periods
from bahi.ledger.read import chart
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row

_LAST_NUMBER = 2**31 - 1


class ControlTotal(Struct, frozen=True):
    currency: str
    lines: int = 0
    postings: int = 0
    debits: int = 0
    credits: int = 0
    debits_to_date: int = 0  # Of this export and all before it.
    credits_to_date: int = 0


class Export(Struct, frozen=True):
    number: int
    coverage: Coverage
    created_at: datetime
    created_by: str
    chart_version: int
    totals: list[ControlTotal]
    uncoded: list[str]
    lines: list[Line]  # Empty in a list of exports.


async def export_day(books: Books, caller: Caller, through: date) -> tuple[Export, bool]:
    """The export of this day, and whether it is new."""
    require_role(caller, "service", "exporting to the general ledger")
    require_every_account(caller, "exporting to the general ledger")
    require_template(caller, None)
    is_new = False
    while True:
        last = next(iter(await _newest(books, _LAST_NUMBER, 1)), None)
        if last and through <= last.coverage.through:
            break
        is_new = await _add(books, caller, through, last)  # Unless another caller was quicker.
    rows = await _fetch(books, SQL["of_day"], through=through)
    if not rows:
        raise invalid(
            f"{through} has no export of its own, and export {last.number} has come as far as "
            f"{last.coverage.through}"
        )
    export = _export_of(rows[0])
    data = {"number": export.number, "through": str(through), "created_by": export.created_by}
    name = f"gl-export:{export.number}:{export.created_at.isoformat()}"
    await periods.announce_once(books, name, "gl_export.made", data)
    return export, is_new


async def get_export(books: Books, caller: Caller, number: str) -> Export:
    require_every_account(caller, "reading an export")
    is_number = number.isascii() and number.isdigit() and len(number) < 10
    if rows := await _fetch(books, SQL["numbered"], number=int(number) if is_number else 0):
        return _export_of(rows[0])
    raise Refusal(Code.NOT_FOUND, f"there is no export {quoted(number)}")


async def list_exports(books: Books, caller: Caller, paging: Paging) -> Page[Export]:
    """Newest first."""
    require_every_account(caller, "listing the exports")
    pager = Pager(books.id, paging, int, "gl exports")
    found = await _newest(books, pager.place or _LAST_NUMBER, pager.rows_to_fetch)
    return pager.page(found, lambda export: export.number)


async def _add(books: Books, caller: Caller, through: date, last: Export | None) -> bool:
    await periods.check_over(books, through)
    codes = await chart.get_chart(books, None)
    summary = await summarise(books, codes, through, last.coverage if last else None)
    added = await write(
        books,
        SQL["add"],
        number=last.number + 1 if last else 1,
        through=through,
        by=caller.principal,
        chart_version=codes.version,
        reaches=_json(summary.coverage.reaches),
        totals=_json(_control_totals(summary.lines, last.totals if last else ())),
        uncoded=summary.uncoded,
        lines=_json(summary.lines),
    )
    return bool(added)


def _control_totals(lines: list[Line], earlier: Sequence[ControlTotal]) -> list[ControlTotal]:
    olds = {total.currency: total for total in earlier}
    totals = []
    for currency in sorted({line.currency for line in lines} | olds.keys()):
        own = [line for line in lines if line.currency == currency]
        debits, credits = sum(it.debits for it in own), sum(it.credits for it in own)
        if debits != credits:
            raise with_amounts(
                Code.CHECKS_FAILED,
                "the export would not balance, so run `bahi verify`: it has debits of {debits} "
                "and credits of {credits}",
                currency,
                debits=debits,
                credits=credits,
            )
        old = olds.get(currency) or ControlTotal(currency)
        postings = sum(it.postings for it in own)
        to_date = (old.debits_to_date + debits, old.credits_to_date + credits)
        totals.append(ControlTotal(currency, len(own), postings, debits, credits, *to_date))
    return totals


async def _newest(books: Books, below: int, limit: int) -> list[Export]:
    rows = await _fetch(books, SQL["list"], below=below, limit=limit)
    return [_export_of(row) for row in rows]


async def _fetch(books: Books, sql: str, **parameters: object) -> list[Row]:
    """No one may see an export that a failover could lose: its number would be given again."""
    if books.options.require_standby:
        return await write(books, sql, **parameters)
    return await fetch(books, sql, **parameters)


def _export_of(row: Row) -> Export:
    return Export(
        number=row["number"],
        coverage=Coverage(row["through"], msgspec.json.decode(row["reaches"], type=list[Reach])),
        created_at=row["created_at"],
        created_by=row["created_by"],
        chart_version=row["chart_version"],
        totals=msgspec.json.decode(row["totals"], type=list[ControlTotal]),
        uncoded=row["uncoded"],
        lines=msgspec.json.decode(row.get("lines", "[]"), type=list[Line]),
    )


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
