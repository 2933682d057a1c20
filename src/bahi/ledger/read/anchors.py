"""Anchors: stored totals that keep a past balance a short read, however busy its account.

They form a tree over the account's statement. Each anchor of level 0 spans about 128 postings, and
each of a higher level about 32 anchors of the level below, so both a read and a back-dated posting
touch a few rows at each level. `stretch_totals`, in the schema, reads them.
"""

from datetime import datetime

from bahi.domain.times import EARLIEST, LATEST
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection

SQL = queries.load(__file__)

POSTINGS_PER_ANCHOR = 128
_FAN_OUT = 32
_OVERGROWN = 3  # An anchor that back-dating has made this many times too big is cut again.

Place = tuple[datetime, int]


async def fold(connection: Connection, after: int, through: int) -> None:
    """Bring every anchor from the record `after` up to the record `through`."""
    span = {"after": after, "through": through}
    busy = await connection.fetch(
        *queries.bind(SQL["busy_accounts"], size=POSTINGS_PER_ANCHOR, **span)
    )
    if ids := [row["account_id"] for row in busy if row["has_late"]]:
        grown = await connection.fetch(*queries.bind(SQL["add_late"], ids=ids, **span))
        for anchor in sorted(grown, key=lambda anchor: anchor["level"]):
            if anchor["postings"] > _OVERGROWN * _size(anchor["level"]):
                await connection.execute(*queries.bind(SQL["remove"], **anchor))
                start = (anchor["after_at"], anchor["after_seq"])
                end = (anchor["until_at"], anchor["until_seq"])
                await _cut(connection, anchor["account_id"], anchor["level"], start, end, through)
    for row in busy:
        if row["is_due"]:
            await extend(connection, row["account_id"], through)


async def extend(connection: Connection, account_id: int, through: int) -> None:
    """Add anchors at the end of an account's statement, at each level that has enough below it."""
    level = 0
    while True:
        last = await connection.fetchrow(
            *queries.bind(SQL["last"], account_id=account_id, level=level)
        )
        start = (last["until_at"], last["until_seq"]) if last else (EARLIEST, 0)
        was_cut = await _cut(connection, account_id, level, start, None, through)
        if not last and not was_cut:
            return
        level += 1


async def _cut(
    connection: Connection,
    account_id: int,
    level: int,
    after: Place,
    until: Place | None,
    through: int,
) -> bool:
    until_at, until_seq = until or (LATEST, 0)
    statement = queries.bind(
        SQL["cut"],
        account_id=account_id,
        level=level,
        size=_size(level),
        after_at=after[0],
        after_seq=after[1],
        until_at=until_at,
        until_seq=until_seq,
        open_ended=until is None,
        through=through,
    )
    return bool(await connection.fetch(*statement))


def _size(level: int) -> int:
    size: int = POSTINGS_PER_ANCHOR * _FAN_OUT**level
    return size
