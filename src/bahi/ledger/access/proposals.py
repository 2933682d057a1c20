"""Reading proposals, and what became of them."""

import asyncio
from collections.abc import Sequence
from itertools import chain
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller, reaches_all_of
from bahi.domain.access.four_eyes import decision_key, proposal_id_of
from bahi.domain.commands import Proposed, RefusedRequest
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.journal import Change, Notice, Policy, Proposal, Record, Stamp, Veto, locate_entry
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.ledger.books import Books
from bahi.ledger.read import records
from bahi.ledger.read.paging import (
    MAX_PAGE_ROWS,
    Page,
    Pager,
    Paging,
    Position,
    Positions,
    interleaved,
    seq_range,
)
from bahi.ledger.shard import Shard
from bahi.ledger.write import load
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

Status = Literal["pending", "approved", "declined", "rejected"]


class ProposalState(Struct, frozen=True):
    """A proposal, and what has become of it."""

    proposal: Proposal
    stamp: Stamp
    shard: int
    outcome: Record | RefusedRequest | None
    declined: Change | None = None  # The notice that its approval came to nothing, and why.

    @property
    def command(self) -> Proposed:
        """The command that was proposed."""
        command: Proposed = msgspec.json.decode(self.proposal.request, type=Proposed)
        return command

    @property
    def status(self) -> Status:
        """Where it stands. `declined` means that it was approved, but the books refused it."""
        match self.outcome:
            case None:
                return "pending"
            case RefusedRequest():
                return "declined"
            case Change(subject=Veto()):
                return "rejected"
        return "declined" if self.declined else "approved"

    def why_declined(self, books: Books) -> str | None:
        """Return the code and message of the refusal that declined it, if one did."""
        if isinstance(self.outcome, RefusedRequest):
            return f"{self.outcome.code}: {books.message_of(self.outcome.refusal)}"
        if self.declined and isinstance(notice := self.declined.subject, Notice):
            return f"{Code.CONDITION_FAILED}: {msgspec.json.decode(notice.data)['reason']}"
        return None


def declining(id: str) -> str:
    """Return the name of the notice that the books refused a proposal when it was approved."""
    return f"declined:{id}"


async def get_policy(books: Books) -> Policy:
    """Return the policy that says which matters need four eyes."""
    head = await books.shards[0].head()
    return Policy(records.policy_of(head))


async def get_proposal(books: Books, caller: Caller, id: str) -> ProposalState:
    """Return a proposal that the caller may see, or refuse with `not_found`."""
    address = locate_entry("je_" + id[3:])
    if address and address.shard < len(books.shards):
        rows = await books.shards[address.shard].lookups.query(
            records.SQL["changes"], seqs=[address.seq]
        )
        for change in map(records.change_of, rows):
            proposal = change.subject
            if isinstance(proposal, Proposal) and proposal.id == id and _sees(caller, proposal):
                return (await _states(books, [(address.shard, change)]))[0]
    raise Refusal(Code.NOT_FOUND, f"there is no proposal {quoted(id)}")


async def list_proposals(
    books: Books, caller: Caller, status: Status | None, principal: str | None, paging: Paging
) -> Page[ProposalState]:
    """Return proposals, oldest first. With a status or prefixes, a short page may have a next."""
    pager = Pager(books.id, paging, Positions, "proposals", status, principal)

    async def on(shard: Shard) -> list[tuple[Position, tuple[int, Change]]]:
        rows = await shard.reports.query(
            SQL["list"],
            principal=caller.principal if caller.prefixes else principal,
            only_open=status == "pending",
            limit=pager.rows_to_fetch,
            **seq_range(pager, shard.number, newest_first=False),
        )
        changes = map(records.change_of, rows)
        return [
            (
                Position(shard.number, change.stamp.seq, change.stamp.created_at),
                (shard.number, change),
            )
            for change in changes
        ]

    found = list(chain(*await asyncio.gather(*map(on, books.shards))))
    page = interleaved(pager, found, newest_first=False)
    states = await _states(books, page.data)
    seen = [state for state in states if _sees(caller, state.proposal)]
    return Page([state for state in seen if status in (None, state.status)], page.next)


async def every_pending(books: Books) -> list[ProposalState]:
    """Return all the proposals that wait for a decision."""
    page = await list_proposals(books, LEDGER, "pending", None, Paging(MAX_PAGE_ROWS))
    pending = list(page.data)
    while page.next:
        page = await list_proposals(
            books, LEDGER, "pending", None, Paging(MAX_PAGE_ROWS, page.next)
        )
        pending += page.data
    return pending


async def under_key(books: Books, key: str) -> ProposalState | None:
    """Return the proposal that has claimed an idempotency key, if one has."""
    decision = (await decision_keys(books.shards, [key])).get(key)
    return await get_proposal(books, LEDGER, proposal_id_of(decision)) if decision else None


async def decision_keys(shards: Sequence[Shard], keys: list[str]) -> dict[str, str]:
    """Map each of these keys that a proposal has claimed to the key of its outcome."""
    statement = queries.bind(SQL["under_keys"], keys=keys)
    answers = await asyncio.gather(*(shard.lookups.fetch(*statement) for shard in shards))
    return {
        change.stamp.key or "": decision_key(change.subject.id)
        for change in map(records.change_of, chain(*answers))
        if isinstance(change.subject, Proposal)
    }


async def _states(books: Books, made: Sequence[tuple[int, Change]]) -> list[ProposalState]:
    states = []
    for shard, change in made:
        assert isinstance(change.subject, Proposal)
        states.append(ProposalState(change.subject, change.stamp, shard, None))
    keys = [decision_key(state.proposal.id) for state in states]
    notices = [RESERVED_KEY_PREFIX + declining(state.proposal.id) for state in states]
    claims: dict[str, Record] = {}
    refusals: dict[str, RefusedRequest] = {}

    async def ask(shard: Shard) -> None:
        claims.update(await shard.read(shard.lookups, load.claims_of, keys + notices))
        async with shard.lookups.session() as connection:
            refusals.update(await load.refusals_of(connection, keys))

    await asyncio.gather(*map(ask, books.shards))
    changes = {key: record for key, record in claims.items() if isinstance(record, Change)}
    return [
        msgspec.structs.replace(
            state,
            outcome=refusals.get(key) or claims.get(key),
            declined=changes.get(notice),
        )
        for state, key, notice in zip(states, keys, notices, strict=True)
    ]


def _sees(caller: Caller, proposal: Proposal) -> bool:
    """Let a key with prefixes see its principal's proposals, unless a wider key made them."""
    if not caller.prefixes:
        return True
    proposer = proposal.proposer
    return proposer.principal == caller.principal and reaches_all_of(caller, proposer)
