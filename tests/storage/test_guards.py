"""PostgreSQL is the second guard. Each test tries one misdeed in plain SQL, as the serving role."""

import asyncpg
import pytest

from tests.support.bookkeeper import unique
from tests.support.databases import OWNER, SERVING

pytestmark = pytest.mark.own_shards

POSTINGS = "postings (seq, account_id, effective_at, version, leg, amount)"
HISTORY = ["entries", "postings", "reservations", "changes", "links"]


class Forger:
    """Writes the next record of the journal without the ledger's help."""

    def __init__(self, books, database):
        self.database = database
        self.names = {
            "a": books.bank,
            "b": books.wallet(),
            "usd": books.open("usd", "asset", "USD"),
        }

    def account(self, name):
        return f"coalesce((SELECT id FROM accounts WHERE name = '{self.names.get(name)}'), -1)"

    def postings(self, lines, seq="next.seq", at="next.at", source="next"):
        return " UNION ALL ".join(
            f"SELECT {seq}, {self.account(name)}, {at}, 1, {leg}, '{amount}'::numeric FROM {source}"
            for leg, (name, amount) in enumerate(lines)
        )

    def entry(self, lines, step=1, before="", **columns):
        columns = {"type": "entry", "principal": "forger", **columns}
        values = ", ".join(f"'{value}'" for value in columns.values())
        postings = f", lines AS (INSERT INTO {POSTINGS} {self.postings(lines)})" if lines else ""
        self.run(f"""
            {before}
            WITH next AS (
                UPDATE head
                SET seq = seq + {step}, turn = turn + 1, created_at = clock_timestamp()
                RETURNING seq, created_at AS at
            ) {postings}
            INSERT INTO entries (seq, created_at, effective_at, {", ".join(columns)})
            SELECT seq, at, at, {values} FROM next
        """)

    def run(self, sql):
        # Rolled back even if it is let through, so that the ledger stays sound for the next test.
        self.database.execute(
            f"BEGIN; {sql}; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK", role=SERVING
        )


@pytest.fixture
def forger(books, database):
    return Forger(books, database)


def refused(message):
    return pytest.raises(asyncpg.IntegrityConstraintViolationError, match=message)


SOUND = [("a", 10), ("b", -10)]


@pytest.mark.parametrize("table", [*HISTORY, "idempotency_keys"])
@pytest.mark.parametrize("misdeed", ["UPDATE {} SET seq = 0", "DELETE FROM {}", "TRUNCATE {}"])
def test_history_cannot_be_rewritten(server, database, table, misdeed):
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        database.execute(misdeed.format(table), role=SERVING)
    if table in HISTORY:
        with refused("is not allowed"):
            database.execute(misdeed.format(table), role=OWNER)


@pytest.mark.parametrize(
    "misdeed",
    [
        "DELETE FROM refusals",
        "DELETE FROM accounts",
        "UPDATE accounts SET currency = 'USD'",
        "UPDATE accounts SET type = 'asset'",
        "UPDATE accounts SET name = 'other'",
        "UPDATE currencies SET scale = 0",
        "UPDATE ledger SET timezone = 'Asia/Tokyo'",
        "UPDATE api_keys SET role = 'admin'",
        "INSERT INTO postings_000000000000001 SELECT * FROM postings",
        "ALTER TABLE postings DISABLE TRIGGER guard",
        "SET session_replication_role = replica",
        "CREATE TABLE bahi_0.mine ()",
    ],
)
def test_what_the_books_mean_cannot_be_changed_nor_the_guards_skipped(server, database, misdeed):
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        database.execute(misdeed, role=SERVING)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([("a", 10), ("b", -9)], "sum to 0"),
        ([("a", 10)], "sum to 0"),
        ([("a", 0), ("b", 0)], "none is 0"),
        ([("a", "NaN"), ("b", "NaN")], "sum to 0"),
        ([("a", 10), ("usd", -10)], "in each currency"),
        ([("missing", 10), ("missing", -10)], "has an account"),
        ([], "an entry has postings"),
    ],
)
def test_an_unsound_entry_is_refused(forger, lines, message):
    forger.entry(SOUND)
    with refused(message):
        forger.entry(lines)


@pytest.mark.parametrize(("step", "message"), [(2, "no gaps"), (-1, "duplicate|forward|place")])
def test_the_journal_has_no_gaps_and_never_goes_back(forger, step, message):
    with refused(message):
        forger.entry(SOUND, step=step)


def test_an_entry_cannot_be_put_beside_the_head(forger):
    for place in ("seq + 1", "1"):
        with refused("next place"):
            forger.run(f"""
                WITH next AS (SELECT {place} AS seq, now() AS at FROM head),
                    lines AS (INSERT INTO {POSTINGS} {forger.postings(SOUND)})
                INSERT INTO entries (seq, created_at, effective_at, type, principal)
                SELECT seq, at, at, 'entry', 'forger' FROM next
            """)


def test_a_balanced_pair_cannot_be_added_to_an_older_entry(books, forger):
    entry = books.deposit(books.wallet(), 5, reference=unique())
    older = f"entries WHERE reference = '{entry.reference}'"
    with refused("postings come with their entry"):
        forger.run(f"INSERT INTO {POSTINGS} {forger.postings(SOUND, 'seq', 'effective_at', older)}")
    with refused("reservations come with their entry"):
        forger.run(f"""
            INSERT INTO reservations
            SELECT seq, 1, {forger.account("a")}, 0, false, amount
            FROM unnest('{{5, -5}}'::numeric[]) AS amount, {older}
        """)
    assert books.entry(entry.id) == entry


def test_a_key_is_used_once(books, forger):
    key = unique()
    books.deposit(books.wallet(), 5, idempotency_key=key)
    for use in ({"key": key}, {"redrives": key}):
        with refused("idempotency_keys"):
            forger.entry(SOUND, **use)


def test_an_entry_is_reversed_once(books, forger):
    entry = books.deposit(books.wallet(), 5)
    forger.entry(SOUND, type="reversal", target_id=entry.id)
    books.reverse(entry.id, "mistake")
    with refused("links"):
        forger.entry(SOUND, type="reversal", target_id=entry.id)


def test_a_hold_ends_once(books, forger):
    hold = books.reserve(books.bank, books.wallet(), 5)
    forger.entry(SOUND, type="capture", target_id=hold.id, ending="posted")
    books.void(hold.id)
    with refused("links"):
        forger.entry(SOUND, type="capture", target_id=hold.id, ending="posted")


def test_a_temporary_table_cannot_fool_a_guard(forger):
    decoy = """
        CREATE TEMPORARY TABLE accounts AS SELECT id, name, 'INR' AS currency FROM bahi_0.accounts;
    """
    with refused("in each currency"):
        forger.entry([("a", 10), ("usd", -10)], before=decoy)


def test_keys_cannot_be_forgotten_early(server, database):
    with pytest.raises(asyncpg.InvalidParameterValueError, match="35 days"):
        database.execute("SELECT forget_keys(0, 1000, '1 day')", role=SERVING)
