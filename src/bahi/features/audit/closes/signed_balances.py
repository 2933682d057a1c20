"""Writes a closed period's balances to the vault, signs them, and reads them again."""

import asyncio
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import IO

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.errors import Code, Refusal
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.closes import close_checks, close_files
from bahi.features.audit.closes.close_files import (
    Balance,
    ClosingTotal,
    JournalEnd,
    Manifest,
    Tally,
)
from bahi.features.audit.findings import faults_in
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.pruning.archive_checks import check_archive
from bahi.features.audit.signing_keys import Signed, Signer
from bahi.features.audit.vault_access import vault_faults
from bahi.ledger import Books, closes, periods
from bahi.ledger.closes import Closure
from bahi.ledger.read.balances import Moment
from bahi.storage.vault.vault import sha256_of


async def find_signer(auditor: Auditor) -> Signer:
    """Return the ledger's present signing key."""
    with vault_faults():
        return await asyncio.to_thread(signing_keys.signer, auditor.data, auditor.vault)


async def find_signed(books: Books, auditor: Auditor, closure: Closure) -> Signed | None:
    """Return a close's manifest, even if a crash kept it out of the journal, unless it is lost."""
    digests = {close.id: close.digest for close in await closes.list_closes(books, LEDGER)}
    with vault_faults():
        if closure.id in digests:
            return await asyncio.to_thread(_verified, auditor, closure, digests[closure.id])
        stored = await _stored(auditor, closure)
        return stored if stored and not await _is_lost(auditor, stored) else None


async def require_not_lost(auditor: Auditor, closure: Closure) -> None:
    """Refuse a close whose fence a restore kept, without the records that it had signed."""
    with vault_faults():
        stored = await _stored(auditor, closure)
        if stored and await _is_lost(auditor, stored):
            detail = f"a restore lost what {closure.id} signed: close again, under a new key"
            raise Refusal(Code.CHECKS_FAILED, detail)


async def _stored(auditor: Auditor, closure: Closure) -> Signed | None:
    if await asyncio.to_thread(auditor.vault.get, close_files.manifest_name(closure.id)):
        return await asyncio.to_thread(_verified, auditor, closure, None)
    return None


async def _is_lost(auditor: Auditor, signed: Signed) -> bool:
    journals = await auditor.journals()
    return await lost_closes.shard_that_lost(close_files.manifest_of(signed), journals) is not None


async def sign(
    books: Books, auditor: Auditor, signer: Signer, closure: Closure, warnings: list[str]
) -> Signed:
    """Store and sign the balances of a period that is drained.

    If another caller was first, return theirs.
    """
    ends = await periods.journal_ends(books)
    ends_at = periods.end_of(closure.through, books.zone)
    with vault_faults(), tempfile.TemporaryFile() as file:
        totals = await _write_balances(books, Moment(before=ends_at), file)
        # A reopening is decided on the first shard, before any entry that it lets in.
        if not await closes.stands(books.shards[0].history, closure):
            raise closes.reopened(closure.through)
        manifest = Manifest(
            id=closure.id,
            ledger=auditor.id,
            through=closure.through,
            timezone=books.zone.key,
            ends_at=ends_at,
            closed_at=closure.closed_at,
            closed_by=closure.closed_by,
            journals=[JournalEnd(end.shard, end.seq, end.created_at) for end in ends],
            totals=totals,
            balances_sha256=await asyncio.to_thread(sha256_of, file),
            warnings=warnings,
        )
        await _require_true(auditor, manifest, file)
        await asyncio.to_thread(_store, auditor, signer, manifest, file)
        return await asyncio.to_thread(_verified, auditor, closure, None)


async def read_close(books: Books, auditor: Auditor, caller: Caller, id: str) -> Signed:
    """Return the verified manifest of the close with this id, or through this date."""
    close = closes.chosen(await closes.list_closes(books, caller), id)
    with vault_faults():
        return await asyncio.to_thread(_verified, auditor, close, close.digest)


async def read_balances(auditor: Auditor, manifest: Manifest) -> AsyncGenerator[list[Balance]]:
    """Yield a close's signed balances, a chunk at a time."""
    with (
        vault_faults(),
        await asyncio.to_thread(close_files.open_balances, auditor.vault, manifest) as file,
    ):
        async for balances in close_files.balances_in(file):
            yield balances


async def _write_balances(books: Books, moment: Moment, file: IO[bytes]) -> list[ClosingTotal]:
    tally = Tally()
    async with aclosing(periods.every_balance(books, LEDGER, moment)) as chunks:
        async for rows in chunks:
            balances = [
                Balance(
                    account=row.prefix or "",
                    type=row.type or "",
                    currency=row.currency,
                    debits=str(row.debits),
                    credits=str(row.credits),
                    balance=str(row.closing),
                )
                for row in rows
            ]
            tally.add(balances)
            await asyncio.to_thread(file.write, close_files.encode_balances(balances))
    for total in tally.totals:
        if total.debits != total.credits:
            detail = f"the closing balances do not sum to 0 in {total.currency}"
            raise Refusal(Code.CHECKS_FAILED, detail)
    return tally.totals


async def _require_true(auditor: Auditor, manifest: Manifest, balances: IO[bytes]) -> None:
    """Refuse balances that the raw postings do not bear out.

    They came from counters, anchors and checkpoints, any of which may have drifted.
    """
    findings = await close_checks.check_before_signing(auditor, manifest, balances)
    for fault in faults_in(findings + await check_archive(auditor)):
        which = f"the balance of {fault.account}" if fault.account else "a closing balance"
        detail = f"{which} does not follow from the postings: run `bahi verify`"
        raise Refusal(Code.CHECKS_FAILED, detail)


def _store(auditor: Auditor, signer: Signer, manifest: Manifest, balances: IO[bytes]) -> None:
    """Store the balances and then the manifest, which so never names a missing file."""
    auditor.vault.put(close_files.balances_name(manifest), balances)
    auditor.vault.put(close_files.manifest_name(manifest.id), signer.sign(manifest).to_bytes())


def _verified(auditor: Auditor, closure: Closure, digest: str | None) -> Signed:
    return close_files.verified(auditor, closure.id, digest, public_key=None)
