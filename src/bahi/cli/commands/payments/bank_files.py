"""Reads the file that a bank was sent, and compares it with a run's preview, in flat memory."""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec import Struct

from bahi.cli.arguments import UsageError
from bahi.cli.options import errors_naming
from bahi.cli.remote import Remote
from bahi.client.payouts import PreviewedPayout, SentPayout
from bahi.files.options import Columns, Reading
from bahi.files.table import Table

_COLUMNS = Columns(needed=["account", "amount"], optional=["payout"], amounts=["amount"])


class Difference(Struct, frozen=True):
    """A seller whom a run would not pay what the bank was sent."""

    account: str
    sent: int | None
    would_pay: int | None


def read_sent(remote: Remote, path: Path, code: str) -> Iterator[SentPayout]:
    """Yield a file's payouts by account, once all of it has been read and found sound."""
    currency = remote.currency(code)
    with closing(sqlite3.connect("")) as scratch:  # On disk, and removed when it is closed.
        scratch.execute("CREATE TABLE sent (account text PRIMARY KEY, amount text, id text)")
        with errors_naming(path):
            lines = (
                (
                    row.text("account").removeprefix("'"),  # It stops a spreadsheet's formula.
                    str(row.amount("amount", currency)),
                    row.text("payout") if "payout" in row else None,
                )
                for row in Table(path, _COLUMNS, Reading(decimal="point"), remote.zone).rows()
            )
            try:
                scratch.executemany("INSERT INTO sent VALUES (?, ?, ?)", lines)
            except sqlite3.IntegrityError:
                problem = "pays an account more than once, so it is not one run's file"
                raise UsageError(f"{path} {problem}") from None
        if not scratch.total_changes:
            raise UsageError(f"{path} has no payouts")
        for account, amount, id in scratch.execute("SELECT * FROM sent ORDER BY account"):
            yield SentPayout(account, int(amount), id)


def differences(due: Iterable[PreviewedPayout], sent: Iterable[SentPayout]) -> Iterator[Difference]:
    """Yield each seller whose amounts differ. Both lists must be in the order of their accounts."""
    account = attrgetter("account")
    both: Iterable[PreviewedPayout | SentPayout] = heapq.merge(due, sent, key=account)
    for name, payouts in groupby(both, account):
        by_kind = {type(payout): payout for payout in payouts}
        ours, theirs = by_kind.get(PreviewedPayout), by_kind.get(SentPayout)
        if ours and theirs and theirs.id and theirs.id != ours.id:
            raise UsageError(f"{theirs.id} is of another run: use that run's --key")
        found = Difference(name, theirs.amount if theirs else None, ours.amount if ours else None)
        if found.sent != found.would_pay:
            yield found
