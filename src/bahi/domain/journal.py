"""Defines the journal's records. Each has its shard's next sequence number, and never changes."""

import re
from collections.abc import Iterable
from datetime import date, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import Terms
from bahi.domain.entries.legs import Leg, Legs, excess
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart, TemplateUse
from bahi.domain.times import EPOCH, TICK

EntryType = Literal[
    "entry", "adjustment", "reversal", "refund", "hold", "capture", "amendment", "void", "expiry"
]
Ending = Literal["posted", "voided", "expired"]
HoldStatus = Literal["pending", "posted", "voided", "expired"]


class Stamp(Struct, frozen=True, gc=False):
    """Who made a record, when, and under which idempotency key."""

    seq: int
    created_at: datetime
    principal: str
    key: str | None
    fingerprint: bytes | None
    by_operator: bool = False
    approver: str | None = None


class Line(Struct, frozen=True, gc=False):
    """A leg as it was booked, with the state in which it left its account."""

    account: str
    amount: int
    currency: str
    version: int
    balance_after: int | None  # None for a shared account, whose version is not shown either.


class Conversion(Struct, frozen=True, omit_defaults=True):
    """The terms on which an entry changes one currency for another."""

    base_account: str
    quote_account: str
    rate: str  # Whole units of the quote currency for one of the base, as the caller wrote it.
    quote_id: str | None = None
    rounding_account: str | None = None


class Counted(Struct, frozen=True):
    """What a hold has counted before its present step."""

    since: datetime
    legs: Legs


class Span(Struct, frozen=True, omit_defaults=True):
    """The whole of an entry that has legs on other shards. Its home keeps this with it."""

    places: dict[str, int]  # The shard of each account that is not at home.
    post: Legs = ()
    reserve: Legs = ()
    release: Legs = ()
    saga: str | None = None  # Of the reserves that its parts take the place of.
    counted: Counted | None = None


class Entry(Struct, frozen=True, gc=False):
    """A record that moves or reserves money."""

    id: str
    stamp: Stamp
    type: EntryType
    effective_at: datetime
    postings: tuple[Line, ...] = ()
    reserved: tuple[Line, ...] = ()  # Amounts that this entry made pending.
    released: tuple[Line, ...] = ()  # Pending amounts that it posted or gave up.
    kind: str | None = None
    reference: str | None = None
    source: str | None = None  # Canonical JSON.
    metadata: str | None = None  # Canonical JSON.
    target_id: str | None = None  # The entry that this one corrects or refunds, or its hold.
    reason: str | None = None
    reason_code: str | None = None
    expires_at: datetime | None = None  # The deadline that a hold or an amendment sets.
    ending: Ending | None = None  # How this entry ends its hold, if it does.
    fx: Conversion | None = None
    forced: bool = False
    shortfalls: Legs = ()  # How far below its limit force left each account.
    redrives: str | None = None  # The refused key of which this is a later attempt.
    redrive_reason: str | None = None
    template: TemplateUse | None = None
    span: Span | None = None
    is_part: bool = False  # One shard's share of an entry from another, whose id it has.
    in_transit: bool = False  # Decided, but not yet booked on every shard.
    # For each other shard, the record that was sent there before this one. It is not stored, so
    # only the verdict that first gives the entry has it.
    follows: dict[int, str] | None = None

    @property
    def lines(self) -> tuple[Line, ...]:
        """Return every line, whether it posted, reserved or released."""
        return self.postings + self.reserved + self.released

    @property
    def accounts(self) -> list[str]:
        """Return the account of every line."""
        return [line.account for line in self.lines]


class Hold(Struct, frozen=True):
    """A hold as its later entries have left it."""

    status: HoldStatus
    expires_at: datetime | None
    authorised: Legs  # Including what is captured.
    captured: Legs = ()
    ended_by: str | None = None
    forced: bool = False

    @property
    def uncaptured(self) -> Legs:
        """Return what was authorised and not captured, even if the hold has ended."""
        return excess(self.authorised, self.captured)

    @property
    def pending(self) -> Legs:
        """Return what the hold still reserves."""
        return self.uncaptured if self.status == "pending" else ()


class EntryState(Struct, frozen=True):
    """An entry, with what later entries have made of it."""

    entry: Entry
    hold: Hold | None = None
    reversed_by: str | None = None
    refunded: Legs = ()  # On the original's sides.


class MetadataKey(Struct, frozen=True):
    """A key of entries' metadata that can be searched."""

    name: str


class Periods(Struct, frozen=True):
    """The last days that are closed, and that are closed or closing."""

    closed_through: date | None = None
    closing_through: date | None = None
    reason: str | None = None  # For their last change.


Matter = Literal[
    "entries", "reversals", "forced", "limits", "templates", "reopenings", "settings", "rulings"
]


class Policy(Struct, frozen=True):
    """The matters in which an operator needs a second principal's approval."""

    covers: tuple[Matter, ...]  # What an operator may not do alone. Empty: the policy is off.


class Proposal(Struct, frozen=True):
    """A request that waits for approval."""

    id: str
    proposer: Caller
    request: str  # The command, as canonical JSON.
    fingerprint: bytes


class Veto(Struct, frozen=True):
    """The rejection of a proposal."""

    proposal_id: str
    reason: str


class KeyGrant(Struct, frozen=True):
    """The issue of an API key, without its secret."""

    id: str
    holder: Caller


class Notice(Struct, frozen=True):
    """Something that the ledger noticed. It is journalled so that the feed carries it once."""

    event: str  # Its type in the feed, such as monitor.crossed.
    data: str  # Canonical JSON.
    account: str | None = None  # It is recorded on that account's shard.


class SettingsRecord(Struct, frozen=True):
    """An operator's settings or manual decision, which a feature reads and acts on."""

    matter: Literal["settings", "rulings", "entries"]  # Under `entries`, its data has `legs`.
    action: str  # Such as source.set or case.dismissed.
    id: str  # Of what it concerns.
    data: str  # Canonical JSON.


# "Confirmed" means that it was already so. Such a record exists only to use up a caller's key.
# "Mirrored" repeats a change that was made on another shard.
ChangeType = Literal[
    "account.opened",
    "account.changed",
    "account.confirmed",
    "account.mirrored",
    "currency.registered",
    "currency.confirmed",
    "currency.mirrored",
    "metadata_key.declared",
    "metadata_key.confirmed",
    "metadata_key.mirrored",
    "chart.applied",
    "chart.confirmed",
    "chart.mirrored",
    "period.closing",
    "period.closed",
    "period.reopened",
    "period.confirmed",
    "period.mirrored",
    "policy.changed",
    "policy.confirmed",
    "policy.mirrored",
    "proposal.made",
    "proposal.rejected",
    "key.issued",
    "notice.given",
    "instruction.given",
]
LedgerWide = Currency | MetadataKey | Chart | Periods | Policy  # Every shard keeps a copy.
Subject = Terms | LedgerWide | Proposal | Veto | KeyGrant | Notice | SettingsRecord


class Change(Struct, frozen=True):
    """A record that moves no money, but alters what the books mean."""

    stamp: Stamp
    type: ChangeType
    subject: Subject  # As it stood after the change.
    origin: str | None = None  # What it mirrors, in the form of an entry's id.

    @property
    def concerns_every_shard(self) -> bool:
        """Return whether the other shards must mirror this change."""
        if self.type.endswith((".confirmed", ".mirrored")):
            return False
        if isinstance(self.subject, Terms):
            return self.subject.shared
        return isinstance(self.subject, LedgerWide)


Record = Entry | Change


def legs_of(lines: Iterable[Line]) -> Legs:
    """Return booked lines as legs, without their versions and balances."""
    return tuple(Leg(line.account, line.amount, line.currency) for line in lines)


_ENTRY_ID = re.compile(r"je_[0-9a-f]{29}")


def entry_id(shard: int, seq: int, created_at: datetime) -> str:
    """Return the id of the entry at this place in a shard's journal."""
    # The time is in the id because a restored backup issues its sequence numbers again. An old id
    # must then name nothing, and never somebody else's entry.
    return f"{_id_prefix(shard, created_at)}{seq:012x}"


@lru_cache(maxsize=1)  # A batch has one time.
def _id_prefix(shard: int, created_at: datetime) -> str:
    return f"je_{(created_at - EPOCH) // TICK:014x}{shard:03x}"


class Address(NamedTuple):
    """The place of a record in a shard's journal."""

    shard: int
    seq: int
    created_at: datetime


def locate_entry(id: str) -> Address | None:
    """Return where an entry with this id would be, or None if the id is malformed."""
    return address_of(id) if _ENTRY_ID.fullmatch(id) else None


def address_of(id: str) -> Address:
    """Return the place that a well-formed id stands for."""
    return Address(home_of(id), int(id[20:], 16), EPOCH + int(id[3:17], 16) * TICK)


def home_of(id: str) -> int:
    """Return the number of the shard that a well-formed id names."""
    return int(id[17:20], 16)
