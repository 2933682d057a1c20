"""The commands `bahi recon add`, `watch`, `files` and `withdraw`."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation.inspection import STATEMENT_READING, StatementOptions
from bahi.cli.options import MaxRows
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client.errors import InvalidRequest, NotFound, OutcomeUnknown, TooLarge, Unavailable
from bahi.client.reconciliation import UploadedFile
from bahi.features.reconciliation.formats.statements import MAX_FILE_BYTES, StatementReading

_DONE, _FAILED = "done", "failed"
_QUIET_SECONDS = 2  # A file that has not changed for this long is taken to be whole.
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


def add(
    *files: Path,
    source: str | None = None,
    reading: StatementOptions = STATEMENT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Send statements and reports, and wait until they are matched. Each counts once.

    Exits with 4 if what a file would book waits for approval.

    Parameters
    ----------
    source
        Their source. Default: the one whose outside account and currency the file has.
    """
    if not files:
        raise UsageError("name a file")
    taken, causes = [], []
    for path in files:
        try:
            taken.append(_send_and_wait(remote, path, source, reading))
        except UsageError as error:
            causes.append(f"{path}: {error}")
    if remote.json:
        output.print_json(taken)
    elif taken:
        waiting = sum(standing.open_cases for standing in remote.client.standings())
        print(f"Open cases: {waiting:,}." + " See `bahi cases list`." * bool(waiting))
    for cause in causes:
        output.note(f"bahi: {cause}")
    if causes:
        sys.exit(1)
    if any(file.proposals for file in taken):
        sys.exit(4)


def watch(folder: Path, /, *, once: bool = False, remote: Remote = REMOTE) -> None:
    """Send each file that is put in a folder, and then move it to done/ or failed/ there.

    A file in a subfolder is of the source that the subfolder is named for.

    Parameters
    ----------
    once
        Take what is there, and stop.
    """
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    seen: dict[Path, tuple[int, int]] = {}
    while True:
        before, seen = seen, dict(_waiting_files(folder))
        try:
            for path in seen:
                if once or before.get(path) == seen[path]:
                    _send_and_move(remote, folder, path)
        except (Unavailable, OutcomeUnknown) as error:
            if once:
                raise
            output.note(f"Waiting for the ledger: {error.detail}")
        if once:
            return
        time.sleep(_QUIET_SECONDS)


def files(file_id: str | None = None, /, *, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List the files that were sent, newest first, or show one."""
    if file_id:
        _show(remote, remote.client.file(file_id))
        return
    output.show_list(
        remote,
        output.first(remote.client.files(), limit),
        {
            "File": lambda file: file.id,
            "Name": lambda file: file.name,
            "Arrived": lambda file: remote.time(file.created_at),
            "Format": lambda file: file.format,
            "Source": lambda file: ", ".join(
                dict.fromkeys(statement.source for statement in file.statements)
            ),
            "Lines": lambda file: sum(statement.lines for statement in file.statements),
            "Status": lambda file: f"{file.status}: {file.error}" if file.error else file.status,
        },
    )


def withdraw(file_id: str, /, *, reason: str, remote: Remote = REMOTE) -> None:
    """Take back a wrong file, with its lines and their matches. No entry changes."""
    _show(remote, remote.client.withdraw_file(file_id, reason))


def _send_and_wait(
    remote: Remote, path: Path, source: str | None, reading: StatementReading
) -> UploadedFile:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise UsageError(f"the file is over {MAX_FILE_BYTES // 2**30} GiB: split it")
        with progress("Sending", "bytes") as report:
            sent = remote.client.add_file(
                path, source, reading.told(), lambda sent: report(sent, sent / max(size, sent))
            )
    except OSError as error:
        raise UsageError(f"cannot read the file: {error.strerror}") from None
    except (InvalidRequest, NotFound, TooLarge) as refusal:
        raise UsageError(refusal.detail) from None
    with progress("Reading and matching", "% read") as report:
        file = remote.client.wait_for_file(
            sent.id, lambda current: report(current.percent, current.percent / 125)
        )
    if file.error:
        raise UsageError(file.error)
    if sent.is_repeat and not remote.json:
        print(output.printable(f"{path.name} has come before, as {file.id}.\n"))
    elif not remote.json:
        _show(remote, file)
        print(flush=True)
    return file


def _waiting_files(folder: Path) -> Iterator[tuple[Path, tuple[int, int]]]:
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        parts = path.relative_to(folder).parts
        is_hidden = (
            any(part.startswith((".", "~$")) for part in parts) or path.suffix in _UNFINISHED
        )
        if parts[0] not in (_DONE, _FAILED) and not is_hidden and path.is_file():
            with suppress(FileNotFoundError):
                stat = path.stat()
                yield path, (stat.st_size, stat.st_mtime_ns)


def _send_and_move(remote: Remote, folder: Path, path: Path) -> None:
    """Send a file and only then move it, so that after a crash it is sent again and counts once."""
    source = None if path.parent == folder else path.parent.name
    try:
        file = _send_and_wait(remote, path, source, STATEMENT_READING)
    except UsageError as error:
        output.note(f"bahi: {path}: {error}")
        moved = _move(folder, path, _FAILED)
        moved.with_name(f"{moved.name}.cause.txt").write_text(f"{error}\n", "utf-8")
    else:
        if remote.json:
            output.print_json(file)
        _move(folder, path, _DONE)


def _move(folder: Path, path: Path, subfolder: str) -> Path:
    """Move a file to a subfolder, under a free name: banks give each day's file the same one."""
    first = folder / subfolder / path.relative_to(folder)
    numbered = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    target = next(
        candidate for candidate in itertools.chain([first], numbered) if not candidate.exists()
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        return path.rename(target)
    except OSError as error:
        raise UsageError(f"cannot move {path} to {target.parent}: {error.strerror}") from None


def _show(remote: Remote, file: UploadedFile) -> None:
    if remote.json:
        output.print_json(file)
        return
    ending = f": {file.error}" if file.error else ""
    print(
        output.printable(
            f"{file.id}, {file.name}: {file.format or 'unread'}, {file.status}{ending}"
        )
    )
    if file.statements:
        output.show_list(
            remote,
            file.statements,
            {
                "Source": lambda statement: statement.source,
                "From": lambda statement: statement.first_day,
                "To": lambda statement: statement.last_day,
                "Opening": lambda statement: remote.money(statement.opening, statement.currency),
                "Net": lambda statement: remote.money(statement.net, statement.currency),
                "Closing": lambda statement: remote.money(statement.closing, statement.currency),
                "Lines": lambda statement: output.count(statement.lines),
                "New": lambda statement: output.count(statement.new_lines),
            },
        )
    if file.states:
        states = (f"{count:,} {state.replace('_', ' ')}" for state, count in file.states.items())
        print(f"Its new lines: {', '.join(states)}.")
    if file.proposals:
        print(f"What it would book waits for approval: {', '.join(file.proposals)}.")
    if file.skipped:
        print(f"Statements left out, since no source has their account: {file.skipped}.")
