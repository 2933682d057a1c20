"""`bahi verify`, timed from its start to its exit, against the rate at which batches post."""

from collections.abc import Iterator
from statistics import median

from bench.market import Market
from bench.peak import Say, batch_rate
from bench.report import Result


def verifying(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """The ledger grows with each round, which shows whether memory does."""
    say("verifying the books")
    posted, verified, sizes, peaks_mb = [], [], [], []
    for _ in range(rounds):
        posted.append(batch_rate(market, batches=200))
        entries = market.rig.sum_over_shards("SELECT count(*) FROM entries")
        market.rig.run_bahi("seal")  # So that the seals are checked too, as they are in use.
        seconds, peak_mb, _ = market.rig.run_bahi("verify")
        verified.append(entries / seconds)
        sizes.append(entries)
        peaks_mb.append(peak_mb)

    detail = f"{median(verified):,.0f} entries/s against {median(posted):,.0f} posted in batches"
    yield Result("Verifying", median(verified) / median(posted), "x", target=2, detail=detail)
    detail = f"{sizes[-1]:,} entries, and {peaks_mb[0]:.0f} MB at {sizes[0]:,}"
    yield Result("Its peak memory", peaks_mb[-1], "MB", detail=detail)
