"""Loads a file that has arrived: all of it in one transaction, or none of it."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from bahi.domain.errors import Fault, quoted
from bahi.features.reconciliation import store
from bahi.features.reconciliation.formats.statements import Format, Statement, StatementReading
from bahi.features.reconciliation.formats.tallies import bare_account
from bahi.features.reconciliation.sources import Source, Sources, get_sources
from bahi.features.reconciliation.uploads import staging
from bahi.features.reconciliation.uploads.uploads import SQL as FILES
from bahi.files.errors import FileError
from bahi.ledger import Books
from bahi.ledger.read import chart
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

_CLAIM = timedelta(seconds=5)
_RENEW_SECONDS = 0.5
_MAX_ATTEMPTS = 5
_OF_BANKS = ("camt053", "bai2", "mt940")


@dataclass
class _Claim:
    id: int
    percent: int = 0

    def note(self, percent: int) -> None:
        self.percent = percent


async def load_files(books: Books) -> None:
    """Load the waiting files in the order of their arrival, and discard abandoned uploads."""
    for id, status, is_free in await books.common.fetch(FILES["unfinished"]):
        if is_free and status == "arriving":
            await store.write(books, FILES["discard"], id=None)
        elif is_free and status == "reading":
            for file in await store.write(books, FILES["claim"], id=id, term=_CLAIM):
                await _load_or_fail(books, file)


async def _load_or_fail(books: Books, file: Row) -> None:
    try:
        if file["attempts"] > _MAX_ATTEMPTS:
            raise FileError(f"reading it was cut short {_MAX_ATTEMPTS} times: see the server's log")
        with _claimed(books, file["id"]) as claim, tempfile.TemporaryDirectory() as folder:
            await _copy_out(books, file["id"], path := Path(folder) / "statement")
            await _load(books, file, path, claim)
    except FileError as error:
        ending = {"status": "failed", "error": str(error), "format": None, "skipped": 0}
        await store.write(books, FILES["finish_reading"], id=file["id"], **ending)


@contextmanager
def _claimed(books: Books, id: int) -> Iterator[_Claim]:
    async def renew() -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            statement = queries.bind(FILES["keep_claim"], id=id, term=_CLAIM, percent=claim.percent)
            with suppress(Fault):
                await books.common.fetch(*statement)

    claim = _Claim(id)
    renewing = asyncio.create_task(renew())
    try:
        yield claim
    finally:
        renewing.cancel()


async def _copy_out(books: Books, id: int, path: Path) -> None:
    with path.open("wb") as copy:
        for number in count():
            if not (rows := await books.bulk.query(FILES["chunk"], id=id, number=number)):
                return
            copy.write(rows[0]["content"])


async def _load(books: Books, file: Row, path: Path, claim: _Claim) -> None:
    sources = await get_sources(books)
    reading, currency = msgspec.json.decode(file["reading"], type=StatementReading), None
    if name := file["source"]:
        if name not in sources:
            raise FileError(f"the source {name} has been removed")
        sources = {name: sources[name]}
        reading = replace(sources[name].settings.reading, **reading.told())
        currency = await chart.get_currency(books, sources[name].settings.currency)

    job = staging.Job(str(path), reading, books.zone.key, currency)
    async with store.transaction(books) as connection:
        await connection.execute(f"{SQL['prepare']}; {SQL['prepare_batches']}")
        async with staging.reading(job, claim.note) as (lines, ending):
            await connection.copy_to_table("staged", source=lines, format="csv")
            outcome = await ending
        if not outcome.format:
            raise FileError(outcome.error)
        claim.note(100)
        homes = _sources_of(outcome.statements, outcome.format, sources)
        if len(homes) > 1:
            await connection.execute(SQL["index"])
        await connection.execute(f"{store.SQL['lock']}; {SQL['analyse']}")
        read = {"format": outcome.format, "skipped": homes.count(None), "error": None}
        if await store.fetch(
            connection, FILES["finish_reading"], id=file["id"], status="matching", **read
        ):
            for number, source in enumerate(homes):
                if source:
                    await _add(connection, file["id"], source, number, outcome.statements[number])
            await store.fetch(connection, SQL["note_amendments"], file=file["id"])
            await connection.execute(f"{SQL['total_payouts']}; {store.SQL['look_again']}")


def _sources_of(
    statements: Sequence[Statement], format: Format, sources: Sources
) -> list[Source | None]:
    fitting = [
        source
        for source in sources.values()
        if format == "table" or source.is_bank == (format in _OF_BANKS)
    ]
    homes = [_source_of(statement, fitting) for statement in statements]
    if statements and not any(homes):
        first = statements[0]
        whose = f" of {quoted(first.account)}" if first.account else ""
        kind = "source" if format == "table" else "bank" if format in _OF_BANKS else "provider"
        raise FileError(
            f"its statement{whose} in {first.currency} fits no {kind} among "
            f"{', '.join(sources)[:200]}: check their currency and outside account"
        )
    accounts: dict[str, str | None] = {}
    for statement, source in zip(statements, homes, strict=True):
        other = accounts.setdefault(source.name, statement.account) if source else None
        if source and bare_account(other) != bare_account(statement.account):
            raise FileError(
                f"it has statements of {quoted(other)} and {quoted(statement.account)}: "
                f"give the source {source.name} its outside account"
            )
    return homes


def _source_of(statement: Statement, sources: Sequence[Source]) -> Source | None:
    fitting = [source for source in sources if source.settings.currency == statement.currency]
    if account := bare_account(statement.account):
        outside = {source.name: bare_account(source.settings.outside_account) for source in fitting}
        own = [source for source in fitting if outside[source.name] == account]
        fitting = own or [source for source in fitting if not outside[source.name]]
    if len(fitting) > 1:
        raise FileError(f"it could be of {fitting[0].name} or {fitting[1].name}: name its --source")
    return fitting[0] if fitting else None


async def _add(
    connection: Connection, file: int, source: Source, number: int, statement: Statement
) -> None:
    where = {"file": file, "source": source.id, "number": number}
    [added] = await store.fetch(connection, SQL["add_statement"], **where, **asdict(statement))
    if added["is_repeat"]:
        return
    await store.fetch(
        connection,
        SQL["add_lines"],
        statement=added["id"],
        is_next_page=added["is_next_page"],
        is_bank=source.is_bank,
        fees_at_capture=source.settings.fees == "at_capture",
        **where,
    )
    if not source.is_bank:
        await store.fetch(connection, SQL["name_batches"], **where)
