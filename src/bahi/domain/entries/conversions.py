"""Works out a capture or a refund of part of a conversion, at the conversion's own rate."""

from fractions import Fraction

from bahi.domain.draft import Draft
from bahi.domain.entries.legs import Leg, Legs, net_on
from bahi.domain.errors import Code, Facts, Refusal
from bahi.domain.journal import Conversion, Entry
from bahi.domain.money import allocate


def conversion_in(draft: Draft, entry: Entry) -> Conversion | None:
    """Return an entry's conversion. A template, or a caller, may write its FX postings unaided."""
    if entry.fx:
        return entry.fx
    fx_accounts = {
        line.account: line.currency for line in entry.lines if draft.accounts[line.account].terms.fx
    }
    if len(fx_accounts) != 2 or len(set(fx_accounts.values())) != 2:
        return None
    base, quote = fx_accounts
    return Conversion(base, quote, rate=f"of {entry.id}")


def check_rate(fx: Conversion, whole: Legs, earlier: Legs, part: Legs) -> None:
    """Refuse a part of `whole` that differs from its rate by more than rounding explains.

    The parts are judged together too, or many small ones could each round in the caller's favour.
    """
    error, allowance = _error(fx, whole, part)
    earlier_error, _ = _error(fx, whole, earlier)
    total_error, total_allowance = _error(fx, whole, earlier + part)
    fits_alone = abs(error) < allowance
    makes_it_no_worse = abs(total_error) <= abs(earlier_error)
    if abs(total_error) < total_allowance or (fits_alone and makes_it_no_worse):
        return
    bought = net_on(part, fx.quote_account)
    right = bought - (total_error if fits_alone else error)
    legs = whole + earlier + part
    quote_currency = next(leg.currency for leg in legs if leg.account == fx.quote_account)
    raise off_rate(fx, quote_currency, round(right), bought)


def off_rate(fx: Conversion, currency: str, expected: int, amount: int) -> Refusal:
    """Return the refusal of a posting to the quote account that does not agree with the rate."""
    wording = f"at the rate {fx.rate}, {fx.quote_account} must take {{expected}}, not {{amount}}"
    facts = Facts(fx.quote_account, None, currency, amount, {"expected": expected}, wording)
    return Refusal(Code.UNBALANCED, wording.format_map(facts.figures), facts)


def base_currency(fx: Conversion, whole: Legs) -> str:
    """Return the base currency, or the first one if a capture left out the FX accounts."""
    currencies = (leg.currency for leg in whole if leg.account == fx.base_account)
    return next(currencies, whole[0].currency)


def other_currencies(fx: Conversion, whole: Legs, left: Legs, base_part: Legs) -> Legs:
    """Return the legs of `left` that go with a part of its base currency.

    The quote account keeps to the rate of `whole`, and the other legs share in proportion.
    """
    base = base_part[0].currency
    share = Fraction(debits_in(base_part, base), debits_in(left, base))
    sold_in_all = net_on(whole, fx.base_account) - net_on(left, fx.base_account)
    sold_in_all += net_on(base_part, fx.base_account)
    bought_before = net_on(whole, fx.quote_account) - net_on(left, fx.quote_account)
    bought = round(sold_in_all * _rate(fx, whole)) - bought_before

    parts: list[Leg] = []
    for currency in dict.fromkeys(leg.currency for leg in left if leg.currency != base):
        legs = tuple(leg for leg in left if leg.currency == currency)
        parts += _scaled(legs, share, fx.quote_account, bought)
    return tuple(leg for leg in parts if leg.amount)


def debits_in(legs: Legs, currency: str) -> int:
    """Return the sum of the debits in one currency."""
    return sum(leg.amount for leg in legs if leg.currency == currency and leg.amount > 0)


def _scaled(legs: Legs, share: Fraction, quote_account: str, bought: int) -> list[Leg]:
    """Scale one currency's legs. The quote account's side sets the total for the other."""
    sign = -1 if net_on(legs, quote_account) < 0 else 1

    def size_of(leg: Leg) -> int:
        size = sign * leg.amount
        if leg.account == quote_account and share < 1:
            return min(max(sign * bought, 0), size)
        return round(size * share)

    sizes = [size_of(leg) if sign * leg.amount > 0 else 0 for leg in legs]
    opposite = allocate(sum(sizes), [max(-sign * leg.amount, 0) for leg in legs])
    return [
        Leg(leg.account, sign * (size - other), leg.currency)
        for leg, size, other in zip(legs, sizes, opposite, strict=True)
    ]


def _error(fx: Conversion, whole: Legs, part: Legs) -> tuple[Fraction, Fraction]:
    """Return how far a part's quote leg is from the rate, and how much rounding can explain."""
    sold, bought = net_on(part, fx.base_account), net_on(part, fx.quote_account)
    share = Fraction(sold, net_on(whole, fx.base_account) or 1)
    return bought - sold * _rate(fx, whole), 1 + abs(share)


def _rate(fx: Conversion, whole: Legs) -> Fraction:
    """Return what the quote account took for each minor unit that the base account took."""
    sold = net_on(whole, fx.base_account)
    return Fraction(net_on(whole, fx.quote_account), sold) if sold else Fraction(0)
