"""Checks a signed close against the public key, the journals and the raw postings."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.closes import close_files, raw_balances
from bahi.features.audit.closes.close_files import Balance, Manifest
from bahi.features.audit.closes.raw_balances import SQL, Ends
from bahi.features.audit.findings import Finding, Progress, counter, silently
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.signing_keys import EvidenceError
from bahi.ledger import closes
from bahi.ledger.closes import Close

_CHECK = "closes"
_MOST_ACCOUNTS_NAMED = 20
_RECORDS_AT_ONCE = 1_000_000


async def check_closes(
    auditor: Auditor, public_key: Path | None, progress: Progress = silently
) -> list[Finding]:
    """Check every close. Only the newest is recomputed, since that reads all the postings."""
    signed = await list_signed(auditor)
    findings = []
    for close in signed:
        findings += await check_close(
            auditor, close, public_key, recompute=close is signed[0], progress=progress
        )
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
            ends = await raw_balances.ends_of(auditor, manifest.id, manifest.journals)
            findings = await _late_entries(auditor, close, manifest, ends)
            if recompute:
                findings += [
                    finding async for finding in _differences(manifest, file, ends, progress)
                ]
            return findings
    except EvidenceError as error:
        return [Finding(_CHECK, str(error))]


async def _late_entries(
    auditor: Auditor, close: Close, manifest: Manifest, ends: Ends
) -> list[Finding]:
    findings = []
    for journal, end in ends:
        if earliest := await _earliest_late_entry(journal, end.seq, manifest.ends_at):
            effective_at, seq = earliest
            # Asked afterwards, since a reopening comes before any entry that it lets in.
            day = effective_at.astimezone(auditor.zone).date()
            closure = await closes.closure_of(ends[0][0].rows, day)
            if closure and closure.closed_at <= close.closed_at:
                detail = f"record {seq} is effective in the period, and came after its close"
                findings.append(Finding(_CHECK, f"{close.id}: {detail}", journal.name, seq))
    return findings


async def _earliest_late_entry(
    journal: Journal, closed_seq: int, ends_at: datetime
) -> tuple[datetime, int] | None:
    [[head]] = await journal.rows.fetch(SQL["head"])
    found = []
    for after in range(closed_seq, head, _RECORDS_AT_ONCE):
        until = after + _RECORDS_AT_ONCE
        found += await journal.rows.query(
            SQL["late_entry"], ends_at=ends_at, after=after, until=until
        )
    return min(((effective_at, seq) for effective_at, seq in found), default=None)


async def _differences(
    manifest: Manifest, file: IO[bytes], ends: Ends, progress: Progress
) -> AsyncIterator[Finding]:
    listed = wrong = archived = 0
    advance = counter(sum(total.accounts for total in manifest.totals), progress)
    async for balances in close_files.balances_in(file):
        compared = await raw_balances.compare(ends, manifest.ends_at, balances)
        for signed, booked in compared.wrong[: max(_MOST_ACCOUNTS_NAMED - wrong, 0)]:
            detail = (
                f"{manifest.id}: {signed.account} was signed as {_shown(signed)}, "
                f"and the books give {_shown(booked)}"
            )
            yield Finding(_CHECK, detail, account=signed.account)
        wrong += len(compared.wrong)
        listed += compared.opened
        archived += compared.archived
        advance(len(balances))

    if wrong > _MOST_ACCOUNTS_NAMED:
        yield Finding(_CHECK, f"{manifest.id}: {wrong} accounts differ in all")
    if unlisted := await raw_balances.count_opened(ends) - listed:
        yield Finding(_CHECK, f"{manifest.id}: its balances leave out {unlisted} of the accounts")
    if archived:
        detail = f"{manifest.id}: {archived} balances were not recomputed, since they are archived"
        yield Finding(_CHECK, detail, level="note")


def _shown(balance: Balance | None) -> str:
    if balance is None:
        return "no such account"
    sides = f"debits of {balance.debits} and credits of {balance.credits}"
    return f"{balance.type} with {sides} in {balance.currency}"
