"""Delivers webhooks. Each has its own dispatcher, queue and connections, and waits for no other.

A dispatcher queues events from the feed while its queue has room, so the journal is the real
backlog. An endpoint that is down for long costs a thousand rows, and its place in the feed.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from http import HTTPStatus

import msgspec
import structlog
from prometheus_client import Gauge

from bahi.domain.errors import Refusal
from bahi.features.webhooks import webhooks
from bahi.features.webhooks.endpoint import Endpoint, Outcome
from bahi.features.webhooks.webhooks import DELIVERIES, SQL, Webhook
from bahi.ledger import Ledger, every
from bahi.ledger.feed import feed
from bahi.ledger.feed.events import Event, Selection
from bahi.ledger.rows import fetch, record_of, write_for
from bahi.storage.postgres.connections import Row
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics

MAX_PENDING = 1000
LOG_ROWS = 10_000  # It keeps this many that were delivered, and as many that failed.
PATIENCE = timedelta(days=3)

_REQUESTS_AT_ONCE = 16
_QUEUED_AT_ONCE = 200
_PRUNE_EVERY = 1000  # Attempts.
_LOOK_SECONDS = 0.5
_WAIT_SECONDS = 10

PAUSED = Gauge("bahi_paused_webhooks", "Webhooks that are paused, by whom", ["by"])

log = structlog.get_logger()


async def run_webhooks(
    ledger: Ledger, render: Callable[[Event], bytes], *, allow_private: bool
) -> None:
    """Keep a dispatcher running for each active webhook, on whichever server holds the lease."""
    lease = Lease(ledger.last_known.shards[0].lookups, "webhooks")
    running: dict[tuple[str, int], tuple[_Dispatcher, asyncio.Task[None]]] = {}

    async def active() -> list[Row]:
        return await ledger.last_known.common.fetch(SQL["active"])

    async def keep_lease() -> None:
        if await active():  # A ledger with no webhook is spared the renewals.
            await lease.keep()

    async def dispatch() -> None:
        rows = await active() if lease.is_held else []
        wanted = {(row["id"], row["revision"]): row for row in rows}
        for id, revision in running.keys() - wanted.keys():
            running.pop((id, revision))[1].cancel()
            metrics.WEBHOOK_PENDING.remove(id)
        for key, row in wanted.items():
            if key not in running:
                dispatcher = _Dispatcher(ledger, record_of(row, Webhook), render)
                running[key] = dispatcher, tasks.create_task(dispatcher.run(allow_private))
            if row["is_due"]:
                running[key][0].has_work.set()
            metrics.WEBHOOK_PENDING.labels(row["id"]).set(row["pending"])

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(every(_LOOK_SECONDS, "webhooks", keep_lease))
        await every(_LOOK_SECONDS, "webhooks", dispatch)


async def count_paused(ledger: Ledger) -> None:
    """Keep the number of paused webhooks in the metrics."""

    async def count() -> None:
        books = ledger.last_known
        [paused] = await fetch(books, SQL["count_paused"], on_request=webhooks.PAUSED_ON_REQUEST)
        PAUSED.labels("admin").set(paused["by_an_admin"])
        PAUSED.labels("bahi").set(paused["by_bahi"])

    await every(2, "webhooks", count)


class _Dispatcher:
    """Queues and sends the events of one revision of a webhook.

    Under any other, it writes nothing.
    """

    def __init__(self, ledger: Ledger, webhook: Webhook, render: Callable[[Event], bytes]) -> None:
        self.has_work = asyncio.Event()
        self._ledger = ledger
        self._webhook = webhook
        self._render = render
        self._unpruned = _PRUNE_EVERY

    async def run(self, allow_private: bool) -> None:
        endpoint = Endpoint(self._webhook, allow_private=allow_private)
        async with aclosing(endpoint), asyncio.TaskGroup() as tasks:
            tasks.create_task(every(0.01, "webhooks", self._collect))
            tasks.create_task(every(0.01, "webhooks", partial(self._deliver, endpoint)))

    async def _collect(self) -> None:
        books = await self._ledger.books()
        rows = await fetch(books, SQL["one"], id=self._webhook.id)
        stored = record_of(rows[0], Webhook) if rows else None
        if not stored or stored.revision != self._webhook.revision or stored.pending >= MAX_PENDING:
            await asyncio.sleep(_LOOK_SECONDS)
            return
        place, selection = feed.decode_place(stored.place), Selection(stored.types, stored.prefix)
        room = min(MAX_PENDING - stored.pending, _QUEUED_AT_ONCE)
        try:
            reading = await feed.wait(books, place, selection, room, _WAIT_SECONDS)
        except Refusal:
            await self._pause("a shard was restored: replay from before the backup's time")
            return
        if reading.place != place:
            await self._write(
                DELIVERIES["queue"],
                old_place=stored.place,
                place=feed.encode_place(reading.place),
                event_ids=[event.id for event in reading.events],
                types=[event.type for event in reading.events],
                bodies=[self._render(event) for event in reading.events],
            )
        if reading.events:
            self.has_work.set()

    async def _deliver(self, endpoint: Endpoint) -> None:
        await self.has_work.wait()
        self.has_work.clear()
        # The claim is a commit, so a required standby has these rows, and this URL and secret.
        while due := await self._write(DELIVERIES["claim"], limit=_REQUESTS_AT_ONCE):
            outcomes = await asyncio.gather(*(endpoint.send(*row) for row in due))
            await self._record([row["event_id"] for row in due], outcomes)
            if any(outcome.attempt.status == HTTPStatus.GONE for outcome in outcomes):
                await self._pause("its endpoint answered 410 Gone")
            elif not any(outcome.is_delivered for outcome in outcomes):
                # An endpoint in trouble is not sent its whole queue at once.
                await asyncio.sleep(1)
            if len(due) < _REQUESTS_AT_ONCE:
                return

    async def _record(self, event_ids: list[str], outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            metrics.WEBHOOK_ATTEMPTS.labels("delivered" if outcome.is_delivered else "failed").inc()
        await self._write(
            DELIVERIES["record"],
            event_ids=event_ids,
            attempts=[msgspec.json.encode(outcome.attempt).decode() for outcome in outcomes],
            delivered=[outcome.is_delivered for outcome in outcomes],
            pauses=[outcome.retry_after for outcome in outcomes],
            patience=PATIENCE,
        )
        self._unpruned += len(outcomes)
        if self._unpruned >= _PRUNE_EVERY:
            for state in ("delivered", "failed"):
                await self._write(DELIVERIES["prune"], state=state, kept=LOG_ROWS)
            self._unpruned = 0

    async def _pause(self, reason: str) -> None:
        log.warning("webhook_paused", webhook=self._webhook.id, cause=reason)
        await self._write(SQL["pause"], reason=reason)

    async def _write(self, sql: str, **parameters: object) -> list[Row]:
        own = {"id": self._webhook.id, "revision": self._webhook.revision}
        return await write_for(self._ledger.last_known, self._webhook.id, sql, **own, **parameters)
