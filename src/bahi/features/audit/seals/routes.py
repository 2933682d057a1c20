"""Seals"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from bahi.api import views
from bahi.api.decoding import PageQuery
from bahi.api.routing import Call, Routes
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.seals import manifests, seal_requests
from bahi.features.audit.seals.proofs import Proof
from bahi.features.audit.signing_keys import Signed
from bahi.ledger import Page

routes = Routes()


class SealsQuery(PageQuery, kw_only=True):
    shard: str | None = None


class Seal(Struct):
    shard: str
    number: int
    first_seq: int
    last_seq: int
    sealed_at: datetime
    digest: str
    signed: Annotated[Signed, Meta(description="The manifest, as the vault has it")]
    set_aside_by: Annotated[
        int | None, Meta(description="The number of the recorded loss that took its records")
    ]


@routes.add("GET", "/v1/seals")
async def list_seals(call: Call, query: SealsQuery) -> Page[Seal]:
    """List each shard's seals, newest first."""
    page = await seal_requests.list_seals(
        call.books, call.use(Auditor), call.caller, query.shard, query.paging
    )
    return views.page_of(page, lambda pair: _seal(*pair))


@routes.add("POST", "/v1/seals", role="operator")
async def seal_now(call: Call) -> Page[Seal]:
    """Seal everything that has been posted so far, and list the new seals."""
    made = await seal_requests.seal_now(call.books, call.use(Auditor), call.caller)
    return Page([_seal(seal) for seal in made], None)


@routes.add("GET", "/v1/entries/{id}/seal")
async def get_seal(call: Call, id: str) -> Seal:
    """Read the seal that covers an entry."""
    return _seal(await seal_requests.get_seal(call.books, call.use(Auditor), call.caller, id))


@routes.add("GET", "/v1/entries/{id}/proof")
async def get_proof(call: Call, id: str) -> Proof:
    """Prove that an entry is in a seal, without showing any other."""
    return await seal_requests.get_proof(call.books, call.use(Auditor), call.caller, id)


def _seal(seal: manifests.Seal, loss: manifests.Loss | None = None) -> Seal:
    manifest = seal.manifest
    return Seal(
        shard=manifest.shard_name,
        number=manifest.number,
        first_seq=manifest.first_seq,
        last_seq=manifest.last_seq,
        sealed_at=manifest.sealed_at,
        digest=seal.signed.digest,
        signed=seal.signed,
        set_aside_by=loss.number if loss else None,
    )
