"""Backups, and the loss of a region, with PostgreSQL's own tools."""

import shutil
from contextlib import ExitStack

import asyncpg
import pytest

from bahi.client import errors
from tests.support.audit import audit
from tests.support.bookkeeper import Bookkeeper, codes
from tests.support.databases import SERVING
from tests.support.faults.proxy import Proxy
from tests.support.ledgers import nodes
from tests.support.ledgers.nodes import Node
from tests.support.ledgers.regions import site, write_shard_file
from tests.support.servers import Server, eventually, run_bahi
from tests.system.replication.backups import dump_and_restore, keyed, run


@pytest.mark.parametrize("shards", [1, 3])
def test_a_dump_restores_to_a_ledger_that_goes_on(serve, cluster, tmp_path, shards):
    original = cluster.sibling(shards=shards)
    books = Bookkeeper(serve(*original.flags).url)
    wallet, shop = books.wallet(500, shard="0"), books.wallet(shard=str(shards - 1))
    sales, hold = keyed(wallet, shop, 200), books.reserve(wallet, shop, 40)
    answers, statement = books.post_batch(sales), list(books.statement(shop).lines)

    copy = dump_and_restore(original, tmp_path)
    restored = Bookkeeper(serve(*copy.flags).url)

    assert list(restored.statement(shop).lines) == statement
    assert restored.post_batch(sales) == answers
    restored.capture(hold.id)
    assert (restored.posted(wallet), restored.posted(shop)) == (260, 240)
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        copy.execute("DELETE FROM postings", role=SERVING)
    assert not copy.value(
        "SELECT has_function_privilege('public', 'forget_keys'::regproc, 'EXECUTE')"
    )
    copy.audit()


def test_a_base_backup_of_the_embedded_database_is_a_data_folder(serve, tmp_path):
    original = serve()
    books = Bookkeeper(original.url)
    wallet = books.wallet()
    sales = keyed(books.bank, wallet, 20)
    answers = books.post_batch(sales)

    url = run_bahi("db", "url", "--data", original.data).stdout.strip()
    run("pg_basebackup", "--checkpoint=fast", "-d", url, "-D", tmp_path / "data/postgres")
    for part in ("keys", "vault"):
        shutil.copytree(original.data / part, tmp_path / "data" / part)
    books.deposit(wallet, 1000)

    with Server(tmp_path) as server:
        restored = Bookkeeper(server.url)
        assert (restored.post_batch(sales), restored.posted(wallet)) == (answers, 20)


def test_ids_and_cursors_from_after_the_backup_are_refused(serve, new_database, tmp_path):
    books = Bookkeeper(serve(*new_database.flags).url)
    wallet = books.wallet()
    books.post_batch(keyed(books.bank, wallet, 50))
    copy = dump_and_restore(new_database, tmp_path)
    lost = books.post_batch(keyed(books.bank, wallet, 50))

    def next_page(client, path, after=None):
        return client.http.get(path, params={"limit": 60} | ({"after": after} if after else {}))

    paths = ["/v1/entries", f"/v1/accounts/{wallet}/postings"]
    cursors = {path: next_page(books, path).json()["next"] for path in paths}
    restored = Bookkeeper(serve(*copy.flags).url)
    # Before the journal has grown that far again, and after.
    for _ in range(2):
        for path, cursor in cursors.items():
            assert next_page(restored, path, cursor).json()["code"] == "cursor_lost"
        with pytest.raises(errors.NotFound):
            restored.entry(lost[0].id)
        restored.post_batch(keyed(books.bank, wallet, 70))


def test_shards_that_are_restored_to_different_moments_do_not_start(serve, cluster, tmp_path):
    north, south = cluster.sibling(), cluster.sibling()
    flags = write_shard_file(tmp_path / "live.toml", [site("north", north), site("south", south)])
    server = serve(*flags)
    books = Bookkeeper(server.url)
    payer, payee = books.wallet(100, shard="south"), books.wallet(shard="north")
    old_south = dump_and_restore(south, tmp_path)
    books.pay(payer, payee, 30)

    sites = [site("north", north), site("south", old_south)]
    server.stop()
    mixed = write_shard_file(tmp_path / "mixed.toml", sites)
    done = run_bahi("serve", "--data", server.data, "--port", 0, *mixed)

    assert done.returncode == 1
    assert "of shard south, which that shard has lost" in done.stderr


def test_backups_of_two_databases_that_were_taken_with_servers_stopped_agree(
    serve, cluster, tmp_path
):
    databases = {"north": cluster.sibling(), "south": cluster.sibling()}

    def start(name):
        sites = [site(*database) for database in databases.items()]
        return serve(*write_shard_file(tmp_path / name, sites))

    server = start("live.toml")
    books = Bookkeeper(server.url)
    payer, payee = books.wallet(100, shard="south"), books.wallet(shard="north")
    sales = keyed(payer, payee, 30)
    answers = books.post_batch(sales)
    server.stop()

    databases = {name: dump_and_restore(database, tmp_path) for name, database in databases.items()}
    restored = Bookkeeper(start("restored.toml").url)
    assert (restored.post_batch(sales), restored.posted(payee)) == (answers, 30)
    audit(*databases.values())


@pytest.mark.parametrize("shards", ["1", "3"])
def test_after_a_region_is_lost_the_producers_keys_restore_every_entry(serve, tmp_path, shards):
    with ExitStack() as stack:
        primary = stack.enter_context(Node(tmp_path / "mumbai")).found()
        link = stack.enter_context(Proxy(primary.port))
        replica = stack.enter_context(Node(tmp_path / "chennai"))
        replica.follow(primary, through_port=link.port)
        server = serve(*nodes.flags(primary.port), "--shards", shards)
        books = Bookkeeper(server.url)
        wallets = [books.wallet(100) for _ in range(6)]
        sent = [keyed(wallets[0], payee, 20) for payee in wallets[1:]]

        kept = [books.post_batch(items) for items in sent[:2]]
        written = primary.database.value("SELECT pg_current_wal_lsn()")
        eventually(lambda: replica.database.value("SELECT pg_last_wal_replay_lsn()") >= written)
        link.is_silent = True
        for items in sent[2:]:
            books.post_batch(items)
        server.process.kill()
        primary.kill()

        replica.promote()
        books = Bookkeeper(serve(*nodes.flags(replica.port)).url)
        assert books.posted(wallets[0]) == 60
        answers = [books.post_batch(items) for items in sent]

        assert answers[:2] == kept
        assert {code for batch in answers for code in codes(batch)} == {"ok"}
        assert [books.posted(wallet) for wallet in wallets] == [0, 120, 120, 120, 120, 120]
        replica.database.audit()
