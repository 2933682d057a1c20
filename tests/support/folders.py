"""Data folders of servers that share a ledger, and so must share its vault and signing keys."""

import asyncio
import tomllib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import asyncpg

_SERVED = []  # Every data folder that a server of this test run has been given.


def share_vault_and_keys(source, data):
    """Link them, so that a command finds the vault with `--data` alone, and sees a rotated key."""
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in ("keys", "vault"):
        if not (data / part).exists():
            (source / part).mkdir(parents=True, exist_ok=True)
            (data / part).symlink_to(source / part)


def join_ledger(data, flags):
    """Do for a new folder what an operator does, if its database already has a server's books."""
    if not _ledger_of(data) and (ledger := _ledger_in(_first_database(flags))):
        source = next((other for other in _SERVED if _ledger_of(other) == ledger), None)
        if source:
            share_vault_and_keys(source, data)
    _SERVED.append(data)


def _ledger_of(data):
    with suppress(OSError):
        return (data / "ledger.id").read_text().strip()


def _first_database(flags):
    given = dict(pairwise(flags))
    first = {}
    if "--shard-file" in given:
        first = tomllib.loads(Path(given["--shard-file"]).read_text())["shards"][0]
    urls = [first.get("owner_database"), first.get("database")]
    return next(filter(None, [*urls, given.get("--owner-database"), given.get("--database")]), None)


def _ledger_in(url):
    async def ask():
        connection = await asyncpg.connect(url)
        try:
            found = await connection.fetchval("SELECT id FROM bahi.ledger")
            return found and found.hex
        finally:
            await connection.close()

    with suppress(OSError, asyncpg.PostgresError):
        return url and asyncio.run(asyncio.wait_for(ask(), 30))
