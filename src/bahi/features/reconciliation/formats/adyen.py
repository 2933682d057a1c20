"""Reads Adyen's settlement details report. A statement is one merchant account in one currency."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta, timezone

from bahi.domain.money import Currency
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
from bahi.files.options import Columns
from bahi.files.table import Row, Table

_REPORT = "an Adyen report"
_FEES = ("commission_nc", "markup_nc", "scheme_fees_nc", "interchange_nc")
_IDS = (
    *("modification_merchant_reference", "modification_reference"),
    *("psp_reference", "merchant_reference"),
)
_PAYOUT_REFERENCE = re.compile(r"TX\w+XT")  # As the bank's line will have it.
_KINDS: dict[str, LineKind] = {
    **dict.fromkeys(("settled", "settledinstallment"), "payment"),
    **dict.fromkeys(("refunded", "refundedreversed", "refundedinstallment"), "refund"),
    **dict.fromkeys(("chargeback", "secondchargeback", "chargebackreversed"), "dispute"),
    **dict.fromkeys(("fee", "invoicededuction", "paymentcost", "misccosts"), "fee"),
    **dict.fromkeys(("balancetransfer", "depositcorrection", "reserveadjustment"), "transfer"),
    "merchantpayout": "payout",
}
# Only the abbreviations that have one meaning. Under any other, a day is taken as it is written.
_HOURS = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_HOURS |= {"EST": -5, "EDT": -4, "MDT": -6, "PDT": -7, "SGT": 8, "HKT": 8, "JST": 9}
_HOURS |= {"AEST": 10, "AEDT": 11}
_CLOCKS = {name: timezone(timedelta(hours=hours)) for name, hours in _HOURS.items()}

COLUMNS = Columns(
    needed=["psp_reference", ("net_debit_nc", "net_credit_nc")],
    optional=[
        *("merchant_account", "timezone", "type", "gross_currency", "net_currency"),
        *("batch_number", *_IDS),
    ],
    amounts=["gross_debit_gc", "gross_credit_gc", "net_debit_nc", "net_credit_nc", *_FEES],
    dates=["creation_date"],
)


def lines(table: Table, tallies: Tallies) -> Iterator[Line]:
    """Yield a report's lines, and check that each batch which is paid out comes to zero."""
    for column in ("creation_date", "type", "net_currency", "net_debit_nc", "net_credit_nc"):
        rows.require(table, _REPORT, column)
    nets: Counter[tuple[Tally, str | None]] = Counter()
    paid_out: dict[tuple[Tally, str | None], None] = {}

    for row in rows.report_rows(table, tallies, "creation_date"):
        merchant, number = text_of(row, "merchant_account"), text_of(row, "batch_number")
        tally = rows.tally_of(row, tallies, merchant, row.text("net_currency"))
        day = row.day("creation_date", _CLOCKS.get((text_of(row, "timezone") or "").upper()))
        net = _credit_less_debit(row, "net_credit_nc", "net_debit_nc", tally.currency)
        tally.count(day, net)

        kind = _KINDS.get(row.text("type").lower(), "other")
        if kind == "payout" and net >= 0:
            kind = "other"
        fee = -net if kind == "fee" else _fee(row, tally, net)
        batch = label(f"{merchant or 'batch'}-{number}") if number else None
        nets[tally, batch] += net
        modification = text_of(row, "modification_reference") or ""
        shown = _PAYOUT_REFERENCE.search(modification) if kind == "payout" else None
        if kind == "payout":
            paid_out[tally, batch] = None
        yield Line(
            statement=tally.index,
            place=row.number,
            day=day,
            amount=net + fee,
            fee=fee,
            kind=kind,
            references=references(rows.texts_of(row, _IDS)),
            text=narrative(row.text("type"), batch),
            batch=batch,
            batch_reference=label(shown[0]) if shown else None,
            batch_day=day if kind == "payout" else None,
        )
    for tally, batch in paid_out:
        if batch and (left := nets[tally, batch]):
            tally.flaw(f"with its payout, the batch {batch} comes to {tally.money(left)}, not 0")


def _credit_less_debit(row: Row, credit: str, debit: str, currency: Currency) -> int:
    return amount_of(row, credit, currency) - amount_of(row, debit, currency)


def _fee(row: Row, tally: Tally, net: int) -> int:
    """Return a row's fees.

    They have no sign, so the gross shows if they were charged or refunded.
    """
    currency = tally.currency
    fee = sum(amount_of(row, column, currency) for column in _FEES)
    if (text_of(row, "gross_currency") or "").upper() != currency.code:
        return fee
    gross = _credit_less_debit(row, "gross_credit_gc", "gross_debit_gc", currency)
    if not gross:
        return fee
    if abs(gross - net) != abs(fee):
        tally.check_sum(f"the net of row {row.number}", net, gross - fee)
    return gross - net
