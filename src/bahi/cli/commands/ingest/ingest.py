"""The commands `bahi event` and `bahi ingest`."""

import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ingest.event_files import open_events, template_amounts
from bahi.cli.commands.ingest.sender import FULL_SPEED, Pace, Sender, in_batches
from bahi.cli.commands.ledger.movements import DEFAULT_WRITE, WriteOptions
from bahi.cli.options import DEFAULT_READING, Defer, EffectiveAt, FileOptions, errors_naming
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.cli.retries import FOR_EVER, with_retries
from bahi.client.events import MissingEvent
from bahi.features.kafka.properties import read_properties
from bahi.files.errors import RowError
from bahi.files.options import Columns, Reading
from bahi.files.table import Table
from bahi.files.text_files import TextFile

ingest = App(name="ingest", help="Book events from files or Kafka, and check that none is missing.")

_IDS_AT_ONCE = 5000
_MOST_UNREAD = 20


def event(
    type: str,
    /,
    *data: str,
    effective_at: EffectiveAt = None,
    defer: Defer = False,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Book one event through the template of its type. --key is the event's id.

    Parameters
    ----------
    data
        `PARAMETER=VALUE`, such as `seller=4471 amount=1249.50`.
    """
    texts = dict(arguments.pair(text, "PARAMETER=VALUE") for text in data)
    if len(texts) < len(data):
        raise UsageError("a parameter is given twice")
    templates = remote.client.chart().templates
    template = next((template for template in templates if template["name"] == type), {})
    amounts = {
        name: remote.amount(texts[name], currency)
        for name, currency in template_amounts(template, texts).items()
    }
    entry = remote.writer(write.dry_run).book_event(
        type,
        {**texts, **amounts},
        id=write.key,
        effective_at=effective_at,
        metadata=arguments.json_object(write.metadata, "--metadata"),
        if_closed="defer" if defer else "refuse",
    )
    output.show_entry(remote, entry)


@ingest.command
def file(
    path: Path,
    /,
    *,
    type: Annotated[str | None, Parameter(help="The type of rows that name none.")] = None,
    pace: Pace = FULL_SPEED,
    reading: FileOptions = DEFAULT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Book a file's events in order: JSON Lines, CSV or xlsx. Running it again posts nothing."""
    sender, count = Sender(remote.client, path.name, pace), 0
    with errors_naming(path):
        events = with_retries(lambda: open_events(remote, path, reading, type), FOR_EVER)
        with progress("Checking", "events") as report:  # A bad file must post nothing.
            for count, read in enumerate(events, start=1):
                report(count, read.progress)
        batches = in_batches(events, pace.batch_size, lambda read: read.message.text)
        with progress("Booking", "events") as report, ThreadPoolExecutor(1) as reader:
            coming = reader.submit(lambda: next(batches, []))
            while batch := coming.result():
                coming = reader.submit(lambda: next(batches, []))
                sender.send([read.message for read in batch])
                sent = sender.booked + sender.repeated + sender.unbooked
                report(sent, sent / count)
    _show_counts(remote, sender)
    if sender.unbooked:
        sys.exit(1)


@ingest.command
def kafka(
    *topics: str,
    kafka_config: Annotated[Path, Parameter(env_var="BAHI_KAFKA_CONFIG")],
    accept_gap: list[str] | None = None,
    pace: Pace = FULL_SPEED,
    remote: Remote = REMOTE,
) -> None:
    """Book the events of these topics, until it is stopped. Any number can share a group.

    Parameters
    ----------
    kafka_config
        A file of librdkafka's `NAME=VALUE` lines. Its `group.id` is `bahi` by default.
    accept_gap
        Go on past this gap, named as it was when ingest stopped at it. It may be repeated.
    """
    if not topics:
        raise UsageError("name at least one topic")
    try:
        properties = read_properties(kafka_config)
    except ValueError as error:
        raise UsageError(str(error)) from None
    from bahi.cli.commands.ingest.kafka_consumer import consume

    sender = Sender(remote.client, "kafka", pace)
    # Stopping anywhere is safe. This way it also leaves its group, so others take over at once.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        consume(properties, topics, accept_gap or (), remote.client, sender, pace.batch_size)
    _show_counts(remote, sender)


@ingest.command
def offsets(group: str = "bahi", /, *, remote: Remote = REMOTE) -> None:
    """Show how far a Kafka consumer group has read, as this key's principal told the ledger."""
    output.show_list(
        remote,
        remote.client.consumer_offsets(group),
        {
            "Topic": lambda saved: saved.topic,
            "Partition": lambda saved: saved.partition,
            "Next offset": lambda saved: saved.offset,
        },
    )


@ingest.command
def missing(
    path: Path, /, *, reading: FileOptions = DEFAULT_READING, remote: Remote = REMOTE
) -> None:
    """Name a producer's events that have no entry. Exits with 1 if there are any.

    Parameters
    ----------
    path
        A `.txt` file with an id on each line, or any table or JSON Lines with a column `id`.
    """
    found: list[MissingEvent] = []
    unread: list[RowError] = []
    count = 0
    with errors_naming(path), progress("Checking", "events") as report:
        ids = _ids(remote, path, reading, unread)
        for batch in in_batches(ids, _IDS_AT_ONCE, lambda id_and_progress: id_and_progress[0]):
            found += remote.client.missing_events([id for id, _ in batch])
            count += len(batch)
            report(count, batch[-1][1])
    for error in unread[:_MOST_UNREAD]:
        output.note(f"Not checked: {error}")
    if not count:  # A failed export leaves an empty file, which proves nothing.
        raise UsageError(f"{path} has no ids")
    if found or remote.json:
        output.show_list(
            remote,
            found,
            {
                "Event": lambda event: event.id,
                "Why": lambda event: event.code or "it never arrived",
                "Dead letter": lambda event: event.dead_letter,
            },
        )
    print(f"{len(found):,} of {count:,} events have no entry.", file=sys.stderr)
    if found or unread:
        sys.exit(1)


def _ids(
    remote: Remote, path: Path, reading: Reading, unread: list[RowError]
) -> Iterator[tuple[str, float]]:
    if path.suffix.lower() != ".txt" or reading.format:
        for row in Table(path, Columns(needed=["id"]), reading, remote.zone).rows():
            try:
                yield row.text("id"), row.progress
            except RowError as error:
                unread.append(error.with_traceback(None))
        return
    try:
        lines = TextFile(path, reading.encoding).lines()
        yield from ((line.strip(), done) for _, done, line in lines if line.strip())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _show_counts(remote: Remote, sender: Sender) -> None:
    if remote.json:
        counts = {"booked": sender.booked, "repeated": sender.repeated}
        output.print_json({**counts, "unbooked": sender.unbooked})
    else:
        print(sender.summary())
