"""Defines the messages that a ledger's shards send to each other. No caller can send one."""

from datetime import datetime

from msgspec import Struct

from bahi.domain.accounts import Account, Condition, Counters
from bahi.domain.entries.legs import Legs, excess
from bahi.domain.journal import Counted, Record


class KeyOwnership(Struct, frozen=True, gc=False):
    """Which shard may use an idempotency key. Only that one can pass it on, with a higher count."""

    shard: int
    passes: int = 0
    is_used: bool = False


class RemoteAccount(Struct, frozen=True, gc=False):
    """An account on another shard, as it was a moment ago."""

    account: Account
    counters: Counters


class Demand(Struct, frozen=True, omit_defaults=True):
    """All that an entry asks of one other shard."""

    post: Legs
    reserve: Legs
    release: Legs
    kind: str | None = None
    force: bool = False
    counted: Counted | None = None
    expected_versions: dict[str, int] = {}
    conditions: tuple[Condition, ...] = ()
    watched: tuple[str, ...] = ()  # Accounts elsewhere, whose holds here must take no step.

    @property
    def needs(self) -> Legs:
        """Return the legs that no hold has reserved already."""
        legs = self.post + self.reserve
        return legs if len(legs) == 1 and not self.release else excess(legs, self.release)

    @property
    def pins(self) -> bool:
        """Return whether any account must not change while the demand is reserved."""
        return bool(self.expected_versions or self.conditions or self.watched)

    @property
    def depends_on(self) -> list[str]:
        """Return the accounts that must not change while the demand is reserved."""
        conditioned = (condition.account for condition in self.conditions)
        return [*self.expected_versions, *conditioned, *self.watched]

    @property
    def accounts(self) -> list[str]:
        """Return every account that the demand concerns."""
        return [leg.account for leg in self.post + self.reserve + self.release] + self.depends_on


class Saga(Struct, frozen=True):
    """One attempt at an entry. Its home may decide it only before that recorded time."""

    id: str
    home: int
    deadline: datetime
    demands: dict[int, Demand]  # By shard.


class Routing(Struct, frozen=True, gc=False):
    """What a request brings to its home, in a ledger of several shards."""

    passes: int | None  # How often its key has changed owner. None if it is used, and replays.
    attempt: str = ""
    remote_accounts: dict[str, RemoteAccount] = {}
    is_behind: bool = False  # An earlier item of its batch may have changed those accounts.
    reserved: Saga | None = None
    other_buckets: Counters | None = None  # Of a shared account that is to close.


class ShardMessage(Struct, frozen=True):
    """A command from another shard."""


class PassKey(ShardMessage, frozen=True):
    """Hand the ownership of an unused idempotency key to another shard."""

    key: str
    passes: int
    to: int
    for_ever: bool = False  # The key outlives any retention, so the way to it must too.


class Reserve(ShardMessage, frozen=True):
    """Set money aside for a saga. It stays so until its home's decision, or its lack, is known."""

    saga: str
    home: int
    deadline: datetime
    key: str | None
    demand: Demand
    made_at: datetime | None = None


class ReserveCredits(ShardMessage, frozen=True):
    """Reserve an entry's credits before its home has tried it, if that can change no decision."""

    saga: str
    home: int
    deadline: datetime
    key: str | None
    demand: Demand


class Reserved(Struct, frozen=True, gc=False):
    """The answer to `ReserveCredits`: all that the home needs to decide the entry."""

    accounts: dict[str, RemoteAccount]


def watch_for(reserve: Reserve, shard: int) -> Reserve:
    """Return what keeps another shard's holds off the accounts that `reserve` pins on `shard`."""
    demand = Demand((), (), (), watched=tuple(reserve.demand.depends_on))
    return Reserve(f"{reserve.saga}/{shard}", shard, reserve.deadline, None, demand)


def saga_watched_by(id: str) -> str | None:
    """Return the saga that a watch serves, or None if this is the id of an ordinary reserve."""
    saga, is_watch, _ = id.partition("/")
    return saga if is_watch else None


class Release(ShardMessage, frozen=True):
    """Free what was set aside for a saga."""

    saga: str


class Deliver(ShardMessage, frozen=True, eq=False):
    """Book this shard's part of another's record, if that is the next one from there."""

    origin: str  # The record's address, in the form of an entry's id.
    after: str  # That of the record which its shard sent here before it. Empty for the first.
    record: Record


class Mark(ShardMessage, frozen=True):
    """Commit, and so learn how far the journal is durable, and a time that it has passed."""

    # A head in the future only creeps, and would never reach a deadline. So it is moved to this.
    deadline: datetime | None = None
