"""The sandbox's settlements, their reports as Stripe writes them, and its bank's statements."""

import csv
import io
from datetime import UTC, date, datetime
from xml.etree import ElementTree

from msgspec import Struct

from bahi.books import chart
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.errors import invalid
from bahi.domain.journal import address_of
from bahi.domain.money import Amount, Currency, format_amount
from bahi.payments.records import LAST_ID, found, new_id, record_of
from bahi.payments.sandbox import accounts
from bahi.payments.sandbox.api import SQL, transaction
from bahi.storage import queries
from bahi.storage.connections import Row

_CAMT = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"
_COLUMNS = (
    *("automatic_payout_id", "automatic_payout_effective_at_utc", "balance_transaction_id"),
    *("created_utc", "available_on_utc", "currency", "gross", "fee", "net", "reporting_category"),
    *("source_id", "payment_intent_id", "description"),
    *("payment_metadata[bahi_payment_id]", "refund_metadata[bahi_refund_id]"),
)


class Settlement(Struct, frozen=True):
    id: str
    currency: str
    lines: int
    gross: Amount
    fee: Amount
    settled_at: datetime


async def settle(books: Books, currency: str) -> Settlement:
    """The provider pays its whole balance in that currency into the bank."""
    id = new_id("po_sandbox")
    async with transaction(books) as connection:
        await connection.execute(*queries.bind(SQL["lock"], name="settlement"))
        await connection.execute(*queries.bind(SQL["settle"], id=id, currency=currency))
    rows = await _fetch(books, "settlements", id=id, below=LAST_ID, limit=1)
    if not rows:
        raise invalid(f"the sandbox's provider owes nothing in {currency}")
    return record_of(rows[0], Settlement)


async def list_settlements(books: Books, paging: Paging) -> Page[Settlement]:
    pager = Pager(books.id, paging, str, "sandbox settlements")
    below = pager.place or LAST_ID
    rows = await _fetch(books, "settlements", id=None, below=below, limit=pager.rows_to_fetch)
    return pager.page([record_of(row, Settlement) for row in rows], lambda it: it.id)


async def report(books: Books, id: str) -> bytes:
    """Stripe's itemised payout reconciliation report."""
    rows = await _fetch(books, "report", id=id)
    currency = await chart.get_currency(books, found(rows, "settlement", id)["currency"])
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(_COLUMNS)
    for row in rows:
        settled, created = (f"{row[it]:%Y-%m-%d %H:%M:%S}" for it in ("settled_at", "created_at"))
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
    """camt.053, for one day in the ledger's zone."""
    currency, day = await chart.get_currency(books, code), day or datetime.now(books.zone).date()
    rows = await _fetch(books, "bank_lines", currency=code, bank=accounts.names(code).bank)
    dated = [
        (_booked_at(it).astimezone(books.zone).date(), it) for it in sorted(rows, key=_booked_at)
    ]
    opening = sum(row["amount"] for on, row in dated if on < day)
    lines = [(row["reference"], row["amount"], row["text"]) for on, row in dated if on == day]

    document = ElementTree.Element("Document", xmlns=_CAMT)
    id, now = f"SANDBOX-{code}-{day}", datetime.now(UTC).isoformat(timespec="seconds")
    message = _add(document, "BkToCstmrStmt")
    _add(message, "GrpHdr", MsgId=id, CreDtTm=now)
    statement = _add(message, "Stmt", Id=id, CreDtTm=now)
    account = _add(statement, "Acct")
    _add(account, "Id/Othr", Id=f"SANDBOX-{code}")
    _add(account, "Ccy").text = code
    for kind, amount in {"OPBD": opening, "CLBD": opening + sum(it[1] for it in lines)}.items():
        balance = _add(statement, "Bal")
        _add(balance, "Tp/CdOrPrtry", Cd=kind)
        _add_amount(balance, amount, currency)
        _add(balance, "Dt", Dt=str(day))
    for reference, amount, text in lines:
        line = _add(statement, "Ntry")
        _add_amount(line, amount, currency)
        _add(line, "Sts").text = "BOOK"
        _add(line, "BookgDt", Dt=str(day))
        _add(line, "AcctSvcrRef").text = reference
        _add(line, "BkTxCd/Prtry", Cd="NTRF")
        _add(line, "NtryDtls/TxDtls/Refs", EndToEndId=reference)
        _add(line, "AddtlNtryInf").text = text
    ElementTree.indent(document)
    written: bytes = ElementTree.tostring(document, "utf-8", xml_declaration=True)
    return written


def _booked_at(line: Row) -> datetime:
    return line["at"] or address_of(line["entry_id"]).created_at


def _add(parent: ElementTree.Element, path: str, **children: str) -> ElementTree.Element:
    for name in path.split("/"):
        parent = ElementTree.SubElement(parent, name)
    for name, text in children.items():
        ElementTree.SubElement(parent, name).text = text
    return parent


def _add_amount(parent: ElementTree.Element, amount: int, currency: Currency) -> None:
    shown = format_amount(abs(amount), currency.scale)
    ElementTree.SubElement(parent, "Amt", Ccy=currency.code).text = shown
    _add(parent, "CdtDbtInd").text = "DBIT" if amount < 0 else "CRDT"


async def _fetch(books: Books, query: str, **parameters: object) -> list[Row]:
    return await books.bulk.fetch(*queries.bind(SQL[query], **parameters))
