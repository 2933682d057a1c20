"""Checks a shard as a whole, and its agreement with the other shards."""

from dataclasses import replace

from bahi.domain.clocks import MARGIN
from bahi.domain.journal import locate_entry
from bahi.features.audit.checks.reader import Placed, Reader
from bahi.features.audit.findings import Finding
from bahi.ledger.health.transit import OVERDUE
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

LAST_KEY_PLACE = 2**32 - 1


async def check_head(reader: Reader) -> list[Placed]:
    """Check the head, and the currencies, charts and metadata keys, against the journal."""
    async with reader.view() as view:
        found = view.placed("head", await view.fetch(SQL["true_head"] + SQL["head"]))
        for check in ("journal", "registers"):
            found += view.placed(check, await view.fetch(SQL[check]))
        return found + view.placed("clock", await view.fetch(SQL["clock"], margin=MARGIN))


async def check_currencies(reader: Reader) -> list[Placed]:
    """Check that the accounts and the checkpoints of each currency sum to zero."""
    async with reader.view() as view:
        found = view.placed("currencies", await view.fetch(SQL["currencies"]))
        return found + view.placed("sums", await view.fetch(SQL["sums"]))


async def check_keys(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check that each stored idempotency key was used by its record, and on no other shard."""
    digests = {"first": low.to_bytes(4), "last": high.to_bytes(4) + b"\xff" * 16}
    later = [peer for peer in await _peers(reader) if peer.journal.number > reader.journal.number]
    async with reader.view() as view:
        found = view.placed("keys", await view.fetch(SQL["digests"] + SQL["stray_keys"], **digests))
        rows = await view.fetch(SQL["digests"] + SQL["own_keys"], **digests) if later else []
    own = {row["digest"]: row["seq"] for row in rows}
    for peer in later:
        async with peer.view() as view:
            for digest, seq in await view.fetch(SQL["same_keys"], digests=list(own)):
                detail = (
                    f"record {own[digest]} has the same key as record {seq} "
                    f"of shard {peer.journal.name}"
                )
                finding = Finding("agreement", detail, reader.journal.name, own[digest])
                found.append(Placed(int.from_bytes(digest[:4]), finding))
    return found


async def check_arrivals(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check that what came from each other shard is what it sent: whole, in order, and once."""
    peers = {peer.journal.number: peer for peer in await _peers(reader)}
    if not peers:
        return []
    async with reader.view() as view:
        received = await view.fetch(SQL["received"], low=max(low, view.pruned + 1), high=high)
    sources = {row["origin"]: locate_entry(row["origin"]) for row in received}

    sent: dict[str, Row] = {}
    archived: set[str] = set()
    for number, peer in peers.items():
        seqs = {id: at.seq for id, at in sources.items() if at and at.shard == number}
        if seqs:
            async with peer.view() as view:
                asked = {"peer": reader.journal.number, "seqs": list(seqs.values())}
                sent |= {row["origin"]: row for row in await view.fetch(SQL["sent"], **asked)}
            archived |= {id for id, seq in seqs.items() if seq <= view.pruned}

    found = []
    for row in received:
        seq, origin = row["seq"], row["origin"]
        if origin not in archived and (problem := _disagreement(row, sent.get(origin))):
            detail = f"record {seq} comes from {origin}, {problem}"
            found.append(Placed(seq, Finding("agreement", detail, reader.journal.name, seq)))
    return found


def _disagreement(received: Row, sent: Row | None) -> str | None:
    if sent is None:
        return "which its shard does not have"
    if received["arrived"] != received["origin"]:
        return "and is not listed as having arrived"
    if received["content"] != sent["content"]:
        return "and differs from it"
    if received["previous"] != sent["previous"]:
        return "and does not follow the record that its shard sent before it"
    return None


async def check_transit(reader: Reader) -> list[Placed]:
    """Warn of records that have been on their way to another shard for too long."""
    found = []
    for peer in await _peers(reader):
        async with peer.view() as view:
            [[after]] = await view.fetch(SQL["last_received"], peer=reader.journal.number)
        async with reader.view() as view:
            to = {"peer": peer.journal.number, "name": peer.journal.name}
            rows = await view.fetch(SQL["overdue"], after=after, patience=OVERDUE, **to)
            found += view.placed("transit", rows)
    return found


async def _peers(reader: Reader) -> list[Reader]:
    journals = await reader.auditor.journals()
    return [
        replace(reader, journal=journal) for journal in journals if journal is not reader.journal
    ]
