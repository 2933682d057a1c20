"""Implements each method of the service by calling the HTTP route that does the same."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from bahi.api import views
from bahi.api.bodies.movement_bodies import NewCapture, NewEntry, NewReversal, NewVoid
from bahi.api.decoding import shaped
from bahi.api.moments import MomentQuery
from bahi.api.routes import balances, movements
from bahi.api.routing import Call
from bahi.domain.accounts import parse_name
from bahi.domain.text import parse_key, parse_text
from bahi.ledger.read.balances import Balance
from bahi.rpc.messages import Fields

_FOR_REAL = movements.Trial(dry_run=False)


class EntryResponse(Struct):
    """An entry, and whether it repeats an earlier answer."""

    entry: views.Entry
    replayed: bool


async def post_entry(call: Call, fields: Fields) -> EntryResponse:
    """Post an entry."""
    call.key = _take_key(fields)
    body = shaped(fields.get("entry", {}), NewEntry)
    return EntryResponse(await movements.post_entry(call, body, _FOR_REAL), call.replayed)


async def create_hold(call: Call, fields: Fields) -> EntryResponse:
    """Make a hold."""
    hold = fields.setdefault("entry", {})
    hold["mode"] = "pending"
    if "expires_at" in fields or fields.get("never_expires"):
        hold["expires_at"] = fields.get("expires_at")
    return await post_entry(call, fields)


async def capture_hold(call: Call, fields: Fields) -> EntryResponse:
    """Capture a hold, in full or in part."""
    call.key, id = _take_key(fields), _take_id(fields, "hold_id")
    body = shaped(fields, NewCapture)
    return EntryResponse(await movements.capture_hold(call, id, body, _FOR_REAL), call.replayed)


async def release_hold(call: Call, fields: Fields) -> EntryResponse:
    """Void a hold."""
    call.key, id = _take_key(fields), _take_id(fields, "hold_id")
    body = shaped(fields, NewVoid)
    return EntryResponse(await movements.void_hold(call, id, body, _FOR_REAL), call.replayed)


async def reverse_entry(call: Call, fields: Fields) -> EntryResponse:
    """Reverse an entry."""
    call.key, id = _take_key(fields), _take_id(fields, "entry_id")
    body = shaped(fields, NewReversal)
    return EntryResponse(await movements.reverse_entry(call, id, body, _FOR_REAL), call.replayed)


async def get_balance(call: Call, fields: Fields) -> Balance:
    """Read a balance, now or as it was."""
    name = _take_account(fields)
    return await balances.get_balance(call, name, shaped(fields, MomentQuery))


async def list_postings(call: Call, fields: Fields) -> balances.Statement:
    """Read a page of a statement."""
    name = _take_account(fields)
    statement = await balances.get_statement(call, name, shaped(fields, balances.StatementQuery))
    assert isinstance(statement, balances.Statement)  # gRPC cannot ask for CSV.
    return statement


Method = Callable[[Call, Fields], Awaitable[Struct]]

METHODS: dict[str, Method] = {
    "PostEntry": post_entry,
    "CreateHold": create_hold,
    "CaptureHold": capture_hold,
    "ReleaseHold": release_hold,
    "ReverseEntry": reverse_entry,
    "GetBalance": get_balance,
    "ListPostings": list_postings,
}


def _take_key(fields: Fields) -> str:
    return parse_key(fields.pop("idempotency_key", ""), "idempotency_key")


def _take_id(fields: Fields, name: str) -> str:
    return parse_text(fields.pop(name, ""), name)


def _take_account(fields: Fields) -> str:
    return parse_name(fields.pop("account", ""), "account")
