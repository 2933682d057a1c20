"""Settles the simulated provider's balance, and writes its reports and its bank's statements."""

import csv
import io
from datetime import date, datetime

from msgspec import Struct

from bahi.domain.errors import invalid
from bahi.domain.journal import address_of
from bahi.domain.money import Amount, format_amount
from bahi.features.payments.providers import sandbox_accounts
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.read import chart
from bahi.ledger.rows import LAST_ID, found, new_id, record_of
from bahi.sandbox.provider.api import SQL, transaction
from bahi.sandbox.statements import Line, camt053
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

_COLUMNS = (
    *("automatic_payout_id", "automatic_payout_effective_at_utc", "balance_transaction_id"),
    *("created_utc", "available_on_utc", "currency", "gross", "fee", "net", "reporting_category"),
    *("source_id", "payment_intent_id", "description"),
    *("payment_metadata[bahi_payment_id]", "refund_metadata[bahi_refund_id]"),
)


class Settlement(Struct, frozen=True):
    """A payment of the simulated provider's balance into the simulated bank."""

    id: str
    currency: str
    lines: int
    gross: Amount
    fee: Amount
    settled_at: datetime


async def settle(books: Books, currency: str) -> Settlement:
    """Have the provider pay its whole balance in a currency into the bank."""
    id = new_id("po_sandbox")
    async with transaction(books) as connection:
        await connection.execute(*queries.bind(SQL["lock"], name="settlement"))
        await connection.execute(*queries.bind(SQL["settle"], id=id, currency=currency))
    rows = await books.sandbox.query(SQL["settlements"], id=id, below=LAST_ID, limit=1)
    if not rows:
        raise invalid(f"the sandbox's provider owes nothing in {currency}")
    return record_of(rows[0], Settlement)


async def list_settlements(books: Books, paging: Paging) -> Page[Settlement]:
    """Return a page of the settlements, newest first."""
    pager = Pager(books.id, paging, str, "sandbox settlements")
    below = pager.place or LAST_ID
    rows = await books.sandbox.query(
        SQL["settlements"], id=None, below=below, limit=pager.rows_to_fetch
    )
    return pager.page(
        [record_of(row, Settlement) for row in rows], lambda settlement: settlement.id
    )


async def report(books: Books, id: str) -> bytes:
    """Return a settlement as Stripe's itemised payout reconciliation report."""
    rows = await books.sandbox.query(SQL["report"], id=id)
    currency = await chart.get_currency(books, found(rows, "settlement", id)["currency"])
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(_COLUMNS)
    for row in rows:
        settled, created = (
            f"{row[column]:%Y-%m-%d %H:%M:%S}" for column in ("settled_at", "created_at")
        )
        amounts = (row["gross"], row["fee"], row["gross"] - row["fee"])
        table.writerow(
            [
                *(id, settled, row["id"], created, settled, currency.code.lower()),
                *(format_amount(amount, currency.scale) for amount in amounts),
                *(row["category"], row["source_id"], row["intent_id"], "Sandbox: no real money"),
                *(row["payment_id"], row["refund_id"]),
            ]
        )
    return text.getvalue().encode()


async def bank_statement(books: Books, code: str, day: date | None) -> bytes:
    """Return the bank's statement for one day in the ledger's zone, as camt.053."""
    currency = await chart.get_currency(books, code)
    day = day or await books.today()
    rows = await books.sandbox.query(SQL["settlement_lines"], currency=code)
    rows += await books.bulk.query(SQL["payout_lines"], bank=sandbox_accounts.names(code).bank)
    lines = [
        Line(
            _booked_at(row).astimezone(books.zone).date(),
            row["reference"],
            row["amount"],
            row["text"],
        )
        for row in sorted(rows, key=_booked_at)
    ]
    return camt053(f"SANDBOX-{code}", currency, day, lines)


def _booked_at(line: Row) -> datetime:
    return line["at"] or address_of(line["entry_id"]).created_at
