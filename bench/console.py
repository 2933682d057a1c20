"""The console's pages, on a large ledger and on one of a tenth the size."""

import time
from collections.abc import Iterator
from datetime import datetime
from functools import partial

import httpx

from bench.market import RECEIVABLE, Market
from bench.peak import medians
from bench.report import Result

_PAGES = {
    "The overview": "",
    "A search": "/search?q=seller",
    "A seller's page": "/accounts/seller:77",
    "The page of an account that is in every entry": f"/accounts/{RECEIVABLE}",
    "A page of sellers in the tree": "/accounts?prefix=seller",
    "The top of the tree": "/accounts",
    "The trial balance": "/trial-balance",
    "Its drill-down to the sellers": "/trial-balance?prefix=seller",
}


def pages(market: Market, tenth: Market, rounds: int, past: datetime) -> Iterator[Result]:
    """Most sellers have moved since `past`."""
    then = {"The trial balance of the past": f"/trial-balance?as_of={past:%Y-%m-%dT%H:%M:%SZ}"}
    with httpx.Client(timeout=120) as large, httpx.Client(timeout=120) as small:
        large.get(market.rig.client.console_link())
        small.get(tenth.rig.client.console_link())
        for name, path in (_PAGES | then).items():
            at_large, at_small = medians(
                rounds, partial(_load, large, market, path), partial(_load, small, tenth, path)
            )
            yield Result(name, at_large, "ms", detail=f"{at_small:,.0f} ms at a tenth of the size")


def _load(browser: httpx.Client, market: Market, path: str) -> float:
    started = time.monotonic()
    browser.get(f"http://127.0.0.1:{market.rig.port}/console{path}").raise_for_status()
    return (time.monotonic() - started) * 1000
