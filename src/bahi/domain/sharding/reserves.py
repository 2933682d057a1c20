"""Tells what is set aside for other shards' entries from what an account's holds have pending.

Such an entry may yet be refused, or prove to be a replay. So its reserve may make a change to the
account wait, but must not be the reason for refusing one.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from bahi.domain.accounts import Counters
from bahi.domain.entries.legs import size_on
from bahi.domain.errors import Refusal, not_now
from bahi.domain.sharding.messages import Reserve


def without_reserves(name: str, counters: Counters, reserves: Iterable[Reserve | None]) -> Counters:
    """Return an account's counters with only its holds pending."""
    set_aside = tuple(leg for reserve in reserves if reserve for leg in reserve.demand.needs)
    return replace(
        counters,
        pending_debits=counters.pending_debits - size_on(set_aside, name, +1),
        pending_credits=counters.pending_credits - size_on(set_aside, name, -1),
    )


def in_transit(name: str) -> Refusal:
    """Return the refusal of a request that must wait for a reserve on this account to end."""
    return not_now(f"an entry that touches {name} is in transit")
