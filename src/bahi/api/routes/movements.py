"""Moving money"""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from bahi.api import views, writes
from bahi.api.bodies.movement_bodies import (
    Force,
    NewAmendment,
    NewCapture,
    NewEntry,
    NewRefund,
    NewReversal,
    NewVoid,
)
from bahi.api.decoding import Label, Reason, Strict, shaped
from bahi.api.problems import Awaiting, awaiting_of
from bahi.api.routing import Call, Routes
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.commands import Command, Submission
from bahi.domain.errors import Refusal, invalid, invalid_field
from bahi.domain.journal import Entry
from bahi.domain.text import parse_reason, parse_text
from bahi.ledger import Books, dry_run, submit
from bahi.ledger.read import refusals
from bahi.ledger.read.balances import Balance

routes = Routes()


class Trial(Strict, kw_only=True):
    """The query parameter that asks for a dry run."""

    dry_run: Annotated[
        bool, Meta(description="Give the outcome and the balances, store nothing, and need no key")
    ] = False


class NewRedrive(Strict, kw_only=True):
    """A refused request to try again."""

    refused_key: Label
    reason: Reason
    force: Force = False


class EntryItem(NewEntry, kw_only=True):
    """An entry or a hold in a batch."""

    idempotency_key: Label
    operation: Literal["entry"] = "entry"


class CaptureItem(NewCapture, kw_only=True):
    """A capture in a batch."""

    idempotency_key: Label
    operation: Literal["post"]
    entry_id: Label


class VoidItem(NewVoid, kw_only=True):
    """A void in a batch."""

    idempotency_key: Label
    operation: Literal["void"]
    entry_id: Label


class AmendmentItem(NewAmendment, kw_only=True):
    """An amendment of a hold in a batch."""

    idempotency_key: Label
    operation: Literal["adjust"]
    entry_id: Label


class ReversalItem(NewReversal, kw_only=True):
    """A reversal in a batch."""

    idempotency_key: Label
    operation: Literal["reverse"]
    entry_id: Label


class RefundItem(NewRefund, kw_only=True):
    """A refund in a batch."""

    idempotency_key: Label
    operation: Literal["refund"]
    entry_id: Label


# An operation is named for the route that does it alone.
_FOLLOW_UPS: dict[str, type[CaptureItem | VoidItem | AmendmentItem | ReversalItem | RefundItem]] = {
    "post": CaptureItem,
    "void": VoidItem,
    "adjust": AmendmentItem,
    "reverse": ReversalItem,
    "refund": RefundItem,
}


class EntryBatch(writes.Batch, kw_only=True):
    """Items to apply in order."""

    entries: list[Annotated[Any, Meta(extra={"one_of": [EntryItem, *_FOLLOW_UPS.values()]})]]


class ItemBooked(Struct, gc=False):
    """The entry that an item made."""

    id: str | None  # None only in a dry run.
    status: views.EntryStatus


class EntryResults(Struct):
    """The outcome of each item, in the batch's order."""

    results: list[
        Annotated[Any, Meta(extra={"one_of": [ItemBooked, Awaiting, writes.ItemRefused]})]
    ]
    balances: list[Balance] | UnsetType = UNSET


@routes.add("POST", "/v1/entries", key="required")
async def post_entry(call: Call, body: NewEntry, query: Trial) -> views.Entry:
    """Post an entry, or make a hold."""
    return await _move(call, body.command(), query)


@routes.add("POST", "/v1/entries/batch", max_body_mib=8)
async def post_batch(call: Call, body: EntryBatch, query: Trial) -> EntryResults:
    """Apply up to 5,000 items in order. A bad item fails alone, unless the batch is atomic."""
    submission, malformed = await writes.parse_items(call, body.entries, _item, atomic=body.atomic)
    if not query.dry_run:
        results = writes.results_of(call, await submit(call.books, submission), malformed)
        return EntryResults([item_result(call.books, result) for result in results])
    trial = await dry_run(call.books, submission)
    results = writes.results_of(call, trial.decision, malformed)
    return EntryResults(
        [item_result(call.books, result, with_id=False) for result in results],
        views.shown(trial.balances),
    )


@routes.add("POST", "/v1/entries/{id}/post", key="required")
async def capture_hold(call: Call, id: str, body: NewCapture, query: Trial) -> views.Entry:
    """Capture a hold, in full or in part."""
    return await _move(call, body.command(id), query)


@routes.add("POST", "/v1/entries/{id}/void", key="required")
async def void_hold(call: Call, id: str, body: NewVoid, query: Trial) -> views.Entry:
    """End a hold, and free what it still reserves."""
    return await _move(call, body.command(id), query)


@routes.add("POST", "/v1/entries/{id}/adjust", key="required")
async def adjust_hold(call: Call, id: str, body: NewAmendment, query: Trial) -> views.Entry:
    """Raise, lower or extend a hold."""
    return await _move(call, body.command(id), query)


@routes.add("POST", "/v1/entries/{id}/reverse", role="operator", key="required")
async def reverse_entry(call: Call, id: str, body: NewReversal, query: Trial) -> views.Entry:
    """Undo a mistaken entry, once, with a new one that mirrors it."""
    return await _move(call, body.command(id), query)


@routes.add("POST", "/v1/entries/{id}/refund", key="required")
async def refund_entry(call: Call, id: str, body: NewRefund, query: Trial) -> views.Entry:
    """Return some or all of an entry. Its refunds together never pass it."""
    return await _move(call, body.command(id), query)


@routes.add("POST", "/v1/refusals/redrive", role="operator", key="required")
async def redrive_refusal(call: Call, body: NewRedrive, query: Trial) -> views.Entry:
    """Try a refused request again, under a new key. At most one attempt posts."""
    key, reason = parse_text(body.refused_key, "refused_key"), parse_reason(body.reason, "reason")
    command = await refusals.redrive_of(call.books, call.caller, key, reason, body.force)
    return await _move(call, command, query)


async def _move(call: Call, command: Command, query: Trial) -> views.Entry:
    return await answer_for(call, writes.alone(call, command), query)


async def answer_for(call: Call, submission: Submission, query: Trial) -> views.Entry:
    """Submit one movement, or try it in a dry run, and return its entry."""
    if not query.dry_run:
        if call.key is None:
            raise invalid("the Idempotency-Key header is required")
        entry = writes.result_of(call, await submit(call.books, submission), Entry)
        if entry.in_transit:
            call.status = HTTPStatus.ACCEPTED.value
        return views.entry_of(entry)
    trial = await dry_run(call.books, submission)
    view = views.entry_of(writes.result_of(call, trial.decision, Entry))
    view.balances = views.shown(trial.balances)
    if not call.replayed:
        view.id = None
    return view


def _item(item: object) -> tuple[Command, str]:
    operation = item.get("operation", "entry") if isinstance(item, dict) else "entry"
    if operation == "entry":
        entry = shaped(item, EntryItem)
        return entry.command(), entry.idempotency_key
    if not isinstance(operation, str) or operation not in _FOLLOW_UPS:
        raise invalid_field("operation", f"must be one of entry, {', '.join(_FOLLOW_UPS)}")
    follow_up = shaped(item, _FOLLOW_UPS[operation])
    return follow_up.command(parse_text(follow_up.entry_id, "entry_id")), follow_up.idempotency_key


def item_result(
    books: Books, result: object, *, with_id: bool = True
) -> ItemBooked | Awaiting | writes.ItemRefused:
    """Return the outcome of one item of a batch as the API shows it."""
    if isinstance(result, AwaitingApproval):
        return awaiting_of(result)
    if isinstance(result, Refusal):
        return writes.refused_item(books, result)
    assert isinstance(result, Entry)
    return ItemBooked(result.id if with_id else None, views.status_of(result))
