"""The commands `bahi gl` and `bahi safeguarding`."""

import sys
from datetime import datetime, timedelta
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.options import AsOf, Csv, KnownAt, MaxRows
from bahi.cli.progress import server_progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client.closing import ControlTotal, GlExport, GlLine

gl = App(name="gl", help="Export daily summaries for the general ledger.")


@gl.command
def export(through: str | None = None, /, *, csv: Csv = False, remote: Remote = REMOTE) -> None:
    """Export what is effective by a day, yesterday by default, and in no earlier export."""
    day = through or datetime.now(remote.zone).date() - timedelta(days=1)
    with server_progress() as report:
        made = remote.client.export_to_gl(day, report=report)
    _show(remote, made, csv=csv)


@gl.command
def show(number: int, /, *, csv: Csv = False, remote: Remote = REMOTE) -> None:
    """Show an export again."""
    _show(remote, remote.client.gl_export(number), csv=csv)


@gl.command(name="list")
def list_exports(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List the exports, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.gl_exports(), limit),
        {
            "Export": lambda export: export.number,
            "Through": lambda export: export.through,
            "Made": lambda export: remote.time(export.created_at),
            "By": lambda export: export.created_by,
            "Lines": lambda export: sum(total.lines for total in export.totals),
        },
    )


def safeguarding(
    *,
    liabilities: Annotated[list[str], Parameter(help="A prefix of customers' accounts.")],
    cash: Annotated[list[str], Parameter(help="A prefix of the assets that are held for them.")],
    as_of: AsOf = None,
    known_at: KnownAt = None,
    remote: Remote = REMOTE,
) -> None:
    """Compare what is owed to customers with the cash that is held. Exits with 1 on a shortfall."""
    covers = remote.client.safeguarding(
        liabilities=liabilities, cash=cash, as_of=as_of, known_at=known_at
    )
    output.show_list(
        remote,
        covers,
        {
            "Currency": lambda cover: cover.currency,
            "Owed": lambda cover: remote.money(cover.owed, cover.currency),
            "Cash": lambda cover: remote.money(cover.cash, cover.currency),
            "Surplus": lambda cover: remote.money(cover.surplus, cover.currency),
            "Overdrawn": lambda cover: remote.money(cover.overdrawn, cover.currency),
        },
    )
    if short := [cover.currency for cover in covers if cover.surplus < 0]:
        sys.exit(f"bahi: the cash falls short in {', '.join(short)}")


def _show(remote: Remote, made: GlExport, *, csv: bool) -> None:
    def figures(line: GlLine | ControlTotal) -> list[object]:
        amounts = [remote.money(amount, line.currency) for amount in (line.debits, line.credits)]
        return [line.currency, line.postings, *amounts]

    if made.uncoded_accounts:
        names = ", ".join(made.uncoded_accounts)
        print(f"The chart gives some accounts no GL code, such as {names}.", file=sys.stderr)
    if csv:
        output.print_document([remote.client.gl_export_csv(made.number)])
    elif remote.json:
        output.print_json(made)
    else:
        print(f"Export {made.number}, through {made.through}")
        lines = [
            [
                f"{line.day} late" if line.late else line.day,
                line.gl_code or "none",
                line.type,
                *figures(line),
            ]
            for line in made.lines
        ]
        output.print_table(
            ["Day", "GL code", "Type", "Currency", "Postings", "Debits", "Credits"],
            lines + [["Total", "", "", *figures(total)] for total in made.totals],
        )
