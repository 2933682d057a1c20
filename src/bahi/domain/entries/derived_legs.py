"""Works out the legs of draws, conversions and splits, in that order."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from bahi.domain.accounts import Terms, available_balance
from bahi.domain.commands import Draw, Post, Share
from bahi.domain.draft import Draft
from bahi.domain.entries import rules
from bahi.domain.entries.conversions import off_rate
from bahi.domain.entries.legs import MAX_LEGS, MIN_LEGS, Leg, Legs, net_on, total_in
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, with_amounts
from bahi.domain.journal import Conversion
from bahi.domain.money import MAX_AMOUNT, MAX_AMOUNT_DIGITS, allocate


def all_legs(draft: Draft, post: Post) -> Legs:
    """Return the caller's legs and those that the ledger derives, or refuse them."""
    legs = list(post.legs)
    rules.check_accounts(draft, legs)
    if post.draw:
        legs += _drawn(draft, post.draw)
    if post.fx:
        legs += _converted(draft, post.fx, legs)
    if post.split:
        legs += _split(draft, post.split, legs)
    if post.fx and post.fx.rounding_account:
        legs += _rounding(draft, post.fx, post.fx.rounding_account, legs)

    legs = [leg for leg in legs if leg.amount]
    rules.check_balanced(legs)
    if not MIN_LEGS <= len(legs) <= MAX_LEGS:
        raise invalid(f"the entry comes to {len(legs)} postings, not {MIN_LEGS} to {MAX_LEGS}")
    if any(abs(leg.amount) > MAX_AMOUNT for leg in legs):
        raise invalid(f"a posting comes to more than {MAX_AMOUNT_DIGITS} digits")
    return tuple(legs)


def _drawn(draft: Draft, draw: Draw) -> list[Leg]:
    sources = [rules.unshared_terms(draft, name, "draw.from") for name in draw.accounts]
    receivers = [rules.terms_of(draft, draw.to)] if draw.to else []
    currency = _one_currency(sources + receivers)
    sign = sources[0].sign
    if any(terms.sign != sign for terms in sources):
        raise invalid_field("draw.from", "mixes debit-normal and credit-normal accounts")

    legs = []
    wanted = draw.amount
    for terms in sources:
        taken = min(wanted, max(available_balance(terms, draft.counters[terms.name]), 0))
        legs.append(Leg(terms.name, -sign * taken, currency))
        wanted -= taken
    drawn = draw.amount - wanted
    if draw.sweep and not drawn:
        detail = f"there is nothing available to sweep in {', '.join(draw.accounts)}"
        raise Refusal(Code.INSUFFICIENT_FUNDS, detail)
    if wanted and not draw.sweep:
        raise with_amounts(
            Code.INSUFFICIENT_FUNDS,
            "there is {available} available in {sources}, and the draw needs {amount}",
            currency,
            amount=draw.amount,
            available=drawn,
            sources=", ".join(draw.accounts),
        )
    return legs + [Leg(terms.name, sign * drawn, currency) for terms in receivers]


def _converted(draft: Draft, fx: Conversion, legs: Sequence[Leg]) -> list[Leg]:
    """Return the FX accounts' legs. One that the caller wrote must agree with the rate."""
    base, quote = _fx_terms(draft, fx.base_account), _fx_terms(draft, fx.quote_account)
    if base.currency == quote.currency:
        raise invalid(
            f"fx.base_account and fx.quote_account are both in {base.currency}",
            field="fx.base_account",
        )
    added = []
    sold = net_on(legs, base.name)
    if not sold:
        sold = -total_in(legs, base.currency)
        added.append(Leg(base.name, sold, base.currency))
    if not sold:
        raise invalid_field("fx", f"has nothing to convert: the {base.currency} postings sum to 0")

    places = draft.currencies[quote.currency].scale - draft.currencies[base.currency].scale
    exact = -sold * Fraction(fx.rate) * Fraction(10) ** places
    bought = net_on(legs, quote.name)
    if not bought:
        added.append(Leg(quote.name, round(exact), quote.currency))  # Halves go to the even unit.
    elif abs(bought - exact) >= 1:
        raise off_rate(fx, quote.currency, round(exact), bought)
    return added


def _rounding(draft: Draft, fx: Conversion, name: str, legs: Sequence[Leg]) -> list[Leg]:
    currency = _one_currency(rules.terms_of(draft, account) for account in (fx.quote_account, name))
    remainder = -total_in(legs, currency)
    # Rounding explains one minor unit a posting. More is a mistake, and stays unbalanced.
    if abs(remainder) > sum(leg.currency == currency for leg in legs):
        return []
    return [Leg(name, remainder, currency)]


def _split(draft: Draft, shares: Sequence[Share], legs: Sequence[Leg]) -> list[Leg]:
    currency = _one_currency(rules.terms_of(draft, share.account) for share in shares)
    parts = allocate(-total_in(legs, currency), [share.share for share in shares])
    return [Leg(share.account, part, currency) for share, part in zip(shares, parts, strict=True)]


def _fx_terms(draft: Draft, name: str) -> Terms:
    terms = rules.terms_of(draft, name)
    if not terms.fx:
        raise invalid(f"{name} is not an FX account: set its fx to true", account=name)
    return terms


def _one_currency(accounts: Iterable[Terms]) -> str:
    first, *others = accounts
    for terms in others:
        if terms.currency != first.currency:
            raise Refusal(
                Code.CURRENCY_MISMATCH,
                f"{terms.name} is kept in {terms.currency}, and {first.name} in {first.currency}",
                account=terms.name,
            )
    return first.currency
