"""The `bahi archive` commands."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter, validators

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import LOCAL, Local
from bahi.cli.options import Json
from bahi.cli.progress import progress
from bahi.cli.remote import Figure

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
def status(*, hot_days: HotDays = 90, json: Json = False, local: Local = LOCAL) -> None:
    """Show how much of each shard is pruned, and what the next pruning waits for."""

    async def run(auditor: "Auditor") -> "list[PruningStatus]":
        from bahi.features.audit.pruning.pruner import status_of

        window = timedelta(days=hot_days)
        return [await status_of(auditor, journal, window) for journal in await auditor.journals()]

    _show(local.audit(run), json)


@archive.command
def prune(*, hot_days: HotDays = 90, json: Json = False, local: Local = LOCAL) -> None:
    """Drop the partitions that are sealed and old enough, once their files are verified.

    Their records are then read from the vault, which has the only copy.
    """

    async def run(auditor: "Auditor") -> "list[PruningStatus]":
        from bahi.features.audit.pruning import pruner

        # First, so that not even a pruning that is cut short is missing from the log.
        await local.note(auditor, "pruning.requested", f"records older than {hot_days} days")
        statuses, window = [], timedelta(days=hot_days)
        for journal in await auditor.journals():
            before = await pruner.status_of(auditor, journal, window)
            with progress(f"Pruning shard {journal.name}", "records") as report:
                after = await pruner.prune(auditor, journal, local.sites(), window, report)
            if after.pruned > before.pruned:
                what = f"shard {journal.name}, through record {after.pruned}"
                await local.note(auditor, "archive.pruned", what)
            statuses.append(after)
        return statuses

    statuses = local.audit(run)
    _show(statuses, json)
    if stuck := next((status for status in statuses if status.is_stuck), None):
        raise UsageError(f"pruning of shard {stuck.shard} waits for {stuck.waits_for}")


def _show(statuses: "list[PruningStatus]", json: bool) -> None:
    if json:
        output.print_json(statuses)
        return
    output.print_table(
        ["Shard", "Records", "Pruned", "Recorded up to", "In PostgreSQL", "Waits for"],
        (
            [
                status.shard,
                output.count(status.records),
                output.count(status.pruned),
                status.pruned_until and status.pruned_until.isoformat(" ", "seconds"),
                Figure(f"{status.hot_bytes / 1e6:,.1f} MB"),
                status.waits_for or "nothing",
            ]
            for status in statuses
        ),
    )
