"""`bahi verify`, timed from its start to its exit, against the rate at which batches post."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from bench.market import Market
from bench.peak import Say, batch_rate
from bench.report import Result
from bench.rig import Rig, peak_memory_mb


def verifying(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """The ledger grows with each round, which shows whether memory does."""
    say("verifying the books")
    posted, verified, sizes, peaks_mb = [], [], [], []
    for _ in range(rounds):
        posted.append(batch_rate(market, batches=200))
        entries = market.rig.sum_over_shards("SELECT count(*) FROM entries")
        seconds, peak_mb = _verify(market.rig)
        verified.append(entries / seconds)
        sizes.append(entries)
        peaks_mb.append(peak_mb)

    detail = f"{median(verified):,.0f} entries/s against {median(posted):,.0f} posted in batches"
    yield Result("Verifying", median(verified) / median(posted), "x", target=2, detail=detail)
    detail = f"{sizes[-1]:,} entries, and {peaks_mb[0]:.0f} MB at {sizes[0]:,}"
    yield Result("Its peak memory", peaks_mb[-1], "MB", detail=detail)


def _verify(rig: Rig) -> tuple[float, float]:
    """The seconds that it took, and its peak memory in MB."""
    command = [sys.executable, "-m", "bahi", "verify", "--data", str(rig.folder / "data"), "--json"]
    started, peak_mb = time.monotonic(), 0.0
    with (rig.folder / "verified.json").open("w+") as output:
        with subprocess.Popen(command, stdout=output) as verifier:
            while verifier.poll() is None:
                peak_mb = max(peak_mb, peak_memory_mb(verifier.pid))
                time.sleep(0.05)
        seconds = time.monotonic() - started
        output.seek(0)
        report = json.load(output)
    if not report["sound"]:
        raise RuntimeError(f"verify found {report['findings'][-3:]}")
    return seconds, peak_mb
