"""A payout run's saga: read a batch of sellers, store what each is owed, post it, and go on.

Each amount is stored before it is posted, under a key of its own, so a rerun pays nobody twice.
"""

import asyncio
from datetime import timedelta
from itertools import chain

from msgspec.structs import replace

from bahi.books import booking
from bahi.books.ledger import Books
from bahi.books.rows import fetch, new_id, write
from bahi.books.steps import Next, Steps
from bahi.domain.accounts import Condition
from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.payments", "payouts")

_SELLERS_AT_ONCE = 500


async def _step(books: Books, run: Row) -> Next:
    # A paused worker may store a plan after the run is sent. That was never paid, nor ever is.
    state = "planned" if run["state"] == "paying" else "returning"
    wanted = {"run_id": run["id"], "state": state, "limit": _SELLERS_AT_ONCE}
    unposted = await fetch(books, SQL["unposted"], **wanted)
    if run["state"] == "paying":
        return await (_pay(books, run, unposted) if unposted else _plan(books, run))
    if run["state"] == "confirmed":
        return await _clear(books, run)
    for payout in unposted:
        await _give_back(books, run, payout)
    return Next("returned payouts are booked", wait=timedelta() if unposted else None)


SAGA = Steps("payout_runs", "payout_run", _step, at_once=4)


async def _plan(books: Books, run: Row) -> Next:
    # Two runs must not read one balance, or both would claim to pay the same entries.
    if earlier := await fetch(books, SQL["earlier_run"], **run):
        return Next(f"it waits for {earlier[0]['id']}", wait=timedelta(seconds=1))
    accounts = await _next_accounts(books, run)
    if not accounts:
        # A paused worker may have counted the last batch since this one read the run.
        [counted] = await fetch(books, SQL["run"], id=run["id"])
        state = "sent" if counted["paid"] else "cleared"
        await booking.announce(books, f"payout_run.{state}", None, run["id"])
        return Next("every seller is dealt with", {"state": state}, wait=None)
    own = (run["clearing"], run["bank"], run["suspense"])
    owed = [
        it
        for it in accounts
        if it["is_seller"] and it["currency"] == run["currency"] and it["name"] not in own
        if it["available"] >= run["minimum"]  # A debt stays, and nets against later sales.
    ]
    await write(
        books,
        SQL["plan"],
        run_id=run["id"],
        turn=run["turn"],
        ids=[new_id("pyo") for _ in owed],
        accounts=[it["name"] for it in owed],
        amounts=[str(it["available"]) for it in owed],
        floors=[str(it["floor"]) for it in owed],
        closings=[str(it["posted"]) for it in owed],
        seqs=[it["last_seq"] for it in owed],
    )
    return Next("it is paying", {"planned_to": accounts[-1]["name"]})


async def _next_accounts(books: Books, run: Row) -> list[Row]:
    bounds = {"prefix": run["prefix"], "after": run["planned_to"], "limit": _SELLERS_AT_ONCE}
    asked = [
        shard.history.fetch(*queries.bind(SQL["owed"], shard=shard.number, **bounds))
        for shard in books.shards
    ]
    found = chain.from_iterable(await asyncio.gather(*asked))
    return sorted(found, key=lambda row: row["name"])[:_SELLERS_AT_ONCE]


async def _pay(books: Books, run: Row, payouts: list[Row]) -> Next:
    def entry(payout: Row) -> Post:
        seller, amount = payout["account"], payout["amount"]
        post = _entry(run, "payout", run["id"], seller, run["clearing"], amount, payout["id"])
        # A refund may have come since the balance was read. Then the next run pays what is left.
        return replace(post, conditions=(Condition(seller, min=payout["floor"]),))

    posts = {f"{payout['id']}:pay": entry(payout) for payout in payouts}
    results = await booking.post_all(books, posts)
    await write(
        books,
        SQL["record"],
        run_id=run["id"],
        ids=[payout["id"] for payout in payouts],
        entry_ids=[None if isinstance(it, Refusal) else it for it in results],
        reasons=[it.detail if isinstance(it, Refusal) else None for it in results],
    )
    return Next("it is paying")


async def _clear(books: Books, run: Row) -> Next:
    entry_id = None
    if run["total"]:
        post = _entry(run, "payout.cleared", run["id"], run["clearing"], run["bank"], run["total"])
        entry_id = await booking.insist(books, f"{run['id']}:clear", replace(post, force=True))
    await booking.announce(books, "payout_run.cleared", None, run["id"])
    return Next("it has cleared", {"state": "cleared", "entry_id": entry_id})


async def _give_back(books: Books, run: Row, payout: Row) -> None:
    id, seller = payout["id"], payout["account"]
    # Each has the reference by which its account's other side is known.
    source, reference = (
        (run["bank"], id) if payout["left_the_bank"] else (run["clearing"], run["id"])
    )
    post = _entry(run, "payout.returned", reference, source, seller, payout["amount"], id)
    booked = await booking.book(
        books, f"{id}:return", post, outside=source, suspense=run["suspense"]
    )
    await booking.announce(books, "payout.returned", seller, id)
    await write(books, SQL["finish_return"], id=id, entry_id=booked.entry_id)


def _entry(
    run: Row,
    kind: str,
    reference: str,
    debit: str,
    credit: str,
    amount: int,
    payout_id: str | None = None,
) -> Post:
    legs = booking.legs(run["currency"], (debit, amount), (credit, -amount))
    batch = None if reference == payout_id else run["id"]
    return booking.entry(kind, reference, legs, batch=batch, payout_id=payout_id)
