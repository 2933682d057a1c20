"""The `bahi feed` command."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Prefix, Types
from bahi.cli.remote import REMOTE, Remote
from bahi.client.feed import Event, FeedPage

feed = App(name="feed")


@feed.default
def run(
    *,
    type: Types = None,
    prefix: Prefix = None,
    start: Annotated[str | None, Parameter(name="--from")] = None,
    cursor_file: Path | None = None,
    follow: bool = False,
    remote: Remote = REMOTE,
) -> None:
    """Print what has happened in the ledger, oldest first.

    Parameters
    ----------
    start
        `now`, a date or a time. Default: the beginning.
    cursor_file
        Keep the place in this file, and go on from there the next time.
    follow
        Wait for more, until interrupted.
    """
    after = _saved_cursor(cursor_file) if cursor_file else None
    pages = remote.client.feed_pages(
        follow=follow, after=after, start=start, types=type or (), prefix=prefix
    )
    with suppress(KeyboardInterrupt):
        for page in _noting_outages(pages) if follow else pages:
            for event in page.data:
                if remote.json:
                    output.print_json(event)
                else:
                    print(_line(remote, event))
            sys.stdout.flush()
            if cursor_file:
                _save_cursor(cursor_file, page.next)


def _noting_outages(pages: Iterator[FeedPage]) -> Iterator[FeedPage]:
    known: list[str] = []
    for page in pages:
        if page.unavailable_shards and page.unavailable_shards != known:
            print(
                f"Waiting for these shards: {', '.join(page.unavailable_shards)}", file=sys.stderr
            )
        known = page.unavailable_shards
        yield page


def _line(remote: Remote, event: Event) -> str:
    if entry := event.entry:
        lines = entry.postings or entry.reserved or entry.released
        amounts = [f"{leg.account}={remote.money(leg.amount, leg.currency)}" for leg in lines]
        about = " ".join([entry.id, *amounts])
    elif event.account:
        about = f"{event.account.name} {event.account.status}"
    else:
        about = output.document(event.data)
    return output.printable(f"{remote.time(event.created_at)}  {event.type:<15}  {about}")


def _saved_cursor(path: Path) -> str | None:
    try:
        return path.read_text("ascii", errors="replace").strip() or None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _save_cursor(path: Path, cursor: str) -> None:
    draft = path.with_name(f"{path.name}.new")  # A kill must not leave half a cursor.
    try:
        draft.write_text(cursor + "\n")
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
