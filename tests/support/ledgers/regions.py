"""A ledger whose shards each have a database, and are named for regions."""

import json
from contextlib import contextmanager

from bahi.domain.sharding.placement import key_homes
from tests.support.audit import audit
from tests.support.bookkeeper import unique
from tests.support.databases import OWNER, SERVING

NAMES = ["north", "south", "west"]

STALLED = """
SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'
"""
END_STALLED = f"SELECT pg_terminate_backend(pid, 5000) FROM ({STALLED}) AS stalled"


def write_shard_file(path, shards):
    tables = [
        "[[shards]]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in shard.items())
        for shard in shards
    ]
    path.write_text("\n".join(tables))
    return ["--shard-file", str(path)]


def site(name, database, **more):
    urls = {"database": database.url(SERVING), "owner_database": database.url(OWNER)}
    return {"name": name, **urls, **more}


def key_at(region):
    """A new idempotency key whose home is there."""
    while True:
        key = unique()
        if key_homes(key, range(len(NAMES)), []) == [NAMES.index(region)]:
            return key


class Regions:
    def __init__(self, cluster, folder):
        self._cluster = cluster
        self.databases = {name: cluster.sibling() for name in NAMES}
        sites = [site(name, database) for name, database in self.databases.items()]
        self.flags = write_shard_file(folder / "shards.toml", sites)

    def session(self, region):
        return self.databases[region].session(schema=f"bahi_{NAMES.index(region)}")

    def query(self, region, sql):
        with self.session(region) as session:
            return session.query(sql)

    @contextmanager
    def down(self, region):
        name = self.databases[region].name
        self._cluster.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        try:
            while self._cluster.query(ending, name):
                pass
            yield
        finally:
            self._cluster.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    @contextmanager
    def changed(self, region, change, undoing):
        with self.session(region) as session:
            session.tamper(change)
            try:
                yield session
            finally:
                session.tamper(undoing)

    def refusing_parts(self, region):
        """It works, but for booking its parts of other shards' entries."""
        return self.changed(
            region,
            "ALTER TABLE arrivals ADD CONSTRAINT closed CHECK (false) NOT VALID",
            "ALTER TABLE arrivals DROP CONSTRAINT closed",
        )

    def stalling_entries(self, region):
        """A commit of an entry waits there, until the block ends."""
        stall = """
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
            BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END $$;
            CREATE TRIGGER stall AFTER INSERT ON entries FOR EACH ROW EXECUTE FUNCTION stall();
            SELECT pg_advisory_lock(7)
        """
        return self.changed(
            region, stall, "SELECT pg_advisory_unlock(7); DROP FUNCTION stall CASCADE"
        )

    def audit(self):
        audit(*self.databases.values())
