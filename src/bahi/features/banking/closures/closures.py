"""Starts and reads closures of customers' accounts."""

import asyncio
import time
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_accounts,
    require_role,
    require_template,
)
from bahi.domain.commands import Announce, Command, RecordSettings
from bahi.domain.decide import must_wait
from bahi.domain.errors import FINAL, Code, Fault, Refusal, invalid, not_now
from bahi.domain.journal import Notice, SettingsRecord
from bahi.domain.money import Amount
from bahi.features.banking.closures import closure_plans, closure_steps
from bahi.features.banking.closures.closure_plans import SQL
from bahi.ledger import Books
from bahi.ledger.access import proposals
from bahi.ledger.read import chart
from bahi.ledger.rows import fetch, found, new_id, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests, settings_records, steps
from bahi.workflow.requests import Answer, Asked

ACTION = "closure.requested"
_WAIT_SECONDS = 15
_TRANSIT_SECONDS = 10  # Longer than a dead request's reserve can be in the way.
_POLL_SECONDS = 0.1


class AccountClosure(Struct, frozen=True):
    """How far the closing of an account has come, and what it paid."""

    id: str
    account: str
    payee: str = field(name="to")
    state: Literal["closing", "closed", "stopped"]
    currency: str
    interest: Amount
    withheld: Amount
    moved: Amount
    entry_ids: list[str]
    refusal: Code | None
    reason: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[steps.Note]


class Requested(Asked, frozen=True, tag=ACTION):
    """An operator's request to close an account."""

    account: str
    to: str


class _Order(Struct, frozen=True):
    """What the journal keeps of a request. It is a stored format."""

    id: str
    account: str
    to: str


async def close(
    books: Books, caller: Caller, key: str | None, account: str, payee: str
) -> Answer[AccountClosure]:
    """Pay an account its interest, move all that it holds to `payee`, and close it."""
    require_role(caller, "operator", "closing an account")
    require_template(caller, None)
    require_accounts(caller, [account, payee])

    async def command() -> Command:
        await requests.check_four_eyes(books, caller, unless="rulings")
        order = await _order(books, account, payee)
        if caller.is_operator and "entries" in (await proposals.get_policy(books)).covers:
            return RecordSettings(settings_records.new("rulings", ACTION, account, order))
        return Announce(Notice(ACTION, msgspec.json.encode(order).decode(), account))

    verdict = await requests.decide_once(books, caller, key, Requested(account, payee), command)
    assert isinstance(verdict.result, Notice | SettingsRecord)
    order = msgspec.json.decode(verdict.result.data, type=_Order)
    if isinstance(verdict.result, SettingsRecord):
        await start_approved(books)
    else:
        await _add(books, order, caller.principal)
    closure = await _outcome(books, await _id_of(books, order))
    if closure.refusal and not closure.entry_ids:
        [row] = await fetch(books, SQL["closure"], id=closure.id)
        raise requests.refusal_in(row, closure.reason)
    return Answer(closure, verdict.replayed)


async def get_latest(books: Books, caller: Caller, account: str) -> AccountClosure:
    """Return an account's latest closure, if the caller may reach both its accounts."""
    require_accounts(caller, [account])
    row = found(await fetch(books, SQL["latest"], account=account), "closure of", account)
    require_accounts(caller, [row["payee"]])
    return _closure_of(row)


async def check_fits(books: Books, record: SettingsRecord) -> None:
    """Refuse a proposed closure that could not be made now."""
    order = msgspec.json.decode(record.data, type=_Order)
    try:
        await _order(books, order.account, order.to)
    except Refusal as refusal:
        # A closure is planned after the end-of-day run under way, when the account may differ.
        if refusal.code not in FINAL or not await fetch(books, SQL["run_at_work"]):
            raise


async def start_approved(books: Books) -> None:
    """Begin, in their order, the closures that have been approved. It is a background job."""
    [[after]] = await fetch(books, SQL["last_approved"])
    for stored in await settings_records.stored_after(books, [ACTION], after):
        order = msgspec.json.decode(stored.record.data, type=_Order)
        await _add(books, order, stored.stamp.principal, ruling_seq=stored.stamp.seq)
        if not await fetch(books, SQL["closure"], id=order.id):
            return  # Another closure of that account is under way.


async def _order(books: Books, account: str, payee: str) -> _Order:
    """Check a new request. One that repeats a closure which is under way takes that one's id."""
    earlier = await fetch(books, SQL["latest"], account=account)
    if earlier and earlier[0]["step"] != "done":
        if earlier[0]["payee"] != payee:
            raise invalid(f"{account} is being closed to another account", account=account)
        return _Order(earlier[0]["id"], account, payee)
    order = _Order(new_id("cl"), account, payee)
    try:
        await _check_possible(books, order)
    except Refusal:
        if await fetch(books, SQL["latest"], account=account) == earlier:
            raise
        return await _order(books, account, payee)  # Another closure moved money under the trial.
    return order


async def _check_possible(books: Books, order: _Order) -> None:
    """Raise what stands in a closure's way, after waiting for any entry that is in transit."""
    deadline = time.monotonic() + _TRANSIT_SECONDS
    while True:
        try:
            await closure_plans.make(books, order.id, order.account, order.to)
            return
        except Refusal as refusal:
            if not must_wait(refusal):
                raise
            if time.monotonic() > deadline:
                raise Fault(Code.UNAVAILABLE, refusal.detail) from None
        await asyncio.sleep(_POLL_SECONDS)


async def _add(books: Books, order: _Order, by: str, ruling_seq: int | None = None) -> None:
    currency = (await chart.get_account(books, LEDGER, order.account)).terms.currency
    await write(
        books,
        SQL["add"],
        id=order.id,
        account=order.account,
        payee=order.to,
        currency=currency,
        ruling_seq=ruling_seq,
        by=by,
    )


async def _id_of(books: Books, order: _Order) -> str:
    """Return the order's own closure, or the same one that another request began before it."""
    if await fetch(books, SQL["closure"], id=order.id):
        return order.id
    for latest in await fetch(books, SQL["latest"], account=order.account):
        if latest["payee"] == order.to:
            return str(latest["id"])
    raise not_now(f"another closure of {order.account} comes first")


async def _outcome(books: Books, id: str) -> AccountClosure:
    """Drive a closure for as long as a caller should wait. A worker finishes whatever is left."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        await requests.drive(books, closure_steps.SAGA, id)
        [row] = await fetch(books, SQL["closure"], id=id)
        if row["step"] == "done" or time.monotonic() > deadline:
            return _closure_of(row)
        await asyncio.sleep(_POLL_SECONDS)


def _closure_of(row: Row) -> AccountClosure:
    ending = "stopped" if row["refusal"] else "closed"
    derived = {
        "to": row["payee"],
        "state": ending if row["step"] == "done" else "closing",
        "history": steps.history_of(row),
    }
    return msgspec.convert({**row, **derived}, AccountClosure)
