"""Lets an operator post or reverse an entry, after showing what it would do."""

from datetime import date
from itertools import zip_longest
from typing import NamedTuple

from starlette.responses import Response

from bahi.api import views
from bahi.api.routes import accounts, balances, entries, movements, proposals
from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.domain.access.callers import require_role
from bahi.domain.entries.legs import MAX_LEGS
from bahi.domain.errors import invalid, quoted
from bahi.domain.money import Currency, format_amount
from bahi.domain.times import TICK, parse_end
from bahi.files import amounts
from bahi.files.errors import BadValue

pages = Pages()

_SPARE_LINES = 2


class TypedLine(NamedTuple):
    """One line of the form, as it was typed."""

    account: str = ""
    debit: str = ""
    credit: str = ""


@pages.add("/entries/new")
async def new_entry(visit: Visit) -> Response:
    """Show the form for a manual entry."""
    assert visit.caller
    require_role(visit.caller, "operator", "a manual entry")
    # If it is not known whether the entry was posted, only the same form may be sent again.
    if visit.field("do") == "post" and visit.key_for("post") == visit.field("key"):
        return visit.page("books/confirm_entry.html", trial=None, covered=None)
    lines = _typed_lines(visit)
    shown = max(len(lines), 2) + (_SPARE_LINES if visit.field("do") in ("", "more") else 0)
    lines += [TypedLine()] * (min(shown, MAX_LEGS) - len(lines))
    return visit.page("books/new_entry.html", lines=lines)


@new_entry.action
async def more(visit: Visit) -> Response:
    """Show the form again with more lines."""
    return await new_entry.show(visit)


@new_entry.action
async def change(visit: Visit) -> Response:
    """Go back from the preview to the form."""
    return await new_entry.show(visit)


@new_entry.action
async def preview(visit: Visit) -> Response:
    """Show what the entry would do."""
    trial = await visit.write(movements.post_entry, "", await _entry(visit), dry_run=True)
    return await _confirmation(visit, "books/confirm_entry.html", trial, "entries")


@new_entry.action
async def post(visit: Visit) -> Response:
    """Post the entry."""
    entry = await visit.write(movements.post_entry, "", await _entry(visit))
    return redirect(f"/console/entries/{entry.id}", done="posted")


@pages.add("/entries/{id}/reverse")
async def reversal(visit: Visit, id: str) -> Response:
    """Show what a reversal would do, with the form for its reason and its day."""
    await visit.read(entries.get_entry, id)
    trial = await visit.write(movements.reverse_entry, id, {"reason": "a trial"}, dry_run=True)
    return await _confirmation(visit, "books/reverse_entry.html", trial, "reversals")


@reversal.action
async def reverse(visit: Visit, id: str) -> Response:
    """Post the reversal."""
    body = visit.fields("reason", "reason_code") | effective_at(visit)
    entry = await visit.write(movements.reverse_entry, id, body)
    return redirect(f"/console/entries/{entry.id}", done="posted")


def effective_at(visit: Visit) -> dict[str, str]:
    """Date a form's entry at the end of an earlier day, so it follows what it adjusts."""
    if not (day := visit.field("day")):
        return {}
    try:
        is_today = date.fromisoformat(day) == visit.today
    except ValueError:
        raise invalid(f"the day must be written as 2026-03-31, not {quoted(day)}") from None
    end = parse_end(day, "the day", visit.books.zone, inclusive=True)
    return {} if is_today else {"effective_at": (end - TICK).isoformat()}


async def _confirmation(visit: Visit, template: str, trial: views.Entry, matter: str) -> Response:
    policy = await visit.read(proposals.get_policy)
    changes = [
        proposals.BalanceChange(await visit.find(balances.get_balance, after.account), after)
        for after in trial.balances or []
    ]
    return visit.page(template, trial=trial, changes=changes, covered=matter in policy.covers)


def _typed_lines(visit: Visit) -> list[TypedLine]:
    columns = map(visit.column, TypedLine._fields)
    return [TypedLine(*cells) for cells in zip_longest(*columns, fillvalue="")][:MAX_LEGS]


async def _entry(visit: Visit) -> dict[str, object]:
    legs = [
        await _leg(visit, number, line)
        for number, line in enumerate(_typed_lines(visit), 1)
        if any(line)
    ]
    if len(legs) < 2:
        raise invalid("an entry needs at least one debit and one credit")
    for code in dict.fromkeys(leg.currency for leg in legs):
        if net := sum(int(leg.amount) for leg in legs if leg.currency == code):
            gap = format_amount(abs(net), visit.currencies[code].scale, grouped=True)
            larger, smaller = ("debits", "credits") if net > 0 else ("credits", "debits")
            raise invalid(f"the {larger} come to {gap} {code} more than the {smaller}")
    words = visit.fields("reason", "reason_code", "reference", "corrects")
    return {"postings": legs, "kind": "manual", **words, **effective_at(visit)}


async def _leg(visit: Visit, number: int, line: TypedLine) -> views.Leg:
    if not line.account or bool(line.debit) == bool(line.credit):
        raise invalid(f"line {number} needs an account, and either a debit or a credit")
    account = await visit.read(accounts.get_account, line.account)
    text = line.debit or line.credit
    try:
        amount = _minor_units(text, visit.currencies[account.currency])
    except BadValue as error:
        raise invalid(f"on line {number}, {quoted(text)} {error}") from None
    return views.Leg(account.name, amount if line.debit else -amount, account.currency)


def _minor_units(text: str, currency: Currency) -> int:
    written = amounts.parse(text)
    amounts.check_unit(written.unit, currency)
    number = written.meanings.get("point")
    if number is None or number <= 0 or written.side or written.has_exponent:
        raise BadValue("must be above 0, with a point before its decimals, such as 1,249.50")
    if (amount := amounts.minor_units(number, currency.scale)) is None:
        raise BadValue(f"has more decimal places than the {currency.scale} of {currency.code}")
    return amount
