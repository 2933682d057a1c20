"""bahi dead-letters"""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.client.errors import Forbidden, Refused, Unauthenticated
from bahi.client.events import DeadLetter, LetterStatus

dead_letters = App(name="dead-letters", help="Events that could not be booked.")


@dead_letters.command(name="list")
def list_letters(
    *,
    status: LetterStatus = "open",
    source: str | None = None,
    code: str | None = None,
    event_id: str | None = None,
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """List dead letters, oldest first."""
    found = remote.client.dead_letters(status, source=source, code=code, event_id=event_id)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Letter": lambda it: it.id,
            "Arrived": lambda it: remote.time(it.created_at),
            "From": lambda it: f"{it.source}, {it.position}",
            "Event": lambda it: it.event_id,
            "Code": lambda it: it.code,
            "Detail": lambda it: it.message,
        },
    )


@dead_letters.command
def show(letter_id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a dead letter, with its message."""
    _show(remote, remote.client.dead_letter(letter_id))


@dead_letters.command
def redrive(
    *letter_ids: str,
    reason: str,
    every: Annotated[bool, Parameter(name="--all")] = False,
    source: str | None = None,
    code: str | None = None,
    event: str | None = None,
    defer: bool = False,
    force: bool = False,
    remote: Remote = LOCAL,
) -> None:
    """Try dead letters again, in order, by today's chart and balances. Each posts at most once.

    Parameters
    ----------
    every
        Every open one, or those of a --source or with a --code.
    event
        JSON to book in place of one letter's message.
    defer
        Book an event of a closed period on the first open day.
    force
        Waive funds, ceilings and limits.
    """
    if every == bool(letter_ids) or (not every and (source or code)):
        raise UsageError("name the letters, or give --all, which --source and --code narrow")
    if event and len(letter_ids) != 1:
        raise UsageError("--event takes the place of one letter's message")
    mended = arguments.json_object(event, "--event")
    ids = letter_ids or [it.id for it in remote.client.dead_letters(source=source, code=code)]
    outcomes: list[DeadLetter | Refused] = []
    with progress("Redriving", "letters") as report:
        for id in ids:
            try:
                letter = remote.client.redrive_dead_letter(
                    id, reason, event=mended, if_closed="defer" if defer else "refuse", force=force
                )
            except (Forbidden, Unauthenticated):
                raise
            except Refused as refusal:
                outcomes.append(refusal)
            else:
                outcomes.append(letter)
            report(len(outcomes), len(outcomes) / len(ids))
    if not ids:
        print("There is no such open letter.", file=sys.stderr)
    output.show_batch(remote, outcomes, lambda it: f"booked as {it.entry_id}", ids)


@dead_letters.command
def dismiss(letter_id: str, /, *, reason: str, remote: Remote = LOCAL) -> None:
    """Take a dead letter off the open list, and book nothing."""
    _show(remote, remote.client.dismiss_dead_letter(letter_id, reason))


def _show(remote: Remote, letter: DeadLetter) -> None:
    closed = f"{remote.time(letter.closed_at)} by {letter.closed_by}: {letter.reason}"
    fields = {
        "Letter": letter.id,
        "Status": letter.status,
        "Arrived": f"{remote.time(letter.created_at)} from {letter.principal}",
        "From": f"{letter.source}, {letter.position}",
        "Event": letter.event_id,
        "New id": letter.new_id,
        "Refused": f"{letter.code}: {letter.message}",
        "Message": letter.text,
        "Closed": letter.closed_at and closed,
        "Entry": letter.entry_id,
    }
    output.show_fields(remote, letter, fields)
