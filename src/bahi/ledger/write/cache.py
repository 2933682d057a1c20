"""What a writer remembers of its own commits, so that it need not read them back.

Nothing else enters the cache, and it describes the books at one head. Every write fails unless
that is still the head, so a stale cache costs a second try, and never a wrong decision.
"""

from collections.abc import Iterable
from datetime import date, datetime
from itertools import islice

from msgspec import Struct

from bahi.domain.accounts import Account, Counters
from bahi.domain.draft import Draft
from bahi.domain.journal import Matter
from bahi.domain.sharding.messages import Reserve
from bahi.domain.times import TICK

_MOST_BYTES = 100_000_000
_ACCOUNT_BYTES = 700  # Without its metadata and limits.
_LIMIT_BYTES = 500  # With its tally.
_EVICTED_AT_ONCE = 2000


class Head(Struct, frozen=True, gc=False):
    """The end of a shard's journal."""

    version: int  # The column `turn`, which counts commits.
    recorded_at: datetime  # A restored database repeats versions, but at other times.
    seq: int
    shards: int
    closed_through: date | None
    closing_through: date | None
    policy: tuple[Matter, ...]
    ahead_through: int

    def after(self, draft: Draft) -> "Head":
        """Return the head that saving a draft leaves."""
        return Head(
            self.version + 1,
            draft.recorded_at,
            draft.seq,
            draft.shards,
            draft.periods.closed_through,
            draft.periods.closing_through,
            draft.policy,
            draft.seq if draft.ahead_at else draft.ahead_through,
        )


class Peers(Struct, frozen=True):
    """All that a shard has set aside for the others, and the last records from and for each."""

    reserves: dict[str, Reserve]  # By saga.
    received: dict[int, str]  # By shard, the id of the last record from it.
    sent: dict[int, str]  # And of the last for it.

    def after(self, draft: Draft) -> "Peers":
        """Return the state that saving a draft leaves."""
        standing = self.reserves | {saga: made for saga, made in draft.reserves.items() if made}
        for saga, reserve in draft.reserves.items():
            if reserve is None:
                standing.pop(saga, None)
        return Peers(standing, {**self.received, **draft.received}, {**self.sent, **draft.sent})


class Cache:
    """The head after a writer's last commit, and the accounts that it used most recently."""

    def __init__(self) -> None:
        self.head: Head | None = None
        self.peers: Peers | None = None
        self._accounts: dict[str, tuple[Account, Counters, int]] = {}  # The oldest first.
        self._bytes = 0

    def lacks(self, names: set[str]) -> set[str]:
        """Return those of these accounts that are not in the cache."""
        return names.difference(self._accounts)

    def fill(self, draft: Draft, names: Iterable[str]) -> None:
        """Add to a draft those of these accounts that are in the cache."""
        for name in names:
            if kept := self._accounts.get(name):
                draft.accounts[name], draft.counters[name], _ = kept

    def remember(self, head: Head, peers: Peers | None, draft: Draft) -> None:
        """Take in a draft that was made at this head, and has committed."""
        if head != self.head:
            self.clear()
        # A head that is ahead of the clock only creeps, and would do just the same after a restore.
        if draft.ahead_at or draft.now == head.recorded_at + TICK:
            self.clear()
            return
        self.head = head.after(draft)
        self.peers = peers.after(draft) if peers else self.peers
        for name, account in draft.accounts.items():
            kept = self._accounts.pop(name, None)
            size = kept[2] if kept and kept[0] is account else _size_of(account)
            self._bytes += size - (kept[2] if kept else 0)
            self._accounts[name] = account, draft.counters[name], size
        while self._bytes > _MOST_BYTES:
            for name in list(islice(self._accounts, _EVICTED_AT_ONCE)):
                self._bytes -= self._accounts.pop(name)[2]

    def clear(self) -> None:
        """Forget everything."""
        self.head = self.peers = None
        self._accounts, self._bytes = {}, 0


def _size_of(account: Account) -> int:
    return _ACCOUNT_BYTES + len(account.metadata or "") + _LIMIT_BYTES * len(account.terms.limits)
