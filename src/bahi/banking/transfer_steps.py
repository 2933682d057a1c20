"""A transfer's saga: each step makes the first entry that its facts call for and that it lacks.

No fact is ever taken back, so whatever a stale worker books is owed all the same.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from bahi.banking import orders, settings
from bahi.banking.orders import NewRow
from bahi.banking.screening import FraudCheck
from bahi.books import booking
from bahi.books.ledger import Books
from bahi.books.steps import Next, Steps
from bahi.domain.access import LEDGER
from bahi.domain.commands import Post
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import address_of
from bahi.domain.money import exact
from bahi.domain.times import start_of_day
from bahi.storage.connections import Row

_ENDINGS = ("completed", "returned", "failed")
_SCREENED = ("id", "currency", "rail", "bank", "name", "reference", "schedule_id", "created_by")


def saga(fraud_check: FraudCheck) -> Steps:
    return Steps("transfers", "transfer", partial(_step, fraud_check))


async def _step(fraud_check: FraudCheck, books: Books, row: Row) -> Next:
    if row["state"] == "created":
        if row["direction"] == "inward":
            return await (_send_back(books, row) if row["refusal"] else _credit(books, row))
        return await (_screen(fraud_check, row) if row["to_screen"] else _debit(books, row))
    if row["outcome"] == "rejected" and not row["refund_id"]:
        return await _refund(books, row)
    if row["cycle"] and not row["settlement_id"]:
        return await _settle(books, row)
    if row["return_cycle"] and not row["return_id"]:
        return await _take_back(books, row)
    if row["is_unapplied"]:
        await booking.announce(books, "transfer.unapplied", row["payer"], row["id"])
    if row["state"] in _ENDINGS:
        await booking.announce(books, f"transfer.{row['state']}", _customer(row), row["id"])
    return Next(f"it is {row['state']}", wait=None)


async def _screen(fraud_check: FraudCheck, row: Row) -> Next:
    asked = {"from": row["payer"], "to": row["payee"], "amount": exact(row["amount"])}
    if objection := await fraud_check.objection(asked | {it: row[it] for it in _SCREENED}):
        return _refused(Refusal(Code.DECLINED, objection))
    return Next("the fraud check allowed it", {"to_screen": False})


async def _debit(books: Books, row: Row) -> Next:
    charges = msgspec.json.decode(row["charges"], type=dict[str, int])
    legs = booking.legs(
        row["currency"],
        (row["payer"], row["amount"] + sum(charges.values())),
        (row["suspense"] or row["payee"], -row["amount"]),
        *((account, -charge) for account, charge in charges.items()),
    )
    kind = f"transfer.{row['rail']}" if row["rail"] else "transfer"
    post = booking.entry(kind, row["id"], legs, note=row["reference"])
    post = replace(post, effective_at=row["effective_at"], defer=True)
    if row["returns"]:
        result: str | Refusal = await booking.insist(books, f"{row['id']}:debit", _forced(post))
    else:
        [result] = await booking.post_all(books, {f"{row['id']}:debit": post})
    if isinstance(result, Refusal):
        return _refused(result)
    changes: dict[str, object] = {"entry_id": result}
    if row["rail"]:
        departed_at = changes["departed_at"] = address_of(result).created_at
        changes["hand_out_at"], changes["batch"] = await _departure(books, row["rail"], departed_at)
    return Next(f"{row['payer']} is debited", changes)


async def _departure(books: Books, name: str, ready_at: datetime) -> tuple[datetime, str | None]:
    """Batches are counted from midnight, and named for the time at which they close."""
    if not (seconds := (await settings.get(books)).rail(name).batch_every):
        return ready_at, None
    midnight = start_of_day(ready_at.astimezone(books.zone).date(), books.zone)
    every = timedelta(seconds=seconds)
    closes_at = midnight + ((ready_at - midnight) // every + 1) * every
    return closes_at, f"{name}-{closes_at.astimezone(UTC):%Y%m%dT%H%M%SZ}"


async def _refund(books: Books, row: Row) -> Next:
    entry_id, to = await _repay(books, row, "refund", row["suspense"], row["payer"])
    changes = {"refund_id": entry_id, "cleared_at": address_of(entry_id).created_at}
    return _repaid(row, "it is paid back from suspense", to, changes)


async def _settle(books: Books, row: Row) -> Next:
    # If the network rejected it and took the money too, that is the bank's to claim back.
    source = row["unapplied"] if row["refund_id"] else row["suspense"]
    post = _entry(row, "transfer.settled", source, row["settlement"], cycle=row["cycle"])
    entry_id = await booking.insist(books, f"{row['id']}:settle", _forced(post))
    changes = {
        "settlement_id": entry_id,
        "cleared_at": row["cleared_at"] or address_of(entry_id).created_at,
        "is_unapplied": bool(row["refund_id"]),
    }
    return Next(f"it is settled from {source}", changes)


async def _take_back(books: Books, row: Row) -> Next:
    owed_to = row["unapplied"] if row["refund_id"] else row["payer"]
    entry_id, to = await _repay(books, row, "return", row["settlement"], owed_to)
    return _repaid(row, "its return is booked", to, {"return_id": entry_id})


async def _repay(books: Books, row: Row, act: str, source: str, to: str) -> tuple[str, str]:
    """The entry, and the account that took the money."""
    await booking.check_statuses(books, debited=[source])
    post = _entry(row, "transfer.returned", source, to, reason=row["reason"])
    key = f"{row['id']}:{act}"
    booked = await booking.book(books, key, post, outside=source, suspense=row["unapplied"])
    return booked.entry_id, row["unapplied"] if booked.in_suspense else to


def _repaid(row: Row, note: str, to: str, changes: Mapping[str, object]) -> Next:
    if to != row["unapplied"]:
        return Next(note, changes)
    was_owed = to != row["payer"] and not row["refund_id"]
    why = f", since {row['payer']} would not take it" if was_owed else ""
    return Next(f"{note} to {to}{why}", {**changes, "is_unapplied": True})


async def _credit(books: Books, row: Row) -> Next:
    await booking.check_statuses(books, debited=[row["settlement"]])
    post = _receipt(row, row["payee"])
    [result] = await booking.post_all(books, {f"{row['id']}:credit": post})
    if isinstance(result, Refusal):
        return _refused(result)
    return Next(f"{row['payee']} is credited", {"entry_id": result})


async def _send_back(books: Books, row: Row) -> Next:
    """The money has come, so it is booked. It goes back as an outward transfer like any other."""
    post = _forced(_receipt(row, row["unapplied"]))
    entry_id = await booking.insist(books, f"{row['id']}:unapplied", post)
    same = ("rail", "currency", "amount", "bank", "name", "suspense", "settlement", "unapplied")
    back = NewRow(
        id=f"{row['id']}_return",
        direction="outward",
        payer=row["unapplied"],
        payee=row["payer"],
        reference=row["refusal"],
        returns=row["network_id"],
        created_by=LEDGER.principal,
        **{column: row[column] for column in same},
    )
    await orders.add(books, [back])
    return Next(f"it goes back as {back.id}", {"entry_id": entry_id})


def _receipt(row: Row, to: str) -> Post:
    post = _entry(row, "transfer.received", row["settlement"], to, note=row["reference"])
    return replace(post, reference=row["network_id"])


def _entry(row: Row, kind: str, debit: str, credit: str, **metadata: object) -> Post:
    legs = booking.legs(row["currency"], (debit, row["amount"]), (credit, -row["amount"]))
    return booking.entry(kind, row["id"], legs, **metadata)


def _forced(post: Post) -> Post:
    return replace(post, force=True)


def _refused(refusal: Refusal) -> Next:
    return Next(refusal.detail, {"refusal": refusal.code, "reason": refusal.detail})


def _customer(row: Row) -> str | None:
    if row["direction"] != "inward":
        return str(row["payer"])
    return None if row["refusal"] else str(row["payee"])
