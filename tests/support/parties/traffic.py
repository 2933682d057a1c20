"""Random transfers among a few wallets, with a record of every answer."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, transfer, unique
from tests.support.servers import eventually

_CLIENTS = 8
_MOST_SECONDS = 300


class Traffic:
    def __init__(self, books):
        self._books = books
        self._wallets = [books.wallet(funds=100) for _ in range(5)]
        self._acknowledged, self._not_moved, self._unknown = {}, set(), {}
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(_CLIENTS) as threads:
            clients = [threads.submit(self._run, seed) for seed in range(_CLIENTS)]
            try:
                yield
            finally:
                self._stop.set()
        for client in clients:
            client.result()

    def wait_for_more(self, count=100, seconds=60):
        goal = len(self._acknowledged) + count
        eventually(lambda: len(self._acknowledged) >= goal, seconds)

    def check_against_the_books(self):
        """Every acknowledged entry is there once, as it was answered, and no refused one is."""
        books = Bookkeeper(self._books.url, deadline_s=30)
        for key, postings in self._unknown.items():
            with suppress(errors.InsufficientFunds):
                self._acknowledged[key] = books.post(postings, idempotency_key=key)
        transfers = list(books.entries())[len(self._wallets) :]
        assert sorted(transfers, key=lambda entry: entry.id) == sorted(
            self._acknowledged.values(), key=lambda entry: entry.id
        )
        assert self._not_moved

    def _run(self, seed):
        dice, deadline = random.Random(seed), time.monotonic() + _MOST_SECONDS
        while not self._stop.is_set() and time.monotonic() < deadline:
            key, amount = unique(), dice.randrange(1, 80)
            postings = transfer(*dice.sample(self._wallets, 2), amount)
            try:
                entry = self._books.post(postings, idempotency_key=key)
                if entry.status == "in_transit":
                    self._unknown[key] = postings
                self._acknowledged[key] = entry
                assert sum(balance.posted for balance in self._books.balances(self._wallets)) == 500
            except errors.OutcomeUnknown:
                self._unknown[key] = postings
            except (errors.InsufficientFunds, errors.Unavailable):
                if key not in self._acknowledged:
                    self._not_moved.add(key)
                time.sleep(0.01)
