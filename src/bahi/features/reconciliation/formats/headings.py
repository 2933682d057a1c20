"""Lists the columns of a plain table, and the headings that banks commonly give them."""

import re

from bahi.features.reconciliation.formats.currencies import CURRENCIES
from bahi.files.options import Columns

# A table may have several of these, and all are read.
REFERENCES = (
    *("reference", "ref", "ref_no", "reference_no", "reference_number", "end_to_end_id"),
    *("refund_id", "payment_id", "payment_reference", "transaction_reference", "utr", "utr_no"),
    *("utr_number", "customer_reference", "merchant_reference", "order_id", "bank_reference"),
    *("chq_ref_no", "chq_ref_number", "ref_no_cheque_no", "cheque_no", "cheque_number"),
    *("chq_no", "check_number", "check_or_slip"),
)
TEXTS = (
    *("text", "description", "narration", "narrative", "particulars", "details", "remarks"),
    *("transaction_description", "transaction_details", "transaction_remarks", "memo"),
    *("transaction_particulars", "payee", "counterparty", "counter_party", "name"),
)
MOVEMENTS = ("amount", "debit", "credit")

# Of these it may have one each. They are matched against a heading's letters alone.
_AMOUNT = "(amount|amt)"
_SYNONYMS = {
    "date": "(transaction|txn|trans?|post|posting|posted|book|booking|entry|completed)(date|dt)"
    "|dateposted|datetime|created(at)?|bookedon",
    "value_date": "val(ue)?(date|dt)",
    "amount": f"(transaction|txn|gross)?{_AMOUNT}|gross",
    "debit": f"(debits?|dr|withdrawals?|paidout|moneyout){_AMOUNT}?|{_AMOUNT}(debited|dr)",
    "credit": f"(credits?|cr|deposits?|paidin|moneyin){_AMOUNT}?|{_AMOUNT}(credited|cr)",
    "side": "(drcr|crdr|dc|cd|debitcredit|creditdebit)(indicator|flag)?|direction",
    "balance": f"(closing|running|ledger|account)?bal(ance)?{_AMOUNT}?",
    "fee": f"fees?{_AMOUNT}?|commission",
    "tax": f"(tax|gst|vat){_AMOUNT}?",
    "net": f"net{_AMOUNT}?",
    "currency": "ccy|currency(code)?",
    "account": "(account|acct|ac)(number|no|id)",
    "id": "(transaction|txn)id|fitid",
    "type": "(transaction|txn)type",
    "batch": "(batch|payout|settlement)(id|number|no)",
}
_PATTERNS = {name: re.compile(pattern) for name, pattern in _SYNONYMS.items()}


def currency_in(name: str) -> str | None:
    """Return the currency that ends a column's name, as in `Withdrawal Amount (INR)`."""
    before, _, last = name.rpartition("_")
    return last.upper() if before and last.upper() in CURRENCIES else None


def _synonym(name: str) -> str | None:
    if currency_in(name):
        name = name.rpartition("_")[0].removesuffix("_in")
    letters = name.replace("_", "")
    return next((ours for ours, theirs in _PATTERNS.items() if theirs.fullmatch(letters)), None)


COLUMNS = Columns(
    needed=[("date", "value_date"), MOVEMENTS],
    optional=["side", "currency", "account", "id", "type", "batch", *REFERENCES, *TEXTS],
    amounts=[*MOVEMENTS, "balance", "fee", "tax", "net"],
    dates=["date", "value_date"],
    synonym=_synonym,
)
