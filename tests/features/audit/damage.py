"""A ledger with one of everything, and the means to damage it as a superuser and check it."""

import asyncio
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from bahi.domain.journal import address_of
from bahi.features.audit.auditor import open_auditor
from bahi.features.audit.checks.verification import verify
from bahi.ledger.setup.sites import Site, Sites
from bahi.storage.vault.vault import open_vault
from tests.support.bookkeeper import legs, transfer, unique
from tests.support.databases import SERVING
from tests.support.servers import eventually, run_bahi


def keep_some_books(books):
    """With several shards, the wallet is on the first, and the shop on the last."""
    last = books.shards()[-1].name
    first = books.shards()[0].name
    books.bank = books.open("bank", "asset", shard=first)
    wallet, shop = books.wallet(10_000, shard=first), books.open("shop", shard=last)
    monthly = {"direction": "debit", "per": "month", "max_amount": 400}
    card = books.wallet(500, shard=first, limits=[monthly])
    fees = books.open("fees", "revenue", shared=True)
    busy = books.open("busy", shard=first)
    books.register_currency("POINTS", 0)

    sale = books.post(legs({wallet: 1000, shop: -900, fees: -100}))
    books.refund(sale.id, amount=100)
    books.reverse(books.refund(sale.id, amount=200).id, "sent twice")
    mistake = books.pay(wallet, books.bank, 7)
    books.reverse(mistake.id, "a mistake")
    books.pay(card, shop, 120)

    ride = books.reserve(wallet, shop, 500)
    books.adjust_hold(ride.id, amount=800, expires_at=None)
    books.capture(ride.id, amount=300, final=False)
    books.adjust_hold(ride.id, amount=700)
    voided = books.reserve(wallet, books.bank, 40)
    books.void(voided.id)
    books.capture(books.reserve(wallet, shop, 60).id, amount=90, force=True)

    for days_ago in (0, 3):  # The second batch is back-dated, into the first one's anchors.
        when = datetime.now(UTC) - timedelta(days=days_ago)
        entry = {"postings": transfer(books.bank, busy, 3), "effective_at": when}
        books.post_batch([{**entry, "idempotency_key": unique()} for _ in range(300)])
    books.change_account(wallet, ceiling=10**6)
    return SimpleNamespace(
        wallet=wallet,
        card=card,
        shop=shop,
        busy=busy,
        sale=address_of(sale.id).seq,
        mistake=address_of(mistake.id).seq,
        ride=address_of(ride.id).seq,
        voided=address_of(voided.id).seq,
    )


def wait_for_anchors(database):
    """Wait until the anchors and the totals have every record, so neither takes in any damage."""
    behind = """
        SELECT FROM followers, head WHERE name IN ('anchors', 'totals') AND followers.seq < head.seq
    """
    eventually(lambda: not database.on_each_shard(behind))


def tamper(database, sql, shard=0):
    with database.session(schema=f"bahi_{shard}") as session:
        session.execute(f"SET session_replication_role = replica; {sql}")


@contextmanager
def damaged(database, sql, shard=0):
    """The tables that it names are put back afterwards, so nothing else may write meanwhile."""
    with database.session(schema=f"bahi_{shard}") as session:
        names = session.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
        tables = [name for [name] in names if name in sql.split()]
        session.execute("SET session_replication_role = replica")
        for table in tables:
            session.execute(f"CREATE TEMPORARY TABLE old_{table} AS TABLE {table}")
        session.execute(sql)
        try:
            yield
        finally:
            for table in tables:
                session.execute(f"DELETE FROM {table}; INSERT INTO {table} TABLE old_{table}")


def audit(database, data, work):
    async def run():
        sites = Sites(Site("", database.url(SERVING)), None)
        async with open_auditor(sites, data, open_vault(data, None)) as auditor:
            return await work(auditor)

    return asyncio.run(run())


def findings(database, data, **options):
    async def work(auditor):
        return [placed.finding async for _, _, placed in verify(auditor, **options)]

    return audit(database, data, work)


def run_on(server, database, *arguments):
    return run_bahi(*arguments, "--data", server.data, "--database", database.url(SERVING))
