"""`bahi seal` and `bahi verify`, each timed from its start to its exit, against posting."""

from collections.abc import Iterator
from statistics import median

from bench.market import Market
from bench.peak import Say, batch_rate
from bench.report import Result
from bench.rig import Rig

_BATCHES = 200


def sealing_and_verifying(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """The ledger grows with each round, which shows whether the memory of `verify` does."""
    rig = market.rig
    say("sealing and verifying")
    rig.run_bahi("seal")  # Whatever came before.
    batch_rate(market, _BATCHES // 10)
    small_mb = rig.run_bahi("seal").peak_mb

    bytes_before, sizes = _vault_bytes(rig), [market.entries]
    rates, seals, verifications = [], [], []
    for _ in range(rounds):
        rates.append(batch_rate(market, _BATCHES))
        sizes.append(market.entries)
        seals.append(rig.run_bahi("seal"))
        verifications.append(rig.run_bahi("verify"))  # It checks the seals too, as it does in use.

    posted, count = median(rates), sizes[1] - sizes[0]
    sealed = count / median(run.seconds for run in seals)
    detail = f"{sealed:,.0f}/s, against {posted:,.0f} posted in batches"
    yield Result("Sealing", sealed / posted, "x", target=2, detail=detail)
    each = (_vault_bytes(rig) - bytes_before) / (rounds * count)
    yield Result("Archived bytes a capture", each, "B", target=100, lower_is_better=True)
    detail = f"{count:,} captures, and {small_mb:.0f} MB at a tenth of that"
    yield Result("The sealer's peak memory", max(run.peak_mb for run in seals), "MB", detail=detail)

    verified = median(
        size / run.seconds for size, run in zip(sizes[1:], verifications, strict=True)
    )
    detail = f"{verified:,.0f} entries/s, against {posted:,.0f} posted in batches"
    yield Result("Verifying", verified / posted, "x", target=2, detail=detail)
    detail = f"{sizes[-1]:,} entries, and {verifications[0].peak_mb:.0f} MB at {sizes[1]:,}"
    yield Result("Its peak memory", verifications[-1].peak_mb, "MB", detail=detail)


def _vault_bytes(rig: Rig) -> int:
    return sum(path.stat().st_size for path in (rig.folder / "data" / "vault").rglob("*.*"))
