"""Drives a transfer: each step makes the first entry that its facts call for and that it lacks.

No fact is ever taken back, so whatever a stale worker books is owed all the same. A schedule may
try a failed transfer again, but under a new key, and the old one stays refused.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Post
from bahi.domain.entries.legs import Leg, netted
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import address_of
from bahi.domain.money import exact
from bahi.domain.times import start_of_day
from bahi.features.banking import settings
from bahi.features.banking.transfers import orders
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.banking.transfers.orders import RETURN_SUFFIX, NewRow
from bahi.ledger import Books
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, requests
from bahi.workflow.steps import Next, Steps

_ENDINGS = ("completed", "returned", "failed")
_SCREENED = ("id", "currency", "rail", "bank", "name", "reference", "schedule_id", "created_by")


def saga(fraud_check: FraudCheck) -> Steps:
    """Return the saga that drives transfers."""
    return Steps("transfers", "transfer", partial(_step, fraud_check))


async def _step(fraud_check: FraudCheck, books: Books, row: Row) -> Next:
    if row["state"] == "created":
        if row["direction"] == "inward":
            return await (_send_back(books, row) if row["refusal"] else _credit(books, row))
        return await (_screen(books, fraud_check, row) if row["to_screen"] else _debit(books, row))
    is_called_off = row["outcome"] == "rejected" or row["cancelled_at"]
    if is_called_off and _payer_has_paid(row):
        return await _refund(books, row)
    if row["cycle"] and not row["settlement_id"]:
        return await _settle(books, row)
    if _difference(row) and not row["difference_id"]:
        return await _book_difference(books, row, "difference", _difference(row))
    if row["return_cycle"] and not row["return_id"]:
        return await _book_return(books, row)
    if _difference(row) and row["return_cycle"] and not row["difference_return_id"]:
        return await _book_difference(books, row, "difference_return", -_difference(row))
    is_unfunded = row["outcome"] == "credited" and not (row["cycle"] or _payer_has_paid(row))
    if is_unfunded and not row["is_unapplied"]:
        return Next("the network paid it, and its payer has not", {"is_unapplied": True})
    if row["direction"] == "inward" and not row["refusal"]:
        await _check_not_sent_back(books, row)
    if row["is_unapplied"]:
        await bookings.announce(books, "transfer.unapplied", row["payer"], row["id"])
    if row["state"] in _ENDINGS:
        await bookings.announce(books, f"transfer.{row['state']}", _customer(row), row["id"])
    return Next(f"it is {row['state']}", wait=None)


def _payer_has_paid(row: Row) -> bool:
    return bool(row["entry_id"] and not row["refund_id"])


def _difference(row: Row) -> int:
    """Return how much more the network took than the transfer's amount."""
    return int(row["paid_amount"] - row["amount"]) if row["paid_amount"] else 0


def _charges(row: Row) -> dict[str, int]:
    return msgspec.json.decode(row["charges"], type=dict[str, int])


async def _screen(books: Books, fraud_check: FraudCheck, row: Row) -> Next:
    asked = {"from": row["payer"], "to": row["payee"], "amount": exact(row["amount"])}
    asked |= {column: row[column] for column in _SCREENED}
    if objection := await fraud_check.objection(asked):
        return _refused(books, Refusal(Code.DECLINED, objection))
    return Next("the fraud check allowed it", {"to_screen": False})


async def _debit(books: Books, row: Row) -> Next:
    charges = _charges(row)
    # The network settled a failed attempt at the bank's cost, which this attempt makes good.
    is_settled = bool(row["settlement_id"])
    legs = bookings.legs(
        row["currency"],
        (row["payer"], row["amount"] + sum(charges.values())),
        (row["unapplied"] if is_settled else row["suspense"] or row["payee"], -row["amount"]),
        *((account, -charge) for account, charge in charges.items()),
    )
    kind = f"transfer.{row['rail']}" if row["rail"] else "transfer"
    post = bookings.entry(kind, row["id"], legs, note=row["reference"])
    post = replace(post, effective_at=row["effective_at"], defer=True)
    key = f"{row['id']}:debit:{row['retries']}" if row["retries"] else f"{row['id']}:debit"
    if row["returns"]:
        result: str | Refusal = await bookings.insist(books, key, _forced(post))
    else:
        [result] = await bookings.post_all(books, {key: post})
    if isinstance(result, Refusal):
        return _refused(books, result)
    changes: dict[str, object] = {"entry_id": result}
    if row["rail"] and not is_settled:
        changes["departed_at"] = address_of(result).created_at
        if not (row["outcome"] or row["cancelled_at"]):
            departure = await _departure(books, row["rail"], await books.now())
            changes["hand_out_at"], changes["batch"] = departure
    return Next(f"{row['payer']} is debited", changes)


async def _departure(books: Books, name: str, ready_at: datetime) -> tuple[datetime, str | None]:
    """Return when a transfer is due at the gateway, and its batch. Batches count from midnight."""
    if not (seconds := (await settings.get(books)).rail(name).batch_every):
        return ready_at, None
    midnight = start_of_day(ready_at.astimezone(books.zone).date(), books.zone)
    every = timedelta(seconds=seconds)
    closes_at = midnight + ((ready_at - midnight) // every + 1) * every
    return closes_at, f"{name}-{closes_at.astimezone(UTC):%Y%m%dT%H%M%SZ}"


async def _refund(books: Books, row: Row) -> Next:
    # The charges are for sending it, and a cancelled transfer was not sent.
    charges = _charges(row) if row["cancelled_at"] else {}
    entry_id, to = await _repay(books, row, "refund", row["suspense"], row["payer"], charges)
    changes = {"refund_id": entry_id, "cleared_at": address_of(entry_id).created_at}
    return _repaid(row, "it is paid back from suspense", to, changes)


async def _settle(books: Books, row: Row) -> Next:
    # If the network took money that the payer does not bear, that is the bank's to claim back.
    source = row["suspense"] if _payer_has_paid(row) else row["unapplied"]
    post = _entry(row, "transfer.settled", source, row["settlement"], cycle=row["cycle"])
    entry_id = await bookings.insist(books, f"{row['id']}:settle", _forced(post))
    changes = {
        "settlement_id": entry_id,
        "cleared_at": row["departed_at"] and (row["cleared_at"] or address_of(entry_id).created_at),
        "is_unapplied": row["is_unapplied"] or not _payer_has_paid(row),
    }
    return Next(f"it is settled from {source}", changes)


async def _book_difference(books: Books, row: Row, act: str, amount: int) -> Next:
    """Bring the settlement account to what the network really took or gave back."""
    legs = bookings.legs(row["currency"], (row["unapplied"], amount), (row["settlement"], -amount))
    kind = "transfer.settled" if act == "difference" else "transfer.returned"
    post = _forced(bookings.entry(kind, row["id"], legs))
    entry_id = await bookings.insist(books, f"{row['id']}:{act}", post)
    note = f"the network's amount is {row['paid_amount']}, and {row['unapplied']} takes the rest"
    return Next(note, {f"{act}_id": entry_id, "is_unapplied": True})


async def _book_return(books: Books, row: Row) -> Next:
    owed_to = row["payer"] if _payer_has_paid(row) else row["unapplied"]
    entry_id, to = await _repay(books, row, "return", row["settlement"], owed_to, {})
    return _repaid(row, "its return is booked", to, {"return_id": entry_id})


async def _repay(
    books: Books, row: Row, act: str, source: str, to: str, charges: Mapping[str, int]
) -> tuple[str, str]:
    """Give the money back with those charges. Return the entry, and the account that took it."""
    await bookings.check_statuses(books, debited=[source, *charges])
    post = _entry(row, "transfer.returned", source, to, reason=row["reason"])
    if charges:
        waived = [*charges.items(), (to, -sum(charges.values()))]
        legs = [Leg(account, amount, row["currency"]) for account, amount in waived]
        post = replace(post, legs=netted([*post.legs, *legs]))
    key = f"{row['id']}:{act}"
    booked = await bookings.book(books, key, post, outside=source, suspense=row["unapplied"])
    return booked.entry_id, row["unapplied"] if booked.in_suspense else to


def _repaid(row: Row, note: str, to: str, changes: Mapping[str, object]) -> Next:
    if to != row["unapplied"]:
        return Next(note, changes)
    was_owed = to != row["payer"] and _payer_has_paid(row)
    why = f", since {row['payer']} would not take it" if was_owed else ""
    return Next(f"{note} to {to}{why}", {**changes, "is_unapplied": True})


async def _credit(books: Books, row: Row) -> Next:
    await bookings.check_statuses(books, debited=[row["settlement"]])
    post = _receipt(row, row["payee"])
    [result] = await bookings.post_all(books, {f"{row['id']}:credit": post})
    if isinstance(result, Refusal):
        return _refused(books, result)
    return Next(f"{row['payee']} is credited", {"entry_id": result})


async def _send_back(books: Books, row: Row) -> Next:
    """Book a refused inward payment as unapplied, and return it as an ordinary outward transfer."""
    post = _forced(_receipt(row, row["unapplied"]))
    entry_id = await bookings.insist(books, f"{row['id']}:unapplied", post)
    back = _return_of(row)
    await orders.add(books, [back])
    return Next(f"it goes back as {back.id}", {"entry_id": entry_id})


async def _check_not_sent_back(books: Books, row: Row) -> None:
    """Record the return of a credited payment, if the network settled one before a restore."""
    if await orders.already_sent_back(books, row["rail"], [row["id"]]):
        reason = f"the network sent the payment back, and {row['payee']} was credited too"
        back = replace(_return_of(row), refusal=Code.ALREADY_SENT, reason=reason)
        await orders.add(books, [back])


def _return_of(row: Row) -> NewRow:
    same = ("rail", "currency", "amount", "bank", "name", "suspense", "settlement", "unapplied")
    return NewRow(
        id=row["id"] + RETURN_SUFFIX,
        direction="outward",
        payer=row["unapplied"],
        payee=row["payer"],
        reference=row["refusal"],
        returns=row["network_id"],
        created_by=LEDGER.principal,
        **{column: row[column] for column in same},
    )


def _receipt(row: Row, to: str) -> Post:
    post = _entry(row, "transfer.received", row["settlement"], to, note=row["reference"])
    return replace(post, reference=row["network_id"])


def _entry(row: Row, kind: str, debit: str, credit: str, **metadata: object) -> Post:
    legs = bookings.legs(row["currency"], (debit, row["amount"]), (credit, -row["amount"]))
    return bookings.entry(kind, row["id"], legs, **metadata)


def _forced(post: Post) -> Post:
    return replace(post, force=True)


def _refused(books: Books, refusal: Refusal) -> Next:
    reason = books.message_of(refusal)
    return Next(reason, {"reason": reason, **requests.refusal_columns(refusal)})


def _customer(row: Row) -> str | None:
    if row["direction"] != "inward":
        return str(row["payer"])
    return None if row["refusal"] else str(row["payee"])
