"""Booking events through the chart's templates, in their order."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import Caller, reaches
from bahi.domain.commands import Command, Post, RejectedRequest, Request, Submission, accounts_named
from bahi.domain.decide import Decision, Verdict
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.templating.events import Event, HoldName, HoldStep, command_for, template_of
from bahi.domain.templating.model import Template
from bahi.ledger.access import proposals
from bahi.ledger.books import Books
from bahi.ledger.clock import CLOCK
from bahi.ledger.write.submissions import submit, submit_each
from bahi.storage.postgres import queries

SQL = queries.load(__file__)


class Planned(Struct, frozen=True, gc=False):
    """An event that has been turned into a command, and is ready to be booked."""

    key: str | None
    fingerprint: bytes
    command: Post | HoldStep | RejectedRequest


class _Hold(Struct, frozen=True):
    id: str
    is_open: bool
    accounts: set[str]
    # These two are not known once its entry has been archived.
    principal: str | None
    parameters: dict[str, object]


def plan(books: Books, event: Event, key: str | None, template: Template | None = None) -> Planned:
    """Turn an event into its command, by today's chart unless a template is given."""
    command: Post | HoldStep | RejectedRequest
    try:
        template = template or template_of(books.chart, event.type)
        command = command_for(template, event, CLOCK.estimate)
    except Refusal as refusal:
        command = RejectedRequest.of(refusal, event.type)
    return Planned(key, event.fingerprint, command)


async def book(books: Books, caller: Caller, events: Sequence[Planned]) -> list[Verdict]:
    """Book events in order, each by itself, and return a verdict for each."""
    verdicts: list[Verdict] = []
    for run in _runs(events):
        verdicts += await submit_each(books, (await submission_of(books, caller, run)).requests)
    return verdicts


async def book_all_or_none(books: Books, caller: Caller, events: Sequence[Planned]) -> Decision:
    """Book events as one atomic batch."""
    return await submit(books, replace(await submission_of(books, caller, events), atomic=True))


async def submission_of(books: Books, caller: Caller, events: Sequence[Planned]) -> Submission:
    """Return the requests for these events, with the hold that each capture or void means."""
    holds = await _holds(
        books, {event.command.hold for event in events if type(event.command) is HoldStep}
    )

    def request_of(event: Planned) -> Request:
        command = event.command
        if not isinstance(command, HoldStep):
            return Request(command, caller, event.key, event.fingerprint)
        step = _on_its_hold(command, caller, holds.get(command.hold, []))
        return Request(step, caller, event.key, event.fingerprint)

    return Submission(tuple(map(request_of, events)))


async def without_entries(
    books: Books, keys: list[str], only_of: str | None = None
) -> dict[str, Code | None]:
    """Return the keys under which no entry is booked, each with its final refusal if any.

    With `only_of`, the refusals of other principals are not told.
    """
    statement = queries.bind(SQL["fates"], keys=keys)
    answers = await asyncio.gather(*(shard.history.fetch(*statement) for shard in books.shards))
    fates: dict[str, Code | None] = dict.fromkeys(keys)
    for row in chain(*answers):
        if row["is_booked"]:
            fates.pop(row["key"], None)
        elif row["code"] and row["key"] in fates:
            fates[row["key"]] = Code(row["code"])
    if decided := await proposals.decision_keys(books.shards, list(fates)):
        unbooked = await without_entries(books, list(decided.values()))
        for key, decision in decided.items():
            if decision in unbooked:
                fates[key] = unbooked[decision] or Code.AWAITING_APPROVAL
            else:
                del fates[key]
    for row in chain(*answers):
        if row["key"] in fates and only_of not in (None, row["principal"]):
            fates[row["key"]] = None
    return fates


def _runs(events: Sequence[Planned]) -> Iterator[Sequence[Planned]]:
    """Split events into batches, so that a hold is booked before the event that ends it."""
    start, made = 0, set()
    for index, event in enumerate(events):
        command = event.command
        if isinstance(command, Post) and command.pending:
            made.add(HoldName(command.kind or "", command.reference or ""))
        elif isinstance(command, HoldStep) and command.hold in made:
            yield events[start:index]
            start, made = index, set()
    if events:
        yield events[start:]


async def _holds(books: Books, names: set[HoldName]) -> dict[HoldName, list[_Hold]]:
    """Return the holds of each name, oldest first."""
    found: dict[HoldName, list[_Hold]] = {}
    if names:
        templates, references = zip(*names, strict=True)
        statement = queries.bind(SQL["holds"], templates=templates, references=references)
        answers = await asyncio.gather(*(shard.lookups.fetch(*statement) for shard in books.shards))
        for row in sorted(chain(*answers), key=lambda row: row["id"]):
            parameters = msgspec.json.decode(row["parameters"] or "{}")
            accounts = set(row["accounts"])
            hold = _Hold(row["id"], row["is_open"], accounts, row["principal"], parameters)
            found.setdefault(HoldName(row["template"], row["reference"]), []).append(hold)
    return found


def _on_its_hold(step: HoldStep, caller: Caller, holds: list[_Hold]) -> Command:
    found = _candidates(step, caller, holds)
    still_open = [hold for hold in found if hold.is_open]
    if found and len(still_open) <= 1:
        return replace(step.command, entry_id=(still_open or found)[-1].id)
    assert step.command.template
    named = f"of {step.hold.template} with the reference {quoted(step.hold.reference)}"
    if found:
        detail = f"{len(still_open)} holds {named} are open: void all but one"
        return RejectedRequest(Code.INVALID_REQUEST, detail, step.command.template.name)
    return RejectedRequest(Code.NOT_FOUND, f"there is no hold {named}", step.command.template.name)


def _candidates(step: HoldStep, caller: Caller, holds: list[_Hold]) -> list[_Hold]:
    """Return the holds that a step could mean. Anyone may use any reference on their accounts."""
    found = [hold for hold in holds if all(reaches(caller, name) for name in hold.accounts)]
    if named := set(accounts_named(step.command)):
        # If none has the capture's accounts, the writer says which account is wrong.
        return [hold for hold in found if named <= hold.accounts] or found
    found = [hold for hold in found if not _is_for_another_party(step, hold)]
    # Even if its own have ended: a late cancellation must not fall on somebody else's hold.
    return [hold for hold in found if hold.principal == caller.principal] or found


def _is_for_another_party(step: HoldStep, hold: _Hold) -> bool:
    """Return whether a step contradicts a parameter that named one of the hold's accounts."""
    assert step.command.template
    segments = {segment for name in hold.accounts for segment in name.split(":")}
    return any(
        str(hold.parameters[name]) != str(value)
        for name, value in step.command.template.parameters.items()
        if name in hold.parameters and str(hold.parameters[name]) in segments
    )
