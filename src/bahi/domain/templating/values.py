"""Parses an event's data as its template's typed parameters."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from bahi.domain.errors import invalid, invalid_field, quoted
from bahi.domain.money import parse_amount, parse_currency
from bahi.domain.templating.model import AMOUNT_TYPES, ParameterType, Template, Value
from bahi.domain.templating.placeholders import SEGMENT
from bahi.domain.text import parse_text

_SHARE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,12})?)%|([0-9]{1,12}/[1-9][0-9]{0,11})")


def parameters_of(template: Template, data: Mapping[str, object]) -> dict[str, Value]:
    """Return the parameters that an event gives, or refuse an unknown or a missing one."""
    types = template.parameters
    given = {}
    for name, value in data.items():
        if name in types:
            given[name] = parse_value(types[name], value, name)
        elif not template.ignore_other_data:
            raise invalid(
                f"{template.name} has no parameter {quoted(name)}: it takes {', '.join(types)}"
            )
    if len(given) < len(types):
        for name in types:
            if name not in given and name not in template.defaults:
                raise invalid(f"{template.name} needs the parameter {name}")
    return given


def parse_value(type: ParameterType, value: object, field: str) -> Value:
    """Return a parameter's value, or refuse one that is not of its type."""
    if isinstance(value, bool) or not isinstance(value, (int, str)):
        form = "a whole number of minor units" if type in AMOUNT_TYPES else "text"
        raise invalid_field(field, f"must be {form}, not {quoted(str(value))}")
    if type in AMOUNT_TYPES:
        if (amount := parse_amount(value, field)) < 0 and type == "amount":
            raise invalid_field(field, "must not be negative")
        return amount
    text = parse_text(str(value), field)
    if type == "name" and not SEGMENT.fullmatch(text):
        raise invalid_field(
            field,
            f"goes into an account's name, so it must be letters, digits and _ . @ -, "
            f"not {quoted(text)}",
        )
    if type == "currency":
        parse_currency(text, field)
    if type == "share":
        parse_share(text, field)
    return text


@lru_cache(maxsize=1000)
def parse_share(text: str, field: str = "share") -> Fraction:
    """Return a share that is written as "2.5%" or "1/3", or refuse it."""
    if not (match := _SHARE.fullmatch(text)):
        raise invalid(
            f'{field} must be a share, such as "2.5%" or "1/3", not {quoted(text)}', field=field
        )
    return Fraction(match[1]) / 100 if match[1] else Fraction(match[2])
