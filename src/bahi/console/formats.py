"""How amounts, times and messages are shown. Templates escape everything."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import jinja2
import msgspec
from jinja2.runtime import Context
from markupsafe import Markup

from bahi import __version__
from bahi.api.views import Leg
from bahi.console import drawings
from bahi.domain.money import format_amount

_AGES = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_FIRST_WORDS = frozenset(
    {"a", "an", "the", "this", "that", "there", "it", "its", "no", "on", "line", "row"}
    | {"choose", "tick", "changing", "reading", "reversing", "approving", "reconciliation"}
)
_UNITS = re.compile(r" \(minor units of (\w+)\)$")
_FIGURE = re.compile(r"(?<= )-?\d+(?=[ ,]|$)(?! days?\b)")
_AMOUNT = re.compile(r"\b(has|had|needs|reach|ceiling is|out by|allows|make|come to) (-?\d+)\b")
_ID = re.compile(r"\b((?:je|pr|pay|rf|tr|run|pyo)_[0-9a-f]{20,}|(?:case|dl)_[0-9]+)\b")
_LONGEST_UNBROKEN = 20  # Characters of an amount.

# What the command line calls the fields of the form that uploads a statement.
_FIELDS = {
    "--column": "Columns",
    "--dates": "Dates",
    "--decimal": "Decimal mark",
    "--encoding": "Encoding",
    "--format": "Format",
    "--sheet": "Sheet",
    "--source": "Source",
    "--units": "Units",
}
_FLAG = re.compile(f"(?<= )({'|'.join(_FIELDS)})\\b")
_SETTING = re.compile(rf"(give|as in|with|or) {_FLAG.pattern} (?!or )")
_NO_SUCH_FIELD = re.compile(r",? or (give )?--currency")


def url(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, safe=":")
    return f"{path}?{given}" if given else path


@jinja2.pass_context
def money(context: Context, amount: int | str | None, currency: str) -> str:
    """One that would push the rest of its table off the page may break after any comma."""
    if amount is None:
        return ""
    text = _in_decimals(context, amount, currency)
    if len(text) <= _LONGEST_UNBROKEN:
        return text
    return Markup('<span class="long">{}</span>').format(Markup(",<wbr>").join(text.split(",")))


def _in_decimals(context: Context, amount: int | str, currency: str) -> str:
    return format_amount(int(amount), context["visit"].currencies[currency].scale, grouped=True)


@jinja2.pass_context
def when(context: Context, moment: datetime | date | None, clock: str = "%H:%M") -> str:
    if isinstance(moment, datetime):
        zone: ZoneInfo = context["visit"].books.zone
        return moment.astimezone(zone).strftime(f"%-d %b %Y, {clock}")
    return moment.strftime("%-d %b %Y") if moment else ""


@jinja2.pass_context
def message(context: Context, detail: str) -> str:
    """With its amounts in decimals, unless one of its figures might be something else."""
    if units := _UNITS.search(detail):
        text = detail[: units.start()]
        if len(_FIGURE.findall(text)) == len(_AMOUNT.findall(text)):
            code = units[1]
            return _AMOUNT.sub(
                lambda it: f"{it[1]} {_in_decimals(context, it[2], code)} {code}", text
            )
    return detail


def linked(detail: str) -> Markup:
    """Each id in a message leads to what it names."""
    link = Markup('<a class="id" href="/console/search?q={0}">{0}</a>')
    parts = _ID.split(detail)
    return Markup().join(link.format(it) if n % 2 else it for n, it in enumerate(parts))


def without_flags(detail: str) -> str:
    """A file's reader advises in the command line's words."""
    text = _SETTING.sub(_as_a_setting, _NO_SUCH_FIELD.sub("", detail))
    return _FLAG.sub(lambda it: f"“{_FIELDS[it[1]]}”", text)


def _as_a_setting(advice: re.Match[str]) -> str:
    wording = {"give": "set “{}” to ", "or": "or “{}” to "}.get(advice[1], "with “{}” set to ")
    return wording.format(_FIELDS[advice[2]])


@jinja2.pass_context
def day(context: Context, moment: datetime) -> date:
    return moment.astimezone(context["visit"].books.zone).date()


def age(since: datetime | int) -> str:
    seconds = since if isinstance(since, int) else (datetime.now(UTC) - since).total_seconds()
    unit = next((name for name, length in _AGES.items() if seconds >= length), "second")
    return counted(max(int(seconds // _AGES[unit]), 0), unit)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def words(code: object) -> str:
    text = str(code).replace("_", " ")
    return text[:1].upper() + text[1:]


def sentence(detail: str) -> str:
    """A message may start with an account's name, whose letter case matters."""
    is_a_word = detail.partition(" ")[0] in _FIRST_WORDS
    return (detail[0].upper() + detail[1:] if is_a_word else detail).rstrip(".") + "."


def debited(legs: Sequence[Leg]) -> list[Leg]:
    return [leg for leg in legs if int(leg.amount) > 0]


def credited(legs: Sequence[Leg]) -> list[Leg]:
    return [leg for leg in legs if int(leg.amount) < 0]


def total(legs: Sequence[Leg], currency: str) -> int:
    return abs(sum(int(leg.amount) for leg in legs if leg.currency == currency))


def document(text: msgspec.Raw | str) -> str:
    """JSON, indented, with its numbers as they were written. Empty if there is none."""
    raw = text.encode() if isinstance(text, str) else bytes(text)
    return "" if raw == b"null" else msgspec.json.format(raw, indent=2).decode()


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bahi.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FILTERS = (
    *(money, debited, credited, total),
    *(when, day, age),
    *(message, linked, without_flags, sentence, counted, words, document),
)
TEMPLATES.filters |= {it.__name__: it for it in _FILTERS}
TEMPLATES.filters["exact"] = int  # Jinja's own `int` falls back on floats.
TEMPLATES.globals |= {"url": url, "drawings": drawings, "version": __version__}
