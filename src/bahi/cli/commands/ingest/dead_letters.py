"""The `bahi dead-letters` commands."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Defer, Force, MaxRows
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client.errors import Forbidden, Refused, Unauthenticated
from bahi.client.events import DeadLetter, LetterStatus

dead_letters = App(name="dead-letters", help="Mend or dismiss the events that were not booked.")


@dead_letters.command(name="list")
def list_letters(
    *,
    status: LetterStatus = "open",
    source: str | None = None,
    code: str | None = None,
    event_id: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List dead letters, oldest first."""
    found = remote.client.dead_letters(status, source=source, code=code, event_id=event_id)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Letter": lambda letter: letter.id,
            "Arrived": lambda letter: remote.time(letter.created_at),
            "From": lambda letter: f"{letter.source}, {letter.position}",
            "Event": lambda letter: letter.event_id,
            "Code": lambda letter: letter.code,
            "Detail": lambda letter: letter.message,
        },
    )


@dead_letters.command
def show(letter_id: str, /, *, remote: Remote = REMOTE) -> None:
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
    defer: Defer = False,
    force: Force = False,
    remote: Remote = REMOTE,
) -> None:
    """Try dead letters again, in order, by today's chart and balances. Each posts at most once.

    Parameters
    ----------
    every
        Redrive every open letter, or those of a --source or with a --code.
    event
        JSON to book in place of one letter's message.
    """
    if every == bool(letter_ids) or (not every and (source or code)):
        raise UsageError("name the letters, or give --all, which --source and --code narrow")
    if event and len(letter_ids) != 1:
        raise UsageError("--event takes the place of one letter's message")
    mended = arguments.json_object(event, "--event")
    ids = letter_ids or [
        letter.id for letter in remote.client.dead_letters(source=source, code=code)
    ]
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
    output.show_batch(remote, outcomes, lambda letter: f"booked as {letter.entry_id}", ids)


@dead_letters.command
def dismiss(letter_id: str, /, *, reason: str, remote: Remote = REMOTE) -> None:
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
