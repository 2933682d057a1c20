"""Formats amounts, times and documents for the templates."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import jinja2
import msgspec
from jinja2.runtime import Context
from markupsafe import Markup

from bahi.api.views import Leg
from bahi.domain.errors import LedgerError
from bahi.domain.money import format_amount, message_of

_AGES = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_LONGEST_UNBROKEN = 20  # Characters of an amount.


def url(path: str, /, **query: object) -> str:
    """Return a path with the query parameters that have a value."""
    given = urlencode({name: value for name, value in query.items() if value}, safe=":")
    return f"{path}?{given}" if given else path


@jinja2.pass_context
def money(context: Context, amount: int | str | None, currency: str) -> str:
    """Return an amount in decimals. A very long one may break after any comma."""
    if amount is None:
        return ""
    text = format_amount(int(amount), context["visit"].currencies[currency].scale, grouped=True)
    if len(text) <= _LONGEST_UNBROKEN:
        return text
    return Markup('<span class="long">{}</span>').format(Markup(",<wbr>").join(text.split(",")))


@jinja2.pass_context
def message(context: Context, error: LedgerError) -> str:
    """Return an error's detail with its amounts in decimals."""
    return message_of(error.detail, error.facts, context["visit"].currencies)


@jinja2.pass_context
def when(context: Context, moment: datetime | date | None, clock: str = "%H:%M") -> str:
    """Return a date, or a time in the ledger's zone."""
    if isinstance(moment, datetime):
        zone: ZoneInfo = context["visit"].books.zone
        return moment.astimezone(zone).strftime(f"%-d %b %Y, {clock}")
    return moment.strftime("%-d %b %Y") if moment else ""


@jinja2.pass_context
def day(context: Context, moment: datetime) -> date:
    """Return the day on which a moment falls in the ledger's zone."""
    return moment.astimezone(context["visit"].books.zone).date()


def age(since: datetime | int) -> str:
    """Return the time since a moment, or a number of seconds, in its largest whole unit."""
    seconds = since if isinstance(since, int) else (datetime.now(UTC) - since).total_seconds()
    unit = next((name for name, length in _AGES.items() if seconds >= length), "second")
    return counted(max(int(seconds // _AGES[unit]), 0), unit)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as "3 entries"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def words(code: object) -> str:
    """Return a code such as in_transit as words, with a capital."""
    text = str(code).replace("_", " ")
    return text[:1].upper() + text[1:]


def debited(legs: Sequence[Leg]) -> list[Leg]:
    """Return the legs that are debits."""
    return [leg for leg in legs if int(leg.amount) > 0]


def credited(legs: Sequence[Leg]) -> list[Leg]:
    """Return the legs that are credits."""
    return [leg for leg in legs if int(leg.amount) < 0]


def total(legs: Sequence[Leg], currency: str) -> int:
    """Return the size of the legs' sum in one currency."""
    return abs(sum(int(leg.amount) for leg in legs if leg.currency == currency))


def document(text: msgspec.Raw | str) -> str:
    """Return JSON indented, with its numbers as they were written, or "" for null."""
    raw = text.encode() if isinstance(text, str) else bytes(text)
    return "" if raw == b"null" else msgspec.json.format(raw, indent=2).decode()
