"""`bahi ingest file`, timed from its start to its exit, on captures that a template books."""

import json
import random
import uuid
from collections.abc import Iterator

from bench import textbook
from bench.market import COMMISSION, RECEIVABLE, Market
from bench.peak import Say, batch_rate, medians
from bench.report import Result

_EVENTS = 200_000
_CHART = {
    "accounts": [
        {"name": RECEIVABLE, "type": "asset", "currency": "INR"},
        {"name": COMMISSION, "type": "revenue", "currency": "INR"},
        {"name": "seller:{seller}", "type": "liability", "currency": "INR", "no_overdraft": True},
    ],
    "templates": [
        {
            "name": "captured",
            "version": 1,
            "parameters": {"payment": "text", "seller": "name", "amount": "amount"},
            "postings": [
                {"debit": RECEIVABLE, "amount": "{amount}"},
                {"credit": "seller:{seller}", "amount": "remainder"},
                {"credit": COMMISSION, "amount": "{amount}", "share": "10%"},
            ],
        }
    ],
}


def ingesting(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig, dice = market.rig, random.Random(2)
    rig.client.apply_chart(_CHART)
    clients = textbook.best_client_count(rig, textbook.CAPTURES)
    peaks_mb: dict[int, float] = {}

    def ingest_rate(count: int) -> float:
        seconds, peaks_mb[count] = _ingest(market, dice, count)
        return count / seconds

    say("ingesting files")
    ingest_rate(_EVENTS // 10)
    yardstick, ingested, batched = medians(
        rounds,
        lambda: textbook.rate(rig, textbook.CAPTURES, clients, seconds=4),
        lambda: ingest_rate(_EVENTS),
        lambda: batch_rate(market),
    )
    detail = f"{ingested:,.0f}/s against {yardstick:,.0f}, and {batched:,.0f} for plain batches"
    yield Result("A file of events", ingested / yardstick, "x", target=8, detail=detail)
    detail = f"{_EVENTS:,} events, and {peaks_mb[_EVENTS // 10]:.0f} MB at a tenth of that"
    yield Result("Its worker's peak memory", peaks_mb[_EVENTS], "MB", detail=detail)


def _ingest(market: Market, dice: random.Random, count: int) -> tuple[float, float]:
    """The seconds that it took, and the worker's peak memory in MB."""
    rig = market.rig
    path = rig.folder / "events.jsonl"
    with path.open("w") as file:
        for _ in range(count):
            seller, amount = dice.randrange(market.sellers), dice.randint(1000, 500_000)
            data = {"payment": "pay_1", "seller": seller, "amount": amount}
            id = str(uuid.UUID(int=dice.getrandbits(128)))
            print(json.dumps({"id": id, "type": "captured", "data": data}), file=file)
            market.funded += amount

    seconds, peak_mb, output = rig.run_bahi("ingest", "file", path, "--json")
    if json.loads(output)["booked"] != count:
        raise RuntimeError(f"of {count} events, ingest reported {output!r}")
    return seconds, peak_mb
