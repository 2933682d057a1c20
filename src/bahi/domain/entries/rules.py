"""Checks the rules that every entry obeys.

Each judges an account's net change in the entry against its present balance, whatever the entry's
effective time: so back-dating dodges nothing.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime

from bahi.domain.accounts import (
    Condition,
    Counters,
    Terms,
    available_balance,
    posted_balance,
    potential_balance,
)
from bahi.domain.draft import Draft
from bahi.domain.entries.legs import Leg
from bahi.domain.errors import Code, Quarantined, Refusal, invalid, invalid_field, with_amounts
from bahi.domain.money import MAX_TOTAL
from bahi.domain.times import MAX_LEAD


def effective_time(asked: datetime | None, now: datetime) -> datetime:
    """Return when an entry is effective, or refuse a time in the future."""
    if asked is None:
        return now
    if asked - now > MAX_LEAD:
        raise invalid_field(
            "effective_at",
            f"is more than five minutes ahead of the ledger's clock, which reads {now.isoformat()}",
        )
    return asked


def check_balanced(legs: Iterable[Leg]) -> None:
    """Refuse legs that do not sum to zero in each currency."""
    sums: dict[str, int] = {}
    for leg in legs:
        sums[leg.currency] = sums.get(leg.currency, 0) + leg.amount
    for currency, total in sums.items():
        if total:
            raise with_amounts(
                Code.UNBALANCED,
                "the {code} postings sum to {amount}, not to 0",
                currency,
                amount=total,
                code=currency,
            )


def terms_of(draft: Draft, name: str) -> Terms:
    """Return an account's terms, or refuse an unknown account."""
    account = draft.accounts.get(name)
    if account is None:
        raise Refusal(Code.UNKNOWN_ACCOUNT, f"there is no account {name}", account=name)
    return account.terms


def unshared_terms(draft: Draft, name: str, field: str) -> Terms:
    """Return an account's terms, or refuse a shared one, whose state no shard knows."""
    terms = terms_of(draft, name)
    if terms.shared:
        raise invalid(
            f"{field} names {name}, which is shared: no entry may depend on its state",
            account=name,
            field=field,
        )
    return terms


def check_accounts(draft: Draft, legs: Iterable[Leg]) -> None:
    """Refuse a leg on an unknown account, or in another currency than its account's."""
    for leg in legs:
        currency = terms_of(draft, leg.account).currency
        if currency != leg.currency:
            raise Refusal(
                Code.CURRENCY_MISMATCH,
                f"{leg.account} is kept in {currency}, not in {leg.currency}",
                account=leg.account,
            )


def check_versions(draft: Draft, expected_versions: Mapping[str, int]) -> None:
    """Refuse the entry if an account is not at the version that the caller expects."""
    for name, expected in expected_versions.items():
        unshared_terms(draft, name, "expected_versions")
        version = draft.counters[name].version
        if version != expected:
            raise Refusal(
                Code.VERSION_CONFLICT,
                f"{name} is at version {version}, not {expected}",
                account=name,
            )


def check_status(terms: Terms, before: Counters, after: Counters) -> None:
    """Refuse a change that a closed or frozen account does not allow."""
    net_debit = (after.debits - before.debits) - (after.credits - before.credits)
    debited = net_debit > 0 or after.pending_debits > before.pending_debits
    credited = net_debit < 0 or after.pending_credits > before.pending_credits
    if not (debited or credited or after.debits != before.debits):
        return  # A hold can be given up whatever has become of its accounts.
    match terms.status:
        case "closed":
            raise Refusal(Code.ACCOUNT_CLOSED, f"{terms.name} is closed", account=terms.name)
        case "frozen":
            raise Refusal(Code.ACCOUNT_FROZEN, f"{terms.name} is frozen", account=terms.name)
        case "debits_frozen" if debited:
            raise Refusal(
                Code.ACCOUNT_FROZEN, f"{terms.name} is frozen for debits", account=terms.name
            )
        case "credits_frozen" if credited:
            raise Refusal(
                Code.ACCOUNT_FROZEN, f"{terms.name} is frozen for credits", account=terms.name
            )


def shortfall(terms: Terms, before: Counters, after: Counters) -> int:
    """Return how far below its limit a change leaves the account. Paying in gives 0."""
    left = available_balance(terms, after)
    return -left if left < 0 and left < available_balance(terms, before) else 0


def check_quarantine(terms: Terms, before: Counters, after: Counters) -> None:
    """Refuse spending from a quarantined account, since its counters are in doubt."""
    if available_balance(terms, after) < available_balance(terms, before):
        detail = f"{terms.name} is in quarantine until its balance is rebuilt; nothing happened"
        raise Quarantined(Code.UNAVAILABLE, detail, account=terms.name)


def check_funds(terms: Terms, before: Counters, after: Counters) -> None:
    """Refuse a change that takes an account below its overdraft limit."""
    if short := shortfall(terms, before, after):
        available = available_balance(terms, before)
        raise with_amounts(
            Code.INSUFFICIENT_FUNDS,
            "{account} has {available} available and needs {amount}",
            terms.currency,
            account=terms.name,
            amount=available + short,
            available=available,
        )


def check_ceiling(terms: Terms, ceiling: int, before: Counters, after: Counters) -> None:
    """Refuse a change that may take an account above its ceiling."""
    reach = potential_balance(terms, after)
    if reach > ceiling and reach > potential_balance(terms, before):
        raise with_amounts(
            Code.LIMIT_EXCEEDED,
            "{account} would reach {amount}, counting what is pending, and its ceiling is {limit}",
            terms.currency,
            account=terms.name,
            amount=reach,
            limit=ceiling,
        )


def check_capacity(name: str, after: Counters) -> None:
    """Refuse a change after which the database could not hold the account's totals."""
    if after.debits + after.pending_debits > MAX_TOTAL or (
        after.credits + after.pending_credits > MAX_TOTAL
    ):
        raise Refusal(
            Code.LIMIT_EXCEEDED, f"the turnover of {name} would pass 38 digits", account=name
        )


def check_condition(terms: Terms, condition: Condition, after: Counters) -> None:
    """Refuse a change that leaves a balance outside the caller's bounds."""
    measure = available_balance if condition.balance == "available" else posted_balance
    balance = measure(terms, after)
    if condition.min is not None and balance < condition.min:
        breach, limit = "below the min", condition.min
    elif condition.max is not None and balance > condition.max:
        breach, limit = "above the max", condition.max
    else:
        return
    raise with_amounts(
        Code.CONDITION_FAILED,
        "the {kind} balance of {account} would be {amount}, {breach} of {limit}",
        terms.currency,
        account=terms.name,
        amount=balance,
        limit=limit,
        kind=condition.balance,
        breach=breach,
    )
