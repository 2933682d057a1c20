"""Checks what must hold of a chart, whatever events come. It needs nothing but the chart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice

from msgspec.structs import replace

from bahi.domain.entries.legs import MIN_LEGS
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, prefixed, quoted
from bahi.domain.money import parse_currency
from bahi.domain.templating import placeholders
from bahi.domain.templating.model import (
    AMOUNT_TYPES,
    ENVELOPE,
    REMAINDER,
    Chart,
    ParameterType,
    Pattern,
    Template,
    TemplateLeg,
)
from bahi.domain.templating.placeholders import NameIndex, word_in, words_in
from bahi.domain.templating.values import parse_share, parse_value


def checked(chart: Chart) -> Chart:
    """Check a chart, and return it with each template's legs in their accounts' currencies."""
    _check_unique(template.name for template in chart.templates)
    for pattern in chart.accounts:
        with about("account", pattern.name):
            _check_pattern(pattern)
    for pattern in chart.accounts:
        fitting = list(islice(chart.patterns.overlapping(pattern.name), 2))  # It is one of them.
        if len(fitting) > 1:
            raise invalid(f"one name could fit both {fitting[0].name} and {fitting[1].name}")
    templates = []
    for template in chart.templates:
        with about("template", template.name):
            templates.append(_checked_template(chart, template))
    chart = replace(chart, templates=tuple(templates))
    holds = {
        template.name: NameIndex((f"{leg.side}:{leg.account}", leg) for leg in template.legs)
        for template in chart.templates
        if template.does == "hold"
    }
    for template in chart.templates:
        with about("template", template.name):
            _check_against_hold(holds, template)
    return chart


@contextmanager
def about(kind: str, name: str) -> Iterator[None]:
    """Begin any refusal in the block with the account or template that it concerns."""
    try:
        yield
    except Refusal as refusal:
        raise prefixed(f"{kind} {quoted(name)}: ", refusal) from None


def _check_unique(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise invalid(f"{quoted(name)} is given twice")


def _check_pattern(pattern: Pattern) -> None:
    placeholders.check_name(pattern.name)
    words = words_in(pattern.name, "name")
    _check_unique(words)
    if not word_in(pattern.currency):
        parse_currency(pattern.currency, "currency")
    for word in words_in(pattern.currency, "currency") + words_in(pattern.owner or "", "owner"):
        if word not in words:
            raise invalid(f"{{{word}}} is not in its name")


def _checked_template(chart: Chart, template: Template) -> Template:
    for name in template.parameters:
        if not placeholders.WORD.fullmatch(name):
            raise invalid(f"a parameter's name is a word in lower case, not {quoted(name)}")
        if name in ENVELOPE:
            raise invalid(f"no parameter can be named {name}, which every event has")
    for name in template.defaults.keys() - template.parameters.keys():
        raise invalid(f"{quoted(name)} has a default, but is not a parameter")
    defaults = {
        name: parse_value(template.parameters[name], value, f"the default of {name}")
        for name, value in template.defaults.items()
    }
    for word in words_in(template.reference or "", "reference"):
        _check_parameter(template, word, "name", "text", "currency")
    _check_action(template)
    legs = tuple(_checked_leg(chart, template, leg) for leg in template.legs)
    _check_amounts_have_one_currency(template, legs)
    legs_in: dict[str, list[TemplateLeg]] = defaultdict(list)
    for leg in legs:
        legs_in[leg.currency].append(leg)
    for currency, its_legs in legs_in.items():
        _check_balances(its_legs, currency)
    return replace(template, legs=legs, defaults=defaults)


def _check_action(template: Template) -> None:
    does = template.does
    if does in ("capture", "void") and template.hold is None:
        raise invalid(f'a {does} needs hold = "...", the name of the template that made its hold')
    if does in ("post", "hold") and template.hold is not None:
        raise invalid('hold goes with does = "capture" or "void"')
    if does != "post" and template.reference is None:
        raise invalid("it needs a reference, by which a later event finds its hold")
    if does != "hold" and template.expires_in_seconds is not None:
        raise invalid_field("expires_in_seconds", "is for a hold")
    if does != "capture" and not template.final:
        raise invalid_field("final", "is for a capture")
    if does == "void" and template.legs:
        raise invalid("a void has no postings")
    if len(template.legs) < MIN_LEGS and (template.legs or does in ("post", "hold")):
        raise invalid(f"it needs at least {MIN_LEGS} postings")


def _check_parameter(template: Template, word: str, *types: ParameterType) -> None:
    if template.parameters.get(word) not in types:
        raise invalid(f"{{{word}}} must be a parameter of the type {' or '.join(types)}")


def _checked_leg(chart: Chart, template: Template, leg: TemplateLeg) -> TemplateLeg:
    placeholders.check_name(leg.account)
    for word in words_in(leg.account, "account"):
        _check_parameter(template, word, "name", "currency")
    if word_of_amount := word_in(leg.amount):
        _check_parameter(template, word_of_amount, *AMOUNT_TYPES)
    elif leg.share is not None:
        raise invalid(f"the share of {leg.account} must be of a parameter")
    if word_of_share := word_in(leg.share):
        _check_parameter(template, word_of_share, "share")
    elif leg.share is not None:
        parse_share(leg.share)

    pattern = chart.pattern_for(leg.account)
    if pattern is None:
        raise invalid(f"{leg.account} fits none of the chart's accounts")
    currency = pattern.currency.format_map(placeholders.matched(pattern.name, leg.account) or {})
    if word_of_currency := word_in(currency):
        _check_parameter(template, word_of_currency, "currency")
    else:
        parse_currency(currency, f"the currency of {leg.account}")
    if leg.currency not in ("", currency):
        raise invalid(f"{leg.account} is kept in {currency}, not in {quoted(leg.currency)}")
    return replace(leg, currency=currency)


def _check_amounts_have_one_currency(template: Template, legs: tuple[TemplateLeg, ...]) -> None:
    currencies_of: dict[str | None, set[str]] = defaultdict(set)
    for leg in legs:
        currencies_of[word_in(leg.amount)].add(leg.currency)
    for name, type in template.parameters.items():
        currencies = sorted(currencies_of[name])
        if type in AMOUNT_TYPES and not currencies:
            raise invalid(f"no posting uses the amount {name}")
        if len(currencies) > 1:
            raise invalid(f"{name} is an amount of both {currencies[0]} and {currencies[1]}")


def _check_balances(legs: list[TemplateLeg], currency: str) -> None:
    remainders = [leg for leg in legs if leg.amount == REMAINDER]
    others = [leg for leg in legs if leg.amount != REMAINDER]
    if len(remainders) > 1:
        raise _cannot_balance(currency, "only one posting can take the remainder")
    if remainders:
        _check_something_remains(others, remainders[0], currency)
        return
    # Shares are rounded, so 10% and 90% need not make the whole. Only equal terms cancel.
    net: Counter[object] = Counter()
    for leg in others:
        if isinstance(leg.amount, int):
            net[None] += _sign(leg) * leg.amount
        else:
            net[leg.amount, leg.share, leg.share and leg.rounding] += _sign(leg)
    if any(net.values()):
        cause = f'its debits and credits can differ: give one posting the amount "{REMAINDER}"'
        raise _cannot_balance(currency, cause)


def _check_something_remains(legs: list[TemplateLeg], rest: TemplateLeg, currency: str) -> None:
    """Refuse a template whose other postings can never leave a remainder."""
    left: dict[object, Fraction] = {}
    for leg in legs:
        feeds_it = leg.side != rest.side
        if isinstance(leg.amount, int):
            term, size = None, Fraction(leg.amount)
        elif word_in(leg.share):
            term, size = leg.amount, Fraction(feeds_it)
        else:
            term, size = leg.amount, parse_share(leg.share or "100%")
        left[term] = left.get(term, Fraction()) + (size if feeds_it else -size)
    if not any(size > 0 for size in left.values()) and (not left or any(left.values())):
        cause = f"the other postings leave nothing to {rest.side} to {rest.account}"
        raise _cannot_balance(currency, cause)


def _check_against_hold(holds: dict[str, NameIndex[TemplateLeg]], template: Template) -> None:
    """Refuse a capture or a void that does not fit its hold's sides and accounts."""
    if template.hold is None:
        return
    if (reserved := holds.get(template.hold)) is None:
        raise invalid(f"{quoted(template.hold)} is not a template that makes a hold")
    for leg in template.legs:
        if not any(reserved.overlapping(f"{leg.side}:{leg.account}")):
            raise invalid(f"{template.hold} reserves no {leg.side} to {leg.account}")


def _sign(leg: TemplateLeg) -> int:
    return 1 if leg.side == "debit" else -1


def _cannot_balance(currency: str, cause: str) -> Refusal:
    return Refusal(Code.UNBALANCED, f"it cannot balance in {currency}: {cause}")
