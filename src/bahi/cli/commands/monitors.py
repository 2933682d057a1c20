"""The `bahi monitors` commands."""

from typing import Literal

from cyclopts import App

from bahi.cli import output
from bahi.cli.remote import REMOTE, Remote
from bahi.client.monitors import Monitor

monitors = App(name="monitors", help="Have the feed tell when a balance crosses a threshold.")


@monitors.command
def add(
    account: str,
    direction: Literal["below", "above"],
    threshold: str,
    /,
    *,
    balance: Literal["available", "posted"] = "available",
    remote: Remote = REMOTE,
) -> None:
    """Watch an account's balance: `bahi monitors add wallet:7 below 100.00`."""
    amount = remote.amount(threshold, remote.client.account(account).currency)
    _show(remote, remote.client.add_monitor(account, direction, amount, balance=balance))


@monitors.command(name="list")
def list_monitors(prefix: str | None = None, /, *, remote: Remote = REMOTE) -> None:
    """List monitors, or those of the accounts under a prefix."""
    output.show_list(
        remote,
        remote.client.monitors(prefix),
        {
            "Monitor": lambda monitor: monitor.id,
            "Account": lambda monitor: monitor.account,
            "Tells when": lambda monitor: _condition(remote, monitor),
            "Status": lambda monitor: monitor.status,
        },
    )


@monitors.command
def remove(monitor_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Stop a monitor."""
    _show(remote, remote.client.remove_monitor(monitor_id))


def _show(remote: Remote, monitor: Monitor) -> None:
    fields = {
        "Monitor": monitor.id,
        "Account": monitor.account,
        "Tells when": _condition(remote, monitor),
        "Status": monitor.status,
    }
    output.show_fields(remote, monitor, fields)


def _condition(remote: Remote, monitor: Monitor) -> str:
    threshold = remote.money(monitor.threshold, monitor.currency)
    return f"{monitor.balance} is {monitor.direction} {threshold} {monitor.currency}"
