"""Keeps the balances that a close has checked so far, so that it can go on after a crash.

They are signed without another look, so they are kept beside the signing key, in the data folder,
and not in the database. Every call blocks.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import IO

import msgspec
import structlog
from msgspec import Struct

from bahi.domain.errors import Code, Fault
from bahi.features.audit.closes import close_files
from bahi.features.audit.closes.close_files import Balance, ClosingTotal, JournalEnd, Tally
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

FOLDER = "closing"
_ABANDONED_SECONDS = 7 * 24 * 3600

log = structlog.get_logger()


class Drafted(Struct, frozen=True):
    """How far a draft has come."""

    journals: list[JournalEnd]
    passed: str = ""  # The last account that it has.
    totals: list[ClosingTotal] = []

    @property
    def accounts(self) -> int:
        """The number of balances that it has."""
        return sum(total.accounts for total in self.totals)


@dataclass(frozen=True)
class Draft:
    """The draft of one close. Its accounts come in by name, and go out by currency and name."""

    data: Path
    close_id: str

    @property
    def folder(self) -> Path:
        """Where drafts are kept."""
        return self.data / FOLDER

    def state(self) -> Drafted | None:
        """Return how far an earlier attempt came, if there was one."""
        with self._transaction() as database:
            row = database.execute(SQL["state"]).fetchone()
        return msgspec.json.decode(row[0], type=Drafted) if row else None

    def begin(self, journals: list[JournalEnd]) -> Drafted:
        """Start afresh, and remove the drafts and bookmarks that nobody came back to."""
        state = Drafted(journals)
        with self._transaction() as database:
            database.execute(SQL["clear"])
            database.execute(SQL["begin"], {"new": msgspec.json.encode(state)})
        for file in [*self.folder.glob("*.sqlite*"), *self.folder.glob("*.seals")]:
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    file.unlink()
        return state

    def add(self, before: Drafted, balances: list[Balance]) -> Drafted:
        """Add the next balances, which are in the order of their names."""
        tally, currency = Tally(before.totals), attrgetter("currency")
        tally.add(balances)
        after = Drafted(before.journals, balances[-1].account, tally.totals)
        with self._transaction() as database:
            _advance(database, before, after)
            for code, same in groupby(sorted(balances, key=currency), currency):
                lines = list(same)
                piece = (code, lines[0].account, close_files.encode_balances(lines))
                database.execute(SQL["add"], piece)
        return after

    def write(self, state: Drafted, file: IO[bytes]) -> None:
        """Write all the balances, as the file that is signed."""
        with self._transaction() as database:
            _advance(database, state, state)
            file.writelines(lines for [lines] in database.execute(SQL["lines"]))

    def remove(self) -> None:
        """Remove the draft, if there is one."""
        with suppress(OSError):
            self._path.unlink()

    @property
    def _path(self) -> Path:
        return self.folder / f"{self.close_id}.sqlite"

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript(SQL["tables"])
                yield database
        except (OSError, sqlite3.Error) as error:
            log.warning("draft_error", path=str(self._path), cause=str(error))
            detail = "the data folder cannot hold the close's balances: see the server's log"
            raise Fault(Code.UNAVAILABLE, detail) from None


def _advance(database: sqlite3.Connection, old: Drafted, new: Drafted) -> None:
    states = {"old": msgspec.json.encode(old), "new": msgspec.json.encode(new)}
    if not database.execute(SQL["advance"], states).rowcount:
        raise Fault(Code.UNAVAILABLE, "another process is signing the same close")
