"""Finds and reads the closes that are signed in the vault."""

import asyncio
from collections.abc import AsyncGenerator

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.errors import Code, Refusal
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.closes import close_files
from bahi.features.audit.closes.close_files import Balance, Manifest
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.signing_keys import Signed
from bahi.features.audit.vault_access import vault_faults
from bahi.ledger import Books, closes
from bahi.ledger.closes import Closure


async def find_signed(books: Books, auditor: Auditor, closure: Closure) -> Signed | None:
    """Return a close's manifest, even if a crash kept it out of the journal, unless it is lost."""
    digests = {close.id: close.digest for close in await closes.list_closes(books, LEDGER)}
    with vault_faults():
        if closure.id in digests:
            return await asyncio.to_thread(verified, auditor, closure, digests[closure.id])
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
        return await asyncio.to_thread(verified, auditor, closure, None)
    return None


async def _is_lost(auditor: Auditor, signed: Signed) -> bool:
    journals = await auditor.journals()
    return await lost_closes.shard_that_lost(close_files.manifest_of(signed), journals) is not None


async def read_close(books: Books, auditor: Auditor, caller: Caller, id: str) -> Signed:
    """Return the verified manifest of the close with this id, or through this date."""
    close = closes.chosen(await closes.list_closes(books, caller), id)
    with vault_faults():
        return await asyncio.to_thread(verified, auditor, close, close.digest)


async def read_balances(auditor: Auditor, manifest: Manifest) -> AsyncGenerator[list[Balance]]:
    """Yield a close's signed balances, a chunk at a time."""
    with (
        vault_faults(),
        await asyncio.to_thread(close_files.open_balances, auditor.vault, manifest) as file,
    ):
        async for balances in close_files.balances_in(file):
            yield balances


def verified(auditor: Auditor, closure: Closure, digest: str | None) -> Signed:
    """Return a close's manifest, if this ledger signed it. It blocks."""
    return close_files.verified(auditor, closure.id, digest, public_key=None)
