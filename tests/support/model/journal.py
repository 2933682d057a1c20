"""The model's memory: a list of entries, from which every figure is added up afresh."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

DEBIT, CREDIT = 1, -1
SIDES = {"debit": DEBIT, "credit": CREDIT}


def side_of(amount):
    return DEBIT if amount > 0 else CREDIT


def by_side(lines):
    """From lines of (account, amount), the size of each (account, side)."""
    sizes = Counter()
    for account, amount in lines:
        sizes[account, side_of(amount)] += abs(amount)
    return sizes


def as_lines(sizes):
    return [(account, side * size) for (account, side), size in sizes.items() if size]


def net(lines, name):
    return sum(amount for account, amount in lines if account == name)


@dataclass
class Account:
    type: str
    currency: str
    status: str = "open"
    shared: bool = False
    fx: bool = False
    no_overdraft: bool = False
    overdraft_limit: int = 0
    ceiling: int | None = None
    limits: list = field(default_factory=list)
    counted_since: dict = field(default_factory=dict)  # A limit's scope, to a place in the journal.

    @property
    def normal(self):
        return DEBIT if self.type in ("asset", "expense") else CREDIT


@dataclass(eq=False)
class Entry:
    type: str
    postings: list = field(default_factory=list)
    reserved: list = field(default_factory=list)
    released: list = field(default_factory=list)
    kind: str | None = None
    target: "Entry | None" = field(default=None, repr=False)  # What it captures, reverses, etc.
    ending: str | None = None  # The status in which it leaves its hold.
    forced: bool = False
    redrives: str | None = None
    # Only the ledger can say these.
    id: str | None = None
    effective_at: datetime | None = None
    created_at: datetime | None = None

    @property
    def is_hold_step(self):
        return self.target is not None and self.target.type == "hold"

    @property
    def accounts(self):
        lines = self.postings + self.reserved + self.released
        return list(dict.fromkeys(account for account, _ in lines))


class Journal:
    def __init__(self):
        self.accounts = {}
        self.entries = []

    def before_and_after(self, entry):
        before, after, place = Journal(), Journal(), self.entries.index(entry)
        before.accounts = after.accounts = self.accounts
        before.entries, after.entries = self.entries[:place], self.entries[: place + 1]
        return before, after

    def find(self, entry_id):
        return next((entry for entry in self.entries if entry.id == entry_id), None)

    def follow_ups(self, original, type=None):
        return [e for e in self.entries if e.target is original and type in (None, e.type)]

    # Balances

    def lines(self, name, as_of=None, known_at=None):
        """An account's postings as (entry, amount), in recorded order."""
        return [
            (entry, amount)
            for entry in self.entries
            if as_of is None or entry.effective_at <= as_of
            if known_at is None or entry.created_at <= known_at
            for account, amount in entry.postings
            if account == name
        ]

    def posted(self, name, **moment):
        return self.accounts[name].normal * sum(amount for _, amount in self.lines(name, **moment))

    def pending(self, name, side):
        def total(lines):
            return sum(abs(n) for account, n in lines if account == name and side_of(n) == side)

        reserved = total(line for entry in self.entries for line in entry.reserved)
        return reserved - total(line for entry in self.entries for line in entry.released)

    def available(self, name):
        account = self.accounts[name]
        return self.posted(name) - self.pending(name, -account.normal) + account.overdraft_limit

    def version(self, name):
        return sum(name in entry.accounts for entry in self.entries)

    # Holds

    def hold_status(self, hold):
        return next((step.ending for step in self.follow_ups(hold) if step.ending), "pending")

    def open_holds(self, name):
        holds = [e for e in self.entries if e.type == "hold" and name in e.accounts]
        return [hold for hold in holds if name in dict(self.remaining(hold).keys())]

    def remaining(self, hold):
        steps = [hold, *self.follow_ups(hold)]
        reserved = by_side(line for step in steps for line in step.reserved)
        return reserved - by_side(line for step in steps for line in step.released)

    def captured(self, hold):
        return by_side(line for step in self.follow_ups(hold) for line in step.postings)

    # Refunds

    def is_reversed(self, entry):
        return bool(self.follow_ups(entry, "reversal"))

    def refunded(self, original):
        """On the original's sides. A refund that was reversed never happened."""
        refunds = [e for e in self.follow_ups(original, "refund") if not self.is_reversed(e)]
        return by_side((name, -amount) for e in refunds for name, amount in e.postings)

    # Velocity limits. The model has no clock: its whole life is one day.

    def used(self, name, limit):
        """The amount and the count that a daily or monthly limit has seen."""
        recent = self.entries[self.accounts[name].counted_since[scope(limit)] :]
        side, amount, count = SIDES[limit["direction"]], 0, 0
        for entry in recent:
            if limit.get("kind") not in (None, entry.kind):
                continue
            if name in dict(entry.reserved + entry.released):
                taken = by_side(entry.postings + entry.reserved)[name, side]
                size = taken - by_side(entry.released)[name, side]
            else:
                size = max(0, side * net(entry.postings, name))
            if entry.is_hold_step:
                # A hold that is older than the limit has nothing to hand back.
                amount += size if entry.target in recent else max(0, size)
                count += entry.forced and 0 < size == self.captured(entry.target)[name, side]
            elif size:
                amount += size
                count += entry.type != "hold" or self.was_needed(entry, name, side)
        return amount, count

    def was_needed(self, hold, name, side):
        """Something is still reserved, or was captured in time."""
        in_time = by_side(line for e in self.follow_ups(hold) if e.released for line in e.postings)
        return (in_time + self.remaining(hold))[name, side] > 0


def scope(limit):
    return limit["direction"], limit["per"], limit.get("kind")
