"""Reads Razorpay's settlement reconciliation, as the API's JSON or as the dashboard's table."""

from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from bahi.features.reconciliation.formats import rows
from bahi.features.reconciliation.formats.rows import amount_of, text_of
from bahi.features.reconciliation.formats.statements import (
    Line,
    LineKind,
    label,
    narrative,
    references,
)
from bahi.features.reconciliation.formats.tallies import Tallies, Tally
from bahi.files.errors import BadValue, FileError
from bahi.files.options import Columns
from bahi.files.table import Row, Table

MAX_JSON_BYTES = 128 * 2**20  # It is read whole. The API gives a thousand items at a time.

_REPORT = "a Razorpay report"
_INDIA = ZoneInfo("Asia/Kolkata")
_KINDS: dict[str, LineKind] = {"payment": "payment", "refund": "refund"}
_IDS = ("entity_id", "dispute_id", "payment_id", "order_receipt", "order_id")
_TEXTS = (*_IDS, "settlement_id", "settlement_utr", "description")
_SYNONYMS = {
    "transaction_entity": "type",
    "fee_exclusive_tax": "fee",
    "entity_created_at": "created_at",
    "entity_description": "description",
}

COLUMNS = Columns(
    needed=["entity_id", "settlement_id"],
    optional=["type", "currency", *_TEXTS],
    amounts=["amount", "debit", "credit", "fee", "tax"],
    dates=["created_at", "settled_at"],
    synonym=_SYNONYMS.get,
)

_Paise = Annotated[int, Meta(ge=-(10**18), le=10**18)]
_UnixTime = Annotated[int, Meta(ge=0, lt=2**33)]


class _Item(Struct, frozen=True, kw_only=True, gc=False):
    entity_id: str
    type: str
    currency: str
    amount: _Paise
    debit: _Paise
    credit: _Paise
    fee: _Paise | None = None
    tax: _Paise | None = None
    created_at: _UnixTime = 0
    settled_at: _UnixTime | None = None
    settlement_id: str | None = None
    settlement_utr: str | None = None
    payment_id: str | None = None
    dispute_id: str | None = None
    order_id: str | None = None
    order_receipt: str | None = None
    description: str | None = None


class _Collection(Struct):
    items: list[_Item]
    count: int | None = None


def lines_of_json(path: Path, encoding: str, zone: ZoneInfo, tallies: Tallies) -> Iterator[Line]:
    """Yield the lines of the API's JSON. A line's place is its number among the items."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise FileError(f"the JSON is over {MAX_JSON_BYTES // 2**20} MiB: split it")
    try:
        collection = msgspec.json.decode(path.read_text(encoding), type=_Collection)
    except (msgspec.DecodeError, UnicodeError, LookupError, RecursionError) as error:
        raise FileError(f"the file is JSON, but not Razorpay's settlement recon: {error}") from None
    for place, item in enumerate(collection.items, 1):
        tallies.progress = place / len(collection.items)
        try:
            if not item.created_at:
                raise BadValue("it has no created_at")
            tally = tallies.of(None, item.currency)
        except BadValue as error:
            raise FileError(f"item {place}: {error}") from None
        day = datetime.fromtimestamp(item.created_at, zone).date()
        settled = datetime.fromtimestamp(item.settled_at, zone).date() if item.settled_at else None
        yield _line(item, tally, place, day, settled)
    if tallies.all and collection.count is not None:
        tallies.all[0].check_count("the count of items", collection.count, len(collection.items))


def lines(table: Table, tallies: Tallies) -> Iterator[Line]:
    """Yield the lines of the dashboard's table."""
    for column in ("type", "amount", "debit", "credit", "created_at"):
        rows.require(table, _REPORT, column)
    for row in rows.report_rows(table, tallies, "created_at"):
        if _is_unix_time(row, "created_at") and not table.are_units_told:
            raise row.error(
                "Unix times suggest paise, not rupees: give --units minor or --units whole"
            )
        tally = rows.tally_of(row, tallies, None, text_of(row, "currency") or "INR")
        cells: dict[str, Any] = {name: text_of(row, name) for name in _TEXTS}
        cells |= {name: amount_of(row, name, tally.currency) for name in COLUMNS.amounts}
        cells |= {name: row.text(name) for name in ("entity_id", "type")}
        item = _Item(currency=tally.currency.code, **cells)
        day = _day(row, "created_at", table.zone)
        settled = _day(row, "settled_at", table.zone) if "settled_at" in row else None
        yield _line(item, tally, row.number, day, settled)


def _is_unix_time(row: Row, column: str) -> bool:
    text = row.text(column)
    return len(text) == 10 and text.isascii() and text.isdigit()


def _day(row: Row, column: str, zone: ZoneInfo) -> date:
    if _is_unix_time(row, column):
        return datetime.fromtimestamp(int(row.text(column)), zone).date()
    return row.day(column, _INDIA)


def _line(item: _Item, tally: Tally, place: int, day: date, settled: date | None) -> Line:
    """Make a line. Only the API's fee includes its tax, so the net shows which kind this is."""
    net, stated, tax = item.credit - item.debit, item.fee or 0, item.tax or 0
    gross = -abs(item.amount) if item.debit or item.type.lower() == "refund" else item.amount
    if gross - net not in (stated, stated + tax):
        tally.check_sum(f"the net of {label(item.entity_id)}", net, gross - stated)
    tally.count(day, net)
    return Line(
        statement=tally.index,
        place=place,
        day=day,
        amount=gross,
        fee=gross - net - tax,
        tax=tax,
        kind=_KINDS.get(item.type.lower(), "dispute" if item.dispute_id else "other"),
        id=label(item.entity_id),
        references=references(getattr(item, name) for name in _IDS),
        text=narrative(item.description),
        batch=label(item.settlement_id),
        batch_reference=label(item.settlement_utr),
        batch_day=settled,
    )
