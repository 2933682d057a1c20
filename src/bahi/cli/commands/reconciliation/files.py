"""bahi recon add, watch, files and withdraw"""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation.inspection import AS_SENT, StatementOptions
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.client.errors import InvalidRequest, NotFound, OutcomeUnknown, TooLarge, Unavailable
from bahi.client.reconciliation import UploadedFile
from bahi.features.reconciliation.formats.statements import MAX_FILE_BYTES, StatementReading

_DONE, _FAILED = "done", "failed"
_QUIET_SECONDS = 2  # A file that has not changed for this long is taken to be whole.
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload", ".filepart")


def add(
    *files: Path,
    source: str | None = None,
    reading: StatementOptions = AS_SENT,
    remote: Remote = LOCAL,
) -> None:
    """Send statements and reports, and wait until they are matched. Each counts once.

    Exits with 4 if what a file would book waits for approval.

    Parameters
    ----------
    source
        Default: the one whose outside account and currency the file has.
    """
    if not files:
        raise UsageError("name a file")
    taken, causes = [], []
    for path in files:
        try:
            taken.append(_take(remote, path, source, reading))
        except UsageError as error:
            causes.append(f"{path}: {error}")
    if remote.json:
        output.print_json(taken)
    elif taken:
        waiting = sum(it.open_cases for it in remote.client.standings())
        print(f"Open cases: {waiting:,}." + " See `bahi cases list`." * bool(waiting))
    for cause in causes:
        output.note(f"bahi: {cause}")
    if causes:
        sys.exit(1)
    if any(file.proposals for file in taken):
        sys.exit(4)


def watch(folder: Path, /, *, once: bool = False, remote: Remote = LOCAL) -> None:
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
        before, seen = seen, dict(_dropped(folder))
        try:
            for path in seen:
                if once or before.get(path) == seen[path]:
                    _take_and_move(remote, folder, path)
        except (Unavailable, OutcomeUnknown) as error:
            if once:
                raise
            output.note(f"Waiting for the ledger: {error.detail}")
        if once:
            return
        time.sleep(_QUIET_SECONDS)


def files(file_id: str | None = None, /, *, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List the files that were sent, newest first, or show one."""
    if file_id:
        _show(remote, remote.client.file(file_id))
        return
    output.show_list(
        remote,
        output.first(remote.client.files(), limit),
        {
            "File": lambda it: it.id,
            "Name": lambda it: it.name,
            "Arrived": lambda it: remote.time(it.created_at),
            "Format": lambda it: it.format,
            "Source": lambda it: ", ".join(dict.fromkeys(each.source for each in it.statements)),
            "Lines": lambda it: sum(each.lines for each in it.statements),
            "Status": lambda it: f"{it.status}: {it.error}" if it.error else it.status,
        },
    )


def withdraw(file_id: str, /, *, reason: str, remote: Remote = LOCAL) -> None:
    """Take back a wrong file, with its lines and their matches. No entry changes."""
    _show(remote, remote.client.withdraw_file(file_id, reason))


def _take(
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
        file = remote.client.wait_for_file(sent.id, lambda it: report(it.percent, it.percent / 125))
    if file.error:
        raise UsageError(file.error)
    if sent.is_repeat and not remote.json:
        print(output.printable(f"{path.name} has come before, as {file.id}.\n"))
    elif not remote.json:
        _show(remote, file)
        print(flush=True)
    return file


def _dropped(folder: Path) -> Iterator[tuple[Path, tuple[int, int]]]:
    for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
        parts = path.relative_to(folder).parts
        is_hidden = any(it.startswith((".", "~$")) for it in parts) or path.suffix in _UNFINISHED
        if parts[0] not in (_DONE, _FAILED) and not is_hidden and path.is_file():
            with suppress(FileNotFoundError):
                stat = path.stat()
                yield path, (stat.st_size, stat.st_mtime_ns)


def _take_and_move(remote: Remote, folder: Path, path: Path) -> None:
    """Moved last, so after a crash it is sent again, and counts once."""
    try:
        file = _take(remote, path, None if path.parent == folder else path.parent.name, AS_SENT)
    except UsageError as error:
        output.note(f"bahi: {path}: {error}")
        moved = _move(folder, path, _FAILED)
        moved.with_name(f"{moved.name}.cause.txt").write_text(f"{error}\n", "utf-8")
    else:
        if remote.json:
            output.print_json(file)
        _move(folder, path, _DONE)


def _move(folder: Path, path: Path, shelf: str) -> Path:
    """Banks give each day's file the same name, and none may take another's place."""
    first = folder / shelf / path.relative_to(folder)
    numbered = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    target = next(it for it in itertools.chain([first], numbered) if not it.exists())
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
                "Source": lambda it: it.source,
                "From": lambda it: it.first_day,
                "To": lambda it: it.last_day,
                "Opening": lambda it: remote.money(it.opening, it.currency),
                "Net": lambda it: remote.money(it.net, it.currency),
                "Closing": lambda it: remote.money(it.closing, it.currency),
                "Lines": lambda it: f"{it.lines:,}",
                "New": lambda it: f"{it.new_lines:,}",
            },
        )
    if file.states:
        states = (f"{count:,} {state.replace('_', ' ')}" for state, count in file.states.items())
        print(f"Its new lines: {', '.join(states)}.")
    if file.proposals:
        print(f"What it would book waits for approval: {', '.join(file.proposals)}.")
    if file.skipped:
        print(f"Statements left out, since no source has their account: {file.skipped}.")
