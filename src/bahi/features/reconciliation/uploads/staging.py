"""Reads a file in a process of its own, so that it takes no time or memory from the writer.

The process gets a `Job` on its input. It writes the lines to its output, as CSV for COPY, and its
progress and then its `Outcome` to its standard error, a line each.
"""

import asyncio
import csv
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from bahi.domain.money import Currency
from bahi.features.reconciliation.formats.statements import Format, Statement, StatementReading
from bahi.files.errors import FileError

_CHUNK_BYTES = 2**18
_MAX_OUTCOME_BYTES = 2**26
_LINES_BETWEEN_REPORTS = 5000


class Job(Struct, frozen=True):
    """The file that the process is to read, and how."""

    path: str
    reading: StatementReading
    zone: str
    currency: Currency | None


class Outcome(Struct, frozen=True):
    """The format and the statements that the process found, or why it could not read the file."""

    format: Format | None = None
    statements: list[Statement] = []
    error: str | None = None


@asynccontextmanager
async def reading(
    job: Job, progress: Callable[[int], None]
) -> AsyncIterator[tuple[AsyncIterator[bytes], asyncio.Task[Outcome]]]:
    """Start the process, and give its stream of CSV with the task that awaits its outcome."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        limit=_MAX_OUTCOME_BYTES,
    )
    assert process.stdin
    assert process.stdout
    assert process.stderr
    outcome = asyncio.create_task(_outcome(process.stderr, progress))
    try:
        process.stdin.write(msgspec.json.encode(job))
        process.stdin.close()
        yield _chunks(process.stdout), outcome
    finally:
        outcome.cancel()
        with suppress(ProcessLookupError):
            process.kill()


async def _chunks(output: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await output.read(_CHUNK_BYTES):
        yield chunk


async def _outcome(reports: asyncio.StreamReader, progress: Callable[[int], None]) -> Outcome:
    last = b""
    async for last in reports:
        if last.startswith(b"{"):
            return msgspec.json.decode(last, type=Outcome)
        if last.strip().isdigit():
            progress(int(last))
    raise RuntimeError(f"the reader of a statement stopped: {last[:200]!r}")


def _stage(job: Job) -> Outcome:
    from bahi.features.reconciliation.formats.reader import StatementFile

    file = StatementFile(Path(job.path), job.reading, ZoneInfo(job.zone), job.currency)
    with open(1, "w", _CHUNK_BYTES, "utf-8", newline="") as output:
        write = csv.writer(output).writerow
        for count, line in enumerate(file.lines(), 1):
            figures = (line.statement, line.place, line.day, line.amount, line.fee, line.tax)
            names = (line.kind, line.id, "\x1f".join(line.references), line.text)
            write((*figures, *names, line.batch, line.batch_reference, line.batch_day))
            if count % _LINES_BETWEEN_REPORTS == 0:
                print(int(100 * file.progress), file=sys.stderr, flush=True)
    return Outcome(file.format, file.statements)


def _main() -> None:
    try:
        outcome = _stage(msgspec.json.decode(sys.stdin.buffer.read(), type=Job))
    except FileError as error:
        outcome = Outcome(error=str(error).replace("\0", "").encode(errors="replace").decode())
    sys.stderr.buffer.write(msgspec.json.encode(outcome) + b"\n")


if __name__ == "__main__":
    _main()
