"""Parses, shows and divides amounts, which are integers in a currency's minor units."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from bahi.domain.errors import Facts, invalid_field, quoted, units

MAX_AMOUNT_DIGITS = 36
MAX_AMOUNT = 10**36 - 1
MAX_TOTAL = 10**38 - 1  # What numeric(38, 0) holds.
MAX_SCALE = 18
_MAX_SAFE = 2**53 - 1  # JavaScript rounds any integer beyond this.

# In a record that the API shows as it is.
Amount = Annotated[
    int,
    Meta(
        description="Minor units: a string if beyond 2^53 - 1 in size",
        extra_json_schema={"format": "amount"},
    ),
]

AMOUNT = re.compile(r"-?[0-9]{1,36}")
RATE = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})?")
CURRENCY_CODE = re.compile(r"[A-Z][A-Z0-9_]{1,15}")


class Currency(Struct, frozen=True):
    """A currency's code, and how many decimal places it has."""

    code: str
    scale: int  # Decimal places: 2 for INR, 0 for JPY, 18 for ETH.


def parse_amount(value: int | str, field: str) -> int:
    """Return an amount that came as an integer or as digits, or refuse it."""
    if isinstance(value, str):
        if AMOUNT.fullmatch(value):
            return int(value)
    elif -MAX_AMOUNT <= value <= MAX_AMOUNT:
        return value
    raise invalid_field(
        field,
        f"must be a whole number of minor units, in at most {MAX_AMOUNT_DIGITS} "
        f"ASCII digits, not {quoted(value)}",
    )


@lru_cache(maxsize=256)  # Each posting has one, and a ledger has few.
def parse_currency(code: str, field: str) -> str:
    """Return a currency's code, or refuse a malformed one."""
    if not CURRENCY_CODE.fullmatch(code):
        raise invalid_field(
            field,
            f"must be a code of 2 to 16 capital letters and digits, such as INR, "
            f"not {quoted(code)}",
        )
    return code


def parse_rate(rate: str, field: str) -> str:
    """Return an exchange rate as it was written, or refuse a malformed one."""
    if not RATE.fullmatch(rate) or not rate.strip("0."):
        raise invalid_field(
            field,
            f"must be a decimal above 0 in a string, with at most 18 digits on each side "
            f'of the point, such as "84.00", not {quoted(rate)}',
        )
    return rate


def exact(amount: int) -> int | str:
    """Return an amount for JSON: as a string if JavaScript would round the number."""
    return amount if -_MAX_SAFE <= amount <= _MAX_SAFE else str(amount)


def format_amount(amount: int, scale: int, *, grouped: bool = False) -> str:
    """Return minor units as a decimal: 500 is 500 in JPY, 5.00 in USD and 0.500 in KWD."""
    whole, fraction = divmod(abs(amount), 10**scale)
    digits = f"{whole:,}" if grouped else str(whole)
    return ("-" if amount < 0 else "") + digits + (f".{fraction:0{scale}}" if scale else "")


def format_money(amount: int, code: str, currencies: Mapping[str, Currency]) -> str:
    """Return an amount for a person to read, such as 1,250.00 INR."""
    if currency := currencies.get(code):
        return f"{format_amount(amount, currency.scale, grouped=True)} {code}"
    return f"{amount} {units(code)}"


def message_of(detail: str, facts: Facts, currencies: Mapping[str, Currency]) -> str:
    """Return a refusal's detail for a person to read, with its amounts in decimals."""
    if not (facts.wording and facts.currency and facts.currency in currencies):
        return detail
    figures = facts.figures.items()
    shown = {name: format_money(amount, facts.currency, currencies) for name, amount in figures}
    return facts.wording.format_map(shown)


def allocate(amount: int, shares: Sequence[int]) -> list[int]:
    """Split an amount in proportion to the shares, into parts that sum to it exactly.

    Each part is its exact share rounded towards zero. The units left over go to the parts that
    lost most by that rounding, and among equals to the earliest.
    """
    if amount < 0:
        return [-part for part in allocate(-amount, shares)]
    total = sum(shares)
    parts = [amount * share // total for share in shares]
    by_loss = sorted(range(len(shares)), key=lambda index: -(amount * shares[index] % total))
    for index in by_loss[: amount - sum(parts)]:
        parts[index] += 1
    return parts
