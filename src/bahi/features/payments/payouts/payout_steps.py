"""Drives a payout run: read a batch of sellers, store what each is owed, post it, and go on.

Each amount is stored before it is posted, under a key of its own, so a rerun pays nobody twice.
Nothing is paid until the providers' events have been read, and what they take back is booked.
"""

import asyncio
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from bahi.domain.accounts import Condition
from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.features.payments.payouts import payout_plans, sent_files
from bahi.features.payments.payouts.payout_plans import SELLERS_AT_ONCE, SQL, Sellers
from bahi.features.payments.providers import events
from bahi.features.payments.providers.providers import Providers
from bahi.ledger import Books
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Again, Next, Steps

TABLE = "payout_runs"

_LOOKS = 100  # How often a run looks for unbooked events before it gives up for a while.
_LOOK_SECONDS = 0.1


def saga(adapters: Providers) -> Steps:
    """Return the saga that drives payout runs."""
    return Steps(TABLE, "payout_run", partial(_step, adapters), at_once=4)


async def _step(adapters: Providers, books: Books, run: Row) -> Next | Again:
    # A paused worker may store a plan after the run is sent. That was never paid, nor ever is.
    state, after = ("planned", run["paid_to"]) if run["state"] == "paying" else ("returning", "")
    wanted = {"run_id": run["id"], "state": state, "after": after, "limit": SELLERS_AT_ONCE}
    unposted = await fetch(books, SQL["unposted"], **wanted)
    if run["state"] == "paying" and run["sent_digest"]:
        return await _follow_file(books, run, unposted)
    if run["state"] == "paying":
        await events.catch_up_all(books, adapters, run["currency"], since=run["created_at"])
        if cause := await _wait_for_booking(books, run):
            return Again(f"it waits for {cause} to be booked")
        return await (_pay(books, run, unposted) if unposted else _plan(books, run))
    if run["state"] == "confirmed":
        return await _clear(books, run)
    for payout in unposted:
        await _give_back(books, run, payout)
    return Next("returned payouts are booked", wait=timedelta() if unposted else None)


async def _wait_for_booking(books: Books, run: Row) -> str | None:
    """Wait a little for the providers' news of its sellers. Return what is still not booked.

    What is stuck holds up only its own seller, whom `_plan` skips.
    """
    for _ in range(_LOOKS):
        unbooked = await events.unbooked(books, run["prefix"], run["currency"])
        if not (causes := [row["cause"] for row in unbooked if not row["is_stuck"]]):
            return None
        await asyncio.sleep(_LOOK_SECONDS)
    return str(causes[0])


async def _plan(books: Books, run: Row) -> Next:
    # Two runs must not read one balance, or both would claim to pay the same entries.
    if earlier := await fetch(books, SQL["earlier_run"], **run):
        return Next(f"it waits for {earlier[0]['id']}", wait=timedelta(seconds=1))
    accounts = await payout_plans.next_accounts(books, run["prefix"], run["planned_to"])
    if not accounts:
        return await _finish(books, run)
    own = (run["clearing"], run["bank"], run["suspense"])
    owed = Sellers(run["prefix"], run["currency"], run["minimum"], own).owed(accounts)
    # This is read after the balances, or one could show a recovered sale and hide its refund.
    unbooked = await events.unbooked(books, run["prefix"], run["currency"])
    names = {account["name"] for account in owed}
    if any(row["payee"] in names and not row["is_stuck"] for row in unbooked):
        return Next("it is paying")
    reasons = {row["payee"]: f"{row['cause']} is stuck, and is not booked" for row in unbooked}
    await write(
        books,
        SQL["unless_stale"] + SQL["add_payouts"] + SQL["as_planned"],
        run_id=run["id"],
        turn=run["turn"],
        **payout_plans.columns(books, run["id"], owed, reasons=reasons),
    )
    progress = {
        "paid_to": run["planned_to"],
        "planned_to": accounts[-1]["name"],
        "examined": run["examined"] + len(accounts),
    }
    return Next("it is paying", progress)


async def _finish(books: Books, run: Row) -> Next:
    # A paused worker may have counted the last batch since this one read the run.
    [counted] = await fetch(books, SQL["run"], id=run["id"])
    state = "sent" if counted["paid"] else "cleared"
    await bookings.announce(books, f"payout_run.{state}", None, run["id"])
    # A return may have been under way when the run was given the bank's file.
    returning = await fetch(
        books, SQL["unposted"], run_id=run["id"], state="returning", after="", limit=1
    )
    return Next("every seller is dealt with", {"state": state}, timedelta() if returning else None)


async def _pay(books: Books, run: Row, payouts: list[Row]) -> Next:
    def entry(payout: Row) -> Post:
        # A refund may have come since the balance was read. Then the next run pays what is left.
        condition = Condition(payout["account"], min=payout["floor"])
        return replace(_payout_entry(run, payout, payout["amount"]), conditions=(condition,))

    reasons = {payout["id"]: payout["reason"] for payout in payouts}
    posts = {payout["id"]: entry(payout) for payout in payouts if not payout["reason"]}
    entry_ids = {}
    for id, result in (await _post(books, posts, "pay")).items():
        if isinstance(result, Refusal):
            reasons[id] = books.message_of(result)
        else:
            entry_ids[id] = result
    await write(
        books,
        SQL["record"],
        run_id=run["id"],
        ids=list(reasons),
        entry_ids=[entry_ids.get(id) for id in reasons],
        reasons=list(reasons.values()),
    )
    return Next("it is paying")


async def _follow_file(books: Books, run: Row, planned: list[Row]) -> Next:
    """Make the run's payouts those of the bank's file, a batch at a time."""
    if planned:  # A paused worker may yet post these, so each must first have its outcome.
        return await _pay(books, run, planned)
    if run["sent_file"]:
        return await _load_file(books, run)
    payouts = await fetch(
        books, SQL["against_file"], run_id=run["id"], after=run["matched_to"], limit=SELLERS_AT_ONCE
    )
    if not payouts:
        return await _finish(books, run)
    if differing := [payout for payout in payouts if payout["difference"]]:
        await _book_differences(books, run, differing)
        return Next("it is booking the bank's file")
    skipped = sum(payout["state"] == "skipped" for payout in payouts)
    counts = {
        "examined": len(payouts),
        "paid": len(payouts) - skipped,
        "skipped": skipped,
        "total": sum(payout["amount"] for payout in payouts if payout["state"] == "paid"),
    }
    if run["matched_to"]:  # The first batch begins the counts again.
        counts = {name: run[name] + count for name, count in counts.items()}
    return Next("it is booking the bank's file", {**counts, "matched_to": payouts[-1]["account"]})


async def _load_file(books: Books, run: Row) -> Next:
    """Store the next lines of a file that came in parts, as a smaller file's are at the start."""
    amounts = await sent_files.next_lines(books, run["sent_file"], run["loaded_to"])
    if not amounts:
        return Next("it has loaded the bank's file", {"sent_file": None})
    accounts = await payout_plans.accounts_named(books, run["prefix"], amounts)
    await write(
        books,
        SQL["unless_stale"] + SQL["add_payouts"] + SQL["as_sent"],
        run_id=run["id"],
        turn=run["turn"],
        **payout_plans.columns_as_sent(books, run["id"], accounts, amounts),
    )
    examined = len(amounts) + (run["examined"] if run["loaded_to"] else 0)
    return Next("it is loading the bank's file", {"loaded_to": max(amounts), "examined": examined})


async def _book_differences(books: Books, run: Row, payouts: list[Row]) -> None:
    """Force the entries that match the bank's file, and wait for an account that still refuses."""

    def entry(payout: Row) -> Post:
        post = replace(_payout_entry(run, payout, payout["difference"]), force=True)
        if not payout["entry_id"]:
            return post
        return replace(post, corrects=payout["entry_id"], reason="the bank's file differs from it")

    posts = {payout["id"]: entry(payout) for payout in payouts}
    entry_ids = []
    for id, result in (await _post(books, posts, "sent")).items():
        is_refused = isinstance(result, Refusal)
        entry_ids.append(
            await bookings.insist(books, f"{id}:sent", posts[id]) if is_refused else result
        )
    await write(books, SQL["record_as_sent"], ids=list(posts), entry_ids=entry_ids)


async def _post(books: Books, posts: dict[str, Post], act: str) -> dict[str, str | Refusal]:
    """Post each payout's entry. Return its id or its refusal, by the payout's id."""
    results = await bookings.post_all(books, {f"{id}:{act}": post for id, post in posts.items()})
    return dict(zip(posts, results, strict=True))


async def _clear(books: Books, run: Row) -> Next:
    entry_id = None
    if run["total"]:
        post = _entry(run, "payout.cleared", run["id"], run["clearing"], run["bank"], run["total"])
        entry_id = await bookings.insist(books, f"{run['id']}:clear", replace(post, force=True))
    await bookings.announce(books, "payout_run.cleared", None, run["id"])
    return Next("it has cleared", {"state": "cleared", "entry_id": entry_id})


async def _give_back(books: Books, run: Row, payout: Row) -> None:
    id, seller = payout["id"], payout["account"]
    # The bank knows a payout by its own id, and the clearing account knows it by its run's.
    source, reference = (
        (run["bank"], id) if payout["left_the_bank"] else (run["clearing"], run["id"])
    )
    post = _entry(run, "payout.returned", reference, source, seller, payout["amount"], id)
    booked = await bookings.book(
        books, f"{id}:return", post, outside=source, suspense=run["suspense"]
    )
    await bookings.announce(books, "payout.returned", seller, id)
    await write(books, SQL["finish_return"], id=id, entry_id=booked.entry_id)


def _payout_entry(run: Row, payout: Row, amount: int) -> Post:
    seller = payout["account"]
    return _entry(run, "payout", run["id"], seller, run["clearing"], amount, payout["id"])


def _entry(
    run: Row,
    kind: str,
    reference: str,
    debit: str,
    credit: str,
    amount: int,
    payout_id: str | None = None,
) -> Post:
    legs = bookings.legs(run["currency"], (debit, amount), (credit, -amount))
    batch = None if reference == payout_id else run["id"]
    return bookings.entry(kind, reference, legs, batch=batch, payout_id=payout_id)
