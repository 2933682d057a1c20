"""Reads Stripe's itemised balance and payout reconciliation reports."""

import re
from collections.abc import Iterator
from datetime import UTC, date

from bahi.features.reconciliation.formats import rows
from bahi.features.reconciliation.formats.rows import text_of
from bahi.features.reconciliation.formats.statements import (
    Line,
    LineKind,
    label,
    narrative,
    references,
)
from bahi.features.reconciliation.formats.tallies import Tallies
from bahi.files.errors import FileError
from bahi.files.options import Columns
from bahi.files.table import Row, Table

_REPORT = "a Stripe report"
_CREATED = ("created_utc", "created")
_PAID_OUT = ("automatic_payout_effective_at_utc", "automatic_payout_effective_at")
_PAYMENT_IDS = ("source_id", "charge_id", "payment_intent_id")
_IDS = ("refund_id", "dispute_id", *_PAYMENT_IDS, "invoice_id", "invoice_number", "order_id")
# The merchant's own ids, as in payment_metadata[order_id]. Other metadata names no one payment.
_OWN_ID = re.compile(r"(refund|payment)_metadata_.*(id|ref|reference|number|order|key)")
_KINDS: dict[str, LineKind] = {
    "charge": "payment",
    "refund": "refund",
    "refund_failure": "refund",
    "partial_capture_reversal": "refund",
    "dispute": "dispute",
    "dispute_reversal": "dispute",
    "fee": "fee",
    "network_cost": "fee",
    "payout": "payout",
    "risk_reserved_funds": "transfer",
    "connect_reserved_funds": "transfer",
    "payout_minimum_balance_hold": "transfer",
    "payout_minimum_balance_release": "transfer",
}

COLUMNS = Columns(
    needed=["balance_transaction_id"],
    optional=["currency", "reporting_category", "automatic_payout_id", "trace_id", *_IDS],
    amounts=["gross", "fee", "net"],
    dates=[*_CREATED, *_PAID_OUT],
)


def lines(table: Table, tallies: Tallies) -> Iterator[Line]:
    """Yield a report's lines, and check the net of each."""
    for column in ("currency", "gross", "fee", "reporting_category"):
        rows.require(table, _REPORT, column)
    created = rows.require(table, _REPORT, *_CREATED)
    paid_out = next(iter(rows.present(table, *_PAID_OUT)), "")
    has_net = bool(rows.present(table, "net"))
    ids = _id_columns(table)

    for row in rows.report_rows(table, tallies, created):
        tally = rows.tally_of(row, tallies, None, row.text("currency"))
        day = _day(row, created)
        gross, fee = row.amount("gross", tally.currency), row.amount("fee", tally.currency)
        if has_net and (net := row.amount("net", tally.currency)) != gross - fee:
            tally.check_sum(f"the net of row {row.number}", net, gross - fee)
        tally.count(day, gross - fee)

        kind = _KINDS.get(row.text("reporting_category").lower(), "other")
        payout = text_of(row, "automatic_payout_id")
        if kind == "fee":
            gross, fee = 0, fee - gross
        elif kind == "payout" and gross >= 0:
            kind = "other"
        elif kind == "payout":
            payout = text_of(row, "source_id") or payout or row.text("balance_transaction_id")
        yield Line(
            statement=tally.index,
            place=row.number,
            day=day,
            amount=gross,
            fee=fee,
            kind=kind,
            id=label(row.text("balance_transaction_id")),
            references=references(rows.texts_of(row, ids)),
            text=narrative(text_of(row, "description")),
            batch=label(payout),
            batch_reference=label(text_of(row, "trace_id")),
            batch_day=_payout_day(row, paid_out),
        )


def _id_columns(table: Table) -> list[str]:
    # In reverse, so that a refund's come before its payment's.
    own = sorted(filter(_OWN_ID.fullmatch, table.columns or ()), reverse=True)
    if not own and not rows.present(table, *_PAYMENT_IDS):
        raise FileError(
            f"row {table.header.number if table.header else 1}: this Stripe report does not say "
            "which payment each row is: download it again with the column payment_intent_id, "
            "charge_id or source_id"
        )
    return [*rows.present(table, *_IDS), *own]


def _day(row: Row, column: str) -> date:
    return row.day(column, UTC if column.endswith("_utc") else None)


def _payout_day(row: Row, column: str) -> date | None:
    """Return the day of arrival. Stripe gives it as midnight in UTC, so it is not converted."""
    return row.day(column) if column in row.cells else None
