"""Turning the journal's rows into the domain's records.

Nothing here waits for the archive while it holds a connection. A function that needs a pruned entry
raises `Archived`. Its caller fetches the entry, and calls again with that in `recalled`.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from msgspec.json import decode

from bahi.domain.accounts import Account, Counters, Limit, Tally, Terms
from bahi.domain.commands import Movement, RefusedRequest
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import NO_FACTS, Code, Facts, Fault
from bahi.domain.journal import (
    Change,
    Conversion,
    Entry,
    EntryState,
    Hold,
    KeyGrant,
    Line,
    Matter,
    MetadataKey,
    Notice,
    Periods,
    Policy,
    Proposal,
    Record,
    SettingsRecord,
    Span,
    Stamp,
    Subject,
    Veto,
    address_of,
    entry_id,
    locate_entry,
)
from bahi.domain.money import Currency
from bahi.domain.sharding import clearing
from bahi.domain.templating.model import Chart, TemplateUse
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

_SUBJECTS: dict[str, type[Subject]] = {
    "account": Terms,
    "currency": Currency,
    "metadata_key": MetadataKey,
    "chart": Chart,
    "period": Periods,
    "policy": Policy,
    "proposal.made": Proposal,
    "proposal.rejected": Veto,
    "key": KeyGrant,
    "notice": Notice,
    "instruction": SettingsRecord,
}

Recalled = Mapping[int, Entry]  # From the archive, by seq.
Fields = Row | Mapping[str, Any]  # A row of a table, or the same from the archive.

NOTHING_RECALLED: Recalled = MappingProxyType({})


class Archived(Fault):
    """A read needs these pruned entries from the archive."""

    def __init__(self, seqs: list[int]) -> None:
        super().__init__(Code.UNAVAILABLE, "it needs entries from the archive; nothing happened")
        self.seqs = seqs


def account_of(row: Row) -> Account:
    """Convert a row of `accounts` to an account."""
    terms = Terms(
        row["name"],
        row["type"],
        row["currency"],
        row["owner"],
        row["shared"],
        row["clearing"],
        row["fx"],
        row["overdraft_limit"],
        row["ceiling"],
        row["status"],
        decode(row["limits"], type=tuple[Limit, ...]) if row["limits"] else (),
        row["clears_within"],
        row["quarantined"],
        row["managed_by"],
    )
    return Account(
        row["id"], row["shard"], row["opened_seq"], terms, row["metadata"], row["created_at"]
    )


def counters_of(row: Row) -> Counters:
    """Convert a row of `accounts` to its counters."""
    return Counters(
        row["debits"],
        row["credits"],
        row["pending_debits"],
        row["pending_credits"],
        row["version"],
        row["last_seq"],
        row["last_late_seq"],
        row["last_effective_at"],
        decode(row["tallies"], type=dict[str, Tally]) if row["tallies"] else None,
    )


def change_of(row: Row) -> Change:
    """Convert a row of `changes` to a change."""
    shape = _SUBJECTS.get(row["type"]) or _SUBJECTS[row["type"].partition(".")[0]]
    subject = decode(row["subject"], type=shape)
    return Change(_stamp_of(row), row["type"], subject, row["origin"])


def policy_of(head: Row) -> tuple[Matter, ...]:
    """Return the matters that need four eyes, from a head's row."""
    return tuple(head["policy"].split(",")) if head["policy"] else ()


def refused_of(row: Row) -> RefusedRequest:
    """Convert a row of `refusals` to a refused request."""
    return RefusedRequest(
        key=row["key"],
        fingerprint=row["fingerprint"],
        code=Code(row["code"]),
        detail=row["detail"],
        principal=row["principal"],
        created_at=row["created_at"],
        movement=decode(row["movement"], type=Movement) if row["movement"] else None,
        redrives=row["redrives"],
        facts=decode(row["facts"], type=Facts) if row["facts"] else NO_FACTS,
    )


def entries_of(shard: int, rows: Iterable[Fields], lines: Iterable[Fields]) -> dict[int, Entry]:
    """Join rows of entries with their lines, and return the entries by sequence number."""
    parts: dict[tuple[int, str], list[Line]] = {}
    for row in lines:
        line = Line(row["name"], row["amount"], row["currency"], row["version"], row["balance"])
        parts.setdefault((row["seq"], row["part"]), []).append(line)
    return {row["seq"]: _entry_of(shard, row, parts) for row in rows}


async def entries_at(
    connection: Connection, shard: int, seqs: Sequence[int], recalled: Recalled
) -> list[Entry]:
    """Return the entries and parts among these records, in the order asked."""
    entries = await _entries_at_hand(connection, shard, seqs, recalled)
    await _check_none_pruned(connection, [seq for seq in seqs if seq not in entries])
    return [entries[seq] for seq in seqs if seq in entries]


async def entries_named(
    connection: Connection, shard: int, ids: Iterable[str], recalled: Recalled
) -> list[Entry]:
    """Return those of the entries with these ids whose home is this shard."""
    wanted = set(ids)
    seqs = {place.seq for id in wanted if (place := locate_entry(id)) and place.shard == shard}
    entries = await entries_at(connection, shard, sorted(seqs), recalled)
    return [entry for entry in entries if entry.id in wanted]


async def parts_named(
    connection: Connection, shard: int, ids: Iterable[str], recalled: Recalled
) -> list[Entry]:
    """Return this shard's parts of other shards' entries, as far as they have arrived."""
    sources, seqs, times = zip(*map(address_of, set(ids)), strict=True)
    statement = queries.bind(SQL["arrived"], sources=sources, seqs=seqs, times=times)
    rows = await connection.fetch(*statement)
    return await entries_at(connection, shard, [row["seq"] for row in rows], recalled)


async def chart_at(connection: Connection, version: int | None = None) -> Chart | None:
    """Return a version of the chart, or by default the latest. None if there is no such chart."""
    row = await connection.fetchrow(*queries.bind(SQL["chart"], version=version))
    return decode(row["subject"], type=Chart) if row else None


async def records_at(
    connection: Connection, shard: int, seqs: Sequence[int], recalled: Recalled
) -> dict[int, Record]:
    """Return the entries and changes with these sequence numbers."""
    found: dict[int, Record] = {**await _entries_at_hand(connection, shard, seqs, recalled)}
    if len(found) < len(seqs):
        rows = await connection.fetch(*queries.bind(SQL["changes"], seqs=seqs))
        found |= {row["seq"]: change_of(row) for row in rows}
        await _check_none_pruned(connection, [seq for seq in seqs if seq not in found])
    return found


async def states_at(
    connection: Connection, shard: int, seqs: Sequence[int], recalled: Recalled
) -> list[EntryState]:
    """Return the entries with these sequence numbers, each with its present state."""
    return await states_of(connection, shard, await entries_at(connection, shard, seqs, recalled))


async def states_named(
    connection: Connection, shard: int, ids: Iterable[str], recalled: Recalled
) -> list[EntryState]:
    """Return the entries with these ids, each with its present state."""
    return await states_of(connection, shard, await entries_named(connection, shard, ids, recalled))


async def states_of(connection: Connection, shard: int, entries: list[Entry]) -> list[EntryState]:
    """Add to each entry its hold, its reversal and how much of it is refunded."""
    if not entries:
        return []
    ids, seqs = [entry.id for entry in entries], [entry.stamp.seq for entry in entries]
    rows = await connection.fetch(*queries.bind(SQL["states"], ids=ids, seqs=seqs))
    by_id = {row["id"]: row for row in rows}
    return [_state_of(shard, entry, by_id[entry.id]) for entry in entries]


async def _entries_at_hand(
    connection: Connection, shard: int, seqs: Sequence[int], recalled: Recalled
) -> dict[int, Entry]:
    entries = {seq: recalled[seq] for seq in seqs if seq in recalled}
    if seqs := [seq for seq in seqs if seq not in entries]:
        # Pruning takes entries before their lines, so an entry that is read last had them all.
        lines = await connection.fetch(*queries.bind(SQL["lines"], seqs=seqs))
        rows = await connection.fetch(*queries.bind(SQL["entries"], seqs=seqs))
        entries |= entries_of(shard, rows, lines)
    return entries


async def _check_none_pruned(connection: Connection, seqs: list[int]) -> None:
    if seqs and (rows := await connection.fetch(*queries.bind(SQL["pruned"], seqs=seqs))):
        raise Archived([row["seq"] for row in rows])


def _stamp_of(row: Fields) -> Stamp:
    return Stamp(
        row["seq"],
        row["created_at"],
        row["principal"],
        row["key"],
        row["fingerprint"],
        row["by_operator"],
        row["approver"],
    )


def _entry_of(shard: int, row: Fields, lines: dict[tuple[int, str], list[Line]]) -> Entry:
    seq = row["seq"]
    entry = Entry(
        id=row["origin"] or entry_id(shard, seq, row["created_at"]),
        stamp=_stamp_of(row),
        type=row["type"],
        effective_at=row["effective_at"],
        postings=tuple(lines.get((seq, "posted"), ())),
        reserved=tuple(lines.get((seq, "reserved"), ())),
        released=tuple(lines.get((seq, "released"), ())),
        kind=row["kind"],
        reference=row["reference"],
        source=row["source"],
        metadata=row["metadata"],
        target_id=row["target_id"],
        reason=row["reason"],
        reason_code=row["reason_code"],
        expires_at=row["expires_at"],
        ending=row["ending"],
        fx=decode(row["fx"], type=Conversion) if row["fx"] else None,
        forced=row["forced"],
        shortfalls=_legs_of(row["shortfalls"]),
        redrives=row["redrives"],
        redrive_reason=row["redrive_reason"],
        template=decode(row["template"], type=TemplateUse) if row["template"] else None,
        span=decode(row["span"], type=Span) if row["span"] else None,
        is_part=row["origin"] is not None,
    )
    return clearing.whole(entry.span, entry) if entry.span else entry


def _state_of(shard: int, entry: Entry, row: Row) -> EntryState:
    hold = None
    if row["status"]:
        authorised, captured = _legs_of(row["authorised"]), _legs_of(row["captured"])
        hold = Hold(
            row["status"], row["expires_at"], authorised, captured, row["ended_by"], row["forced"]
        )
    reversal = row["reversal_seq"] and entry_id(shard, row["reversal_seq"], row["reversed_at"])
    return EntryState(entry, hold, reversal, _legs_of(row["refunded"]))


def _legs_of(text: str | None) -> Legs:
    return decode(text, type=Legs) if text else ()
