"""A ledger with no database and no server, for stories about the rules that `decide` applies.

A write goes through the real client and the API's own route, and then to `decide` on one `Draft`
that lasts for the whole story. Only accounts, balances and entries can be read back, one by one.
Whatever concerns storage, reports, races or shards needs a real server.
"""

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import iso4217
import msgspec

from bahi.api import calls, views, writes
from bahi.api.decoding import Strict
from bahi.api.problems import problem_of
from bahi.api.routes import accounts, movements
from bahi.api.routing import Call, Router, Routes, Services
from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.commands import Expire, Redrive, Request, Submission
from bahi.domain.decide import decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, LedgerError, Refusal
from bahi.domain.journal import Entry, EntryState
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart
from bahi.ledger.read.balances import Balance, present_balance
from tests.support.bookkeeper import Bookkeeper, unique

NOON = datetime(2026, 6, 15, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)
ADMIN = Caller("admin", "admin", may_force=True)


class Writer:
    """Stands where a shard and its writer's inbox would, and keeps every decision in its draft."""

    name, history = "0", None

    def __init__(self, now, zone):
        self.inbox = self
        self.lock = threading.Lock()
        self.draft = Draft(0, 0, now, zone)
        for currency in iso4217.Currency:
            if currency.exponent is not None:
                self.draft.currencies[currency.code] = Currency(currency.code, currency.exponent)

    async def check_room(self, for_bulk):
        """There is always room, since nothing waits."""

    async def put(self, submission):
        return self.commit(submission)

    offer = put

    async def read(self, *_):
        """Return the snapshot that a dry run decides on."""
        return self.draft.copy()

    def commit(self, submission):
        draft = self.draft
        draft.now += TICK
        decision = decide(draft, submission)
        for record in draft.new_records:
            if isinstance(record, Entry):
                draft.targets.setdefault(record.id, EntryState(record))
        draft.new_records, draft.new_refusals = [], []
        return decision

    def move_clock(self, instant):
        """Move the clock forward, and expire the holds that are then due."""
        self.draft.now = max(self.draft.now, instant)
        due = [
            Request(Expire(id), LEDGER)
            for id, state in self.draft.targets.items()
            if state.hold and state.hold.pending and state.hold.expires_at
            if state.hold.expires_at <= self.draft.now
        ]
        self.commit(Submission(tuple(due)))


class InProcessBooks(Bookkeeper):
    """A bookkeeper whose requests never leave the process, and whose clock moves only on demand."""

    def __init__(self, now=NOON, timezone="UTC", *, caller=ADMIN, writer=None):
        super().__init__("http://in-process")
        self._caller = caller
        self._writer = writer or Writer(now, ZoneInfo(timezone))
        self._books = SimpleNamespace(shards=[self._writer], chart=Chart(), known_accounts=set())
        self._books.message_of = lambda error: error.detail
        self.http = httpx.Client(base_url=self.url, transport=httpx.MockTransport(self._answer))
        self._transport._http = self.http

    def acting_as(self, role, **rights):
        return InProcessBooks(caller=Caller(unique(role), role, **rights), writer=self._writer)

    def now(self):
        return self._writer.draft.now

    def wait_until(self, instant):
        self._writer.move_clock(instant)

    def _answer(self, request):
        route, parameter = _ROUTER.find(request.method, request.url.path)
        assert route, f"{request.method} {request.url.path} needs a real server"
        call = Call(self._books, self._caller, None, Services())
        headers = [(name.lower(), value) for name, value in request.headers.raw]
        query, body = request.url.query, request.content
        try:
            with self._writer.lock:
                answer = asyncio.run(calls.start(route, call, parameter, query, headers, body))
        except LedgerError as error:
            answer = problem_of(call.books, error)
            call.status = answer.status
        return httpx.Response(call.status, content=msgspec.json.encode(answer))


# In place of the routes that would query the database, these look in the draft.
_lookups = Routes()


class _Names(Strict):
    accounts: str


@_lookups.add("GET", "/v1/accounts/{name}")
async def _get_account(call, name) -> views.Account:
    return views.account_of(call.books, _find(_draft(call).accounts, name))


@_lookups.add("GET", "/v1/accounts/{name}/balance")
async def _get_balance(call, name) -> Balance:
    draft = _draft(call)
    terms = _find(draft.accounts, name).terms
    return present_balance(terms, draft.counters[name])


@_lookups.add("GET", "/v1/balances")
async def _get_balances(call, query: _Names) -> dict:
    return {"data": [await _get_balance(call, name) for name in query.accounts.split(",")]}


@_lookups.add("GET", "/v1/entries/{id}")
async def _get_entry(call, id) -> views.Entry:
    return views.state_of(_find(_draft(call).targets, id))


@_lookups.add("POST", "/v1/refusals/redrive")
async def _redrive(call, body: movements.NewRedrive, query: movements.Trial) -> views.Entry:
    refused = _find(_draft(call).refusals, body.refused_key)
    command = Redrive(refused.redrives or refused.key, refused.movement, body.reason, body.force)
    return await movements.answer_for(call, writes.alone(call, command), query)


def _draft(call):
    return call.books.shards[0].draft


def _find(table, key):
    if key not in table:
        raise Refusal(Code.NOT_FOUND, f"there is no {key}")
    return table[key]


_WRITES = [route for route in accounts.routes + movements.routes if route.method != "GET"]
_ROUTER = Router(_WRITES + _lookups)
