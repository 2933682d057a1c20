"""Answers the API's requests for seals and proofs, which need a key that reaches every account."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bahi.domain.access.callers import (
    Caller,
    require_every_account,
    require_role_everywhere,
)
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import address_of
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.seals import chains, manifests, proofs
from bahi.features.audit.seals.continuity import SQL, check_not_restored
from bahi.features.audit.seals.manifests import Loss, Seal
from bahi.features.audit.seals.proofs import Proof
from bahi.features.audit.seals.sealer import seal_all
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread, vault_faults
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.access import actions
from bahi.ledger.read import entries
from bahi.storage.locks import ServerLock

# Each takes a processor and much memory, so a server does one of each kind at a time.
_SEALING, _PROVING = ServerLock("sealing"), ServerLock("proving")
_LOCK_SECONDS = 15


async def list_seals(
    books: Books, auditor: Auditor, caller: Caller, shard_name: str | None, paging: Paging
) -> Page[tuple[Seal, Loss | None]]:
    """List the seals, each with the recorded loss that has set it aside, if one has."""
    require_every_account(caller, "listing seals")
    shards = [books.shard_named(shard_name)] if shard_name is not None else books.shards
    pager = Pager(books.id, paging, tuple[int, int], "seals", shard_name)

    def read() -> list[tuple[Seal, Loss | None]]:
        places, losses = [], {}
        for shard in shards:
            numbers = manifests.seal_numbers(auditor.vault, shard.number)
            losses[shard.number] = chains.read_losses(auditor.vault, shard.number, numbers)
            of_seals = set(numbers) - {loss.number for loss in losses[shard.number]}
            places += [(shard.number, -number) for number in of_seals]
        wanted = [place for place in sorted(places) if not pager.place or place > pager.place]
        seals = [
            manifests.read_seal(auditor.vault, shard, -number)
            for shard, number in wanted[: pager.rows_to_fetch]
        ]
        return [(seal, chains.loss_of(seal, losses[seal.manifest.shard])) for seal in seals]

    with vault_faults():
        listed = await in_thread(read)
    return pager.page(listed, lambda pair: (pair[0].manifest.shard, -pair[0].number))


async def seal_now(books: Books, auditor: Auditor, caller: Caller) -> list[Seal]:
    """Seal all that is posted, and return the new seals."""
    require_role_everywhere(caller, "operator", "sealing")
    with vault_faults():
        async with _holding(_SEALING):
            await actions.note(books, caller, "seal.requested", auditor.id)  # It is sealed too.
            try:
                return await seal_all(auditor)
            except EvidenceError as error:
                raise Refusal(Code.CHECKS_FAILED, str(error)) from None


async def get_seal(books: Books, auditor: Auditor, caller: Caller, id: str) -> Seal:
    """Return the seal that covers an entry."""
    require_every_account(caller, "reading a seal")
    await entries.get_entry(books, caller, id)
    with vault_faults():
        return await _seal_of(auditor, id)


async def get_proof(books: Books, auditor: Auditor, caller: Caller, id: str) -> Proof:
    """Return the proof that an entry is sealed, if the database still has it unchanged."""
    require_every_account(caller, "proving an entry")
    await entries.get_entry(books, caller, id)
    with vault_faults():
        async with _holding(_PROVING):
            seal = await _seal_of(auditor, id)
            if not (proof := await in_thread(proofs.prove, auditor.vault, id)):
                raise _not_sealed(id)
            journal = await auditor.journal(seal.manifest.shard)
            await _require_unchanged(journal, seal, proof)
    return proof


async def _seal_of(auditor: Auditor, id: str) -> Seal:
    """Return an entry's seal. After a restore, an old one has other records of its number."""
    address = address_of(id)
    seal = await in_thread(chains.seal_of, auditor.vault, address.shard, address.seq)
    if seal is None:
        raise _not_sealed(id)
    await check_not_restored((await auditor.journal(address.shard)).rows, seal)
    return seal


async def _require_unchanged(journal: Journal, seal: Seal, proof: Proof) -> None:
    """Refuse a proof that would seem to vouch for an entry which the API shows otherwise."""
    from bahi.features.audit.seals import sealed_rows

    seq = address_of(proof.entry_id).seq
    found = await sealed_rows.encoded_record(journal.rows, seq)
    # Read after the record, since pruning moves it before it takes any away.
    [[pruned]] = await journal.rows.fetch(SQL["pruned"])
    if seq > pruned and found != proof.record.encode():
        detail = f"{proof.entry_id} is no longer as {seal} has it: run `bahi verify`"
        raise Refusal(Code.CHECKS_FAILED, detail)


def _not_sealed(id: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"no seal has {id} yet: seal now, or wait for the next")


@asynccontextmanager
async def _holding(lock: asyncio.Lock) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_LOCK_SECONDS):
            await lock.acquire()
    except TimeoutError:
        raise Fault(Code.UNAVAILABLE, "others like it are under way; nothing happened") from None
    try:
        yield
    finally:
        lock.release()
