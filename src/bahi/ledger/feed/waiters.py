"""Waiting for the feed. One task follows each journal, and wakes only the readers that it concerns.

So a new record is read once, however many readers wait for something else.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bahi.domain.access.shares import HOLDER
from bahi.domain.errors import Fault
from bahi.domain.journal import Record
from bahi.ledger.feed import heads
from bahi.ledger.feed.events import Event, Selection, accounts_in, events_of, selected
from bahi.ledger.feed.heads import Head
from bahi.ledger.read import records
from bahi.ledger.shard import Shard

_RECORDS_AT_ONCE = 1000

_Scope = tuple[str | None, tuple[str, ...]]  # The prefix that was asked for, and the key's.


@dataclass(slots=True, eq=False)
class Waiter:
    """One reader that waits for news from one shard."""

    shards: Sequence[Shard]
    selection: Selection
    passed: Head | None  # Up to here there is nothing for it. None: the shard was down.
    woken: asyncio.Event


_WAITERS: dict[Shard, set[Waiter]] = {}
_FOLLOWERS: dict[Shard, asyncio.Task[None]] = {}


@contextmanager
def watching(shard: Shard, waiter: Waiter) -> Iterator[None]:
    """Move the waiter along the journal, and wake it when it should read for itself."""
    waiters = _WAITERS.setdefault(shard, set())
    waiters.add(waiter)
    if shard not in _FOLLOWERS:
        _FOLLOWERS[shard] = asyncio.create_task(_follow(shard, waiters))
    try:
        yield
    finally:
        waiters.discard(waiter)


async def _follow(shard: Shard, waiters: set[Waiter]) -> None:
    HOLDER.set(None)  # It works for all readers, and not for the one that started it.
    try:
        while waiters:
            await heads.tick(shard)
            # Those that come later may have seen a later head than the one that is read now.
            present = [waiter for waiter in waiters if not waiter.woken.is_set()]
            head = await heads.head_of(shard)
            behind = [waiter for waiter in present if waiter.passed != head]
            try:
                await _bring_up(shard, behind, head)
            except Fault:
                _wake(behind)  # Each then meets the fault itself, and reports it.
    finally:
        del _FOLLOWERS[shard], _WAITERS[shard]
        _wake(waiters)


async def _bring_up(shard: Shard, waiters: list[Waiter], head: Head | None) -> None:
    """Move each waiter up to the head, or else wake it."""
    following: dict[Waiter, Head] = {}
    for waiter in waiters:
        passed, selection = waiter.passed, waiter.selection
        is_choosy = selection.types or selection.prefix or selection.caller.prefixes
        has_only_grown = passed and head and passed.seq < head.seq and passed.shards == head.shards
        if is_choosy and passed and has_only_grown:
            following[waiter] = passed
        else:
            waiter.woken.set()
    if not following or not head:
        return None

    # The record that was passed last is read again, to see that no restore has replaced it.
    start = max(min(passed.seq for passed in following.values()), 1)
    while following:
        end = min(start + _RECORDS_AT_ONCE, head.seq)
        seqs = list(range(start, end + 1))
        found = await shard.read(shard.lookups, records.records_at, seqs)
        if len(found) < len(seqs):
            return _wake(following)
        news = _News(max((waiter.shards for waiter in following), key=len))
        await news.add(event for seq in seqs for event in events_of(shard, found[seq]))
        reached = Head(end, found[end].stamp.created_at, head.shards)
        for waiter, passed in list(following.items()):
            if passed.seq >= end:
                continue
            if _is_lost(passed, found) or await news.has(waiter.selection, after=passed.seq):
                waiter.woken.set()
                del following[waiter]
            else:
                waiter.passed = following[waiter] = reached
        if end == head.seq:
            break
        start = end
    return None


def _is_lost(passed: Head, found: dict[int, Record]) -> bool:
    return passed.seq > 0 and found[passed.seq].stamp.created_at != passed.created_at


def _wake(waiters: Iterable[Waiter]) -> None:
    for waiter in waiters:
        waiter.woken.set()


class _News:
    """A run of events, indexed so that a reader whom none concerns costs a few look-ups."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self._under: dict[str | None, dict[str, Event]] = defaultdict(dict)  # By prefix and id.
        self._latest: dict[_Scope, dict[str, int]] = {}

    async def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self._under[None][event.id] = event
            for name in await accounts_in(self._shards, event.record):
                while name:
                    self._under[name][event.id] = event
                    name = name.rpartition(":")[0]

    async def has(self, selection: Selection, after: int) -> bool:
        scope = (selection.prefix, selection.caller.prefixes)
        if scope not in self._latest:
            self._latest[scope] = await self._latest_of_each_type(selection)
        latest = self._latest[scope]
        return any(latest.get(type, 0) > after for type in selection.types or latest)

    async def _latest_of_each_type(self, selection: Selection) -> dict[str, int]:
        """Return the last sequence number of each type and family, whatever types are asked for."""
        prefixes = [selection.prefix] if selection.prefix else selection.caller.prefixes or [None]
        candidates = [event for prefix in prefixes for event in self._under[prefix].values()]
        if candidates and selection.caller.prefixes:
            reachable = Selection(caller=selection.caller)
            candidates = await selected(self._shards, candidates, reachable)
        latest: dict[str, int] = {}
        for event in candidates:
            for type in (event.type, f"{event.type.partition('.')[0]}.*"):
                latest[type] = max(latest.get(type, 0), event.record.stamp.seq)
        return latest
