"""Posts adjusting entries. A case has one under way at a time, and closes when it is matched.

The request is stored on its case before it is sent. So whoever finds it there can send it again,
and a crash or a wait for approval neither loses it nor lets a second one in.
"""

from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.commands import Post, Request, make_request
from bahi.domain.entries.legs import Leg, Legs
from bahi.domain.errors import Code, Quarantined, Refusal, invalid, with_amounts
from bahi.domain.journal import Entry
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.domain.times import start_of_day
from bahi.features.reconciliation import store
from bahi.features.reconciliation.cases import cases
from bahi.features.reconciliation.matching import booking_approvals
from bahi.features.reconciliation.sources import Source, Sources
from bahi.ledger import Books, submit_each
from bahi.ledger.access import approvals, proposals
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

ADJUSTMENT, VARIANCE = "reconciliation.adjustment", "reconciliation.variance"


class Adjustment(Struct, frozen=True):
    """The entry that an operator wants for a case."""

    reason_code: str
    reason: str
    account: str | None = None  # It takes the whole difference.
    legs: Legs = ()  # Or else, all but the posting to the source's own account.
    effective_at: datetime | None = None
    force: bool = False


class _Resolution(Struct, frozen=True):
    """The request that is stored on a case. Add fields with defaults, and rename none."""

    key: str
    caller: Caller
    post: Post

    @property
    def request(self) -> Request:
        return make_request(self.post, self.caller, self.key)


async def resolve(
    books: Books, caller: Caller, id: str, amount: int, wanted: Adjustment, key: str
) -> bool:
    """Post a case's adjusting entry, if it still has this amount. Return True for a replay."""
    case, source = await cases.find_case(books, id)
    if case["amount"] != amount and not _is_under(case, key):
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has just changed: read it again")
    if case["scope"] != "ledger" or not case["amount"]:
        raise invalid(f"no entry could mend {id}: match its items, or dismiss it")
    since, at = source.settings.since, wanted.effective_at or await books.now()
    if since and at < start_of_day(since, books.zone):  # Matching would never meet it.
        raise invalid(f"date the adjustment on or after {since}, when {source.name} starts")
    [[corrects]] = await books.bulk.query(SQL["latest_entry"], items=case["items"])
    resolution = _Resolution(key, caller, _entry_for(case, source, wanted, corrects, ADJUSTMENT))

    earlier = _stored(case)
    if earlier and earlier.key == key:
        if earlier.post != resolution.post:
            raise Refusal(Code.IDEMPOTENCY_CONFLICT, "that key was used for another adjustment")
    elif not await _store(books, [(case, resolution)]):
        cause = "is closed" if case["closed_at"] else "has an adjusting entry under way"
        raise Refusal(Code.ALREADY_DECIDED, f"{id} {cause}")
    [(outcome, replayed)] = await _send(books, [(case["id"], resolution)])
    if isinstance(outcome, Refusal):
        raise outcome
    return replayed


async def book_variances(books: Books, sources: Sources) -> bool:
    """Book the differences within each source's threshold, and return whether there were any.

    Each is tried once. A refusal leaves its case to a person.
    """
    found, is_guarded = False, await booking_approvals.are_needed(books)
    for source in sources.values():
        variance = source.settings.variance
        window = source.settings.window_days
        where = {"source": source.id, "window": window, "is_guarded": is_guarded}
        while variance and (
            rows := await books.bulk.query(SQL["small"], up_to=variance.up_to, **where)
        ):
            wanted = Adjustment("variance", "within the source's threshold", variance.account)
            small = [(case, _variance(case, source, wanted)) for case in rows]
            if not (stored := await _store(books, small)):
                break
            await _send(books, stored)
            found = True
    return found


def _variance(case: Row, source: Source, wanted: Adjustment) -> _Resolution:
    key = f"{RESERVED_KEY_PREFIX}variance:{source.id}:{case['corrects']}:{case['id']}"
    # In an operator's name it waits for approval, as it must if it rests on that operator's file.
    caller = booking_approvals.proposer(case["sender"]) if case["sender"] else LEDGER
    return _Resolution(key, caller, _entry_for(case, source, wanted, case["corrects"], VARIANCE))


async def follow_up(books: Books) -> None:
    """Learn what became of each adjustment, and withdraw a proposal that is no longer needed."""
    unsettled = []
    for case in await books.common.fetch(SQL["awaited"]):
        resolution = _stored(case)
        assert resolution
        if id := case["proposal_id"]:
            is_pending = (await proposals.get_proposal(books, LEDGER, id)).status == "pending"
            is_needed = not case["closed_at"] and case["amount"] == resolution.post.legs[0].amount
            if is_pending and is_needed:
                continue
            if is_pending:
                with suppress(Refusal):  # It has just been decided.
                    cause = f"case_{case['id']} has closed or changed since"
                    await approvals.reject(books, LEDGER, id, cause)
        unsettled.append((case["id"], resolution))
    if unsettled:
        await _send(books, unsettled)


def _entry_for(
    case: Row, source: Source, wanted: Adjustment, corrects: str | None, kind: str
) -> Post:
    account, currency, amount = source.settings.account, source.settings.currency, case["amount"]
    others = (Leg(wanted.account, -amount, currency),) if wanted.account else wanted.legs
    if any(leg.account == account for leg in others):
        raise with_amounts(
            Code.INVALID_REQUEST,
            "name only the other side: {account} takes {amount}",
            currency,
            account=account,
            amount=amount,
        )
    return Post(
        (Leg(account, amount, currency), *others),
        wanted.effective_at,
        kind=kind,
        reference=case["reference"],
        metadata=parse_document({"case": f"case_{case['id']}"}, "metadata"),
        corrects=corrects,
        reason=wanted.reason,
        reason_code=wanted.reason_code,
        force=wanted.force,
    )


def _is_under(case: Row, key: str) -> bool:
    resolution = _stored(case)
    return resolution is not None and resolution.key == key


def _stored(case: Row) -> _Resolution | None:
    text = case["resolution"]
    return msgspec.json.decode(text, type=_Resolution) if text else None


async def _store(
    books: Books, wanted: list[tuple[Row, _Resolution]]
) -> list[tuple[int, _Resolution]]:
    """Store each request on its case, unless that has changed or has one. Return those stored."""
    rows = await store.write(
        books,
        SQL["store"],
        ids=[case["id"] for case, _ in wanted],
        amounts=[str(case["amount"]) for case, _ in wanted],
        resolutions=[msgspec.json.encode(resolution).decode() for _, resolution in wanted],
    )
    stored = {id for [id] in rows}
    return [(case["id"], resolution) for case, resolution in wanted if case["id"] in stored]


async def _send(
    books: Books, stored: list[tuple[int, _Resolution]]
) -> list[tuple[Entry | Refusal, bool]]:
    verdicts = await submit_each(books, [resolution.request for _, resolution in stored])
    outcomes: list[tuple[Entry | Refusal, bool]] = []
    async with store.transaction(books) as connection:
        for (id, resolution), verdict in zip(stored, verdicts, strict=True):
            outcome = verdict.result
            assert isinstance(outcome, Entry | Refusal)
            if _is_no_verdict(outcome):
                outcome = Refusal(Code.OUTCOME_UNKNOWN, "the adjustment will be sent again")
            else:
                query, fields = _record_of(books, outcome)
                who = {"principal": resolution.caller.principal, "approver": None}
                case = {"id": id, "key": resolution.key}
                await store.fetch(connection, query + SQL["noted"], **(who | case | fields))
            outcomes.append((outcome, verdict.replayed))
    return outcomes


def _is_no_verdict(outcome: Entry | Refusal) -> bool:
    unsure = (Code.UNAVAILABLE, Code.OVERLOADED, Code.OUTCOME_UNKNOWN)
    return (
        isinstance(outcome, Refusal) and outcome.code in unsure and type(outcome) is not Quarantined
    )


def _record_of(books: Books, outcome: Entry | Refusal) -> tuple[str, dict[str, object]]:
    match outcome:
        case Entry():
            entry = {"entry_id": outcome.id, "reason_code": outcome.reason_code}
            text = f"{outcome.id}: {outcome.reason}"
            note = {"action": "adjusted", "text": text, "approver": outcome.stamp.approver}
            return SQL["posted"], {**entry, **note}
        case AwaitingApproval():
            return SQL["proposed"], {"action": "proposed", "text": outcome.proposal.id}
    text = f"{outcome.code}: {books.message_of(outcome)}"
    return SQL["refused"], {"action": "refused", "text": text}
