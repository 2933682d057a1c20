"""Three shards against one."""

import uuid
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bahi.client import Client, Leg
from bahi.client.models import Booked
from bahi.client.requests import EntryItem, NewAccount
from bench.market import BATCH_ITEMS, Market
from bench.peak import CONNECTIONS, Say, batch_rate, medians
from bench.report import Result
from bench.rig import Rig
from bench.scale import scaled


def sharded(three: Market, one: Market, rounds: int, say: Say) -> Iterator[Result]:
    """Both ledgers have one server and one PostgreSQL, so this is the price of shards alone."""
    say("captures and transfers on three shards")
    pairs = three.sellers_on_different_shards()
    rates = medians(
        rounds,
        lambda: three.post(three.singles(scaled(10_000), CONNECTIONS)).rate,
        lambda: one.post(one.singles(scaled(20_000), CONNECTIONS)).rate,
        lambda: batch_rate(three, batches=30),
        lambda: batch_rate(one, batches=30),
        lambda: three.transfer_rate(pairs[: scaled(4000)], CONNECTIONS),
        lambda: one.transfer_rate(pairs[: scaled(20_000)], CONNECTIONS),
    )
    goals = [
        ("one capture a request", 0.6, 0.8),
        ("captures in batches", None, None),
        ("transfers that span two", 0.3, 0.5),
    ]
    for (what, target, aim), spread, alone in zip(goals, rates[::2], rates[1::2], strict=True):
        detail = f"{spread:,.0f}/s against {alone:,.0f}"
        yield Result(f"Three shards against one: {what}", spread / alone, "x", target, aim, detail)

    say("batches that pass money across shards")
    yield dependent_items(three.rig, rounds)

    passed = three.rig.sum_over_shards("SELECT count(*) FROM passed_keys")
    each, detail = three.rig.table_bytes("passed_keys") / passed, f"over {passed:,} keys"
    yield Result("Stored for a key that is used away from its home", each, "B", detail=detail)


def dependent_items(rig: Rig, rounds: int) -> Result:
    """Every item of both batches spans two shards, and spends all that its payer has.

    In one batch each payer has the money beforehand. In the other, it has it from the item before.
    """
    independent, dependent = medians(
        rounds,
        lambda: _seconds_an_item(rig, is_chain=False),
        lambda: _seconds_an_item(rig, is_chain=True),
    )
    return Result(
        "Processor time of an item that depends on the one before, across shards",
        dependent / independent,
        "x",
        target=5,
        aim=2,
        detail=f"{dependent * 1e6:,.0f} µs against {independent * 1e6:,.0f} for an independent one",
        lower_is_better=True,
    )


def _seconds_an_item(rig: Rig, *, is_chain: bool) -> float:
    client = rig.client
    if is_chain:
        source, *wallets = _open_wallets(client, BATCH_ITEMS + 1)
        pairs, funded = list(pairwise(wallets)), wallets[:1]
    else:
        source, *wallets = _open_wallets(client, 2 * BATCH_ITEMS)
        pairs, funded = list(zip(wallets[::2], wallets[1::2], strict=True)), wallets[::2]
    _post_transfers(client, [(source, payer) for payer in funded])
    rig.settle()  # Or the upkeep of all that would count too.

    before = sum(rig.processor_seconds())
    _post_transfers(client, pairs)
    return (sum(rig.processor_seconds()) - before) / len(pairs)


def _open_wallets(client: Client, count: int) -> list[str]:
    """Return a source of money, and then empty wallets, each on the next shard."""
    stem, shards = f"wallet:{uuid.uuid4().hex}", [shard.name for shard in client.shards()]
    wallets = [
        NewAccount(
            name=f"{stem}:{n}",
            type="liability",
            currency="INR",
            no_overdraft=True,
            shard=shards[n % len(shards)],
        )
        for n in range(count)
    ]
    for first in range(0, count, BATCH_ITEMS):
        client.open_accounts(wallets[first : first + BATCH_ITEMS])
    source = client.open_account(f"{stem}:source", "asset", "INR", shared=True)
    return [source.name, *(wallet["name"] for wallet in wallets)]


def _post_transfers(client: Client, pairs: Sequence[tuple[str, str]]) -> None:
    items = [
        EntryItem(kind="transfer", postings=[Leg(payer, 1, "INR"), Leg(payee, -1, "INR")])
        for payer, payee in pairs
    ]
    outcomes = client.post_batch(items)
    if not all(isinstance(entry, Booked) and entry.status == "posted" for entry in outcomes):
        raise RuntimeError("a transfer was not posted")
