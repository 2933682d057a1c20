"""Plain SQL on the test cluster, as any role."""

import asyncio
import secrets
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, quote, urlsplit

import asyncpg
from structlog.testing import capture_logs

from bahi.storage.postgres.schema import LEDGER_SCHEMA, migrate, shard_schema
from tests.support.audit import audit
from tests.support.servers import eventually

OWNER, SERVING, SUPERUSER = "bahi_owner", "bahi", "postgres"


class Session:
    def __init__(self, runner, connection):
        self._run = runner.run
        self._connection = connection

    def query(self, sql, *arguments):
        return self._run(self._connection.fetch(sql, *arguments))

    def execute(self, sql):
        return self._run(self._connection.execute(sql))

    def each_shard(self):
        """Turn to each shard of this database in turn."""
        for [name] in self.query("SELECT nspname FROM pg_namespace WHERE nspname ~ '^bahi_\\d'"):
            self.execute(f"SET search_path = {name}, bahi")
            yield name

    def on_each_shard(self, sql, *arguments):
        return [row for _ in self.each_shard() for row in self.query(sql, *arguments)]

    def tamper(self, sql):
        """Change tables that a server is using. This gives way before PostgreSQL would look for
        a deadlock, and tries again, so that neither it nor the server is chosen as the victim."""

        def done():
            with suppress(asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                self.execute(f"SET LOCAL lock_timeout = '200ms'; {sql}")
                return True

        eventually(done)

    def ask_and_never_read(self, sql):
        """As a process does that is frozen in the middle of a statement."""
        self._connection._transport.pause_reading()
        body = sql.encode() + b"\0"
        self._connection._transport.write(b"Q" + (len(body) + 4).to_bytes(4) + body)


@dataclass(frozen=True)
class Database:
    host: str  # An address, or the folder of a Unix socket.
    port: int
    name: str
    shards: int = 1

    @classmethod
    def at(cls, url, shards=1):
        parts = urlsplit(url.strip())
        query = {name: values[0] for name, values in parse_qs(parts.query).items()}
        host, port = query.get("host", parts.hostname), query.get("port", parts.port or 5432)
        return cls(host, int(port), parts.path[1:], shards)

    def with_roles(self):
        for role in (OWNER, SERVING):
            with suppress(asyncpg.DuplicateObjectError, asyncpg.UniqueViolationError):
                self.execute(f"CREATE ROLE {role} LOGIN")
        return self

    def sibling(self, options=f"OWNER {OWNER}", shards=None):
        """A new, empty database on the same cluster."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return replace(self, name=name, shards=shards or self.shards)

    def migrated(self):
        """Give this empty database a ledger's tables, and no ledger yet, to serve as a template."""

        async def make_tables():
            owner = await asyncpg.connect(self.url(OWNER))
            for name in [LEDGER_SCHEMA, *map(shard_schema, range(self.shards))]:
                await migrate(owner, name, SERVING)
            await owner.close()

        with capture_logs():
            asyncio.run(make_tables())
        return self

    def copy(self):
        """A backup, which can be served as it is. No server may be using this database."""
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        cluster = replace(self, name="postgres")
        cluster.query(sessions, self.name)
        return cluster.sibling(f"OWNER {OWNER} TEMPLATE {self.name}")

    def copy_while_served(self):
        """A backup. The servers are shut out meanwhile, since one session would stop the copy."""
        cluster = replace(self, name="postgres")
        cluster.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS false")
        try:
            return self.copy()
        finally:
            cluster.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS true")

    def replace_with(self, backup):
        """As a restore does, or a failover to a standby that lacks the last commits."""
        cluster = replace(self, name="postgres")
        cluster.execute(f"ALTER DATABASE {self.name} ALLOW_CONNECTIONS false")
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        for database in (self, backup):
            cluster.query(sessions, database.name)
        cluster.execute(f"ALTER DATABASE {self.name} RENAME TO {backup.name}_lost")
        cluster.execute(f"ALTER DATABASE {backup.name} RENAME TO {self.name}")

    def url(self, role=SUPERUSER):
        return f"postgresql://{role}@/{self.name}?host={quote(self.host)}&port={self.port}"

    @property
    def flags(self):
        urls = ["--database", self.url(SERVING), "--owner-database", self.url(OWNER)]
        return urls if self.shards == 1 else [*urls, "--shards", str(self.shards)]

    @contextmanager
    def session(self, role=SUPERUSER, schema="bahi_0"):
        settings = {
            "search_path": f"{schema}, bahi",
            "default_transaction_read_only": "off",
            "jit": "off",  # Compiling the audit takes far longer than running it.
        }
        with asyncio.Runner() as runner:
            connection = runner.run(
                asyncpg.connect(self.url(role), server_settings=settings, statement_cache_size=0)
            )
            try:
                yield Session(runner, connection)
            finally:
                connection.terminate()
                runner.run(asyncio.sleep(0))

    def query(self, sql, *arguments, role=SUPERUSER):
        with self.session(role) as session:
            return session.query(sql, *arguments)

    def value(self, sql, *arguments):
        return self.query(sql, *arguments)[0][0]

    def execute(self, sql, role=SUPERUSER):
        with self.session(role) as session:
            session.execute(sql)

    def on_each_shard(self, sql, *arguments):
        """The rows from every shard that is in this database."""
        with self.session() as session:
            return session.on_each_shard(sql, *arguments)

    def execute_on_each_shard(self, sql):
        with self.session() as session:
            for _ in session.each_shard():
                session.tamper(sql)

    def audit(self):
        audit(self)
