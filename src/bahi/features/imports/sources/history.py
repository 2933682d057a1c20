"""Reads a file of past entries. A row is a posting, a transfer or, in JSON Lines, a whole entry."""

from collections import Counter
from math import gcd
from operator import itemgetter

from bahi.domain.entries.legs import MAX_LEGS
from bahi.domain.errors import quoted
from bahi.domain.money import Currency, format_amount
from bahi.features.imports.items import entry_identity
from bahi.features.imports.sources import cells
from bahi.features.imports.sources.source import Accounts
from bahi.features.imports.sources.staging import Fields, Line
from bahi.files.errors import RowError
from bahi.files.options import Columns
from bahi.files.table import Row

_ID = ("entry", "entry_id", "id")
_DATE = ("date", "effective_at")
_DESCRIPTION = ("description", "memo", "narration")
_AMOUNTS = ("amount", "debit", "credit")

_leg = itemgetter("account", "amount", "currency")


class HistoryFile:
    """The `Source` for a file of past entries."""

    account_columns: tuple[str, ...] = ("account", "debit_account", "credit_account")
    columns = Columns(
        needed=[_ID, _DATE, account_columns, _AMOUNTS],
        optional=[
            *("currency", "kind", "reference", "metadata", "postings"),
            *(*_DESCRIPTION, *cells.SIDE),
        ],
        amounts=_AMOUNTS,
        dates=_DATE,
    )

    def __init__(self, currencies: cells.Currencies) -> None:
        self._currencies = currencies

    def identity(self, row: Row) -> str:
        return entry_identity(row.text(cells.which(row, _ID)))

    def fields(self, row: Row, accounts: Accounts) -> Fields:
        parts = row.parts("postings") if "postings" in row else [row]
        date = cells.which(row, _DATE)
        return {
            "id": cells.optional_text(row, *_ID),
            # Of one length, so that they sort as text.
            "date": row.instant(date).isoformat(timespec="microseconds") if date in row else None,
            "kind": cells.optional_text(row, "kind"),
            "reference": cells.optional_text(row, "reference"),
            "description": cells.optional_text(row, *_DESCRIPTION),
            "metadata": cells.metadata_of(row),
            "postings": [leg for part in parts for leg in self._postings(part, accounts)],
        }

    def _postings(self, row: Row, accounts: Accounts) -> list[Fields]:
        if "debit_account" in row or "credit_account" in row:
            name = cells.account_name(row, "debit_account")
            currency = self._currency(row, name, accounts)
            amount = row.amount("amount", currency)
            legs = [(name, amount), (cells.account_name(row, "credit_account"), -amount)]
        else:
            name = cells.account_name(row, "account")
            currency = self._currency(row, name, accounts)
            legs = [(name, _amount(row, currency))]
        return [
            {"account": name, "amount": amount, "currency": currency.code}
            for name, amount in legs
            if amount
        ]

    def _currency(self, row: Row, name: str, accounts: Accounts) -> Currency:
        """Return a posting's currency.

        If the row gives it, the server checks that the account exists.
        """
        known = accounts.get(name)
        if not known and "currency" not in row:
            raise row.error(f"there is no account {name}")
        return cells.currency_of(row, self._currencies, known.currency if known else None)

    def item(self, lines: list[Line]) -> Fields:
        """Return the entry that these rows make, which is the same in whatever order they come."""
        id, date = _agreed(lines, "id"), _agreed(lines, "date")
        postings = sorted((leg for line in lines for leg in line.fields["postings"]), key=_leg)
        if fault := self._fault(postings) if date else "has no date":
            raise RowError(lines[0].row, f"entry {quoted(id)} {fault}")
        optional = {
            "kind": _agreed(lines, "kind"),
            "reference": _agreed(lines, "reference"),
            "metadata": _metadata(lines),
        }
        given = {name: value for name, value in optional.items() if value}
        return {"id": id, "effective_at": date, "postings": postings, **given}

    def _fault(self, postings: list[Fields]) -> str | None:
        if not postings:
            return "has no postings other than 0"
        if len(postings) > MAX_LEGS:
            return f"has {len(postings):,} postings; the limit is {MAX_LEGS}"
        sums: Counter[str] = Counter()
        for leg in postings:
            sums[leg["currency"]] += leg["amount"]
        for code, total in sums.items():
            if total:
                gap = format_amount(abs(total), self._currencies[code].scale, grouped=True)
                more, less = ("debits", "credits") if total > 0 else ("credits", "debits")
                return f"does not balance: its {more} exceed its {less} by {gap} {code}"
        # Two exports pasted together would balance, at twice the amount.
        if (times := gcd(*Counter(map(_leg, postings)).values())) > 1:
            return f"has each of its postings {times} times: drop the copies, or add them up"
        return None


def _amount(row: Row, currency: Currency) -> int:
    if "debit" in row or "credit" in row:
        return cells.debit_less_credit(row, currency)
    amount, side = cells.sided(row, "amount", currency)
    return cells.signed(amount, side or "debit")


def _agreed(lines: list[Line], field: str) -> object:
    """Return what an entry's rows say of a field. Some may leave it empty, but none may differ."""
    given = [line for line in lines if line.fields[field]]
    for line in given[1:]:
        if line.fields[field] != given[0].fields[field]:
            raise RowError(line.row, f"row {given[0].row} gives this entry another {field}")
    return given[0].fields[field] if given else None


def _metadata(lines: list[Line]) -> Fields:
    metadata: Fields = {}
    if descriptions := {line.fields["description"] for line in lines} - {None}:
        metadata["description"] = "; ".join(sorted(descriptions))
    for line in lines:
        for key, value in line.fields["metadata"].items():
            if metadata.setdefault(key, value) != value:
                raise RowError(line.row, f"this entry has two values of metadata.{key}")
    return metadata
