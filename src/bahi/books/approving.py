"""The second principal's part: seeing what a proposal would do, and deciding it."""

import asyncio
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from bahi.books import balances, objections, periods, proposals
from bahi.books.balances import Balance
from bahi.books.ledger import LAYOUT_SECONDS, Books
from bahi.books.objections import Rule
from bahi.books.proposals import ProposalState, declining
from bahi.books.submitting import dry_run, submit
from bahi.domain.access import LEDGER, Caller, require_every_account, require_role
from bahi.domain.accounts import Account, Counters, Terms, available_balance
from bahi.domain.commands import ApplyChart, IssueKey, Reject, Request, Submission
from bahi.domain.decide import Rejection, Result
from bahi.domain.errors import FINAL, Code, Refusal
from bahi.domain.four_eyes import check_approver, decision_key, hash_of
from bahi.domain.permissions import authorise_request
from bahi.storage import queries


class Preview(Struct, frozen=True):
    result: Result | Refusal
    balances: list[tuple[Balance | None, Balance]]  # Before, if the account is open, and after.


async def preview(books: Books, state: ProposalState, rule: Rule) -> Preview:
    """What approving it now would do."""
    submission = await objections.applied(books, Submission((_approved(state, LEDGER),)), rule)
    trial = await dry_run(books, submission)
    assert not isinstance(trial.decision, Rejection)
    result = trial.decision[0].result
    if isinstance(result, Account):
        now = await balances.get_balance(books, LEDGER, result.terms.name, balances.NOW)
        return Preview(result, [(now, _on_terms(result.terms, now))])

    async def before(after: Balance) -> Balance | None:
        with suppress(Refusal):
            return await balances.get_balance(books, LEDGER, after.account, balances.NOW)
        return None

    befores = await asyncio.gather(*map(before, trial.balances))
    return Preview(result, list(zip(befores, trial.balances, strict=True)))


def _on_terms(terms: Terms, now: Balance) -> Balance:
    """Another overdraft limit moves no money, but changes what is available."""
    held = Counters(
        pending_debits=now.pending_debits or 0, pending_credits=now.pending_credits or 0
    )
    return replace(now, available=now.posted + available_balance(terms, held))


async def approve(books: Books, caller: Caller, id: str, hash: str, rule: Rule) -> ProposalState:
    """Carry out a proposal that passes `rule` now. A repeat finishes what a crash left undone."""
    require_every_account(caller, "approving a proposal")
    state = await _take_up(books, caller, id)
    command = state.command
    check_approver(caller, state.proposal)
    authorise_request(
        replace(caller, may_force=True), command
    )  # The right to force is the proposer's.
    if hash != hash_of(state.proposal):
        raise Refusal(Code.VERSION_CONFLICT, f"{id} does not have that hash: read it again")

    submission = await objections.applied(books, Submission((_approved(state, caller),)), rule)
    decision = await submit(books, submission)
    assert not isinstance(decision, Rejection)
    [verdict] = decision
    if isinstance(refusal := verdict.result, Refusal):
        if refusal.code not in FINAL:
            raise refusal
        # No record bears the approver's name.
        data = {"id": id, "reason": refusal.detail[:500]}
        await periods.announce_once(books, declining(id), "proposal.declined", data, caller)
    elif isinstance(command, IssueKey):
        await books.keyring.activate(command, state.proposal.proposer)
    elif isinstance(command, ApplyChart):
        await asyncio.sleep(LAYOUT_SECONDS)
    return await _decided(books, caller, state)


async def reject(books: Books, caller: Caller, id: str, reason: str) -> ProposalState:
    """Its proposer may too, and so withdraw it."""
    state = await _take_up(books, caller, id)
    if state.proposal.proposer.principal != caller.principal:
        authorise_request(replace(caller, may_force=True), state.command)
    # No request has this fingerprint, so it is a conflict if anything else has the key.
    request = Request(Reject(id, reason), caller, decision_key(id), b"")
    decision = await submit(books, Submission((request,)))
    assert not isinstance(decision, Rejection)
    refusal = decision[0].result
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


def _approved(state: ProposalState, approver: Caller) -> Request:
    proposal = state.proposal
    caller = replace(proposal.proposer, approver=approver.principal)
    return Request(state.command, caller, decision_key(proposal.id), proposal.fingerprint)


async def _decided(books: Books, caller: Caller, state: ProposalState) -> ProposalState:
    statement = queries.bind(proposals.SQL["decided"], seqs=[state.stamp.seq])
    await books.shards[state.shard].background.fetch(*statement)
    return await proposals.get_proposal(books, caller, state.proposal.id)
