"""Adding shards to a ledger that is in use."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from bahi.client import errors
from tests.support.audit import audit
from tests.support.bookkeeper import Bookkeeper, codes, transfer, unique
from tests.support.faults.bugs import with_a_bug
from tests.support.ledgers.regions import Regions, key_at, site, write_shard_file
from tests.support.servers import environment, eventually, run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


def add_shard(*arguments):
    done = run_bahi("shards", "add", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_shard_grows_to_three_and_its_old_keys_still_replay(serve):
    server = serve("--processes", 2)
    books = Bookkeeper(server.url, deadline_s=30)
    books.register_currency("POINTS", 0)
    psp, wallet = books.open("psp", "asset", shared=True), books.wallet(owner="asha")
    items = [{"idempotency_key": unique(), "postings": transfer(psp, wallet, 1)} for _ in range(60)]
    first_answers = books.post_batch(items)
    declined = [{"idempotency_key": unique(), "postings": transfer(wallet, psp, 61)}]
    books.post_batch(declined)
    hold = books.reserve(wallet, psp, 10)

    assert add_shard("--data", server.data) == "Added the shard 1. The ledger now has 2.\n"
    add_shard("east", "--data", server.data)

    newcomer = books.wallet(shard="east")
    books.open("points", currency="POINTS", shard="east")
    books.pay(psp, newcomer, 100)
    books.pay(newcomer, wallet, 40)
    assert books.post_batch(items) == first_answers
    assert codes(books.post_batch(declined)) == ["insufficient_funds"]
    elsewhere = [{**item, "postings": transfer(psp, newcomer, 1)} for item in items]
    assert set(codes(books.post_batch(elsewhere))) == {"idempotency_conflict"}

    books.capture(hold.id)
    assert [books.posted(account) for account in (psp, wallet, newcomer)] == [150, 90, 60]
    assert books.account(books.open("card", owner="asha")).shard == "0"
    assert {"writer-0", "writer-1"} < set(server.children())
    with pytest.raises(errors.AccountExists):
        books.open_account(wallet, "asset", "INR")


def test_servers_find_a_new_database_and_lose_nothing_meanwhile(serve, cluster, tmp_path):
    old, new = cluster.sibling(), cluster.sibling()
    flags = write_shard_file(tmp_path / "shards.toml", [site("old", old)])
    clients = [Bookkeeper(serve(*flags).url, deadline_s=60) for _ in range(2)]
    psp, done = clients[0].open("psp", "asset", shared=True), threading.Event()

    def welcome_customers(books):
        wallets = []
        while not done.is_set():
            wallets.append(books.wallet())
            books.pay(psp, wallets[-1], 1)
        return wallets

    with ThreadPoolExecutor(2) as threads:
        clerks = [threads.submit(welcome_customers, client) for client in clients]
        try:
            write_shard_file(tmp_path / "shards.toml", [site("old", old), site("new", new)])
            assert "Added the shard new" in add_shard(*flags)
            for client in clients:
                client.pay(psp, client.wallet(shard="new"), 1000)
        finally:
            done.set()

    wallets = [wallet for clerk in clerks for wallet in clerk.result()]
    assert {clients[1].posted(wallet) for wallet in wallets} == {1}
    assert clients[0].posted(psp) == len(wallets) + 2000
    audit(old, new)


def test_a_new_shard_knows_a_currency_that_iso_4217_has_withdrawn(serve, new_database):
    books = Bookkeeper(serve(*new_database.flags).url, deadline_s=30)
    new_database.execute("INSERT INTO currencies (code, scale) VALUES ('HRK', 2)")
    fees = books.open("fees", "revenue", "HRK", shared=True)

    add_shard(*new_database.flags)

    books.post(transfer(books.open("till", "asset", "HRK", shard="1"), fees, 5, "HRK"))
    assert books.posted(fees) == 5


@contextmanager
def an_addition_that_stops(flags, how, module, function):
    """Run `bahi shards add` until it signals itself, as it calls that function."""
    command = with_a_bug(module, function, f"os.kill(os.getpid(), signal.{how})")
    with subprocess.Popen([*command, "shards", "add", *flags], env=environment()) as process:
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
            yield
        finally:
            process.kill()


def test_a_server_undoes_or_finishes_an_addition_whose_command_has_gone(serve, new_database):
    server = serve(*new_database.flags, "--role", "api")
    books, patient = Bookkeeper(server.url), Bookkeeper(server.url, deadline_s=60)
    wallet = books.wallet(1)
    flags = [*new_database.flags, "--data", server.data]

    # It is killed just after it has paused writes.
    with an_addition_that_stops(flags, "SIGKILL", "bahi.ledger.sharding.growth", "_enlist"):
        patient.pay(books.bank, wallet, 1)
    assert [shard.name for shard in books.shards()] == ["0"]

    # It freezes when the shard is added, and before writes go on.
    with an_addition_that_stops(flags, "SIGSTOP", "bahi.ledger.sharding.relay", "catch_up"):
        assert "a shard is being added" in books.http.get("/readyz").json()["detail"]
        eventually(lambda: books.http.get("/readyz").is_success)
        patient.pay(wallet, patient.wallet(shard="1"), 2)
    assert (books.posted(wallet), books.shards()[1].up) == (0, True)
    new_database.audit()


def test_a_shard_that_is_down_keeps_no_other_paused(serve, cluster, tmp_path):
    regions = Regions(cluster, tmp_path)
    books = Bookkeeper(serve(*regions.flags, "--role", "api").url, deadline_s=30)
    tills = [books.open("till", shard="north") for _ in range(2)]

    with regions.down("south"):
        regions.databases["north"].execute("UPDATE head SET shards = 0, turn = turn + 1")
        assert books.pay(*tills, 1, idempotency_key=key_at("north")).status == "posted"
        assert books.http.get("/readyz").json()["shards_down"] == ["south"]
