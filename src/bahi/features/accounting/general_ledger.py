"""Makes and reads the daily exports for a general ledger. Each is made once, and never changes."""

from collections.abc import Sequence
from datetime import date, datetime
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import (
    Caller,
    require_every_account,
    require_role_everywhere,
    require_template,
)
from bahi.domain.errors import Code, Refusal, invalid, quoted, with_amounts
from bahi.domain.money import Amount
from bahi.features.accounting.gl_summaries import SQL, Coverage, GlLine, Reach, summarise
from bahi.ledger import Books, Page, Pager, Paging, periods
from bahi.ledger.read import chart
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import long_requests
from bahi.workflow.long_requests import InProgress, Run, Waiting

_LAST_NUMBER = 2**31 - 1


class GlTotal(Struct, frozen=True):
    """The figures to date are of this export and all before it, and equal the trial balance's."""

    currency: str
    lines: int
    postings: int
    debits: Amount
    credits: Amount
    debits_to_date: Amount
    credits_to_date: Amount


class GlExportHeading(Struct, frozen=True):
    """An export to the general ledger, without its lines."""

    number: int
    through: date
    created_at: datetime
    created_by: str
    chart_version: int
    totals: list[GlTotal]
    uncoded_accounts: Annotated[list[str], Meta(description="Up to 10 of those with no GL code")]


class GlExport(GlExportHeading, frozen=True):
    """An export to the general ledger."""

    lines: list[GlLine]


async def export_day(
    books: Books, caller: Caller, through: date, waiting: Waiting
) -> tuple[GlExport, bool] | InProgress:
    """Make the export of this day unless it exists. Return it, and whether it is new."""
    require_role_everywhere(caller, "service", "exporting to the general ledger")
    require_template(caller, None)
    is_new = False
    last = await _last(books)
    if not last or last["through"] < through:
        await periods.check_over(books, through)
        work = partial(_export, books, caller, through)
        outcome = await long_requests.answer(books, f"gl-export:{through}", work, bool, waiting)
        if isinstance(outcome, InProgress):
            return outcome
        is_new = outcome
    return await _announced(books, through), is_new


async def get_export(books: Books, caller: Caller, number: str) -> GlExport:
    """Return an export by its number."""
    require_every_account(caller, "reading an export")
    is_number = number.isascii() and number.isdigit() and len(number) < 10
    if rows := await _fetch(books, SQL["numbered"], number=int(number) if is_number else 0):
        return _export_of(rows[0])
    raise Refusal(Code.NOT_FOUND, f"there is no export {quoted(number)}")


async def list_exports(books: Books, caller: Caller, paging: Paging) -> Page[GlExportHeading]:
    """Return a page of the exports, newest first."""
    require_every_account(caller, "listing the exports")
    pager = Pager(books.id, paging, int, "gl exports")
    below = pager.place or _LAST_NUMBER
    rows = await _fetch(books, SQL["list"], below=below, limit=pager.rows_to_fetch)
    return pager.page([_heading_of(row) for row in rows], lambda export: export.number)


async def _export(books: Books, caller: Caller, through: date, run: Run) -> bool:
    """Make and announce a day's export. Return False if another caller was quicker."""
    while not (last := await _last(books)) or last["through"] < through:
        if await _add(books, caller, through, last, run):
            await _announced(books, through)
            return True
    return False


async def _last(books: Books) -> Row | None:
    return next(iter(await _fetch(books, SQL["list"], below=_LAST_NUMBER, limit=1)), None)


async def _announced(books: Books, through: date) -> GlExport:
    """Return a day's export, once the feed has it."""
    rows = await _fetch(books, SQL["of_day"], through=through)
    if not rows:
        [last] = await _fetch(books, SQL["list"], below=_LAST_NUMBER, limit=1)
        raise invalid(
            f"{through} has no export of its own, and export {last['number']} has come as far as "
            f"{last['through']}"
        )
    export = _export_of(rows[0])
    data = {"number": export.number, "through": str(through), "created_by": export.created_by}
    name = f"gl-export:{export.number}:{export.created_at.isoformat()}"
    await periods.announce_once(books, name, "gl_export.made", data)
    return export


async def _add(books: Books, caller: Caller, through: date, last: Row | None, run: Run) -> bool:
    codes = await chart.get_chart(books, None)
    summary = await summarise(books, codes, through, _coverage_of(last) if last else None, run)
    added = await write(
        books,
        SQL["add"],
        number=last["number"] + 1 if last else 1,
        through=through,
        by=caller.principal,
        chart_version=codes.version,
        reaches=_json(summary.coverage.reaches),
        totals=_json(_control_totals(summary.lines, _heading_of(last).totals if last else ())),
        uncoded=summary.uncoded,
        lines=_json(summary.lines),
    )
    return bool(added)


def _control_totals(lines: list[GlLine], earlier: Sequence[GlTotal]) -> list[GlTotal]:
    olds = {total.currency: total for total in earlier}
    totals = []
    for currency in sorted({line.currency for line in lines} | olds.keys()):
        own = [line for line in lines if line.currency == currency]
        debits, credits = sum(line.debits for line in own), sum(line.credits for line in own)
        if debits != credits:
            raise with_amounts(
                Code.CHECKS_FAILED,
                "the export would not balance, so run `bahi verify`: it has debits of {debits} "
                "and credits of {credits}",
                currency,
                debits=debits,
                credits=credits,
            )
        old = olds.get(currency) or GlTotal(currency, 0, 0, 0, 0, 0, 0)
        postings = sum(line.postings for line in own)
        to_date = (old.debits_to_date + debits, old.credits_to_date + credits)
        totals.append(GlTotal(currency, len(own), postings, debits, credits, *to_date))
    return totals


async def _fetch(books: Books, sql: str, **parameters: object) -> list[Row]:
    """Read once any standby has the rows. A failover must not lose an export that was seen."""
    if books.options.require_standby:
        return await write(books, sql, **parameters)
    return await fetch(books, sql, **parameters)


def _heading_of(row: Row) -> GlExportHeading:
    totals = msgspec.json.decode(row["totals"], type=list[GlTotal])
    fields = {**row, "totals": totals, "uncoded_accounts": row["uncoded"]}
    return msgspec.convert(fields, GlExportHeading)


def _export_of(row: Row) -> GlExport:
    lines = msgspec.json.decode(row["lines"], type=list[GlLine])
    return GlExport(**msgspec.structs.asdict(_heading_of(row)), lines=lines)


def _coverage_of(row: Row) -> Coverage:
    return Coverage(row["through"], msgspec.json.decode(row["reaches"], type=list[Reach]))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
