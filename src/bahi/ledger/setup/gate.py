"""What each new connection must pass before it is used."""

from functools import partial

import structlog

from bahi.domain.errors import Code, Fault
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, ConnectionCheck

SQL = queries.load(__file__, "databases")


log = structlog.get_logger()


class Gate:
    """It keeps work off another ledger's database, and off a shard that is not checked yet."""

    def __init__(self) -> None:
        self.unchecked: set[str] = set()  # The shards that were down when this server started.

    def check_for(self, shard: str, ledger: bytes) -> ConnectionCheck:
        """Return the check of a new connection to a shard, or to its replica."""

        async def check(connection: Connection) -> None:
            if shard in self.unchecked:
                detail = f"this server has not yet taken in shard {shard}; nothing happened"
                raise Fault(Code.UNAVAILABLE, detail)
            await _check_owner(f"a database of shard {shard}", SQL["head"], ledger, connection)

        return check

    def check_for_ledger(self, ledger: bytes) -> ConnectionCheck:
        """Return the check of a new connection to the ledger's own schema."""
        return partial(_check_owner, "the database", SQL["ledger"], ledger)


async def _check_owner(label: str, sql: str, ledger: bytes, connection: Connection) -> None:
    """Refuse another ledger's database, to which a URL can come to lead while a server runs."""
    owner = await connection.fetchval(sql)
    if owner is None:  # It is still being restored or replicated.
        raise Fault(Code.UNAVAILABLE, f"{label} holds no ledger yet; nothing happened")
    if owner.bytes != ledger:
        log.error("wrong_database", of=label, holds=owner.hex, expected=ledger.hex())
        detail = f"{label} holds another ledger, so correct its URL; nothing happened"
        raise Fault(Code.UNAVAILABLE, detail)
