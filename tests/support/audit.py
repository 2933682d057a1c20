"""The books, recomputed from raw rows. It shares no code with the ledger."""

from collections import Counter
from contextlib import ExitStack

from tests.support.servers import eventually


def audit(*databases):
    """Of a ledger whose shards are in these databases, once nothing is in transit."""
    with ExitStack() as stack:
        _audit([stack.enter_context(database.session()) for database in databases])


def _audit(sessions):
    def rows(sql):
        return [tuple(row) for session in sessions for row in session.on_each_shard(sql)]

    def is_clear():
        nets = Counter()
        for name, side, amount in rows(_CLEARING):
            nets[name, side] += int(amount)
        return not any(nets.values()) and not rows("SELECT FROM reserves")

    eventually(is_clear)
    assert rows(_FINDINGS) == []
    keys = Counter(rows(_KEYS))
    assert [key for key, shards in keys.items() if shards > 1] == []


_CLEARING = """
SELECT name, side, amount
FROM accounts, LATERAL (VALUES
    ('posted', debits - credits), ('pending', pending_debits - pending_credits)
) AS _ (side, amount)
WHERE shard = -1
"""

_KEYS = "SELECT digest FROM idempotency_keys UNION SELECT key_digest(key) FROM refusals"

_FINDINGS = """
WITH entries AS (
    SELECT * FROM entries WHERE seq > (SELECT through FROM pruned)
), postings AS (
    SELECT * FROM postings WHERE seq > (SELECT through FROM pruned)
), reservations AS (
    SELECT * FROM reservations WHERE seq > (SELECT through FROM pruned)
), posted AS (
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
        (sum(amount) OVER (PARTITION BY id ORDER BY seq, leg)
            + coalesce(was.debits - was.credits, 0))
            * CASE WHEN type IN ('asset', 'expense') THEN 1 ELSE -1 END AS balance
    FROM postings JOIN accounts ON id = account_id LEFT JOIN checkpoints AS was USING (account_id)
), journal AS (
    SELECT seq, created_at FROM entries
    UNION ALL SELECT seq, created_at FROM changes
    UNION ALL SELECT seq, recorded_at(seq) FROM pruned, generate_series(1, through) AS seq
)
SELECT 'unbalanced', seq::text FROM postings JOIN accounts ON id = account_id
GROUP BY seq, currency HAVING sum(amount) <> 0
UNION ALL
SELECT 'counters', name
FROM accounts LEFT JOIN posted USING (id) LEFT JOIN pending USING (id) LEFT JOIN touched USING (id)
LEFT JOIN checkpoints AS was ON account_id = id
WHERE (
    accounts.debits - coalesce(was.debits, 0), accounts.credits - coalesce(was.credits, 0),
    accounts.pending_debits - coalesce(was.pending_debits, 0),
    accounts.pending_credits - coalesce(was.pending_credits, 0),
    accounts.version - coalesce(was.version, 0)
) <> (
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
