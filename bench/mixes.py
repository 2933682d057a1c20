"""Traffic that is more like a business's than new captures alone."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from bench import ingest, textbook
from bench.market import BATCH_ITEMS, Market
from bench.peak import BATCH_CONNECTIONS, CONNECTIONS, Say, against, medians
from bench.report import Result
from bench.scale import scaled

_SINGLES = 12_000
_BATCHES = 40
_ONE_REPLAY_IN = 10


class _Booked(NamedTuple):
    key: str
    fields: str
    id: str


def mixed(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    say("holds, events and replays")
    market.rig.client.apply_chart(ingest.CHART)
    cards, retries = _Cards(market), _Retries(market)
    singles, items = scaled(_SINGLES), scaled(_BATCHES) * BATCH_ITEMS
    mixes = {
        "Holds and their captures, one a request": cards.rate,
        "Events through a template, one a request": lambda: _event_rate(market, singles),
        "Events through a template, in batches": lambda: _batched_event_rate(market, items),
        "A tenth of replays, one a request": lambda: retries.single_rate(singles),
        "A tenth of replays, in batches": lambda: retries.batch_rate(items),
    }
    yardstick, *rates = medians(rounds, lambda: textbook.best_rate(market.rig), *mixes.values())
    for measure, rate in zip(mixes, rates, strict=True):
        yield Result(measure, rate / yardstick, "x", detail=against(rate, yardstick))


class _Cards:
    """Every second request places a hold, and the others capture those of the round before."""

    def __init__(self, market: Market) -> None:
        self._market = market
        requests, amounts = self._new_holds()
        self._open = list(
            zip(_ids(market.send(requests, CONNECTIONS).bodies), amounts, strict=True)
        )

    def rate(self) -> float:
        market = self._market
        holds, amounts = self._new_holds()
        captures = [
            market.rig.request(f"/v1/entries/{id}/post", "{}", market.new_key())
            for id, _ in self._open
        ]
        outcome = market.send(list(chain(*zip(holds, captures, strict=True))), CONNECTIONS)
        market.funded += sum(amount for _, amount in self._open)
        market.kinds["card"] += len(captures)
        self._open = list(zip(_ids(outcome.bodies[::2]), amounts, strict=True))
        return outcome.rate

    def _new_holds(self) -> tuple[list[bytes], list[int]]:
        market = self._market
        sales = [market.capture() for _ in range(scaled(_SINGLES // 2))]
        market.kinds["card"] += len(sales)
        bodies = [f'{{"kind":"card","mode":"pending",{fields}}}' for fields, _ in sales]
        requests = [market.rig.request("/v1/entries", body, market.new_key()) for body in bodies]
        return requests, [amount for _, amount in sales]


def _event_rate(market: Market, count: int) -> float:
    events = ingest.new_events(market, count)
    requests = [market.rig.request("/v1/events", event) for event in events]
    return market.send(requests, CONNECTIONS).rate


def _batched_event_rate(market: Market, count: int) -> float:
    requests = _batches(market, "events", list(ingest.new_events(market, count)))
    return BATCH_ITEMS * market.send(requests, BATCH_CONNECTIONS).rate


class _Retries:
    """Captures of which every tenth repeats an earlier one, and must get that one's entry."""

    def __init__(self, market: Market) -> None:
        self._market = market
        self._dice = random.Random(4)
        self._booked: list[_Booked] = []
        self.batch_rate(scaled(_BATCHES // 4) * BATCH_ITEMS)

    def single_rate(self, count: int) -> float:
        market, sent = self._market, self._mix(count)
        requests = [
            market.rig.request("/v1/entries", f"{{{fields}}}", key) for key, fields, _ in sent
        ]
        outcome = market.send(requests, CONNECTIONS)
        self._note(sent, _ids(outcome.bodies))
        return outcome.rate

    def batch_rate(self, count: int) -> float:
        market, sent = self._market, self._mix(count)
        items = [f'{{"idempotency_key":"{key}",{fields}}}' for key, fields, _ in sent]
        outcome = market.send(_batches(market, "entries", items), BATCH_CONNECTIONS)
        results = chain(*(json.loads(body)["results"] for body in outcome.bodies))
        self._note(sent, [result["id"] for result in results])
        return BATCH_ITEMS * outcome.rate

    def _mix(self, count: int) -> list[_Booked]:
        """The new ones have no id yet."""
        market, sent = self._market, []
        for number in range(count):
            if self._booked and not number % _ONE_REPLAY_IN:
                sent.append(self._dice.choice(self._booked))
            else:
                fields, gross = market.capture()
                market.entries += 1
                market.gross += gross
                sent.append(_Booked(market.new_key(), fields, ""))
        return sent

    def _note(self, sent: Sequence[_Booked], ids: Sequence[str]) -> None:
        for capture, id in zip(sent, ids, strict=True):
            if not capture.id:
                self._booked.append(capture._replace(id=id))
            elif id != capture.id:
                raise RuntimeError(f"a replay of {capture.id} was answered with {id}")


def _batches(market: Market, things: str, items: Sequence[str]) -> list[bytes]:
    lists = (",".join(items[at : at + BATCH_ITEMS]) for at in range(0, len(items), BATCH_ITEMS))
    return [market.rig.request(f"/v1/{things}/batch", f'{{"{things}":[{each}]}}') for each in lists]


def _ids(bodies: Sequence[bytes]) -> list[str]:
    return [json.loads(body)["id"] for body in bodies]
