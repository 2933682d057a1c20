"""The schema changes, and the journal grows, while the ledger stays in use."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import asyncpg
import httpx
import pytest
from structlog.testing import capture_logs

from bahi.storage.postgres import schema
from bahi.storage.postgres.connections import connect
from tests.support.bookkeeper import Bookkeeper, wire
from tests.support.databases import OWNER, SERVING
from tests.support.folders import share_vault_and_keys
from tests.support.servers import Server, eventually, reason

pytestmark = [pytest.mark.own_shards, pytest.mark.empty_database, pytest.mark.long]

ADD_A_COLUMN = "ALTER TABLE entries ADD COLUMN note text;"


def migrate(database, migrations=schema.MIGRATIONS):
    async def run():
        owner = await connect(database.url(OWNER), "the owner")
        try:
            await schema.migrate(owner, schema.shard_schema(0), SERVING, migrations)
        finally:
            await owner.close()

    asyncio.run(run())


def next_release(folder, *steps):
    """Today's migrations, and then these."""
    shutil.copytree(schema.MIGRATIONS, folder, dirs_exist_ok=True)
    known = len(list(folder.glob("shard/[0-9]*.sql")))
    for number, sql in enumerate(steps, known + 1):
        (folder / f"shard/{number:04}_step.sql").write_text(sql)
    return folder


def version(database):
    return database.value("SELECT max(number) FROM bahi_0.migrations")


def has_the_column(database):
    sql = "SELECT 1 FROM pg_attribute WHERE attrelid = 'entries'::regclass AND attname = 'note'"
    return bool(database.query(sql))


def test_three_servers_start_at_once_and_migrate_once(new_database, tmp_path):
    servers = [Server(tmp_path / name, *new_database.flags) for name in "abc"]
    for server in servers[1:]:
        share_vault_and_keys(servers[0].data, server.data)
    waiting = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"
    )
    with ExitStack() as stack:
        with new_database.session() as gate:  # It lets all three go together.
            gate.execute("BEGIN")
            gate.query("SELECT pg_advisory_xact_lock($1)", int.from_bytes(b"bahi"))
            for server in servers:
                server.launch()
                stack.callback(server.stop)
            eventually(lambda: new_database.value(waiting, new_database.name) == 3, seconds=120)
        for server in servers:
            assert httpx.get(f"{server.wait_until_serving().url}/readyz").status_code == 200
        wallet = Bookkeeper(servers[0].url).wallet(100)
        assert [Bookkeeper(server.url).posted(wallet) for server in servers] == [100] * 3

    assert new_database.value("SELECT count(DISTINCT applied_at) FROM bahi_0.migrations") == 1
    assert new_database.value("SELECT count(*) FROM api_keys") == 1


def test_a_newer_schema_is_refused(new_database, tmp_path):
    migrate(new_database, next_release(tmp_path / "next", ADD_A_COLUMN))

    line = reason("serve", "--data", tmp_path, *new_database.flags)

    assert f"at migration {version(new_database)}" in line
    assert line.endswith("upgrade Bahi")


def test_a_further_migration_applies_once_to_a_ledger_in_use(new_books, new_database, tmp_path):
    wallet = new_books.wallet(100)
    before = version(new_database)

    release = next_release(tmp_path, ADD_A_COLUMN)
    migrate(new_database, release)
    migrate(new_database, release)

    assert has_the_column(new_database)
    assert version(new_database) == before + 1
    deposit = new_books.deposit(wallet, 20)
    assert new_books.entry(deposit.id).postings == deposit.postings
    assert new_books.posted(wallet) == 120


def test_a_failing_migration_leaves_nothing_behind(new_books, new_database, tmp_path):
    wallet = new_books.wallet(100)
    before = version(new_database)

    with pytest.raises(asyncpg.DivisionByZeroError):
        migrate(new_database, next_release(tmp_path, ADD_A_COLUMN, "SELECT 1 / 0"))

    assert not has_the_column(new_database)
    assert version(new_database) == before
    new_books.deposit(wallet, 20)
    assert new_books.posted(wallet) == 120


def test_a_migration_behind_a_long_report_lets_posting_go_on(new_books, new_database, tmp_path):
    wallet = new_books.wallet()
    queued = "SELECT 1 FROM pg_locks WHERE relation = 'entries'::regclass AND NOT granted"

    with capture_logs() as logs, ThreadPoolExecutor() as threads:
        with new_database.session() as report:
            report.execute("BEGIN; SELECT count(*) FROM entries")
            migration = threads.submit(migrate, new_database, next_release(tmp_path, ADD_A_COLUMN))
            eventually(lambda: new_database.query(queued))
            for _ in range(10):
                new_books.deposit(wallet, 1)
            eventually(lambda: any(line["event"] == "migration_waiting" for line in logs))
            assert not has_the_column(new_database)
        migration.result()

    assert has_the_column(new_database)
    assert new_books.posted(wallet) == 10


def test_the_journal_grows_new_partitions_by_itself(serve, new_database):
    migrate(new_database)
    for table in ("entries", "postings", "reservations"):
        new_database.execute(f"DROP TABLE {table}_{1:015}")
    new_database.execute(
        "SET session_replication_role = replica;"
        "DELETE FROM ranges; UPDATE head SET range_size = 10; SELECT extend_journal()"
    )
    books = Bookkeeper(serve(*new_database.flags).url)
    wallet = books.wallet()
    body = wire(books.bank, wallet, 100)
    first = books.send("/v1/entries", body, "first").json()
    hold = books.reserve(wallet, books.bank, 30)

    for _ in range(20):
        eventually(lambda: new_database.value("SELECT max(last_seq) > max(seq) FROM ranges, head"))
        books.deposit(wallet, 1)

    assert new_database.value("SELECT count(DISTINCT tableoid) FROM entries") == 3
    assert books.send("/v1/entries", body, "first").json() == first
    books.capture(hold.id)
    books.reverse(first["id"], "it bounced", force=True)
    balances = [line.balance for line in books.statement(wallet).lines]
    assert balances == [*range(100, 121), 90, -10]
    assert len(list(books.entries(account=wallet))) == 24
    assert books.entry(hold.id).status == "posted"
    new_database.audit()
