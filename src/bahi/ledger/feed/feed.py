"""The feed: every shard's journal in its own order, merged by the time of recording.

A journal has no gaps and commits in order, so a reader's place is one mark in each. A shard that
is down keeps its mark while the others go on.
"""

import asyncio
import time
from collections import deque
from contextlib import ExitStack
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import Counter

from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Record
from bahi.domain.times import EARLIEST
from bahi.ledger.books import Books
from bahi.ledger.feed import heads
from bahi.ledger.feed.events import Event, Selection, events_of, selected
from bahi.ledger.feed.heads import Head
from bahi.ledger.feed.waiters import Waiter, watching
from bahi.ledger.read import records, snapshots
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_RECORDS_AT_ONCE = 1000
_SCAN_SECONDS = 3  # For how long one reading looks for events that pass its filters.

_READS = Counter("bahi_feed_reads", "Times that a reader looked for its next events")


class Mark(Struct, frozen=True, array_like=True, gc=False):
    """The last record that a reader has passed, with its time, since a restore reuses numbers."""

    seq: int = 0
    created_at: datetime | None = None
    part_is_next: bool = False  # The record has two events, and only the first is passed.


Place = dict[int, Mark]  # By shard. One that is missing, such as a new one, is read from its start.

_START = Mark()
_Step = tuple[Mark, Event | None]


class Reading(Struct, frozen=True):
    """A page of the feed, and the place from which to read on."""

    events: list[Event]
    place: Place
    has_more: bool  # On the shards that answered.
    heads: dict[Shard, Head | None]

    @property
    def unavailable(self) -> list[str]:
        """The names of the shards that did not answer."""
        return [shard.name for shard, head in self.heads.items() if head is None]


def encode_place(place: Place) -> str:
    """Return a place as text, for storing."""
    return msgspec.json.encode(place).decode()


def decode_place(text: str) -> Place:
    """Return the place that `encode_place` wrote."""
    return msgspec.json.decode(text, type=Place)


async def place_at(books: Books, instant: datetime) -> Place:
    """Return the place just before the first record of that time. A future time means now."""
    statement = queries.bind(SQL["last_before"], instant=instant)
    found = await asyncio.gather(*(shard.lookups.fetch(*statement) for shard in books.shards))
    return {number: Mark(*row) for number, [row] in enumerate(found)}


def earlier(one: Place, other: Place) -> Place:
    """Return a place from which a reader skips nothing that follows either of these."""

    def order(mark: Mark) -> tuple[datetime, int, bool]:
        return mark.created_at or EARLIEST, mark.seq, not mark.part_is_next

    return {shard: min(one[shard], other[shard], key=order) for shard in one.keys() & other.keys()}


async def read(books: Books, place: Place, selection: Selection, limit: int) -> Reading:
    """Return up to `limit` selected events that follow a place, without waiting for any."""
    _READS.inc()
    found = dict(zip(books.shards, await heads.heads_of(books.shards), strict=True))
    tracks = [_Track(books, shard, head, place) for shard, head in found.items() if head]
    behind = [track for track in tracks if track.is_behind]
    events: list[Event] = []
    deadline = time.monotonic() + _SCAN_SECONDS
    while behind and len(events) < limit:
        if spent := [track for track in behind if not track.ahead]:
            if time.monotonic() > deadline:
                break
            await asyncio.gather(
                *(track.read_ahead(selection, limit // len(behind)) for track in spent)
            )
        elif event := min(behind, key=_Track.next_time).advance():
            events.append(event)
        behind = [track for track in behind if track.is_behind]

    found |= {track.shard: None for track in tracks if track.fault}
    if not events and not any(found.values()):
        faults = [track.fault for track in tracks if track.fault]
        detail = faults[0].detail if faults else "the database is unavailable; nothing happened"
        raise Fault(Code.UNAVAILABLE, detail)
    passed = {track.shard.number: track.passed for track in tracks}
    return Reading(events, place | passed, bool(behind), found)


async def wait(
    books: Books,
    place: Place,
    selection: Selection,
    limit: int,
    seconds: float,
    stop: asyncio.Event | None = None,
) -> Reading:
    """Read the feed. If it has nothing new, wait up to `seconds` for an event."""
    deadline = time.monotonic() + seconds
    while True:
        reading = await read(books, place, selection, limit)
        has_grown = any(head and head.shards > len(books.shards) for head in reading.heads.values())
        if reading.events or reading.has_more or has_grown:
            return reading
        if (seconds := deadline - time.monotonic()) <= 0:
            return reading
        place, has_news = await _watch(books, reading, selection, seconds, stop or asyncio.Event())
        if not has_news:
            return replace(reading, place=place)


async def _watch(
    books: Books, reading: Reading, selection: Selection, seconds: float, stop: asyncio.Event
) -> tuple[Place, bool]:
    """Wait for news. Return the place up to which there was none, and whether any came."""
    woken = asyncio.Event()
    waiters = {
        shard: Waiter(books.shards, selection, head, woken) for shard, head in reading.heads.items()
    }
    with ExitStack() as stack:
        for shard, waiter in waiters.items():
            stack.enter_context(watching(shard, waiter))
        waits = [asyncio.create_task(event.wait()) for event in (woken, stop)]
        for task in waits:
            stack.callback(task.cancel)
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    passed = {
        shard.number: Mark(waiter.passed.seq, waiter.passed.created_at)
        for shard, waiter in waiters.items()
        if waiter.passed
    }
    return reading.place | passed, woken.is_set() and not stop.is_set()


class _Track:
    """One reading's progress along one journal, as far as the head that it began with."""

    def __init__(self, books: Books, shard: Shard, head: Head, place: Place) -> None:
        self.shard = shard
        self.passed = place.get(shard.number, _START)
        self.ahead: deque[_Step] = deque()
        self.fault: Fault | None = None
        self._shards = books.shards
        self._end = Mark(head.seq, head.created_at)
        self._stride = 0
        lacks_a_shard = 0 < head.shards <= max(place, default=0)
        if self.passed.seq > head.seq or lacks_a_shard:
            raise snapshots.cursor_lost()

    @property
    def is_behind(self) -> bool:
        return self.passed != self._end and not self.fault

    def next_time(self) -> datetime:
        return self.ahead[0][0].created_at or EARLIEST

    def advance(self) -> Event | None:
        self.passed, event = self.ahead.popleft()
        return event

    async def read_ahead(self, selection: Selection, at_least: int) -> None:
        self._stride = min(max(at_least, 2 * self._stride, 1), _RECORDS_AT_ONCE)
        try:
            steps = await self._steps_through(min(self.passed.seq + self._stride, self._end.seq))
            events = [event for _, event in steps if event]
            wanted = {event.id for event in await selected(self._shards, events, selection)}
        except Fault as fault:
            self.fault = fault
        else:
            self.ahead += [
                (mark, event if event and event.id in wanted else None) for mark, event in steps
            ]

    async def _steps_through(self, last: int) -> list[_Step]:
        # The marked record is read again, to see that it is still the one that was passed.
        seqs = range(max(self.passed.seq, 1), last + 1)
        is_old = seqs.start <= self.shard.archive.last_known.through
        stretch = await self.shard.coalesced(_stretches, is_old=is_old).get(seqs) or {}
        marked = stretch.get(self.passed.seq)
        if (
            len(stretch) < len(seqs)
            or (marked and marked.stamp.created_at) != self.passed.created_at
        ):
            raise snapshots.cursor_lost()
        steps = [step for seq in seqs for step in _steps_of(self.shard, stretch[seq])]
        marks = [mark for mark, _ in steps]
        return steps[marks.index(self.passed) + 1 :] if marked else steps


def _steps_of(shard: Shard, record: Record) -> list[_Step]:
    seq, created_at = record.stamp.seq, record.stamp.created_at
    match events_of(shard, record):
        case [whole, part]:
            return [
                (Mark(seq, created_at, part_is_next=True), whole),
                (Mark(seq, created_at), part),
            ]
        case [event]:
            return [(Mark(seq, created_at), event)]
    return [(Mark(seq, created_at), None)]


async def _stretches(shard: Shard, asked: list[range]) -> dict[range, dict[int, Record]]:
    """Read ranges of records on one connection. Readers at the same place share a read."""
    found = {}
    for seqs in set(asked):
        found[seqs] = await shard.read(shard.lookups, records.records_at, list(seqs))
    return found
