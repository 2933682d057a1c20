"""bahi archive"""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import HERE, Json, Local
from bahi.cli.progress import progress

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.pruning.pruner import PruningStatus

archive = App(name="archive", help="Take old, sealed records out of PostgreSQL.")

HotDays = Annotated[
    int,
    Parameter(
        env_var="BAHI_HOT_DAYS",
        validator=validators.Number(gte=0, lte=36_500),
        help="For how many days records stay in PostgreSQL.",
    ),
]


@archive.command
def status(*, hot_days: HotDays = 90, json: Json = False, local: Local = HERE) -> None:
    """Show how much of each shard is pruned, and what the next pruning waits for."""

    async def run(auditor: "Auditor") -> "list[PruningStatus]":
        from bahi.features.audit.pruning.pruner import status_of

        window = timedelta(days=hot_days)
        return [await status_of(auditor, it, window) for it in await auditor.journals()]

    _show(local.audit(run), json)


@archive.command
def prune(*, hot_days: HotDays = 90, json: Json = False, local: Local = HERE) -> None:
    """Drop the partitions that are sealed and old enough, once their files are verified.

    Their records are then read from the vault, which has the only copy.
    """

    async def run(auditor: "Auditor") -> "list[PruningStatus]":
        from bahi.features.audit.pruning import pruner

        # First, so that not even a pruning that is cut short is missing from the log.
        await local.note(auditor, "pruning.requested", f"records older than {hot_days} days")
        standings, window = [], timedelta(days=hot_days)
        for journal in await auditor.journals():
            before = await pruner.status_of(auditor, journal, window)
            with progress(f"Pruning shard {journal.name}", "records") as report:
                standing = await pruner.prune(auditor, journal, local.sites(), window, report)
            if standing.pruned > before.pruned:
                what = f"shard {journal.name}, through record {standing.pruned}"
                await local.note(auditor, "archive.pruned", what)
            standings.append(standing)
        return standings

    standings = local.audit(run)
    _show(standings, json)
    if stuck := next((it for it in standings if it.is_stuck), None):
        raise UsageError(f"pruning of shard {stuck.shard} waits for {stuck.waits_for}")


def _show(standings: "list[PruningStatus]", json: bool) -> None:
    if json:
        output.print_json(standings)
        return
    output.print_table(
        ["Shard", "Records", "Pruned", "Recorded up to", "In PostgreSQL", "Waits for"],
        (
            [
                it.shard,
                f"{it.records:,}",
                f"{it.pruned:,}",
                it.pruned_until and it.pruned_until.isoformat(" ", "seconds"),
                f"{it.hot_bytes / 1e6:,.1f} MB",
                it.waits_for or "nothing",
            ]
            for it in standings
        ),
    )
