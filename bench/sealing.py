"""`bahi seal`, timed from its start to its exit, on captures that were posted in batches."""

from collections.abc import Iterator
from statistics import median

from bench.market import BATCH_ITEMS, Market
from bench.peak import Say, batch_rate
from bench.report import Result
from bench.rig import Rig

_BATCHES = 300


def sealing(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig, count = market.rig, _BATCHES * BATCH_ITEMS
    say("sealing")
    rig.run_bahi("seal")  # Whatever came before.
    batch_rate(market, _BATCHES // 10)
    small_mb = rig.run_bahi("seal").peak_mb

    bytes_before, posted, sealed, peak_mb = _vault_bytes(rig), [], [], 0.0
    for _ in range(rounds):
        posted.append(batch_rate(market, _BATCHES))
        seconds, memory_mb, _ = rig.run_bahi("seal")
        sealed.append(count / seconds)
        peak_mb = max(peak_mb, memory_mb)

    detail = f"{median(sealed):,.0f}/s, against {median(posted):,.0f} posted in batches"
    yield Result("Sealing", median(sealed) / median(posted), "x", target=2, detail=detail)
    each = (_vault_bytes(rig) - bytes_before) / (rounds * count)
    yield Result("Archived bytes a capture", each, "B", target=100, lower_is_better=True)
    detail = f"{count:,} captures, and {small_mb:.0f} MB at a tenth of that"
    yield Result("The sealer's peak memory", peak_mb, "MB", detail=detail)


def _vault_bytes(rig: Rig) -> int:
    return sum(path.stat().st_size for path in (rig.folder / "data" / "vault").rglob("*.*"))
