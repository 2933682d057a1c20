"""Metrics for what waits until a person acts: open dead letters, and paused webhooks."""

from functools import partial

from prometheus_client import Gauge

from bahi.features.webhooks.webhooks import PAUSED_ON_REQUEST
from bahi.ledger.background import every
from bahi.ledger.books import Ledger
from bahi.storage.postgres import queries

SQL = queries.load("bahi.features.ingest", "backlogs")

OPEN_LETTERS = Gauge("bahi_open_dead_letters", "Dead letters that are open, up to 100,000")
PAUSED_WEBHOOKS = Gauge("bahi_paused_webhooks", "Webhooks that are paused, by whom", ["by"])

_LOOK_SECONDS = 2


async def watch_backlogs(ledger: Ledger) -> None:
    await every(_LOOK_SECONDS, "backlogs", partial(_count, ledger))


async def _count(ledger: Ledger) -> None:
    statement = queries.bind(SQL["counts"], on_request=PAUSED_ON_REQUEST)
    [counts] = await ledger.last_known.common.fetch(*statement)
    OPEN_LETTERS.set(counts["open_letters"])
    PAUSED_WEBHOOKS.labels("admin").set(counts["paused_by_an_admin"])
    PAUSED_WEBHOOKS.labels("bahi").set(counts["paused_by_bahi"])
