"""Card payments through the sandbox, whose simulated provider runs inside the same server."""

import json
import random
from collections.abc import Iterator

from bench.market import Market
from bench.peak import Say, medians
from bench.report import Result
from bench.scale import scaled

_PAYMENTS = 400
_CONNECTIONS = 32


def paying(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """Each is held, authorised, captured and booked, while earlier ones' webhooks are handled."""
    rig, dice, count = market.rig, random.Random(5), scaled(_PAYMENTS)

    def payment() -> bytes:
        amount, seller = dice.randint(1000, 500_000), dice.randrange(market.sellers)
        market.funded += amount - amount // 10
        sale = {"amount": amount, "currency": "INR", "fee": amount // 10, "to": f"seller:{seller}"}
        body = json.dumps({**sale, "payment_method": "pm_ok"})
        return rig.request("/v1/payments", body, market.new_key())

    def rate(payments: int) -> float:
        outcome = market.send([payment() for _ in range(payments)], _CONNECTIONS)
        if (states := {json.loads(body)["state"] for body in outcome.bodies}) != {"captured"}:
            raise RuntimeError(f"payments were answered as {states}")
        return outcome.rate

    say("payments through the sandbox")
    rate(1)  # It opens the provider's accounts, and loads its library.
    before = rig.processor_seconds()
    [paid] = medians(rounds, lambda: rate(count))
    used = zip(before, rig.processor_seconds(), strict=True)
    server, database = (1000 * (end - start) / (rounds * count) for start, end in used)
    if (charged := rig.value("SELECT count(*) FROM bahi.sandbox_intents")) != 1 + rounds * count:
        raise RuntimeError(f"the provider has {charged} charges")
    detail = f"each takes {server:.1f} ms in the server, and {database:.1f} in PostgreSQL"
    yield Result("Payments through the sandbox", paid, "/s", detail=detail)
