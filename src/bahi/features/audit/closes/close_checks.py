"""Checks a signed close against the public key, the journals and the raw postings."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import IO

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.closes import close_files
from bahi.features.audit.closes.close_files import Balance, JournalEnd, Manifest
from bahi.features.audit.findings import Finding, Progress, silently
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.signing_keys import EvidenceError
from bahi.ledger import closes
from bahi.ledger.closes import Close
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "closes")

_CHECK = "closes"
_MOST_ACCOUNTS_NAMED = 20

_Ends = list[tuple[Journal, JournalEnd]]


async def check_closes(auditor: Auditor, public_key: Path | None) -> list[Finding]:
    """Check every close. Only the newest is recomputed, since that reads all the postings."""
    signed = await list_signed(auditor)
    findings = []
    for close in signed:
        findings += await check_close(auditor, close, public_key, recompute=close is signed[0])
    findings += await lost_closes.check_lost_closes(auditor)
    explained = {close.id for close in signed} | await lost_closes.ids_of_lost(auditor)
    known = {close_files.manifest_name(id) for id in explained}
    for name in await asyncio.to_thread(auditor.vault.names, close_files.FOLDER):
        if name.endswith("/manifest.json") and name not in known:
            detail = f"{name} is in no journal: its close was cut short, or a backup was restored"
            findings.append(Finding(_CHECK, detail, level="warning"))
    return findings


async def list_signed(auditor: Auditor) -> list[Close]:
    """Return the closes that the journals record, newest first."""
    return await closes.journalled([journal.rows for journal in await auditor.journals()])


async def check_close(
    auditor: Auditor,
    close: Close,
    public_key: Path | None,
    *,
    recompute: bool = True,
    progress: Progress = silently,
) -> list[Finding]:
    """Check a close's signature, its files, and that nothing has entered its period since.

    With `recompute`, also sum its balances again from the raw postings.
    """
    try:
        verify = partial(close_files.verified, auditor, close.id, close.digest, public_key)
        manifest = close_files.manifest_of(await asyncio.to_thread(verify))
        with await asyncio.to_thread(close_files.open_balances, auditor.vault, manifest) as file:
            ends = await _ends(auditor, manifest)
            findings = await _late_entries(auditor, close, manifest, ends)
            if recompute:
                findings += [
                    finding async for finding in _differences(manifest, file, ends, progress)
                ]
            return findings
    except EvidenceError as error:
        return [Finding(_CHECK, str(error))]


async def check_before_signing(
    auditor: Auditor, manifest: Manifest, balances: IO[bytes]
) -> list[Finding]:
    """Compare the balances that a close is about to sign with the raw postings."""
    balances.seek(0)
    ends = await _ends(auditor, manifest)
    return [finding async for finding in _differences(manifest, balances, ends, silently)]


async def _ends(auditor: Auditor, manifest: Manifest) -> _Ends:
    """Pair each journal with its last record at the close. A shard added since had none."""
    journals = await auditor.journals()
    if len(journals) < len(manifest.journals):
        raise EvidenceError(f"{manifest.id} was signed over {len(manifest.journals)} shards")
    added = [JournalEnd(journal.number, 0, None) for journal in journals[len(manifest.journals) :]]
    ends = list(zip(journals, manifest.journals + added, strict=True))
    for journal, end in ends:
        [[at]] = await journal.rows.query(SQL["recorded_at"], seq=end.seq)
        if at != end.created_at:
            raise EvidenceError(f"{manifest.id}: shard {journal.name} lacks its record {end.seq}")
    return ends


async def _late_entries(
    auditor: Auditor, close: Close, manifest: Manifest, ends: _Ends
) -> list[Finding]:
    findings = []
    for journal, end in ends:
        rows = await journal.rows.query(SQL["late_entry"], ends_at=manifest.ends_at, seq=end.seq)
        for seq, effective_at in rows:
            # Asked afterwards, since a reopening comes before any entry that it lets in.
            day = effective_at.astimezone(auditor.zone).date()
            closure = await closes.closure_of(ends[0][0].rows, day)
            if closure and closure.closed_at <= close.closed_at:
                detail = f"record {seq} is effective in the period, and came after its close"
                findings.append(Finding(_CHECK, f"{close.id}: {detail}", journal.name, seq))
    return findings


async def _differences(
    manifest: Manifest, file: IO[bytes], ends: _Ends, progress: Progress
) -> AsyncIterator[Finding]:
    listed = wrong = archived = done = 0
    async for balances in close_files.balances_in(file):
        names = [balance.account for balance in balances]
        buckets: dict[str, list[Row]] = {name: [] for name in names}
        for row in await _on_each(ends, "balances", names=names, ends_at=manifest.ends_at):
            buckets[row["name"]].append(row)
        listed += sum(count for [count] in await _on_each(ends, "opened_of", names=names))
        for signed in balances:
            rows = buckets[signed.account]
            if any(row["is_archived"] for row in rows):
                archived += 1
            elif signed != (booked := _balance_of(rows)):
                wrong += 1
                if wrong <= _MOST_ACCOUNTS_NAMED:
                    detail = (
                        f"{manifest.id}: {signed.account} was signed as {_shown(signed)}, "
                        f"and the books give {_shown(booked)}"
                    )
                    yield Finding(_CHECK, detail, account=signed.account)
        done += len(balances)
        progress(done, done / sum(total.accounts for total in manifest.totals))

    if wrong > _MOST_ACCOUNTS_NAMED:
        yield Finding(_CHECK, f"{manifest.id}: {wrong} accounts differ in all")
    if unlisted := sum(count for [count] in await _on_each(ends, "opened")) - listed:
        yield Finding(_CHECK, f"{manifest.id}: its balances leave out {unlisted} of the accounts")
    if archived:
        detail = f"{manifest.id}: {archived} balances were not recomputed, since they are archived"
        yield Finding(_CHECK, detail, level="note")


async def _on_each(ends: _Ends, query: str, **parameters: object) -> list[Row]:
    rows = []
    for journal, end in ends:
        statement = queries.bind(SQL[query], shard=end.shard, seq=end.seq, **parameters)
        rows += await journal.rows.fetch(*statement)
    return rows


def _balance_of(buckets: list[Row]) -> Balance | None:
    if not buckets:
        return None
    name, type, currency = buckets[0][:3]
    debits, credits = (sum(row[side] for row in buckets) for side in ("debits", "credits"))
    balance = debits - credits if type in ("asset", "expense") else credits - debits
    return Balance(name, type, currency, str(debits), str(credits), str(balance))


def _shown(balance: Balance | None) -> str:
    if balance is None:
        return "no such account"
    sides = f"debits of {balance.debits} and credits of {balance.credits}"
    return f"{balance.type} with {sides} in {balance.currency}"
