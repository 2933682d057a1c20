"""The commands `bahi apply`, `bahi chart` and `bahi templates`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Force, To
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client import Leg
from bahi.client.charts import Chart, Corrections, ReplayPage, Skipped
from bahi.client.errors import InvalidRequest

templates = App(name="templates", help="List templates, and replay past events through them.")

_MOST_SKIPPED = 20


def apply(
    file: Path,
    /,
    *,
    dry_run: Annotated[bool, Parameter(help="Check it and show the differences only.")] = False,
    expect: Annotated[int | None, Parameter(help="Refuse unless this version is current.")] = None,
    remote: Remote = REMOTE,
) -> None:
    """Check a chart of accounts and templates, show what it changes, and put it in force."""
    chart = arguments.toml_table(file)
    if not chart:
        raise UsageError(f"{file} is empty: to remove the whole chart, write `accounts = []`")
    try:
        applied = remote.writer(dry_run).apply_chart(chart, expected_version=expect)
    except InvalidRequest as error:
        raise UsageError(f"{file}: {_with_names(error, chart)}") from None
    if remote.json:
        output.print_json(applied)
    elif not applied.differences:
        print(f"Nothing to change: the chart is at version {applied.version}.")
    else:
        _show_differences(applied)
        outcome = "Dry run: this would be" if dry_run else "Applied as"
        print(f"{outcome} version {applied.version} of the chart.")


def chart(number: int | None = None, /, *, remote: Remote = REMOTE) -> None:
    """Show the chart's accounts and templates, or those of its version NUMBER."""
    shown = remote.client.chart(number)
    if remote.json:
        output.print_json(shown)
        return
    if not shown.version:
        print("This ledger has no chart yet: see `bahi apply`.")
        return
    print(f"Version {shown.version}\n")
    fields = ("name", "type", "currency", "gl_code", "owner")
    output.print_table(
        ["Accounts", "Type", "Currency", "GL code", "Owner"],
        ([account.get(field) for field in fields] for account in shown.accounts),
    )
    print()
    _show_templates(remote, shown)


@templates.command(name="list")
def list_templates(*, remote: Remote = REMOTE) -> None:
    """List the types of event that the ledger books."""
    _show_templates(remote, remote.client.chart())


@templates.command
def replay(
    template: str,
    /,
    *,
    start: Annotated[str, Parameter(name="--from", help="A date, or a time with an offset.")],
    end: To = None,
    chart: Path | None = None,
    post: bool = False,
    reason: str | None = None,
    back_date: bool = False,
    force: Force = False,
    limit: int = 50,
    remote: Remote = REMOTE,
) -> None:
    """Run a period's events through a template's latest version, and show the differences.

    Parameters
    ----------
    chart
        Try the version in this file, which need not be applied.
    post
        Post an adjustment for each event that differs. It needs a --reason.
    back_date
        Date each adjustment as its event, and not now.
    limit
        How many accounts to show, the largest differences first. 0 shows all.
    """
    if post and not reason:
        raise UsageError("--post needs a --reason")
    if not post and (reason or back_date or force):
        raise UsageError("--reason, --back-date and --force go with --post")
    pages = remote.client.replay(
        template,
        start=start,
        end=end,
        chart=arguments.toml_table(chart) if chart else None,
        post=Corrections(reason=reason, back_date=back_date, force=force) if reason else None,
    )
    nets: Counter[tuple[str, str]] = Counter()
    events = corrections = 0
    skipped: list[Skipped] = []
    waiting: list[str] = []
    with progress("Replaying", "events") as report:
        for page in pages:
            events, corrections = events + page.events, corrections + page.corrections
            nets.update({(leg.account, leg.currency): leg.amount for leg in page.differences})
            skipped += page.skipped
            waiting += page.proposals
            report(events)
    differences = [Leg(name, net, code) for (name, code), net in nets.items() if net]
    differences.sort(key=lambda leg: (-abs(leg.amount), leg.account))
    whole = ReplayPage(page.version, events, corrections, differences, skipped, waiting)
    _show_replay(remote, whole, limit, was_posted=post)
    if skipped or waiting:
        sys.exit(1 if skipped else 4)


def _show_replay(remote: Remote, replay: ReplayPage, limit: int, *, was_posted: bool) -> None:
    if remote.json:
        output.print_json(replay)
        return
    if replay.differences:
        output.show_list(
            remote,
            output.first(replay.differences, limit),
            {
                "Account": lambda leg: leg.account,
                "Currency": lambda leg: leg.currency,
                "Debit": lambda leg: output.debit(remote, leg.amount, leg.currency),
                "Credit": lambda leg: output.debit(remote, -leg.amount, leg.currency),
            },
        )
    if replay.skipped:
        reasons = [(skipped.entry_id, skipped.message) for skipped in replay.skipped]
        output.print_table(["Skipped", "Why"], reasons[:_MOST_SKIPPED])
        if len(reasons) > _MOST_SKIPPED:
            print("...and more, which --json lists.")
        if any(skipped.code == "period_closed" for skipped in replay.skipped):
            print("Without --back-date, corrections are dated now.")
    if replay.proposals:
        print(f"{len(replay.proposals):,} wait for approval: see `bahi proposals list`.")
    state = "corrected" if was_posted else "to correct with --post"
    print(
        f"Version {replay.version}: {replay.events:,} events, {replay.corrections:,} {state}, "
        f"{len(replay.skipped):,} skipped."
    )


def _show_templates(remote: Remote, shown: Chart) -> None:
    output.show_list(
        remote,
        shown.templates,
        {
            "Template": lambda template: template["name"],
            "Version": lambda template: template["version"],
            "Does": lambda template: template.get("does", "post"),
            "Parameters": lambda template: ", ".join(template.get("parameters", ())),
        },
    )


def _show_differences(applied: Chart) -> None:
    output.show_differences(applied.differences)
    if any(
        difference.change == "changed" and difference.of == "account"
        for difference in applied.differences
    ):
        print("Accounts that are already open keep their rules: see `bahi accounts change`.")


def _with_names(error: InvalidRequest, chart: dict[str, Any]) -> str:
    """Return the error's message, with the name of an account or template for its index."""
    place = (error.field or "").partition(".")[0]
    for noun in ("account", "template"):
        parts = chart.get(f"{noun}s")
        for index, part in enumerate(parts if isinstance(parts, list) else []):
            if place == f"{noun}s[{index}]" and isinstance(part, dict) and "name" in part:
                return f"{noun} {part['name']!r}: {error.message.removeprefix(place).lstrip('.: ')}"
    return error.message
