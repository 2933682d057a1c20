"""PostgreSQL refuses an entry in a closed period too. Each is tried in plain SQL."""

import json

import asyncpg
import pytest

from tests.support.databases import SERVING
from tests.support.servers import Server

pytestmark = pytest.mark.own_shards

MARCH, APRIL = "2026-03-31T23:59:59.999999+05:30", "2026-04-01T00:00:00+05:30"


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = (*database.flags, "--timezone", "Asia/Kolkata")
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture
def commit(books, database):
    """Write these records in one commit, which is rolled back even if it is let through."""
    books.wallet(funds=1)
    books.close_period("2026-03-31")

    def write(*records, before=""):
        steps = [record.replace("SEQ", f"seq - {n}") for n, record in enumerate(reversed(records))]
        database.execute(
            f"""BEGIN; {before}
            UPDATE head SET seq = seq + {len(records)}, turn = turn + 1,
                created_at = clock_timestamp();
            {"".join(reversed(steps))} SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK""",
            role=SERVING,
        )

    return write


def entry(effective_at, origin="NULL"):
    return f"""
        INSERT INTO entries (seq, created_at, effective_at, type, principal, origin)
        SELECT SEQ, created_at, '{effective_at}', 'entry', 'forger', {origin} FROM head;
        INSERT INTO postings (seq, account_id, effective_at, version, leg, amount)
        SELECT SEQ, id, '{effective_at}', 1, id, 3 - 2 * id FROM head, generate_series(1, 2) AS id;
    """


def periods(type, closed_through):
    subject = json.dumps({"closed_through": closed_through})
    return f"""
        INSERT INTO changes (seq, created_at, type, principal, subject)
        SELECT SEQ, created_at, '{type}', 'forger', '{subject}' FROM head;
    """


def closed(through):
    return pytest.raises(asyncpg.IntegrityConstraintViolationError, match=f"through {through}")


def test_the_guard_ends_the_period_at_the_ledgers_midnight(commit):
    commit(entry(APRIL))
    with closed("2026-03-31"):
        commit(entry(APRIL), entry(MARCH))


def test_it_goes_by_the_journal_whatever_the_head_is_made_to_say(commit):
    with closed("2026-03-31"):
        commit(entry(MARCH), before="UPDATE head SET closed_through = NULL;")


def test_a_part_of_another_shards_entry_is_let_in(commit):
    commit(entry(MARCH, origin="'je_elsewhere'"))


def test_an_entry_may_share_a_commit_with_the_close_if_it_comes_first(commit):
    close = periods("period.closed", "2026-04-30")
    commit(entry(APRIL), close)
    with closed("2026-04-30"):
        commit(close, entry(APRIL))


def test_and_with_a_reopening_if_it_comes_after(commit):
    reopening = periods("period.reopened", "2026-02-28")
    commit(reopening, entry(MARCH))
    with closed("2026-03-31"):
        commit(entry(MARCH), reopening)
