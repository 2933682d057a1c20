"""bahi schedules"""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.banking.transfers import WITHIN_THE_BANK, Route
from bahi.cli.commands.payments.payments import Key
from bahi.cli.remote import LOCAL, Remote
from bahi.client.transfers import Schedule, ScheduleOptions

schedules = App(name="schedules", help="Standing instructions, recurring fees and later entries.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Timing:
    start: date
    "The first turn, from which the rest are counted."
    every: Literal["once", "day", "week", "month", "quarter", "year"] = "once"
    until: date | None = None
    month_end: Literal["last_day", "next_month", "skip"] = "last_day"
    "What happens in a month that lacks the day."
    if_short: Literal["skip", "retry", "overdraw"] = "skip"
    "What happens if a turn is refused. Only an entry may overdraw."
    retry_days: int | None = None
    "Default: 3."
    key: Key = None

    @property
    def options(self) -> ScheduleOptions:
        return {
            "every": self.every,
            "until": self.until,
            "month_end": self.month_end,
            "if_short": self.if_short,
            "retry_days": self.retry_days,
            "idempotency_key": self.key,
        }


@schedules.command
def transfer(
    payer: str,
    payee: str,
    amount: str,
    /,
    *,
    timing: Timing,
    route: Route = WITHIN_THE_BANK,
    remote: Remote = LOCAL,
) -> None:
    """Schedule a transfer: with --every, a standing instruction."""
    order = route.order(remote, payer, payee, amount)
    _show(remote, remote.client.add_schedule(order, timing.start, **timing.options))


@schedules.command
def entry(
    *postings: str,
    timing: Timing,
    kind: str | None = None,
    reference: str | None = None,
    remote: Remote = LOCAL,
) -> None:
    """Schedule an entry, such as a recurring fee.

    Parameters
    ----------
    postings
        Each is ACCOUNT=AMOUNT. Debits are positive, and credits negative.
    """
    options: ScheduleOptions = {**timing.options, "kind": kind, "reference": reference}
    legs = [remote.leg(it) for it in postings]
    _show(remote, remote.client.add_schedule(legs, timing.start, **options))


@schedules.command
def cancel(id: str, /, *, remote: Remote = LOCAL) -> None:
    """It has no more turns."""
    _show(remote, remote.client.cancel_schedule(id))


@schedules.command
def show(id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a schedule."""
    _show(remote, remote.client.schedule(id))


@schedules.command
def attempts(id: str, /, *, limit: int = 100, remote: Remote = LOCAL) -> None:
    """Show what came of each of its turns, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.schedule_attempts(id), limit),
        {
            "Due": lambda it: it.due_on,
            "Tried": lambda it: it.tried_on,
            "State": lambda it: it.state,
            "Outcome": lambda it: it.reason or it.transfer_id or it.entry_id,
        },
    )


@schedules.command(name="list")
def list_schedules(
    *,
    account: str | None = None,
    state: str | None = None,
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """List schedules, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.schedules(account=account, state=state), limit),
        {
            "Schedule": lambda it: it.id,
            "State": lambda it: it.state,
            "Every": lambda it: it.every,
            "Next": lambda it: it.next_on,
            "What": lambda it: _what(remote, it),
        },
    )


def _what(remote: Remote, it: Schedule) -> str:
    if order := it.transfer:
        by = f" at {order.bank}, by {order.rail}" if order.rail else ""
        return (
            f"{remote.money(order.amount, order.currency)} from {order.payer} to {order.payee}{by}"
        )
    return " ".join(
        f"{leg.account}={remote.money(leg.amount, leg.currency)}" for leg in it.postings
    )


def _show(remote: Remote, it: Schedule) -> None:
    fields = {
        "Schedule": it.id,
        "State": it.state,
        "What": _what(remote, it),
        "When": f"on {it.start}" if it.every == "once" else f"every {it.every} from {it.start}",
        "Until": it.until,
        "Next": it.next_on,
        "If short": f"retry for {it.retry_days} days" if it.retry_days else it.if_short,
    }
    output.show_fields(remote, it, fields)
