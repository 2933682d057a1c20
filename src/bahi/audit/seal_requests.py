"""Seals and proofs for callers of the API. Both speak of every account."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bahi.audit import manifests, proofs
from bahi.audit.auditor import Auditor
from bahi.audit.manifests import Seal
from bahi.audit.proofs import Proof
from bahi.audit.sealing import seal_all
from bahi.audit.signing import EvidenceError
from bahi.audit.threads import in_thread
from bahi.audit.vault_faults import vault_faults
from bahi.books import actions, entries
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller, require_every_account, require_role
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import address_of

# Each takes a processor and much memory, so a server does one of each kind at a time.
_SEALING, _PROVING = asyncio.Lock(), asyncio.Lock()
_TURN_SECONDS = 15


async def list_seals(
    books: Books, auditor: Auditor, caller: Caller, shard_name: str | None, paging: Paging
) -> Page[Seal]:
    require_every_account(caller, "listing seals")
    shards = [books.shard_named(shard_name)] if shard_name is not None else books.shards
    pager = Pager(books.id, paging, tuple[int, int], "seals", shard_name)

    def read() -> list[Seal]:
        places = sorted(
            (shard.number, -number)
            for shard in shards
            for number in manifests.seal_numbers(auditor.vault, shard.number)
        )
        wanted = [it for it in places if not pager.place or it > pager.place][: pager.rows_to_fetch]
        return [manifests.read_seal(auditor.vault, shard, -number) for shard, number in wanted]

    with vault_faults():
        seals = await in_thread(read)
    return pager.page(seals, lambda seal: (seal.manifest.shard, -seal.manifest.number))


async def seal_now(books: Books, auditor: Auditor, caller: Caller) -> list[Seal]:
    require_role(caller, "operator", "sealing")
    require_every_account(caller, "sealing")
    with vault_faults():
        async with _turn(_SEALING):
            await actions.note(books, caller, "seal.requested", auditor.id)  # It is sealed too.
            try:
                return await seal_all(auditor)
            except EvidenceError as error:
                raise Refusal(Code.CHECKS_FAILED, str(error)) from None


async def get_seal(books: Books, auditor: Auditor, caller: Caller, id: str) -> Seal:
    require_every_account(caller, "reading a seal")
    await entries.get_entry(books, caller, id)
    address = address_of(id)
    with vault_faults():
        seal = await in_thread(manifests.seal_of, auditor.vault, address.shard, address.seq)
    if seal is None:
        raise _not_sealed(id)
    return seal


async def get_proof(books: Books, auditor: Auditor, caller: Caller, id: str) -> Proof:
    require_every_account(caller, "proving an entry")
    await entries.get_entry(books, caller, id)
    with vault_faults():
        async with _turn(_PROVING):
            proof = await in_thread(proofs.prove, auditor.vault, id)
    if proof is None:
        raise _not_sealed(id)
    return proof


def _not_sealed(id: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"no seal has {id} yet: seal now, or wait for the next")


@asynccontextmanager
async def _turn(lock: asyncio.Lock) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TURN_SECONDS):
            await lock.acquire()
    except TimeoutError:
        raise Fault(Code.UNAVAILABLE, "others like it are under way; nothing happened") from None
    try:
        yield
    finally:
        lock.release()
