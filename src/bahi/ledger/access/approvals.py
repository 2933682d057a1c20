"""Previewing, approving and rejecting proposals, which is the second principal's part."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER, Caller, require_every_account, require_role
from bahi.domain.access.four_eyes import check_approver, decision_key, hash_of, proposal_id_of
from bahi.domain.access.permissions import authorise_request, could_ask
from bahi.domain.accounts import Account, Counters, Terms, available_balance
from bahi.domain.commands import (
    ApplyChart,
    Command,
    IssueKey,
    Post,
    RecordSettings,
    Reject,
    Request,
    Submission,
)
from bahi.domain.decide import Result
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import FINAL, Code, Refusal, prefixed
from bahi.domain.journal import SettingsRecord, Stamp
from bahi.ledger import periods
from bahi.ledger.access import proposals
from bahi.ledger.access.proposals import ProposalState, declining
from bahi.ledger.books import LAYOUT_SECONDS, Books
from bahi.ledger.read import balances
from bahi.ledger.read.balances import Balance
from bahi.ledger.write.prechecks import Rule, precheck
from bahi.ledger.write.submissions import dry_run, submit_one, verdicts_of

# It brings up to date the background work that a command concerns.
CatchUp = Callable[[Books, Command], Awaitable[None]]


class _Booking(Struct, frozen=True):
    """The part that every settings record under the matter `entries` has."""

    legs: Legs


class Preview(Struct, frozen=True):
    """The result that a proposal would have, and the balances that it would change."""

    result: Result | Refusal
    balances: list[tuple[Balance | None, Balance]]  # Before, if the account is open, and after.


async def preview(books: Books, state: ProposalState, rule: Rule) -> Preview:
    """Return what approving a proposal now would do, and store nothing."""
    result, afters = await _tried(books, await _request(books, state, LEDGER, rule))
    if isinstance(result, SettingsRecord) and result.matter == "entries":
        as_one_entry = Post(msgspec.json.decode(result.data, type=_Booking).legs)
        result, afters = await _tried(books, Request(as_one_entry, LEDGER))
    if isinstance(result, Account):
        now = await balances.get_balance(books, LEDGER, result.terms.name, balances.NOW)
        return Preview(result, [(now, _on_terms(result.terms, now))])

    async def before(after: Balance) -> Balance | None:
        with suppress(Refusal):
            return await balances.get_balance(books, LEDGER, after.account, balances.NOW)
        return None

    befores = await asyncio.gather(*map(before, afters))
    return Preview(result, list(zip(befores, afters, strict=True)))


async def _tried(books: Books, request: Request) -> tuple[Result | Refusal, list[Balance]]:
    trial = await dry_run(books, Submission((request,)))
    return verdicts_of(trial.decision)[0].result, trial.balances


def _on_terms(terms: Terms, now: Balance) -> Balance:
    """Return a balance under new terms, since an overdraft limit changes what is available."""
    held = Counters(
        pending_debits=now.pending_debits or 0, pending_credits=now.pending_credits or 0
    )
    return replace(now, available=now.posted + available_balance(terms, held))


async def approve(
    books: Books, caller: Caller, id: str, hash: str, rule: Rule, catch_up: CatchUp
) -> ProposalState:
    """Carry out a proposal that passes `rule` now. A repeat finishes what a crash left undone."""
    require_every_account(caller, "approving a proposal")
    state = await _take_up(books, caller, id)
    command = state.command
    check_approver(caller, state.proposal)
    # The right to force is the proposer's.
    authorise_request(replace(caller, may_force=True), command)
    if hash != hash_of(state.proposal):
        raise Refusal(Code.VERSION_CONFLICT, f"{id} does not have that hash: read it again")

    await catch_up(books, command)
    verdict = await submit_one(books, await _request(books, state, caller, rule))
    if isinstance(refusal := verdict.result, Refusal):
        if refusal.code not in FINAL:
            raise refusal
        await _note_declined(books, id, refusal, caller)  # No other record names the approver.
    elif isinstance(command, IssueKey):
        await books.keyring.activate(command, state.proposal.proposer)
    elif isinstance(command, ApplyChart):
        await asyncio.sleep(LAYOUT_SECONDS)
    else:
        await catch_up(books, command)
    return await _decided(books, caller, state)


async def note_passed_over(books: Books, stamp: Stamp, misfit: Refusal) -> None:
    """Mark a proposal as declined, if its settings record ceased to fit as it was approved."""
    if stamp.approver and stamp.key:
        await _note_declined(books, proposal_id_of(stamp.key), no_longer_fits(misfit), LEDGER)


def no_longer_fits(misfit: Refusal) -> Refusal:
    """Return a refusal that is final, and so declines the proposal."""
    return prefixed("it no longer fits: ", misfit, Code.CONDITION_FAILED)


async def _note_declined(books: Books, id: str, refusal: Refusal, by: Caller) -> None:
    data = {"id": id, "reason": books.message_of(refusal)[:500]}
    try:
        await periods.announce_once(books, declining(id), "proposal.declined", data, by)
    except Refusal as refused:
        if refused.code is not Code.IDEMPOTENCY_CONFLICT:  # It was noted in other words.
            raise


async def reject(books: Books, caller: Caller, id: str, reason: str) -> ProposalState:
    """Reject a proposal. Its proposer may do this too, to withdraw it."""
    state = await _take_up(books, caller, id)
    if state.proposal.proposer.principal != caller.principal:
        authorise_request(replace(caller, may_force=True), state.command)
    # No request has this fingerprint, so it is a conflict if anything else has the key.
    request = Request(Reject(id, reason), caller, decision_key(id), b"")
    refusal = (await submit_one(books, request)).result
    assert isinstance(refusal, Refusal)
    if refusal.code is Code.IDEMPOTENCY_CONFLICT:
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has been approved")
    if refusal.code is not Code.REJECTED:
        raise refusal
    return await _decided(books, caller, state)


async def _take_up(books: Books, caller: Caller, id: str) -> ProposalState:
    require_role(caller, "operator", "deciding a proposal")
    state = await proposals.get_proposal(books, caller, id)
    if state.proposal.proposer.principal != caller.principal:
        require_every_account(caller, "deciding a proposal")
    return state


async def _request(books: Books, state: ProposalState, by: Caller, rule: Rule) -> Request:
    """Return the approved request, or in its place the reason why it may not be carried out."""
    proposal = state.proposal
    caller = replace(proposal.proposer, approver=by.principal)
    approved = Request(state.command, caller, decision_key(proposal.id), proposal.fingerprint)
    submission = Submission((approved,))
    for check in (partial(_check_proposer, state), rule):
        submission = await precheck(books, submission, check)
    return submission.requests[0]


async def _check_proposer(state: ProposalState, books: Books, command: Command) -> None:
    """Refuse a proposal whose key may have been stolen. A key that came later does not count."""
    proposer = state.proposal.proposer
    keys = await books.keyring.rights_of(proposer.principal, since=state.stamp.created_at)
    if any(could_ask(holder, proposer, command) for holder in keys):
        return
    is_from_file = isinstance(command, RecordSettings) and command.instruction.matter == "entries"
    remedy = (
        "withdraw the file, and have it sent" if is_from_file else "reject it, and have it made"
    )
    detail = f"{proposer.principal} no longer has a key that could have made this: {remedy} again"
    raise Refusal(Code.FORBIDDEN, detail)


async def _decided(books: Books, caller: Caller, state: ProposalState) -> ProposalState:
    await books.shards[state.shard].background.query(
        proposals.SQL["decided"], seqs=[state.stamp.seq]
    )
    return await proposals.get_proposal(books, caller, state.proposal.id)
