"""bahi gl, and bahi safeguarding"""

import sys
from datetime import datetime, timedelta
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.ledger.reports import AsOf, KnownAt
from bahi.cli.remote import LOCAL, Remote
from bahi.client.closing import ControlTotal, GlExport, GlLine

gl = App(name="gl", help="Export daily summaries for the general ledger.")

Csv = Annotated[bool, Parameter(help="Print it as CSV.")]


@gl.command
def export(through: str | None = None, /, *, csv: Csv = False, remote: Remote = LOCAL) -> None:
    """Export what is effective by a day, yesterday by default, and in no earlier export."""
    day = through or datetime.now(remote.zone).date() - timedelta(days=1)
    _show(remote, remote.client.export_to_gl(day), csv=csv)


@gl.command
def show(number: int, /, *, csv: Csv = False, remote: Remote = LOCAL) -> None:
    """Show an export again."""
    _show(remote, remote.client.gl_export(number), csv=csv)


@gl.command(name="list")
def list_exports(*, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List the exports, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.gl_exports(), limit),
        {
            "Export": lambda it: it.number,
            "Through": lambda it: it.through,
            "Made": lambda it: remote.time(it.created_at),
            "By": lambda it: it.created_by,
            "Lines": lambda it: sum(total.lines for total in it.totals),
        },
    )


def safeguarding(
    *,
    liabilities: Annotated[list[str], Parameter(help="A prefix of customers' accounts.")],
    cash: Annotated[list[str], Parameter(help="A prefix of the assets that are held for them.")],
    as_of: AsOf = None,
    known_at: KnownAt = None,
    remote: Remote = LOCAL,
) -> None:
    """Set what is owed to customers against the cash held. Exits with 1 on a shortfall."""
    covers = remote.client.safeguarding(
        liabilities=liabilities, cash=cash, as_of=as_of, known_at=known_at
    )
    output.show_list(
        remote,
        covers,
        {
            "Currency": lambda it: it.currency,
            "Owed": lambda it: remote.money(it.owed, it.currency),
            "Cash": lambda it: remote.money(it.cash, it.currency),
            "Surplus": lambda it: remote.money(it.surplus, it.currency),
            "Overdrawn": lambda it: remote.money(it.overdrawn, it.currency),
        },
    )
    if short := [cover.currency for cover in covers if cover.surplus < 0]:
        sys.exit(f"bahi: the cash falls short in {', '.join(short)}")


def _show(remote: Remote, made: GlExport, *, csv: bool) -> None:
    def figures(it: GlLine | ControlTotal) -> list[object]:
        amounts = [remote.money(amount, it.currency) for amount in (it.debits, it.credits)]
        return [it.currency, it.postings, *amounts]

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
            [f"{it.day} late" if it.late else it.day, it.gl_code or "none", it.type, *figures(it)]
            for it in made.lines
        ]
        output.print_table(
            ["Day", "GL code", "Type", "Currency", "Postings", "Debits", "Credits"],
            lines + [["Total", "", "", *figures(total)] for total in made.totals],
        )
