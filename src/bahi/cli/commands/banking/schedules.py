"""The `bahi schedules` commands."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.commands.banking.transfers import WITHIN_THE_BANK, Route
from bahi.cli.options import Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.transfers import Schedule, ScheduleOptions

schedules = App(name="schedules", help="Schedule transfers and entries, once or repeatedly.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Timing:
    """The options that say when a schedule pays."""

    start: date
    "The first day on which it is due. The later ones are counted from it."
    every: Literal["once", "day", "week", "month", "quarter", "year"] = "once"
    until: date | None = None
    month_end: Literal["last_day", "next_month", "skip"] = "last_day"
    "What happens in a month that lacks the day."
    if_short: Literal["skip", "retry", "overdraw"] = "skip"
    "What happens if a payment is refused. Only an entry may overdraw."
    retry_days: int | None = None
    "For how many days to retry, with `--if-short retry`. Default: 3."
    key: Key = None

    @property
    def options(self) -> ScheduleOptions:
        """These options as the client takes them."""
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
    remote: Remote = REMOTE,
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
    remote: Remote = REMOTE,
) -> None:
    """Schedule an entry, such as a recurring fee.

    Parameters
    ----------
    postings
        Each is ACCOUNT=AMOUNT. Debits are positive, and credits negative.
    """
    options: ScheduleOptions = {**timing.options, "kind": kind, "reference": reference}
    legs = [remote.leg(text) for text in postings]
    _show(remote, remote.client.add_schedule(legs, timing.start, **options))


@schedules.command
def cancel(id: str, /, *, remote: Remote = REMOTE) -> None:
    """End a schedule. A payment that is already under way goes on."""
    _show(remote, remote.client.cancel_schedule(id))


@schedules.command
def show(id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a schedule."""
    _show(remote, remote.client.schedule(id))


@schedules.command
def attempts(id: str, /, *, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """Show what came of each occurrence of a schedule, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.schedule_attempts(id), limit),
        {
            "Due": lambda attempt: attempt.due_on,
            "Tried": lambda attempt: attempt.tried_on,
            "State": lambda attempt: attempt.state,
            "Outcome": lambda attempt: attempt.reason or attempt.transfer_id or attempt.entry_id,
        },
    )


@schedules.command(name="list")
def list_schedules(
    *,
    account: str | None = None,
    state: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List schedules, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.schedules(account=account, state=state), limit),
        {
            "Schedule": lambda schedule: schedule.id,
            "State": lambda schedule: schedule.state,
            "Every": lambda schedule: schedule.every,
            "Next": lambda schedule: schedule.next_on,
            "What": lambda schedule: _what(remote, schedule),
        },
    )


def _what(remote: Remote, schedule: Schedule) -> str:
    if order := schedule.transfer:
        by = f" at {order.bank}, by {order.rail}" if order.rail else ""
        return (
            f"{remote.money(order.amount, order.currency)} from {order.payer} to {order.payee}{by}"
        )
    return " ".join(
        f"{leg.account}={remote.money(leg.amount, leg.currency)}" for leg in schedule.postings
    )


def _show(remote: Remote, schedule: Schedule) -> None:
    fields = {
        "Schedule": schedule.id,
        "State": schedule.state,
        "What": _what(remote, schedule),
        "When": f"on {schedule.start}"
        if schedule.every == "once"
        else f"every {schedule.every} from {schedule.start}",
        "Until": schedule.until,
        "Next": schedule.next_on,
        "If short": f"retry for {schedule.retry_days} days"
        if schedule.retry_days
        else schedule.if_short,
    }
    output.show_fields(remote, schedule, fields)
