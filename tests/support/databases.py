"""Plain SQL on the test cluster, as any role."""

import asyncio
import secrets
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, urlsplit

import asyncpg

OWNER, SERVING, SUPERUSER = "bahi_owner", "bahi", "postgres"


class Session:
    def __init__(self, runner, connection):
        self._run = runner.run
        self._connection = connection

    def query(self, sql, *arguments):
        return self._run(self._connection.fetch(sql, *arguments))

    def execute(self, sql):
        return self._run(self._connection.execute(sql))

    def ask_and_never_read(self, sql):
        """As a process does that is frozen in the middle of a statement."""
        self._connection._transport.pause_reading()
        body = sql.encode() + b"\0"
        self._connection._transport.write(b"Q" + (len(body) + 4).to_bytes(4) + body)


class Database:
    def __init__(self, socket_folder, name):
        self.socket_folder = socket_folder
        self.name = name

    @classmethod
    def at(cls, url):
        parts = urlsplit(url.strip())
        return cls(parse_qs(parts.query)["host"][0], parts.path[1:])

    def sibling(self, options=f"OWNER {OWNER}"):
        """A new, empty database on the same cluster."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return Database(self.socket_folder, name)

    def url(self, role=SUPERUSER):
        return f"postgresql://{role}@/{self.name}?host={quote(self.socket_folder)}&port=5432"

    @property
    def flags(self):
        return ["--database", self.url(SERVING), "--owner-database", self.url(OWNER)]

    @contextmanager
    def session(self, role=SUPERUSER):
        settings = {"search_path": "bahi_0, bahi", "default_transaction_read_only": "off"}
        with asyncio.Runner() as runner:
            connection = runner.run(asyncpg.connect(self.url(role), server_settings=settings))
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

    def audit(self):
        """Recompute the books from raw rows. It shares no code with the ledger."""
        findings = [tuple(row) for row in self.query(_AUDIT)]
        assert findings == []


_AUDIT = """
WITH posted AS (
    SELECT account_id AS id,
        sum(greatest(amount, 0)) AS debits, sum(greatest(-amount, 0)) AS credits
    FROM postings GROUP BY 1
), pending AS (
    SELECT account_id AS id,
        sum(greatest(amount, 0) * direction) AS debits,
        sum(greatest(-amount, 0) * direction) AS credits
    FROM reservations, LATERAL (SELECT CASE WHEN released THEN -1 ELSE 1 END) AS _ (direction)
    GROUP BY 1
), touched AS (
    SELECT account_id AS id, count(*) AS times
    FROM (SELECT account_id, seq FROM postings UNION SELECT account_id, seq FROM reservations) AS _
    GROUP BY 1
), running AS (
    SELECT name, balance_after,
        sum(amount) OVER (PARTITION BY id ORDER BY seq, leg)
            * CASE WHEN type IN ('asset', 'expense') THEN 1 ELSE -1 END AS balance
    FROM postings JOIN accounts ON id = account_id
), journal AS (
    SELECT seq, created_at FROM entries UNION ALL SELECT seq, created_at FROM changes
)
SELECT 'unbalanced', seq::text FROM postings JOIN accounts ON id = account_id
GROUP BY seq, currency HAVING sum(amount) <> 0
UNION ALL
SELECT 'counters', name
FROM accounts LEFT JOIN posted USING (id) LEFT JOIN pending USING (id) LEFT JOIN touched USING (id)
WHERE (accounts.debits, accounts.credits, pending_debits, pending_credits, version) <> (
    coalesce(posted.debits, 0), coalesce(posted.credits, 0),
    coalesce(pending.debits, 0), coalesce(pending.credits, 0), coalesce(times, 0))
UNION ALL
SELECT 'running balance', name FROM running WHERE balance_after <> balance
UNION ALL
SELECT 'gap', seq::text FROM head
WHERE (seq, seq) <> (SELECT count(DISTINCT seq), coalesce(max(seq), 0) FROM journal)
UNION ALL
SELECT 'time fell', seq::text
FROM (SELECT seq, created_at < lag(created_at) OVER (ORDER BY seq) AS fell FROM journal) AS _
WHERE fell
"""
