"""The work: three-leg captures, each with a random key, and two accounts in every one of them."""

import json
import random
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bench import load
from bench.rig import Rig

BATCH_ITEMS = 1000
RECEIVABLE, COMMISSION = "psp_receivable", "commission_revenue"


@dataclass
class Work:
    stream: load.Stream
    gross: list[int]  # For each request, the sum of its captures.
    items: int  # In each full request.


class Market:
    """Makes requests, and keeps its own account of what the server acknowledged."""

    def __init__(self, rig: Rig, *, shared: bool = False) -> None:
        self.rig = rig
        self.sellers = 0
        self.entries = 0
        self.gross = 0
        self.funded = 0  # Given to sellers outside captures.
        self.kinds: Counter[str] = Counter()  # How many entries there are of some other kinds.
        self._dice = random.Random(1)
        rig.client.open_account(RECEIVABLE, "asset", "INR", shared=shared)
        rig.client.open_account(COMMISSION, "revenue", "INR", shared=shared)

    def open_sellers(self, total: int) -> None:
        terms = {"type": "liability", "currency": "INR", "no_overdraft": True}
        requests = []
        for first in range(self.sellers, total, BATCH_ITEMS):
            numbers = range(first, min(first + BATCH_ITEMS, total))
            accounts = [{"name": f"seller:{number}", **terms} for number in numbers]
            body = json.dumps({"accounts": accounts})
            requests.append(self.rig.request("/v1/accounts/batch", body))
        outcome = load.run(self.rig.port, load.Stream(requests, connections=3))
        if set(outcome.statuses) - {200} or any(b'"error"' in body for body in outcome.bodies):
            raise RuntimeError("an account was not opened")
        self.sellers = total

    def warm_up(self, sellers: range | None = None) -> None:
        """Pay each seller once, so that the writer's cache is as a running server's would be."""
        names = [f"seller:{number}" for number in sellers or range(self.sellers)]
        self._dice.shuffle(names)
        captures = [self.capture(RECEIVABLE, name) for name in names]
        self.post(self._in_batches(captures, connections=3))

    def singles(
        self, count: int, connections: int, rate: float | None = None, payer: str = RECEIVABLE
    ) -> Work:
        captures = [self.capture(payer, None) for _ in range(count)]
        requests = [
            self.rig.request("/v1/entries", f"{{{body}}}", self.new_key()) for body, _ in captures
        ]
        return Work(load.Stream(requests, connections, rate), [amount for _, amount in captures], 1)

    def batches(
        self, count: int, connections: int, rate: float | None = None, also: str | None = None
    ) -> Work:
        """If `also` names a seller, the first capture of each batch is that seller's."""
        requests, gross = [], []
        for _ in range(count):
            captures = [self.capture(RECEIVABLE, None if n else also) for n in range(BATCH_ITEMS)]
            items = ",".join(
                f'{{"idempotency_key":"{self.new_key()}",{body}}}' for body, _ in captures
            )
            requests.append(self.rig.request("/v1/entries/batch", f'{{"entries":[{items}]}}'))
            gross.append(sum(amount for _, amount in captures))
        return Work(load.Stream(requests, connections, rate), gross, BATCH_ITEMS)

    def payments(self, captures: Sequence[tuple[str, int, str]], connections: int) -> Work:
        """In batches. Each is a reference, a gross amount and an effective time."""
        items = [
            (f'"reference":"{reference}",{self._dated(None, amount, at)}', amount)
            for reference, amount, at in captures
        ]
        return self._in_batches(items, connections)

    def one_for_each_seller(self, at: str, connections: int) -> Work:
        """Each is large enough to earn something in a day."""
        amounts = [self._dice.randint(100_000, 50_000_000) for _ in range(self.sellers)]
        items = [
            (self._dated(f"seller:{n}", amount, at), amount) for n, amount in enumerate(amounts)
        ]
        return self._in_batches(items, connections)

    def _dated(self, seller: str | None, gross: int, at: str) -> str:
        return f'"effective_at":"{at}",{self._legs(RECEIVABLE, seller, gross)}'

    def _in_batches(self, captures: Sequence[tuple[str, int]], connections: int) -> Work:
        requests, gross = [], []
        for first in range(0, len(captures), BATCH_ITEMS):
            batch = captures[first : first + BATCH_ITEMS]
            items = ",".join(
                f'{{"idempotency_key":"{self.new_key()}",{body}}}' for body, _ in batch
            )
            requests.append(self.rig.request("/v1/entries/batch", f'{{"entries":[{items}]}}'))
            gross.append(sum(amount for _, amount in batch))
        return Work(load.Stream(requests, connections), gross, BATCH_ITEMS)

    def sellers_on_different_shards(self) -> list[tuple[str, str]]:
        sellers = list(self.rig.client.accounts("seller"))
        self._dice.shuffle(sellers)
        pairs = zip(sellers[::2], sellers[1::2], strict=True)
        return [(a.name, b.name) for a, b in pairs if a.shard != b.shard]

    def transfer_rate(self, pairs: Sequence[tuple[str, str]], connections: int) -> float:
        """Each payer is first given what it pays, off the clock."""
        funding = self._transfers([(RECEIVABLE, payer) for payer, _ in pairs], connections)
        self.funded += len(funding.statuses)
        return self._transfers(pairs, connections).rate

    def _transfers(self, pairs: Sequence[tuple[str, str]], connections: int) -> load.Outcome:
        bodies = [f'{{"kind":"transfer",{_postings((a, 1), (b, -1))}}}' for a, b in pairs]
        requests = [self.rig.request("/v1/entries", body, self.new_key()) for body in bodies]
        return self.send(requests, connections)

    def balance_reads(
        self, count: int, connections: int, rate: float | None = None
    ) -> load.Outcome:
        sellers = [self._dice.randrange(self.sellers) for _ in range(count)]
        paths = [f"/v1/accounts/seller:{seller}/balance" for seller in sellers]
        return self.read(paths, connections, rate)

    def read(
        self, paths: Sequence[str], connections: int, rate: float | None = None
    ) -> load.Outcome:
        return self.send([self.rig.request(path) for path in paths], connections, rate)

    def send(
        self, requests: Sequence[bytes], connections: int, rate: float | None = None
    ) -> load.Outcome:
        """Each must succeed. The caller accounts for whatever they book."""
        outcome = load.run(self.rig.port, load.Stream(requests, connections, rate))
        for status, body in zip(outcome.statuses, outcome.bodies, strict=True):
            if status != 200:
                raise RuntimeError(f"a request was answered with {status}: {body[:300]!r}")
        return outcome

    def post(
        self, work: Work, beside: Work | None = None, *, may_shed: bool = False
    ) -> load.Outcome:
        outcome = load.run(self.rig.port, work.stream, beside.stream if beside else None)
        for each in filter(None, [work, beside]):
            sent = each.stream
            answers = zip(sent.outcome.statuses, sent.outcome.bodies, strict=True)
            for request, (status, body), gross in zip(
                sent.requests, answers, each.gross, strict=True
            ):
                captures = request.count(b'"postings"')
                if status == 200 and body.count(b'"status":"posted"') == captures:
                    self.entries += captures
                    self.gross += gross
                elif status and not (may_shed and status == 429):
                    raise RuntimeError(f"a capture was answered with {status}: {body[:300]!r}")
        return outcome

    def check(self) -> None:
        """The books must hold exactly what was acknowledged, by their counters and their rows."""
        totals = self.rig.client.totals
        found = {
            "entries": self.rig.sum_over_shards(_CAPTURES),
            "debits": self.rig.sum_over_shards(_CAPTURED),
            "owed and earned": totals("seller")[0].posted + totals(COMMISSION)[0].posted,
        }
        owed = self.gross + self.funded
        expected = {"entries": self.entries, "debits": self.gross, "owed and earned": owed}
        for kind, count in self.kinds.items():
            found[kind] = self.rig.sum_over_shards(_OF_KIND.format(kind))
            expected[kind] = count
        if found != expected:
            raise RuntimeError(f"the books hold {found}, but {expected} was acknowledged")

    def new_key(self) -> str:
        return str(uuid.UUID(int=self._dice.getrandbits(128)))

    def capture(self, payer: str = RECEIVABLE, seller: str | None = None) -> tuple[str, int]:
        """The fields of a capture's body, and its gross amount."""
        gross = self._dice.randint(1000, 500_000)
        return f'{self._legs(payer, seller, gross)},"metadata":{{"payment":"pay_1"}}', gross

    def _legs(self, payer: str, seller: str | None, gross: int) -> str:
        seller = seller or f"seller:{self._dice.randrange(self.sellers)}"
        return _postings(
            (payer, gross), (seller, gross // 10 - gross), (COMMISSION, -(gross // 10))
        )


def _postings(*legs: tuple[str, int]) -> str:
    each = (f'{{"account":"{name}","amount":{amount},"currency":"INR"}}' for name, amount in legs)
    return f'"postings":[{",".join(each)}]'


_CAPTURES = "SELECT count(*) FROM entries WHERE kind IS NULL"
_OF_KIND = "SELECT count(*) FROM entries WHERE kind = '{}'"
_CAPTURED = """
SELECT coalesce(sum(amount), 0) FROM postings JOIN entries USING (seq)
WHERE amount > 0 AND kind IS NULL
"""
