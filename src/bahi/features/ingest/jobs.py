"""Counts the dead letters that wait for an operator, for the metrics."""

from prometheus_client import Gauge

from bahi.features.ingest.dead_letters import SQL
from bahi.ledger import Ledger, every

OPEN_LETTERS = Gauge("bahi_open_dead_letters", "Dead letters that are open, up to 100,000")


async def count_open_letters(ledger: Ledger) -> None:
    """Keep the number of open dead letters in the metrics."""

    async def count() -> None:
        [[number]] = await ledger.last_known.common.fetch(SQL["count_open"])
        OPEN_LETTERS.set(number)

    await every(2, "dead letters", count)
