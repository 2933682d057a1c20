"""Streams statements and the trial balance as CSV, with amounts in their currency's decimals."""

import csv
import io
import re
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing

from bahi.api.routing import Call, Document
from bahi.domain.money import Currency, format_amount
from bahi.ledger import MAX_PAGE_ROWS, Paging
from bahi.ledger.read import chart, reports, statements

CSV = "text/csv"

_SPOOL_CHUNK_BYTES = 2**18

_Read = Callable[[Paging], Awaitable[statements.Statement]]

_STATEMENT_COLUMNS = (
    *("effective_at", "created_at", "entry_id", "type", "kind", "reference"),
    *("currency", "debit", "credit", "balance", "metadata"),
)
_TRIAL_COLUMNS = ("prefix", "type", "currency", "normal", "opening", "debits", "credits", "closing")

# Where a cell can start: some spreadsheets split at semicolons or tabs, whatever the quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def inert(text: str | None) -> str:
    """Return users' text with an apostrophe wherever a spreadsheet could read a formula."""
    return _FORMULA.sub(r"\1'", text) if text else ""


def statement_csv(call: Call, name: str, read: _Read, *, newest_first: bool = False) -> Document:
    """Return every page of an account's statement as one CSV file."""
    filename = f"statement-{name.replace(':', '-')}.csv"
    return Document(CSV, _statement_chunks(call, read, newest_first), filename)


def trial_balance_csv(call: Call, query: reports.TrialQuery) -> Document:
    """Return the whole trial balance as a CSV file."""
    return Document(CSV, _spooled(_trial_chunks(call, query)), "trial-balance.csv")


async def _statement_chunks(call: Call, read: _Read, newest_first: bool) -> AsyncGenerator[bytes]:
    page = await read(Paging(MAX_PAGE_ROWS))
    currency = await chart.get_currency(call.books, page.account.terms.currency)

    def balance_row(label: str, balance: int) -> list[str]:
        shown = format_amount(balance, currency.scale)
        return ["", "", "", label, "", "", currency.code, "", "", shown, ""]

    def line_row(line: statements.StatementLine) -> list[str]:
        size = format_amount(abs(line.amount), currency.scale)
        return [
            line.effective_at.astimezone(call.books.zone).isoformat(),
            line.created_at.astimezone(call.books.zone).isoformat(),
            line.entry_id,
            line.type,
            inert(line.kind),
            inert(line.reference),
            currency.code,
            size if line.amount > 0 else "",
            size if line.amount < 0 else "",
            format_amount(line.balance, currency.scale),
            inert(line.metadata),
        ]

    opening = balance_row("opening balance", page.opening)
    closing = balance_row("closing balance", page.closing)
    yield encoded([_STATEMENT_COLUMNS, closing if newest_first else opening])
    yield encoded(map(line_row, page.lines.data))
    while page.lines.next:
        page = await read(Paging(MAX_PAGE_ROWS, page.lines.next))
        yield encoded(map(line_row, page.lines.data))
    yield encoded([opening if newest_first else closing])


async def _trial_chunks(call: Call, query: reports.TrialQuery) -> AsyncGenerator[bytes]:
    currencies: dict[str, Currency] = {}
    table: list[Sequence[str]] = [_TRIAL_COLUMNS]
    async with aclosing(reports.stream_trial_balance(call.books, call.caller, query)) as chunks:
        async for rows in chunks:
            for row in rows:
                if row.currency not in currencies:
                    currencies = await chart.all_currencies(call.books)
                scale = currencies[row.currency].scale
                amounts = (row.opening, row.debits, row.credits, row.closing)
                labels = [inert(row.prefix), row.type or "total", row.currency, row.normal]
                table.append(labels + [format_amount(amount, scale) for amount in amounts])
            yield encoded(table)
            table = []


async def _spooled(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Make the whole document first, so that a slow reader holds no connection to the database."""
    with tempfile.SpooledTemporaryFile(_SPOOL_CHUNK_BYTES) as spool:
        async with aclosing(chunks):
            async for chunk in chunks:
                spool.write(chunk)
        spool.seek(0)
        while chunk := spool.read(_SPOOL_CHUNK_BYTES):
            yield chunk


def encoded(rows: Iterable[Sequence[object]]) -> bytes:
    """Return rows as CSV in UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
