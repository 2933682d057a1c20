"""Decides each submission on a draft, which gains the records to write, and returns the verdicts.

A request is judged in one order: the caller's rights, the key, the request's own form, the entry
that it acts on, its accounts, and last their funds. A refused request moves no money, so it never
harms its neighbours.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain import chart
from bahi.domain.access import four_eyes
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.access.permissions import authorise, authorise_replay
from bahi.domain.accounts import Account, Terms
from bahi.domain.commands import (
    Announce,
    ApplyChart,
    ChangeAccount,
    DeclareMetadataKey,
    Expire,
    IssueKey,
    Movement,
    OpenAccount,
    Post,
    RecordSettings,
    Redrive,
    RefusedRequest,
    RegisterCurrency,
    Reject,
    RejectedRequest,
    Request,
    SetPeriods,
    SetPolicy,
    Submission,
    movement_of,
)
from bahi.domain.draft import Draft
from bahi.domain.entries import holds, movements, periods, postings
from bahi.domain.errors import FINAL, Code, Quarantined, Refusal, quoted
from bahi.domain.journal import (
    Change,
    Entry,
    KeyGrant,
    LedgerWide,
    Notice,
    Proposal,
    Record,
    SettingsRecord,
    Stamp,
    Veto,
)
from bahi.domain.sharding import peers, spanning
from bahi.domain.sharding.messages import KeyOwnership, Reserved, Saga, ShardMessage
from bahi.domain.templating.versions import apply_chart

MAX_ATOMIC_LINES = 25_000  # It cannot be sliced, so every other write waits for it.

_FOR_GOOD = {Code.ALREADY_REVERSED, Code.ALREADY_REDRIVEN, Code.HOLD_ENDED}

Result = (
    Entry
    | Account
    | LedgerWide
    | KeyGrant
    | Notice
    | SettingsRecord
    | Saga
    | Reserved
    | KeyOwnership
    | Stamp
)


class Verdict(Struct, frozen=True, gc=False):
    """The outcome of one request, and whether it repeats an earlier one."""

    result: Result | Refusal
    replayed: bool = False


class Rejection(Struct, frozen=True):
    """An atomic submission, refused whole because of the request at `index`."""

    index: int
    refusal: Refusal
    replayed: bool = False


Decision = list[Verdict] | Rejection


def decide(draft: Draft, submission: Submission) -> Decision:
    """Judge a submission's requests in order, and apply those that pass to the draft."""
    if submission.atomic:
        return _all_or_none(draft, submission.requests)
    if submission.rehearsal:
        draft = draft.fork()
        draft.is_rehearsal = True
    elif submission.routed:
        return _until_one_waits(draft, submission.requests)
    return [_judge(draft, request) for request in submission.requests]


def must_wait(result: Result | Refusal) -> bool:
    """Return whether a request is still to be decided."""
    if isinstance(result, Refusal):
        return result.code is Code.UNAVAILABLE and not isinstance(result, Quarantined)
    return isinstance(result, Saga)


def _until_one_waits(draft: Draft, requests: tuple[Request, ...]) -> list[Verdict]:
    """Judge requests until one must wait. The rest wait too, to keep their order."""
    verdicts = []
    for request in requests:
        verdicts.append(_judge(draft, request))
        if must_wait(verdicts[-1].result):
            break
    return verdicts + [verdicts[-1]] * (len(requests) - len(verdicts))


def _all_or_none(draft: Draft, requests: tuple[Request, ...]) -> Decision:
    if rejection := _refused_before(draft, requests) or _mixes_posted_and_new(draft, requests):
        return rejection
    trial = draft.fork()
    verdicts = []
    lines = 0
    for index, request in enumerate(requests):
        verdict = _judge(trial, request)
        if isinstance(verdict.result, AwaitingApproval):
            return Rejection(index, _not_in_a_batch(verdict.result.proposal, verdict.replayed))
        if isinstance(verdict.result, Refusal):
            for refused in trial.new_refusals:  # At most this request's: no other key is used.
                _keep(draft, refused)
            return Rejection(index, verdict.result, verdict.replayed)
        lines += len(verdict.result.lines) if isinstance(verdict.result, Entry) else 0
        if lines > MAX_ATOMIC_LINES:
            detail = f"an atomic batch comes to at most {MAX_ATOMIC_LINES} postings in all"
            return Rejection(index, Refusal(Code.TOO_LARGE, detail))
        verdicts.append(verdict)
    draft.adopt(trial)
    return verdicts


def _not_in_a_batch(proposal: Proposal, is_made: bool) -> Refusal:
    if is_made:  # It may have been approved and posted since.
        detail = f"this item is the proposal {proposal.id}: send it by itself for its outcome"
        return Refusal(Code.IDEMPOTENCY_CONFLICT, detail)
    return Refusal(Code.FORBIDDEN, "this item needs approval, so it cannot be in an atomic batch")


def _refused_before(draft: Draft, requests: tuple[Request, ...]) -> Rejection | None:
    """Replay a stored refusal first, or an earlier item might fail and use up its key."""
    for index, request in enumerate(requests):
        if request.key in draft.refusals:
            verdict = _judge(draft, request)
            assert isinstance(verdict.result, Refusal)
            return Rejection(index, verdict.result, verdict.replayed)
    return None


def _mixes_posted_and_new(draft: Draft, requests: tuple[Request, ...]) -> Rejection | None:
    if all(request.key in draft.claims for request in requests if request.key is not None):
        return None
    for index, request in enumerate(requests):
        if request.key in draft.claims:
            detail = f"{quoted(request.key)} is already used, and other keys of this batch are new"
            return Rejection(index, Refusal(Code.IDEMPOTENCY_CONFLICT, detail))
    return None


def _judge(draft: Draft, request: Request) -> Verdict:
    try:
        if isinstance(request.command, ShardMessage):
            return Verdict(peers.handle_message(draft, request.command))
        authorise(draft, request.caller, request.command)
        carry_out = _carry_out if draft.shards == 1 else _carry_out_among_shards
        if replay := _replay(draft, request):
            return replay
        if four_eyes.needs_approval(draft, request):
            return Verdict(_propose(draft, request, carry_out))
        return Verdict(carry_out(draft, request))
    except Refusal as refusal:
        if refusal.code in FINAL and request.key is not None:
            _keep(draft, _refused(draft, request, refusal))
        return Verdict(refusal.with_traceback(None))


def _replay(draft: Draft, request: Request) -> Verdict | None:
    if request.key is None:
        return None
    # The refusal comes first: a key stays refused even once an operator has redriven it.
    if refused := draft.refusals.get(request.key):
        if refused.fingerprint == request.fingerprint:
            authorise_replay(request, refused)
            return Verdict(refused.refusal, replayed=True)
    elif record := draft.claims.get(request.key):
        is_veto = isinstance(record, Change) and isinstance(record.subject, Veto)
        if is_veto or record.stamp.fingerprint == request.fingerprint:
            authorise_replay(request, record)
            return Verdict(_result(draft, request, record), replayed=True)
    else:
        return None
    raise Refusal(
        Code.IDEMPOTENCY_CONFLICT, f"{quoted(request.key)} was used for a different request"
    )


def _propose(
    draft: Draft, request: Request, carry_out: Callable[[Draft, Request], object]
) -> Result | Refusal:
    """Make a proposal, unless it can never pass. What may change is judged at approval."""
    try:
        carry_out(draft.fork(), request)
    except Refusal as refusal:
        may_pass_later = refusal.code in FINAL - _FOR_GOOD or isinstance(refusal, Quarantined)
        if not may_pass_later:
            raise
    record = four_eyes.propose(draft, request)
    draft.append(record)
    return _result(draft, request, record)


def _carry_out_among_shards(draft: Draft, request: Request) -> Result | Refusal:
    peers.check_may_decide(draft, request)
    if places := spanning.places_of(draft, request):
        return spanning.carry_out(draft, request, places, lambda trial: _carry_out(trial, request))
    return _carry_out(draft, request)


def _carry_out(draft: Draft, request: Request) -> Result | Refusal:
    record: Record
    match command := request.command:
        case Post():
            record = postings.post(draft, request, command)
        case OpenAccount():
            record = chart.open_account(draft, request, command)
        case ChangeAccount():
            record = chart.change_account(draft, request, command)
        case RegisterCurrency():
            record = chart.register_currency(draft, request, command)
        case DeclareMetadataKey():
            record = chart.declare_metadata_key(draft, request, command)
        case ApplyChart():
            record = apply_chart(draft, request, command)
        case SetPeriods():
            record = periods.set_periods(draft, request, command)
        case SetPolicy():
            record = four_eyes.set_policy(draft, request, command)
        case Reject():
            record = four_eyes.reject(draft, request, command)
        case IssueKey():
            record = Change(
                draft.stamp(request), "key.issued", KeyGrant(command.id, command.holder)
            )
        case RecordSettings():
            record = Change(draft.stamp(request), "instruction.given", command.instruction)
        case RejectedRequest():
            raise command.refusal
        case Announce():
            record = Change(draft.stamp(request), "notice.given", command.notice)
        case Expire():
            record = holds.expire(draft, command)
        case Redrive():
            record = movements.redrive(draft, request, command)
        case _:
            assert not isinstance(command, ShardMessage)
            record = movements.move(draft, request, command)
    if request.key is not None or not record.type.endswith(".confirmed"):
        draft.append(record)
    return _result(draft, request, record)


def _result(draft: Draft, request: Request, record: Record) -> Result | Refusal:
    """Build the answer from the record, so that a replay gives what the first answer gave."""
    if isinstance(record, Entry):
        return record
    if isinstance(record.subject, Proposal):
        return AwaitingApproval(record.subject)
    if isinstance(record.subject, Veto):
        return four_eyes.refusal_of(record.subject, record.stamp.principal)
    if not isinstance(record.subject, Terms):
        return record.subject
    account = replace(draft.accounts[record.subject.name], terms=record.subject)
    # The journal omits metadata, but a request that set it still has it.
    command = request.command
    if record.type == "account.opened" and isinstance(command, OpenAccount):
        return replace(account, metadata=command.metadata)
    if isinstance(command, ChangeAccount) and command.metadata:
        return replace(account, metadata=command.metadata)
    return account


def _refused(draft: Draft, request: Request, refusal: Refusal) -> RefusedRequest:
    command = request.command
    attempted = movement_of(command)
    return RefusedRequest(
        key=request.key or "",
        fingerprint=request.fingerprint or b"",
        code=refusal.code,
        detail=refusal.detail,
        principal=request.caller.principal,
        created_at=draft.recorded_at,
        movement=attempted if isinstance(attempted, Movement) else None,
        redrives=command.refused_key if isinstance(command, Redrive) else None,
        facts=refusal.facts,
    )


def _keep(draft: Draft, refused: RefusedRequest) -> None:
    draft.refusals[refused.key] = refused
    draft.new_refusals.append(refused)
