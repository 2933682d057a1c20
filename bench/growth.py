"""What changes as the ledger grows to 5 million entries and 1 million accounts."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime

from bench import console
from bench.market import BATCH_ITEMS, RECEIVABLE, Market
from bench.peak import Say, batch_rate, medians
from bench.report import Result
from bench.scale import scaled

_QUIET_SELLER = "seller:quiet"  # In one capture of each thousand, beside an account that is in all.
_CHUNK_ENTRIES = 100_000

_STORED_BYTES = """
SELECT sum(pg_total_relation_size(oid)) FROM pg_class
WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
"""


def growing(market: Market, tenth: Market, rounds: int, say: Say) -> Iterator[Result]:
    """Both ledgers start with sellers and no entries. One stays small, so they can take turns."""
    market.rig.client.open_account(_QUIET_SELLER, "liability", "INR", no_overdraft=True)
    began = datetime.now(UTC)
    _grow(market, scaled(2_000_000), say)
    say("reading the past")
    yield from _past_reads(market, rounds, began)

    say("opening a million accounts")
    market.open_sellers(scaled(1_000_000))
    opened = datetime.now(UTC)
    _grow(market, scaled(5_000_000), say)
    say("filling a second ledger to a tenth of that")
    while tenth.entries < scaled(500_000):
        batch_rate(tenth)
    large, small = medians(rounds, lambda: batch_rate(market), lambda: batch_rate(tenth))
    detail = f"{large:,.0f}/s against {small:,.0f}"
    yield Result(
        "Posting with ten times the entries and accounts", large / small, "x", 0.7, 0.9, detail
    )

    yield from _storage(market)
    memory = market.rig.peak_memory_mb()
    detail = f"{tenth.rig.peak_memory_mb():.0f} MB at a tenth of the size"
    yield Result("Server's peak memory while growing", memory, "MB", 400, 250, detail, True)

    say("loading the console's pages")
    yield from console.pages(market, tenth, rounds, opened)


def _storage(market: Market) -> Iterator[Result]:
    rig = market.rig
    accounts = rig.table_bytes("accounts") + rig.table_bytes("changes")
    capture = (rig.sum_over_shards(_STORED_BYTES) - accounts) / market.entries
    key = rig.table_bytes("idempotency_keys") / market.entries
    detail = f"over {market.entries:,} captures; {key:.0f} B is the key"
    yield Result(
        "Stored for each capture, with indexes and key", capture, "B", 750, 450, detail, True
    )
    detail = f"over {market.sellers:,} accounts"
    yield Result("Stored for each account", accounts / market.sellers, "B", detail=detail)


def _grow(market: Market, entries: int, say: Say) -> None:
    while market.entries < entries:
        work = market.batches(
            scaled(_CHUNK_ENTRIES // BATCH_ITEMS), connections=4, also=_QUIET_SELLER
        )
        rate = BATCH_ITEMS * market.post(work).rate
        if market.entries % (5 * _CHUNK_ENTRIES) == 0:
            say(f"{market.entries:,} entries stored, at {rate:,.0f} a second")


def _past_reads(market: Market, rounds: int, began: datetime) -> Iterator[Result]:
    market.rig.settle()
    dice, span = random.Random(2), datetime.now(UTC) - began
    instants = [f"{began + span * dice.random():%Y-%m-%dT%H:%M:%S.%fZ}" for _ in range(600)]
    pairs = list(zip(instants[::2], instants[1::2], strict=True))

    def as_of(account: str) -> list[str]:
        return [f"/v1/accounts/{account}/balance?as_of={instant}" for instant, _ in pairs]

    def as_known(account: str) -> list[str]:
        return [f"/v1/accounts/{account}/balance?as_of={a}&known_at={b}" for a, b in pairs]

    def page_500(account: str) -> list[str]:
        path = first = f"/v1/accounts/{account}/postings?limit=4"
        for _ in range(scaled(500) - 1):
            path = f"{first}&after={json.loads(market.read([path], 1).bodies[0])['next']}"
        return [path] * len(pairs)

    def compared(measure: str, busy_paths: list[str], quiet_paths: list[str]) -> Result:
        busy, quiet = medians(
            rounds,
            lambda: market.read(busy_paths, connections=1).percentile_ms(50),
            lambda: market.read(quiet_paths, connections=1).percentile_ms(50),
        )
        detail = f"{busy:.2f} ms against {quiet:.2f}"
        return Result(
            f"{measure}, 2 million postings against 2,000", busy / quiet, "x", 3, 1.5, detail, True
        )

    for measure, paths in (
        ("as_of", as_of),
        ("as_of and known_at", as_known),
        ("Page 500", page_500),
    ):
        yield compared(measure, paths(RECEIVABLE), paths(_QUIET_SELLER))
