"""Reads amounts as people write them, exactly or not at all."""

import re
import unicodedata
from decimal import Decimal
from typing import Literal, NamedTuple

from bahi.domain.money import MAX_AMOUNT_DIGITS, Currency
from bahi.files.errors import BadValue

Side = Literal["debit", "credit"]

SPREADSHEET_DIGITS = 15  # A numeric cell keeps no more, and drops the rest without a word.

_DASHES = str.maketrans(dict.fromkeys("\u2212\u2012\u2013\u2014", "-") | {"\u2019": "'"})
_PLAIN = re.compile(r"-?[0-9]+")
_EXPONENT = re.compile(r"[+-]?[0-9]+(?:([.,])[0-9]+)?e[+-]?[0-9]{1,3}", re.IGNORECASE)
_SIDE = re.compile(r"(.*?) ?(dr|cr)\.?", re.IGNORECASE)
_UNIT = re.compile(r"[A-Za-z][A-Za-z_]+\.?|[$€£¥₹]")
_SIGNED = re.compile(r"\+?(?P<plus>[^-()]+)|-([^-()]+)|([^-()]+)-|\(([^-()]+)\)")
_SYMBOLS = {
    "₹": {"INR"},
    "RS": {"INR", "LKR", "MUR", "NPR", "PKR"},
    "€": {"EUR"},
    "£": {"GBP"},
    "¥": {"CNY", "JPY"},
    "$": {"ARS", "AUD", "CAD", "CLP", "COP", "HKD", "MXN", "NZD", "SGD", "TWD", "USD"},
}


def _number(mark: str, other: str) -> re.Pattern[str]:
    """Return a pattern for digits in no groups, in threes, or in the Indian way: 12,34,567."""
    threes = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    indian = rf"[1-9][0-9]?(?:[{other} ][0-9]{{2}})+[{other} ][0-9]{{3}}"
    return re.compile(
        rf"(?=.*[0-9])(?P<whole>[0-9]*|{threes}|{indian})(?:[{mark}](?P<fraction>[0-9]*))?"
    )


_NUMBERS = {"point": _number(".", ","), "comma": _number(",", ".")}
_GROUPING = str.maketrans("", "", ",. '")


class Written(NamedTuple):
    """An amount as it was written, before its decimal mark is known."""

    meanings: dict[str, Decimal]  # By the decimal mark under which it would have that meaning.
    unit: str | None = None
    side: Side | None = None
    has_exponent: bool = False


def parse(text: str) -> Written:
    """Return every meaning that a text could have as an amount, or raise BadValue."""
    if len(text) > 100:
        raise BadValue("is too long for an amount")
    if _PLAIN.fullmatch(text):
        return Written(dict.fromkeys(_NUMBERS, Decimal(text)))
    # Not NFKC on digits of every kind: it would make a 2 of a footnote's ².
    if any(unicodedata.category(each) == "No" for each in text if not each.isascii()):
        raise BadValue("is not an amount")
    text = unicodedata.normalize("NFKC", text).translate(_DASHES)
    if match := _EXPONENT.fullmatch(text):
        marks = {".": ["point"], ",": ["comma"]}.get(match[1], list(_NUMBERS))
        return Written(dict.fromkeys(marks, Decimal(text.replace(",", "."))), has_exponent=True)
    text, side = _without_side(text)
    text, unit = _without_unit(text)
    if text == "-":  # Zero, in a spreadsheet's accounting format.
        text = "0"
    signed = _SIGNED.fullmatch(text)
    if not signed or (side and not signed["plus"]):
        raise BadValue("is not an amount")
    sign = "" if signed["plus"] else "-"
    digits = next(filter(None, signed.groups())).strip()
    meanings = {
        mark: Decimal(f"{sign}0{match['whole'].translate(_GROUPING)}.{match['fraction'] or ''}")
        for mark, pattern in _NUMBERS.items()
        if (match := pattern.fullmatch(digits))
    }
    if not meanings:
        raise BadValue("is not an amount")
    return Written(meanings, unit, side)


def _without_side(text: str) -> tuple[str, Side | None]:
    match = _SIDE.fullmatch(text)
    if not match or match[1][-1:].isalpha():  # SCR is a currency.
        return text, None
    return match[1], "debit" if match[2].lower() == "dr" else "credit"


def _without_unit(text: str) -> tuple[str, str | None]:
    match = _UNIT.search(text)
    if not match:
        return text, None
    before, after = text[: match.start()].strip(), text[match.end() :].strip()
    if before.strip("+-(") and after.strip("-)"):
        raise BadValue("is not an amount")
    return before + after, match[0].rstrip(".").upper()


def check_unit(unit: str | None, currency: Currency) -> None:
    """Refuse a code or a symbol that is not the currency's."""
    if unit and unit != currency.code and currency.code not in _SYMBOLS.get(unit, ()):
        raise BadValue(f"is not an amount in {currency.code}")


def check_exponent(number: Decimal, scale: int) -> None:
    """Refuse an exponent that hides digits.

    1e-08 has every digit of a bitcoin, but 1.23457E+11 is what is left of a longer number.
    """
    if int(number.as_tuple().exponent) > -scale:
        raise BadValue(
            "has an exponent in place of its last digits, so it may have been rounded: "
            "save the column with all its digits"
        )


def from_cell(number: float, scale: int) -> Decimal:
    """Return what a spreadsheet shows of a numeric cell, so that 0.1 + 0.2 is 0.3."""
    size = abs(number) * 10**scale
    if not size < 10**SPREADSHEET_DIGITS:
        raise BadValue(
            f"needs more than the {SPREADSHEET_DIGITS} digits that a spreadsheet keeps of a "
            "number, so some may be lost: export the column as text"
        )
    # Where the last digits kept are the minor units themselves, none is taken for noise.
    has_spare_digits = size < 10 ** (SPREADSHEET_DIGITS - 2)
    return Decimal(f"{number:.{SPREADSHEET_DIGITS}g}" if has_spare_digits else repr(number))


def minor_units(number: Decimal, scale: int) -> int | None:
    """Convert a number to minor units, or return None if it has too many decimal places."""
    if not number:
        return 0
    if number.adjusted() + scale >= MAX_AMOUNT_DIGITS:
        raise BadValue(f"has more than {MAX_AMOUNT_DIGITS} digits")
    if number.adjusted() + scale < 0:
        return None
    # In integers: arithmetic on decimals would round at 28 digits.
    numerator, denominator = number.as_integer_ratio()
    units, rest = divmod(numerator * 10**scale, denominator)
    return None if rest else int(units)
