"""SIGKILL under load. Afterwards every acknowledged entry is there once, and no refused one is."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, transfer, unique
from tests.support.databases import Database
from tests.support.servers import eventually, run_bahi

_MOST_SECONDS = 120


class Traffic:
    """Random transfers among a few wallets, with a record of every answer."""

    def __init__(self, books):
        self.books = books
        self.wallets = [books.wallet(funds=100) for _ in range(5)]
        self.acknowledged, self.not_moved, self.unknown = {}, set(), {}
        self.stop = threading.Event()

    def run(self, seed):
        dice, deadline = random.Random(seed), time.monotonic() + _MOST_SECONDS
        while not self.stop.is_set() and time.monotonic() < deadline:
            key, postings = unique(), transfer(*dice.sample(self.wallets, 2), dice.randrange(1, 80))
            try:
                self.acknowledged[key] = self.books.post(postings, idempotency_key=key)
                assert sum(it.posted for it in self.books.balances(self.wallets)) == 500
            except errors.OutcomeUnknown:
                self.unknown[key] = postings
            except (errors.InsufficientFunds, errors.Unavailable):
                if key not in self.acknowledged:
                    self.not_moved.add(key)
                time.sleep(0.01)

    def wait_for_more(self):
        goal = len(self.acknowledged) + 100
        eventually(lambda: len(self.acknowledged) > goal, seconds=60)


def postgres_processes(server):
    pid = int((server.data / "postgres" / "postmaster.pid").read_text().split()[0])
    return [psutil.Process(pid), *psutil.Process(pid).children()]


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_the_server(server):
    server.stop(signal.SIGKILL)
    server.start()


def kill_the_postmaster(server):
    kill_all(postgres_processes(server)[:1])


def kill_postgresql(server):
    kill_all(postgres_processes(server))


def kill_everything(server):
    database = postgres_processes(server)
    server.stop(signal.SIGKILL)
    kill_all(database)
    server.start()


@pytest.mark.parametrize(
    "crash", [kill_the_server, kill_the_postmaster, kill_postgresql, kill_everything]
)
def test_the_books_hold_exactly_what_was_acknowledged(serve, crash):
    server = serve()
    books = Bookkeeper(server.url)
    traffic = Traffic(books)
    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(traffic.run, seed) for seed in range(8)]
        try:
            for _ in range(2):
                traffic.wait_for_more()
                crash(server)
            traffic.wait_for_more()
        finally:
            traffic.stop.set()
    for client in clients:
        client.result()

    books = Bookkeeper(server.url, deadline_s=30)
    for key, postings in traffic.unknown.items():
        with suppress(errors.InsufficientFunds):
            traffic.acknowledged[key] = books.post(postings, idempotency_key=key)
    transfers = list(books.entries())[len(traffic.wallets) :]
    assert sorted(transfers, key=lambda it: it.id) == sorted(
        traffic.acknowledged.values(), key=lambda it: it.id
    )
    assert traffic.not_moved
    Database.at(run_bahi("db", "url", "--data", server.data).stdout).audit()
