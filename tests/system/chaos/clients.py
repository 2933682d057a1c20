"""Clients that move money among a few wallets, through either server, and record every answer."""

import itertools
import random
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import httpx

from tests.support.servers import ADMIN_KEY
from tests.system.chaos.checker import NO_VERDICT
from tests.system.chaos.history import Read, Write

HOLD_SECONDS = 4
_TIMEOUT_SECONDS = 2  # Short, so that copies of a request overlap.
_MOST_ATTEMPTS = 2000


def postings(legs):
    return [{"account": name, "amount": size, "currency": "INR"} for name, size in legs.items()]


class Client:
    def __init__(self, name, seed, urls, history):
        self._name = name
        self._dice = random.Random(f"{seed}/{name}")
        self._urls = urls
        self._history = history
        self._numbers = itertools.count()
        headers = {"Authorization": f"Bearer {ADMIN_KEY}"}
        self._http = httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS)

    def work_until(self, stop):
        steps = [self.transfer] * 4 + [self.hold_and_end, self.read_balance] * 2 + [self.read_total]
        while not stop.is_set():
            self._dice.choice(steps)()

    def fund(self, bank, wallet, amount):
        body = {"postings": postings({bank: amount, wallet: -amount})}
        self._write("funding", "", body, posts={wallet: -amount}, persists=True)

    def transfer(self):
        legs = self._legs()
        self._write("transfer", "", {"postings": postings(legs)}, posts=legs)

    def send_again(self, transfer):
        """If the history still has the first sending, the new answers are added to it."""
        body = {"postings": postings(transfer.postings)}
        attempts, _ = self._send("", body, transfer.key, persists=True)
        writes = self._history.writes
        if transfer in writes:
            writes.remove(transfer)
            attempts = transfer.attempts + attempts
        writes.append(replace(transfer, attempts=attempts, answered_at=time.monotonic()))

    def hold_and_end(self):
        legs, deadline = self._legs(), datetime.now(UTC) + timedelta(seconds=HOLD_SECONDS)
        body = {"mode": "pending", "postings": postings(legs), "expires_at": deadline.isoformat()}
        key, id = self._write("hold", "", body, reserves=legs)
        # With no ending it expires, and a second ending must be refused.
        for kind in self._dice.choices(["capture", "void"], k=self._dice.randrange(3) if id else 0):
            route, posts = ("post", legs) if kind == "capture" else ("void", {})
            self._write(kind, f"/{id}/{route}", {}, posts=posts, hold_key=key)

    def read_balance(self):
        wallet, asked_at = self._dice.choice(self._history.wallets), time.monotonic()
        if seen := self._get(f"/v1/accounts/{wallet}/balance"):
            self._history.reads.append(Read(wallet, asked_at, seen["version"], seen["posted"]))

    def read_total(self):
        if seen := self._get("/v1/reports/totals?prefix=wallet"):
            self._history.totals.append(seen["data"][0]["posted"])

    def _legs(self):
        payee, *payers = self._dice.sample(self._history.wallets, self._dice.choice([2, 2, 3]))
        legs = {payer: self._dice.randrange(1, 150) for payer in payers}
        return {**legs, payee: -sum(legs.values())}

    def _write(self, kind, path, body, posts=None, reserves=None, hold_key=None, persists=False):
        """Some give up without a verdict, and leave the ledger to finish what they began."""
        key = f"{self._name}-{next(self._numbers)}"
        attempts, id = self._send(path, body, key, persists or self._dice.random() < 0.7)
        write = Write(key, kind, posts or {}, reserves or {}, hold_key, attempts, time.monotonic())
        self._history.writes.append(write)
        return key, id

    def _send(self, path, body, key, persists):
        body = {**body, "metadata": {"key": key}}
        attempts = []
        for _ in range(_MOST_ATTEMPTS):
            answer, id = self._attempt(f"/v1/entries{path}", body, key)
            attempts.append(answer)
            if answer in NO_VERDICT:
                time.sleep(0.05)
            if answer not in NO_VERDICT or not persists:
                break
        return tuple(attempts), id

    def _attempt(self, path, body, key):
        url = self._dice.choice(self._urls) + path
        try:
            answer = self._http.post(url, json=body, headers={"Idempotency-Key": key})
        except httpx.ConnectError:
            return "unavailable", None
        except httpx.TransportError:
            return "outcome_unknown", None
        if answer.is_success:
            return "ok" if answer.status_code == 200 else "in_transit", answer.json()["id"]
        return answer.json()["code"], None

    def _get(self, path):
        with suppress(httpx.TransportError):
            if (answer := self._http.get(self._dice.choice(self._urls) + path)).is_success:
                return answer.json()
        time.sleep(0.05)
        return None
