"""All that is asked of the ledger while it is being broken."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.support.ledgers.regions import NAMES
from tests.system.chaos.clients import Client
from tests.system.chaos.history import History
from tests.system.outside.business import Business

_CLIENTS = 8
_FUNDS = 500
_BUSINESS_REST_SECONDS = 0.15
_RESENT_FROM_BEFORE = 20  # Producers cannot know just when a backup was taken.


@dataclass(frozen=True)
class Backup:
    """How long the history's lists were."""

    writes: int
    reads: int


class Workload:
    """Clients that move money among wallets, and a business that takes payments and remits."""

    def __init__(self, deployment, seed):
        books, urls = deployment.books, [server.url for server in deployment.servers]
        self.business = Business(deployment, random.Random(f"{seed}/business"))
        self.business.open()

        wallets = [books.open("wallet:of", no_overdraft=True, shard=region) for region in NAMES * 4]
        self.history = History(wallets, _FUNDS * len(wallets))
        self._banker = Client("banker", seed, urls, self.history)
        for wallet in wallets:
            self._banker.fund(books.bank, wallet, _FUNDS)

        self._clients = [Client(f"client{n}", seed, urls, self.history) for n in range(_CLIENTS)]
        self._threads = ThreadPoolExecutor(_CLIENTS + 1)
        self._stopping = threading.Event()
        self._working = []

    def start(self):
        self._stopping.clear()
        work = [self._do_business, *(client.work_until for client in self._clients)]
        self._working = [self._threads.submit(each, self._stopping) for each in work]

    def stop(self):
        self._stopping.set()
        for working in self._working:
            working.result()

    def raise_any_failure(self):
        for working in self._working:
            if working.done():
                working.result()

    def note_backup(self):
        self.business.forget_requests()
        return Backup(len(self.history.writes), len(self.history.reads))

    def send_again_since(self, backup):
        """After a restore, drop from the history what it undid, and resend every transfer."""
        writes = self.history.writes
        sent = writes[max(backup.writes - _RESENT_FROM_BEFORE, 0) :]
        del writes[backup.writes :], self.history.reads[backup.reads :]
        for write in sent:
            if write.kind == "transfer" and "ok" in write.attempts:
                self._banker.send_again(write)
        self.business.send_requests_again()

    def _do_business(self, stopping):
        business = self.business
        steps = [business.sell, business.remit] * 3
        steps += [business.refund, business.end_an_authorisation, business.cancel_a_transfer]
        while not stopping.wait(_BUSINESS_REST_SECONDS):
            business.dice.choice(steps)()
