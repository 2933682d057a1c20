"""Does arithmetic on sets of legs. Two legs are alike when they have one account and one side."""

from collections.abc import Iterable

from msgspec import Struct

MIN_LEGS = 2
MAX_LEGS = 100


class Leg(Struct, frozen=True, array_like=True, gc=False):
    """One account's part in an entry."""

    account: str
    amount: int  # Debits are positive, credits negative.
    currency: str


Legs = tuple[Leg, ...]


def merged(legs: Iterable[Leg]) -> Legs:
    """Return one leg for each account and side, in the order of first appearance."""
    return excess(legs, ())


def netted(legs: Iterable[Leg]) -> Legs:
    """Return one leg for each account whose debits and credits differ."""
    nets: dict[tuple[str, str], int] = {}
    for leg in legs:
        nets[leg.account, leg.currency] = nets.get((leg.account, leg.currency), 0) + leg.amount
    return tuple(Leg(account, net, currency) for (account, currency), net in nets.items() if net)


def excess(legs: Iterable[Leg], over: Iterable[Leg]) -> Legs:
    """Return what `legs` has beyond `over`, for each account and side."""
    limits = _sizes(over)
    return tuple(
        Leg(account, sign * surplus, currency)
        for (account, sign, currency), size in _sizes(legs).items()
        if (surplus := size - limits.get((account, sign, currency), 0)) > 0
    )


def mirrored(legs: Iterable[Leg]) -> Legs:
    """Return the legs with debits and credits exchanged."""
    return tuple(Leg(leg.account, -leg.amount, leg.currency) for leg in legs)


def sign_of(leg: Leg) -> int:
    """Return 1 for a debit and -1 for a credit."""
    return 1 if leg.amount > 0 else -1


def size_on(legs: Iterable[Leg], account: str, sign: int) -> int:
    """Return the total on one side of an account, without its sign."""
    return sum(abs(leg.amount) for leg in legs if (leg.account, sign_of(leg)) == (account, sign))


def net_on(legs: Iterable[Leg], account: str) -> int:
    """Return an account's debits less its credits."""
    return sum(leg.amount for leg in legs if leg.account == account)


def total_in(legs: Iterable[Leg], currency: str) -> int:
    """Return the debits less the credits in one currency."""
    return sum(leg.amount for leg in legs if leg.currency == currency)


def _sizes(legs: Iterable[Leg]) -> dict[tuple[str, int, str], int]:
    sizes: dict[tuple[str, int, str], int] = {}
    for leg in legs:
        place = (leg.account, sign_of(leg), leg.currency)
        sizes[place] = sizes.get(place, 0) + abs(leg.amount)
    return sizes
