"""Works out a closed period's balances a chunk at a time, checks them, and signs them."""

import asyncio
import tempfile
from contextlib import suppress
from datetime import datetime
from operator import itemgetter
from typing import IO

from bahi.domain.accounts import normal_side
from bahi.domain.errors import Code, Refusal
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.closes import close_files, raw_balances, signed_balances
from bahi.features.audit.closes.close_files import Balance, JournalEnd, Manifest
from bahi.features.audit.closes.drafts import Draft, Drafted
from bahi.features.audit.closes.raw_balances import SQL, Ends
from bahi.features.audit.findings import Progress, counter, faults_in
from bahi.features.audit.pruning.archive_checks import check_archive
from bahi.features.audit.signing_keys import EvidenceError, Signed, Signer
from bahi.features.audit.vault_access import in_thread, vault_faults
from bahi.ledger import Books, closes, periods
from bahi.ledger.closes import Closure
from bahi.ledger.read import balances
from bahi.ledger.read.snapshots import Extent
from bahi.storage.vault.vault import sha256_of
from bahi.workflow.long_requests import Run

ACCOUNTS_AT_ONCE = 5000


async def find_signer(auditor: Auditor) -> Signer:
    """Return the ledger's present signing key."""
    with vault_faults():
        return await asyncio.to_thread(signing_keys.signer, auditor.data, auditor.vault)


async def sign(
    books: Books, auditor: Auditor, signer: Signer, closure: Closure, warnings: list[str], run: Run
) -> Signed:
    """Store and sign the balances of a period that is drained.

    If another caller was first, return theirs.
    """
    draft, ends_at = Draft(auditor.data, closure.id), periods.end_of(closure.through, books.zone)
    with vault_faults():
        drafted = await _fill(books, auditor, draft, ends_at, run.begin("checking balances"))
        findings = await check_archive(auditor, run.begin("checking the archive"), draft.folder)
        for fault in faults_in(findings):
            raise _untrue(fault.account)
        # A reopening is decided on the first shard, before any entry that it lets in.
        if not await closes.stands(books.shards[0].history, closure):
            raise closes.reopened(closure.through)

        run.begin("signing")
        with tempfile.TemporaryFile(dir=draft.folder) as file:
            await in_thread(draft.write, drafted, file)
            manifest = Manifest(
                id=closure.id,
                ledger=auditor.id,
                through=closure.through,
                timezone=books.zone.key,
                ends_at=ends_at,
                closed_at=closure.closed_at,
                closed_by=closure.closed_by,
                journals=drafted.journals,
                totals=drafted.totals,
                balances_sha256=await in_thread(sha256_of, file),
                warnings=warnings,
            )
            await in_thread(_store, auditor, signer, manifest, file)
        await in_thread(draft.remove)
        return await in_thread(signed_balances.verified, auditor, closure, None)


async def _fill(
    books: Books, auditor: Auditor, draft: Draft, ends_at: datetime, progress: Progress
) -> Drafted:
    """Put every balance in the draft, and refuse any that the raw postings do not bear out.

    They come from counters, anchors and checkpoints, any of which may have drifted.
    """
    drafted, ends = await _resume(books, auditor, draft)
    opened = await raw_balances.count_opened(ends)
    advance = counter(opened, progress)
    advance(drafted.accounts)
    while chunk := await _next_balances(books, drafted, ends_at):
        for stated, _ in (await raw_balances.compare(ends, ends_at, chunk)).wrong:
            raise _untrue(stated.account)
        drafted = await in_thread(draft.add, drafted, chunk)
        advance(len(chunk))
    if drafted.accounts != opened:
        raise _untrue(None)
    for total in drafted.totals:
        if total.debits != total.credits:
            detail = f"the closing balances do not sum to 0 in {total.currency}"
            raise Refusal(Code.CHECKS_FAILED, detail)
    return drafted


async def _resume(books: Books, auditor: Auditor, draft: Draft) -> tuple[Drafted, Ends]:
    """Go on with an earlier draft, unless a restore has taken records that it counted."""
    if drafted := await in_thread(draft.state):
        with suppress(EvidenceError):
            return drafted, await raw_balances.ends_of(auditor, draft.close_id, drafted.journals)
    lasts = await periods.journal_ends(books)
    journals = [JournalEnd(last.shard, last.seq, last.created_at) for last in lasts]
    ends = await raw_balances.ends_of(auditor, draft.close_id, journals)
    return await in_thread(draft.begin, journals), ends


async def _next_balances(books: Books, drafted: Drafted, ends_at: datetime) -> list[Balance]:
    """Return the balances of the next accounts by name, as the ledger itself reads them."""
    extents = [Extent(books.shards[end.shard], end.seq, []) for end in drafted.journals]
    accounts = []
    for extent in extents:
        accounts += await extent.shard.history.query(
            SQL["next_accounts"],
            shard=extent.shard.number,
            seq=extent.through,
            after=drafted.passed,
            limit=ACCOUNTS_AT_ONCE,
        )
    accounts = sorted(accounts, key=itemgetter("name"))[:ACCOUNTS_AT_ONCE]
    if not (names := [account["name"] for account in accounts]):
        return []
    by_shard = await asyncio.gather(*(balances.totals_at(on, names, ends_at) for on in extents))
    chunk = []
    for name, type, currency in accounts:
        buckets = [totals[name] for totals in by_shard if name in totals]
        debits = sum(bucket.debits for bucket in buckets)
        credits = sum(bucket.credits for bucket in buckets)
        balance = debits - credits if normal_side(type) == "debit" else credits - debits
        chunk.append(Balance(name, type, currency, str(debits), str(credits), str(balance)))
    return chunk


def _untrue(account: str | None) -> Refusal:
    which = f"the balance of {account}" if account else "a closing balance"
    detail = f"{which} does not follow from the postings: run `bahi verify`"
    return Refusal(Code.CHECKS_FAILED, detail)


def _store(auditor: Auditor, signer: Signer, manifest: Manifest, lines: IO[bytes]) -> None:
    """Store the balances and then the manifest, which so never names a missing file."""
    auditor.vault.put(close_files.balances_name(manifest), lines)
    auditor.vault.put(close_files.manifest_name(manifest.id), signer.sign(manifest).to_bytes())
