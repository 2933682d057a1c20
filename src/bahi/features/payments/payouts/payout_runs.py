"""Starts and reads payout runs, and records what the bank did with them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_accounts,
    require_force,
    require_role,
    require_template,
)
from bahi.domain.accounts import is_under
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, with_amounts
from bahi.domain.money import Amount
from bahi.features.payments import records
from bahi.features.payments.charges.charges import PENDING_PREFIX
from bahi.features.payments.payouts import payout_plans, payout_steps, sent_files
from bahi.features.payments.payouts.payout_plans import SQL, Sellers, SentPayout
from bahi.features.payments.providers import providers, sandbox_accounts
from bahi.features.payments.providers.providers import Providers
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.read import statements
from bahi.ledger.read.statements import Mark, Statement
from bahi.ledger.rows import fetch, found, record_of, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, requests, steps
from bahi.workflow.requests import Answer, Asked, Claim

RunState = Literal["paying", "sent", "confirmed", "cleared"]
PayoutState = Literal["planned", "paid", "skipped", "returning", "returned"]


class PayoutRun(Struct, frozen=True):
    """One round of payouts to the sellers under a prefix."""

    id: str
    state: RunState
    prefix: str
    currency: str
    minimum: Amount
    clearing: str
    bank: str
    suspense: str
    paid: int
    skipped: int
    total: Amount
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[steps.Note]
    examined: Annotated[int, Meta(description="The accounts that it has read so far")] = 0


class Payout(Struct, frozen=True):
    """What one run pays to one seller."""

    id: str
    run_id: str
    account: str
    state: PayoutState
    currency: str
    amount: Amount
    reason: str | None
    entry_id: str | None
    return_entry_id: str | None


class NewRun(Asked, frozen=True, tag="payout_run.requested"):
    """A request to start a payout run."""

    prefix: str
    currency: str
    minimum: int = 1
    clearing: str | None = None
    bank: str | None = None
    suspense: str | None = None


class Confirmation(Asked, frozen=True, tag="payout_run.confirmed"):
    """A report that the bank has paid a run."""

    run_id: str
    total: int | None = None


class Return(Asked, frozen=True, tag="payout.return_reported"):
    """A report that the bank could not make a payout, or has sent it back."""

    payout_id: str
    reason: str


async def start(
    books: Books,
    adapters: Providers,
    caller: Caller,
    key: str | None,
    asked: NewRun,
    sent: Sequence[SentPayout] = (),
    sent_file: str | None = None,
) -> Answer[PayoutRun]:
    """Start a run. With `sent`, it books just those payouts, which the bank has been told to make.

    If the key has a run already, that is held to them, and the differences are booked.
    `sent` is no part of the key's fingerprint, so the first request replays if it is resent too.
    `sent_file` names a file that came in parts, and stands for its lines.
    """
    require_role(caller, "service", "moving money")
    require_template(caller, None)
    _require_reach(caller, asked)
    id = payout_plans.run_id_of(books, key or "")
    digest = payout_plans.digest_of(payout_plans.checksum_of(sent)) if sent else None
    file_id = None
    if sent or sent_file:
        require_force(caller)
        await requests.check_four_eyes(books, caller, matter="forced")
    if sent_file:
        sellers = _sellers(asked, await _accounts(books, caller, asked))
        file_id = sent_files.id_of(books, id, sellers, caller.principal, sent_file)
        digest = await sent_files.digest_of(books, file_id)

    async def planned(run_id: str) -> dict[str, object]:
        own = await _accounts(books, caller, asked)
        sellers = _sellers(asked, own)
        paid = await payout_plans.accounts_sent_to(books, run_id, sellers, sent) if sent else []
        amounts = {payout.account: payout.amount for payout in sent}
        payouts = payout_plans.columns_as_sent(books, run_id, paid, amounts)
        given = {"sent_digest": digest, "sent_file": file_id, "by": caller.principal}
        return asdict(asked) | own | payouts | given

    async def store(statement: str, run_id: str) -> PayoutRun:
        sql = SQL[statement] + SQL["add_payouts"] + SQL["as_sent"]
        await write(books, sql, id=run_id, **await planned(run_id))
        return await _drive_and_read(books, adapters, run_id)

    answer = await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=id,
        account=None,
        check=lambda: planned(id),
        carry_out=lambda claim: store("add_run", claim.id),
        shape=PayoutRun,
    )
    if not digest:
        return answer
    run = await _run_to_change(books, caller, answer.result.id)
    if not run["sent_digest"] and not run["confirmation"]:
        answer = Answer(await store("hold_run", run["id"]), replayed=False)
        run = await _run_row(books, LEDGER, run["id"])
    if run["sent_digest"] != digest:
        cause = "has been given another file" if run["sent_digest"] else "has been confirmed"
        detail = f"{run['id']} {cause}, so it cannot be held to this one"
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, detail)
    return answer


async def add_part(
    books: Books, caller: Caller, key: str, asked: NewRun, part: sent_files.Part
) -> int:
    """Store part of the bank's file for the run under a key. Return the file's count of lines."""
    require_role(caller, "service", "giving a bank's file")
    require_template(caller, None)
    _require_reach(caller, asked)
    require_force(caller)
    run_id = payout_plans.run_id_of(books, key)
    sellers = _sellers(asked, await _accounts(books, caller, asked))
    id = sent_files.id_of(books, run_id, sellers, caller.principal, part.file)
    return await sent_files.add(books, id, run_id, sellers, part)


async def confirm(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: Confirmation
) -> Answer[PayoutRun]:
    """Record that the bank has paid a run, and move its total out of the clearing account."""
    first = await _run_to_change(books, caller, asked.run_id)

    async def check(run: Row = first) -> None:
        if run["state"] != "sent":
            raise Refusal(Code.CONDITION_FAILED, f"{run['id']} is {run['state']}, and not sent")
        if asked.total not in (None, run["total"]):
            raise with_amounts(
                Code.CONDITION_FAILED,
                "{run} comes to {total}",
                run["currency"],
                field="total",
                total=run["total"],
                run=run["id"],
            )

    async def carry_out(claim: Claim) -> PayoutRun:
        while (run := await _run_row(books, LEDGER, claim.id))["confirmation"] != claim.request_id:
            await check(run)
            changes = {"state": "confirmed", "confirmation": claim.request_id}
            note = f"{caller.principal} says that the bank has paid it"
            await steps.redirect(books, payout_steps.TABLE, run, steps.Next(note, changes))
        return await _drive_and_read(books, adapters, claim.id)

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=asked.run_id,
        account=None,
        check=check,
        carry_out=carry_out,
        shape=PayoutRun,
    )


async def return_payout(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: Return
) -> Answer[Payout]:
    """Give a payout back to its seller."""
    first = await _payout_row(books, caller, asked.payout_id)
    first_run = await _run_to_change(books, caller, first["run_id"])

    async def check(run: Row = first_run, payout: Row = first) -> None:
        if payout["return_request"]:
            raise Refusal(Code.ALREADY_REVERSED, f"{payout['id']} has been returned")
        if payout["state"] != "paid" or run["state"] == "paying":
            raise Refusal(Code.CONDITION_FAILED, f"{payout['id']} has not been sent to the bank")

    async def carry_out(claim: Claim) -> Payout:
        while True:
            run = await _run_row(books, LEDGER, first["run_id"])
            payout = await _payout_row(books, LEDGER, claim.id)
            if payout["return_request"] == claim.request_id:
                await requests.drive(books, payout_steps.saga(adapters), run["id"])
                return await get_payout(books, LEDGER, claim.id)
            await check(run, payout)
            change = {"turn": run["turn"], "request_id": claim.request_id, "reason": asked.reason}
            await write(books, SQL["start_return"], **(dict(payout) | change))

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=asked.payout_id,
        account=first["account"],
        check=check,
        carry_out=carry_out,
        shape=Payout,
    )


async def get_run(books: Books, caller: Caller, id: str) -> PayoutRun:
    """Return a run, if the caller may reach its prefix."""
    return _run_of(await _run_row(books, caller, id))


async def list_runs(
    books: Books, caller: Caller, state: RunState | None, paging: Paging
) -> Page[PayoutRun]:
    """Return a page of the runs that the caller may reach, newest first."""
    pager = Pager(books.id, paging, str, "payout runs", state)
    rows = await books.bulk.query(
        SQL["runs"],
        below=pager.place or "",
        below_time=await records.time_of_place(books, payout_steps.TABLE, pager.place),
        state=state,
        reach=caller.prefixes,
        limit=pager.rows_to_fetch,
    )
    runs = [_run_of(row) for row in rows]
    return pager.page(runs, lambda run: run.id)


async def get_payout(books: Books, caller: Caller, id: str) -> Payout:
    """Return a payout, if the caller may reach its seller."""
    return record_of(await _payout_row(books, caller, id), Payout)


async def list_payouts(
    books: Books,
    caller: Caller,
    run_id: str,
    state: PayoutState | None,
    account: str | None,
    paging: Paging,
) -> Page[Payout]:
    """Return a page of a run's payouts, by account."""
    run = await _run_row(books, caller, run_id)
    pager = Pager(books.id, paging, str, "payouts", run_id, state, account)
    rows = await books.bulk.query(
        SQL["payouts"],
        run_id=run_id,
        currency=run["currency"],
        state=state,
        account=account,
        after=pager.place or "",
        limit=pager.rows_to_fetch,
    )
    payouts = [record_of(row, Payout) for row in rows]
    return pager.page(payouts, lambda payout: payout.account)


async def lines_paid(books: Books, caller: Caller, id: str, paging: Paging) -> Statement:
    """Return a page of the seller's statement between its last payout and this one."""
    row = await _payout_row(books, caller, id)
    start, end = Mark(row["opening"], row["after_seq"]), Mark(row["closing"], row["through_seq"])
    return await statements.get_lines_between(books, caller, row["account"], start, end, paging)


def _require_reach(caller: Caller, asked: NewRun) -> None:
    chosen = [asked.prefix, asked.clearing, asked.bank, asked.suspense]
    require_accounts(caller, filter(None, chosen))


def _sellers(asked: NewRun, own: dict[str, str]) -> Sellers:
    return Sellers(asked.prefix, asked.currency, asked.minimum, list(own.values()))


async def _accounts(books: Books, caller: Caller, asked: NewRun) -> dict[str, str]:
    if is_under(asked.prefix, PENDING_PREFIX):
        raise invalid_field(
            "prefix", f"must not be under {PENDING_PREFIX}: that money is not available yet"
        )
    given = {"clearing": asked.clearing, "bank": asked.bank, "suspense": asked.suspense}
    names = {role: name for role, name in given.items() if name}
    if len(names) < len(given):
        if not await providers.is_sandbox(books):
            raise invalid("outside a sandbox, a run needs the accounts clearing, bank and suspense")
        own = await sandbox_accounts.opened(books, asked.currency)
        names = {"clearing": own.payouts, "bank": own.bank, "suspense": own.suspense} | names
    require_accounts(caller, names.values())
    await bookings.check_accounts(books, list(names.values()), asked.currency)
    return names


async def _drive_and_read(books: Books, adapters: Providers, id: str) -> PayoutRun:
    await requests.drive(books, payout_steps.saga(adapters), id)
    return await get_run(books, LEDGER, id)


def _run_of(row: Row) -> PayoutRun:
    return msgspec.convert({**row, "history": steps.history_of(row)}, PayoutRun)


async def _run_row(books: Books, caller: Caller, id: str) -> Row:
    row = found(await fetch(books, SQL["run"], id=id), "payout run", id)
    require_accounts(caller, [row["prefix"]])
    return row


async def _run_to_change(books: Books, caller: Caller, id: str) -> Row:
    """Require access to the run's accounts, so that a seller cannot report its own return."""
    row = await _run_row(books, caller, id)
    require_accounts(caller, [row["clearing"], row["bank"], row["suspense"]])
    return row


async def _payout_row(books: Books, caller: Caller, id: str) -> Row:
    row = found(await fetch(books, SQL["payout"], id=id), "payout", id)
    require_accounts(caller, [row["account"]])
    return row
