"""Keys, currencies and metadata keys"""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from bahi.api import views, writes
from bahi.api.bodies.chart_bodies import parse_template_name
from bahi.api.decoding import CurrencyCode, Label, Name, PageQuery, Strict
from bahi.api.routing import Call, Routes
from bahi.domain.access.callers import Caller, Role, require_role
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.accounts import parse_name
from bahi.domain.commands import DeclareMetadataKey, RegisterCurrency
from bahi.domain.journal import KeyGrant, MetadataKey
from bahi.domain.money import MAX_SCALE, Currency, parse_currency
from bahi.domain.text import parse_text
from bahi.ledger import Page, Pager
from bahi.ledger.access import api_keys, sessions
from bahi.ledger.read import chart

routes = Routes()


class NewKey(Strict, kw_only=True):
    """The rights of an API key to issue."""

    principal: Annotated[Label, Meta(description="Who the journal will say did it")]
    role: Role
    prefixes: Annotated[list[Name], Meta(max_length=100, description="Default: every account")] = []
    may_force: bool = False
    templates: Annotated[
        list[Label], Meta(max_length=100, description="If any, it writes only through these")
    ] = []


class NewCurrency(Strict):
    """A currency to register."""

    code: CurrencyCode
    scale: Annotated[int, Meta(ge=0, le=MAX_SCALE, description="Decimal places")]


class NewMetadataKey(Strict):
    """A key of entries' metadata to make searchable."""

    name: Label


class ApiKey(Struct):
    """An API key and its rights."""

    id: str
    principal: str
    role: Role
    prefixes: list[str]
    may_force: bool
    templates: list[str]
    created_at: datetime
    created_by: str
    revoked_at: datetime | None
    revoked_by: str | None
    secret: Annotated[str | UnsetType, Meta(description="Shown once, when it is issued")] = UNSET


class ConsoleLink(Struct):
    """A link that signs a browser in to the console."""

    path: Annotated[str, Meta(description="On this server. It is as secret as the key")]


@routes.add("POST", "/v1/keys", role="admin")
async def issue_key(call: Call, body: NewKey) -> ApiKey:
    """Issue an API key. Its secret is not stored, so each call makes a new one."""
    require_role(call.caller, "admin", "issuing a key")
    prefixes = tuple(parse_name(prefix, "prefixes") for prefix in body.prefixes)
    templates = tuple(parse_template_name(name, "templates") for name in body.templates)
    principal = parse_text(body.principal, "principal")
    holder = Caller(principal, body.role, prefixes, body.may_force, templates)
    command, secret = api_keys.new_key(holder)
    call.key = None
    try:
        await writes.carry_out(call, command, KeyGrant)
    except AwaitingApproval as waiting:
        waiting.secret = secret  # For its proposer alone. It works once it is approved.
        raise
    view = _key(await call.books.keyring.activate(command, call.caller))
    view.secret = secret
    return view


@routes.add("GET", "/v1/keys")
async def list_keys(call: Call, query: PageQuery) -> Page[ApiKey]:
    """List API keys, oldest first."""
    pager = Pager(call.books.id, query.paging, str, "keys")
    keys = await call.books.keyring.list_after(call.caller, pager.place or "", pager.rows_to_fetch)
    return views.page_of(pager.page(keys, lambda key: key.id), _key)


@routes.add("POST", "/v1/keys/{id}/revoke", role="admin", noted="key.revoked")
async def revoke_key(call: Call, id: str) -> ApiKey:
    """Revoke an API key. Once this answers, every server refuses it."""
    return _key(await call.books.keyring.revoke(call.caller, id))


@routes.add("POST", "/v1/console-links", role="reader")
async def make_console_link(call: Call) -> ConsoleLink:
    """Make a link that signs a browser in to the console as this key, once, within an hour."""
    return ConsoleLink(f"/console/sign-in?link={await sessions.new_link(call.books, call.api_key)}")


@routes.add("POST", "/v1/currencies", role="admin")
async def register_currency(call: Call, body: NewCurrency) -> Currency:
    """Register an asset that ISO 4217 lacks. Its scale never changes."""
    command = RegisterCurrency(parse_currency(body.code, "code"), body.scale)
    currency = await writes.carry_out(call, command, Currency)
    call.books.currencies[currency.code] = currency
    return currency


@routes.add("GET", "/v1/currencies")
async def list_currencies(call: Call, query: PageQuery) -> Page[Currency]:
    """List currencies with their scales."""
    return await chart.list_currencies(call.books, query.paging)


@routes.add("GET", "/v1/currencies/{code}")
async def get_currency(call: Call, code: str) -> Currency:
    """Read a currency's scale."""
    return await chart.get_currency(call.books, code)


@routes.add("POST", "/v1/metadata-keys", role="admin")
async def declare_metadata_key(call: Call, body: NewMetadataKey) -> MetadataKey:
    """Make a top-level key of entries' metadata searchable, in earlier entries too."""
    command = DeclareMetadataKey(parse_text(body.name, "name"))
    return await writes.carry_out(call, command, MetadataKey)


@routes.add("GET", "/v1/metadata-keys")
async def list_metadata_keys(call: Call, query: PageQuery) -> Page[MetadataKey]:
    """List the searchable metadata keys."""
    return await chart.list_metadata_keys(call.books, query.paging)


def _key(key: api_keys.ApiKey) -> ApiKey:
    return ApiKey(
        id=key.id,
        principal=key.holder.principal,
        role=key.holder.role,
        prefixes=list(key.holder.prefixes),
        may_force=key.holder.may_force,
        templates=list(key.holder.templates),
        created_at=key.created_at,
        created_by=key.created_by,
        revoked_at=key.revoked_at,
        revoked_by=key.revoked_by,
    )
