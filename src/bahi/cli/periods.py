"""bahi periods"""

from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.remote import LOCAL, Remote
from bahi.client.periods import Periods

periods = App(name="periods", help="Close the books through a day, or reopen them.")


@periods.command
def show(*, remote: Remote = LOCAL) -> None:
    """Show how far the books are closed."""
    _show(remote, remote.client.periods())


@periods.command
def begin_closing(through: str, /, *, remote: Remote = LOCAL) -> None:
    """Let only an operator's entries that give a reason be effective by this day."""
    _show(remote, remote.client.begin_closing(through))


@periods.command
def close(through: str, /, *, remote: Remote = LOCAL) -> None:
    """Refuse every entry that is effective by this day."""
    _show(remote, remote.client.close_period(through))


@periods.command
def reopen(
    start: Annotated[str, Parameter(name="FROM")], /, *, reason: str, remote: Remote = LOCAL
) -> None:
    """Open the books again from this day on."""
    _show(remote, remote.client.reopen_period(start, reason))


def _show(remote: Remote, shown: Periods) -> None:
    fields = {
        "Closed through": shown.closed_through or "nothing is closed",
        "Closing through": shown.closing_through != shown.closed_through and shown.closing_through,
    }
    output.show_fields(remote, shown, fields)
