"""Running booked events through another version of their template, a page at a time."""

import asyncio
from itertools import chain

from msgspec import Struct

from bahi.domain.access.callers import (
    Caller,
    require_force,
    require_role_everywhere,
)
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.commands import Post, Request, make_request
from bahi.domain.decide import Verdict
from bahi.domain.entries.legs import Legs, netted
from bahi.domain.errors import Refusal, invalid
from bahi.domain.journal import EntryState
from bahi.domain.templating.corrections import CorrectionOptions, correction_of
from bahi.domain.templating.model import Template
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.ledger.access import proposals
from bahi.ledger.books import Books
from bahi.ledger.read import entries, records, refusals
from bahi.ledger.read.paging import Paging
from bahi.ledger.read.statements import Period
from bahi.ledger.shard import Shard
from bahi.ledger.templating.templates import SQL
from bahi.ledger.write.submissions import submit_each


class Skipped(Struct, frozen=True):
    """An event whose correction cannot be made, and why."""

    entry_id: str
    detail: str
    message: str  # The detail, with its amounts in decimals.
    code: str


class Replay(Struct, frozen=True):
    """What one page of a replay has corrected, or would correct."""

    events: int
    corrections: int
    differences: Legs  # What the corrections come to on each account.
    skipped: list[Skipped]
    proposals: list[str]  # Of the corrections that wait for approval.
    next: str | None


async def replay(
    books: Books,
    caller: Caller,
    template: Template,
    period: Period,
    paging: Paging,
    correcting: CorrectionOptions | None,
) -> Replay:
    """Compare a page of booked events with a template. With `correcting`, post the differences."""
    require_role_everywhere(caller, "operator", "replaying a template")
    if correcting and correcting.force:
        require_force(caller)
    if template.does not in ("post", "capture") or not template.legs:
        raise invalid(f"{template.name} posts nothing of its own, so there is nothing to replay")
    search = entries.Search(
        type="entry" if template.does == "post" else "capture",
        template=template.name,
        start=period.start,
        end=period.end,
    )
    page = await entries.find_entries(books, caller, search, paging, newest_first=False)
    followers = await _followers(books, [state.entry.id for state in page.data])

    wanted: dict[str, Post] = {}
    skipped = []
    for state in page.data:
        id = state.entry.id
        try:
            if post := correction_of(template, state, followers[id], correcting):
                # By their count, so that of two replays that saw the same, only one can post.
                earlier = sum(follower.entry.template is not None for follower in followers[id])
                wanted[f"{RESERVED_KEY_PREFIX}correction:{id}:{earlier + 1}"] = post
        except Refusal as refusal:
            skipped.append(_skipped(books, id, refusal))
    waiting = []
    if correcting and wanted:
        wanted = await _past_failed_proposals(books, caller, wanted)
        requests = [make_request(post, caller, key) for key, post in wanted.items()]
        for key, verdict in zip(list(wanted), await _post(books, requests), strict=True):
            if isinstance(verdict.result, AwaitingApproval):
                waiting.append(verdict.result.proposal.id)
                del wanted[key]
            elif isinstance(verdict.result, Refusal):
                skipped.append(_skipped(books, wanted.pop(key).corrects or "", verdict.result))
    differences = netted(leg for post in wanted.values() for leg in post.legs)
    return Replay(len(page.data), len(wanted), differences, skipped, waiting, page.next)


def _skipped(books: Books, entry_id: str, refusal: Refusal) -> Skipped:
    return Skipped(entry_id, refusal.detail, books.message_of(refusal), refusal.code)


async def _past_failed_proposals(
    books: Books, caller: Caller, wanted: dict[str, Post]
) -> dict[str, Post]:
    """Give a new key to each correction whose last proposal failed, since that keeps its key."""
    moved = {}
    for key, decision in (await proposals.decision_keys(books.shards, list(wanted))).items():
        state = await proposals.get_proposal(books, caller, decision.rpartition(":")[2])
        if state.status in ("rejected", "declined"):
            moved[f"{key.partition('/')[0]}/{state.proposal.id}"] = wanted.pop(key)
    return wanted | (moved and await _past_failed_proposals(books, caller, moved))


async def _post(books: Books, requests: list[Request]) -> list[Verdict]:
    """Post corrections. One that an earlier replay had refused, as for funds, is tried again."""
    verdicts = await submit_each(books, requests)
    used = {
        requests[n].key or "": n
        for n, verdict in enumerate(verdicts)
        if refusals.found_key_used(verdict)
    }
    for key in await proposals.decision_keys(books.shards, list(used)):
        detail = "another correction of it waits for approval: decide that first"
        verdicts[used.pop(key)] = Verdict(invalid(detail))
    again = list(used.values())
    attempts = [refusals.another_attempt(requests[n], "the replay ran again") for n in again]
    for n, verdict in zip(again, await submit_each(books, attempts) if again else [], strict=True):
        verdicts[n] = verdict
    return verdicts


async def _followers(books: Books, ids: list[str]) -> dict[str, list[EntryState]]:
    """Return the adjustments and reversals of each entry, and theirs in turn."""

    async def on(shard: Shard, targets: list[str]) -> list[EntryState]:
        rows = await shard.history.query(SQL["followers"], ids=targets)
        return await shard.read(
            shard.history, records.states_at, sorted(row["seq"] for row in rows)
        )

    followers: dict[str, list[EntryState]] = {id: [] for id in ids}
    original_of = {id: id for id in ids}
    while ids:
        found = list(chain(*await asyncio.gather(*(on(shard, ids) for shard in books.shards))))
        for state in found:
            original = original_of[state.entry.id] = original_of[state.entry.target_id or ""]
            followers[original].append(state)
        ids = [state.entry.id for state in found]
    return followers
