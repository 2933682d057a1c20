"""Answers the simulated provider's HTTP API, with faults and Stripe's rules for idempotency."""

import hmac
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from email.utils import formatdate
from functools import partial
from hashlib import sha256
from urllib.parse import parse_qsl

import msgspec

from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.features.payments.providers import messages
from bahi.features.payments.providers.providers import SANDBOX, Providers, sandbox_webhook_secret
from bahi.ledger import Books, Ledger, run_leased
from bahi.sandbox.provider import simulator
from bahi.sandbox.provider.simulator import Incident, Intent, Json, Rejected
from bahi.sandbox.server import Reply, Request
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__, "sandbox")

_LAST_SECOND = 2**32
_MAX_PAGE = 100
_SERVER_ERROR = Rejected("server_error", 500, "api_error")
# By payment method: what is sent in place of the first answers for each key. None hangs up.
_FAULTS: dict[str, list[Rejected | None]] = {
    "pm_lost_reply": [None],
    "pm_flaky": [None, Rejected("rate_limit", 429), Rejected("idempotency_key_in_use", 409)],
}

_encode = msgspec.json.encode


async def answer(ledger: Ledger, request: Request) -> Reply | None:
    """Answer a request as Stripe would. Return None to hang up."""
    form = dict(parse_qsl(request.body.decode() or request.query))
    path = request.path.removeprefix("/v1/").split("/")
    async with transaction(ledger.last_known) as connection:
        try:
            if request.method == "GET":
                found = await _read(connection, path, form)
                return Reply(200, _encode(found), {"date": formatdate(usegmt=True)})
            return await _write(connection, request, path, form)
        except Rejected as rejected:
            return _error(rejected)


async def cause(
    books: Books, payment_id: str, incident: Incident, amount: int | None, *, webhooks: bool
) -> None:
    """Make an incident happen to one of our payments at the provider."""
    async with transaction(books) as connection:
        rows = await _fetch(connection, "intents_of", payment_id=payment_id)
        if not rows:
            raise Refusal(Code.NOT_FOUND, f"the sandbox has no payment {quoted(payment_id)}")
        intent = _intent_of(rows[0])
        if incident == "webhooks_lost":
            await _fetch(connection, "lose_webhooks", intent_id=intent.id)
            return
        try:
            simulator.cause(intent, incident, amount)
        except Rejected as rejected:
            raise invalid(f"that cannot happen to this payment now: {rejected}") from None
        await _save(connection, intent, webhooks=webhooks)


async def run_webhooks(ledger: Ledger, adapters: Providers) -> None:
    """Deliver the provider's webhooks, from one server at a time."""
    await run_leased(ledger, "sandbox", [(0.25, partial(_send_webhooks, adapters))])


async def _send_webhooks(adapters: Providers, books: Books) -> None:
    """Deliver each waiting webhook twice, and in any order."""
    while events := await books.sandbox.fetch(SQL["events"]):
        for event in random.sample(events * 2, 2 * len(events)):
            now, body = int(time.time()), event["body"]
            secret = sandbox_webhook_secret(books).encode()
            signature = hmac.new(secret, f"{now}.{body}".encode(), sha256).hexdigest()
            headers = {"stripe-signature": f"t={now},v1={signature}"}
            await messages.receive(books, adapters, SANDBOX, body.encode(), headers)
        numbers = [event["number"] for event in events]
        await books.sandbox.query(SQL["delivered"], numbers=numbers)


@asynccontextmanager
async def transaction(books: Books) -> AsyncIterator[Connection]:
    """Open a transaction on the sandbox's own database."""
    async with books.sandbox.session() as connection, connection.transaction():
        yield connection


async def _read(connection: Connection, path: list[str], form: dict[str, str]) -> Json:
    match path:
        case ["events"]:
            return await _events(connection, form)
        case ["payment_intents" | "refunds" | "disputes" as kind]:
            return _page(await _objects(connection, kind, form), form)
        case ["payment_intents", id]:
            return simulator.intent_json(await _load(connection, id))
        case ["refunds", id]:
            intent = await _load(connection, id)
            if found := [
                simulator.refund_json(intent, made) for made in intent.refunds if made.id == id
            ]:
                return found[0]
        case ["disputes", id]:
            if (intent := await _load(connection, id)).dispute:
                return simulator.dispute_json(intent, intent.dispute)
    raise Rejected("resource_missing", 404)


async def _events(connection: Connection, form: dict[str, str]) -> Json:
    since, until = _created(form)
    rows = await _fetch(
        connection,
        "logged_events",
        since=since,
        until=until,
        now=simulator.now(),
        types=[value for name, value in form.items() if name.startswith("types[")],
        after=form.get("starting_after"),
        limit=_limit(form) + 1,
    )
    return _listed([msgspec.json.decode(row["body"]) for row in rows], form)


async def _objects(connection: Connection, kind: str, form: dict[str, str]) -> list[Json]:
    if kind == "payment_intents":
        rows = await _fetch(connection, "intents_since", since=_created(form)[0])
        return [simulator.intent_json(_intent_of(row)) for row in rows]
    if id := form.get("payment_intent"):
        intents = [await _load(connection, id)]
    else:
        intents = [_intent_of(row) for row in await _fetch(connection, "refunded_or_disputed")]
    if kind == "refunds":
        return [
            simulator.refund_json(intent, made) for intent in intents for made in intent.refunds
        ]
    return [simulator.dispute_json(intent, intent.dispute) for intent in intents if intent.dispute]


def _page(objects: list[Json], form: dict[str, str]) -> Json:
    """Return a page of objects as Stripe does: newest first, and after the one that is named."""
    since, until = _created(form)
    chosen = [shown for shown in objects if since <= shown["created"] <= until]
    chosen.sort(key=lambda shown: (shown["created"], shown["id"]), reverse=True)
    if after := form.get("starting_after"):
        ids = [shown["id"] for shown in chosen]
        if after not in ids:
            raise Rejected("resource_missing")
        chosen = chosen[ids.index(after) + 1 :]
    return _listed(chosen, form)


def _listed(rest: list[Json], form: dict[str, str]) -> Json:
    limit = _limit(form)
    return {"object": "list", "data": rest[:limit], "has_more": len(rest) > limit}


def _limit(form: dict[str, str]) -> int:
    if not 1 <= (limit := int(form.get("limit", 10))) <= _MAX_PAGE:
        raise Rejected("parameter_invalid_integer")
    return limit


def _created(form: dict[str, str]) -> tuple[int, int]:
    return int(form.get("created[gte]", 0)), int(form.get("created[lte]", _LAST_SECOND))


async def _write(
    connection: Connection, request: Request, path: list[str], form: dict[str, str]
) -> Reply | None:
    """Act once for each key. The first result is stored and given again, even a 500."""
    key, terms = request.headers["idempotency-key"], _encode([path, sorted(form.items())])
    await _fetch(connection, "lock", name=key)
    intent = None
    if path != ["payment_intents"]:
        intent = await _load(connection, form.get("payment_intent") or path[1])
    method = intent.method if intent else form["payment_method"]

    kept = await _fetch(connection, "recall", key=key)
    if not kept:
        reply = _error(_SERVER_ERROR)
        if method != "pm_never_answers":
            done = await _act(connection, intent, path, form)
            reply = reply if method == "pm_server_error" else done
        first = {"request": terms, "status": reply.status, "body": reply.body}
        kept = await _fetch(connection, "remember", key=key, **first)
    [row] = kept
    if row["request"] != terms:
        raise Rejected("idempotency_key_reused", 400, "idempotency_error")
    if row["asked"] <= len(faults := _FAULTS.get(method, [])):
        fault = faults[row["asked"] - 1]
        return fault and _error(fault)
    replayed = {"idempotent-replayed": "true"} if row["asked"] > 1 else {}
    return Reply(row["status"], row["body"], {"stripe-should-retry": "false"} | replayed)


async def _act(
    connection: Connection, intent: Intent | None, path: list[str], form: dict[str, str]
) -> Reply:
    metadata = {
        name[len("metadata[") : -1]: value
        for name, value in form.items()
        if name.startswith("metadata[")
    }
    amount = int(form.get("amount") or form.get("amount_to_capture") or 0)
    shown = None
    try:
        if intent is None:
            intent = simulator.create(amount, form["currency"], form["payment_method"], metadata)
        elif path == ["refunds"]:
            shown = simulator.refund_json(intent, simulator.refund(intent, amount, metadata))
        elif path[2:] == ["capture"]:
            simulator.capture(intent, amount, metadata)
        elif path[2:] == ["cancel"]:
            simulator.cancel(intent)
        else:
            raise Rejected("resource_missing", 404)
    except Rejected as rejected:
        return _error(rejected)
    await _save(connection, intent)
    shown = shown or simulator.intent_json(intent)
    if intent.status == "requires_payment_method":
        return _error(simulator.decline(intent.method), payment_intent=shown)
    return Reply(200, _encode(shown))


async def _load(connection: Connection, id: str) -> Intent:
    if rows := await _fetch(connection, "intent", id=simulator.intent_id_of(id)):
        return _intent_of(rows[0])
    raise Rejected("resource_missing", 404)


async def _save(connection: Connection, intent: Intent, *, webhooks: bool = True) -> None:
    events, intent.unsent = [_encode(event).decode() for event in intent.unsent], []
    await _fetch(
        connection,
        "save",
        id=intent.id,
        payment_id=intent.metadata["bahi_payment_id"],
        currency=intent.currency,
        document=_encode(intent).decode(),
        created=intent.created,
        events=events,
        webhooks=webhooks,
    )


async def _fetch(connection: Connection, query: str, **parameters: object) -> list[Row]:
    return await connection.fetch(*queries.bind(SQL[query], **parameters))


def _intent_of(row: Row) -> Intent:
    intent = msgspec.json.decode(row["document"], type=Intent)
    intent.created = int(row["created_at"].timestamp())
    return intent


def _error(rejected: Rejected, **more: Json) -> Reply:
    return Reply(rejected.status, _encode({"error": rejected.error | more}))
