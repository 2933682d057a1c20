"""`bahi ingest file`, timed from its start to its exit, on captures that a template books."""

import json
import random
from collections.abc import Iterator

from bench import textbook
from bench.market import COMMISSION, RECEIVABLE, Market
from bench.peak import Say, against, medians
from bench.report import Result
from bench.scale import scaled

_EVENTS = 200_000
CHART = {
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
    market.rig.client.apply_chart(CHART)
    peaks_mb: dict[int, float] = {}

    def ingest_rate(count: int) -> float:
        seconds, peaks_mb[count] = _ingest(market, count)
        return count / seconds

    say("ingesting files")
    many, few = scaled(_EVENTS), scaled(_EVENTS // 10)
    ingest_rate(few)
    yardstick, ingested = medians(
        rounds, lambda: textbook.best_rate(market.rig), lambda: ingest_rate(many)
    )
    yield Result("A file of events", ingested / yardstick, "x", 7, 10, against(ingested, yardstick))
    detail = f"{many:,} events, and {peaks_mb[few]:.0f} MB at a tenth of that"
    yield Result("Its worker's peak memory", peaks_mb[many], "MB", detail=detail)


def new_events(market: Market, count: int) -> Iterator[str]:
    """Yield events as JSON. The market's check fails unless each is then booked."""
    dice = random.Random(market.new_key())
    for _ in range(count):
        seller, amount = dice.randrange(market.sellers), dice.randint(1000, 500_000)
        data = {"payment": "pay_1", "seller": seller, "amount": amount}
        market.funded += amount
        market.kinds["captured"] += 1
        yield json.dumps({"id": market.new_key(), "type": "captured", "data": data})


def _ingest(market: Market, count: int) -> tuple[float, float]:
    """The seconds that it took, and the worker's peak memory in MB."""
    path = market.rig.folder / "events.jsonl"
    with path.open("w") as file:
        file.writelines(f"{event}\n" for event in new_events(market, count))
    seconds, peak_mb, output = market.rig.run_bahi("ingest", "file", path, "--json")
    if json.loads(output)["booked"] != count:
        raise RuntimeError(f"of {count} events, ingest reported {output!r}")
    return seconds, peak_mb
