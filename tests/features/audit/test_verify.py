"""Each check finds the fault that a superuser plants for it, and nothing in sound books."""

import json
from datetime import date

import pytest

from tests.features.audit.damage import damaged, findings, keep_some_books, run_on, wait_for_anchors
from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import Server


@pytest.fixture(scope="module")
def ledger(database, tmp_path_factory):
    """Its server has stopped, so only a test changes it."""
    with Server(tmp_path_factory.mktemp("server"), *database.flags) as server:
        books = Bookkeeper(server.url)
        ledger = keep_some_books(books)
        books.begin_closing(date(2020, 1, 31))
        books.issue_key("second", "admin")
        books.set_policy(["reopenings"])
        wait_for_anchors(database)
    ledger.server = server
    return ledger


def account(name):
    return f"(SELECT id FROM accounts WHERE name = '{{{name}}}')"


WALLET, BUSY = account("wallet"), account("busy")
OF_WALLET = "WHERE name = '{wallet}'"
MISTAKE = "WHERE seq = {mistake}"

# The check, words that its finding must have, and the deed.
PLANTS = [
    ("journal", "record {mistake} is missing", f"DELETE FROM entries {MISTAKE}"),
    ("journal", "record 1 is missing", "DELETE FROM changes WHERE seq = 1"),
    ("journal", "missing", "UPDATE head SET seq = seq + 1"),
    ("journal", "outside the journal", "UPDATE head SET seq = seq - 1"),
    ("journal", "{mistake} is dated", f"UPDATE entries SET created_at = '2001-01-01' {MISTAKE}"),
    ("sums", "sum to 1,", f"UPDATE postings SET amount = 8 {MISTAKE} AND amount = 7"),
    ("sums", "sum to NaN", f"UPDATE postings SET amount = 'NaN' {MISTAKE}"),
    ("sums", "{mistake} has no postings", f"DELETE FROM postings {MISTAKE}"),
    ("sums", "does not exist", f"UPDATE postings SET account_id = 999 {MISTAKE}"),
    ("sums", "effective time", f"UPDATE postings SET effective_at = '2001-01-01' {MISTAKE}"),
    ("sums", "reservations that", "UPDATE reservations SET amount = 41 WHERE amount = 40"),
    ("sums", "USD postings", f"UPDATE accounts SET currency = 'USD' {OF_WALLET}"),
    (
        "currencies",
        "INR accounts sum to -5",
        f"UPDATE accounts SET credits = credits + 5 {OF_WALLET}",
    ),
    ("counters", "{wallet}", f"UPDATE postings SET amount = 2 * amount {MISTAKE}"),
    ("counters", "debits 0, not", f"UPDATE accounts SET debits = 0 {OF_WALLET}"),
    (
        "counters",
        "pending_debits 0, not 400",
        f"UPDATE accounts SET pending_debits = 0 {OF_WALLET}",
    ),
    ("counters", "version 1, not", f"UPDATE accounts SET version = 1 {OF_WALLET}"),
    ("counters", "last_late_seq 0", "UPDATE accounts SET last_late_seq = 0 WHERE name = '{busy}'"),
    ("running", "record {mistake}", f"UPDATE postings SET balance_after = 1 {MISTAKE}"),
    ("running", "record {mistake}", f"UPDATE postings SET balance_after = NULL {MISTAKE}"),
    ("running", "record {voided}", "UPDATE reservations SET version = 1 WHERE seq = {voided}"),
    ("terms", "limit 99, not 0", f"UPDATE accounts SET overdraft_limit = 99 {OF_WALLET}"),
    ("terms", "ceiling null", f"UPDATE accounts SET ceiling = NULL {OF_WALLET}"),
    ("tallies", "not 120 in 1", "UPDATE accounts SET tallies = NULL"),
    ("holds", "status", "UPDATE holds SET status = 'pending' WHERE seq = {voided}"),
    ("holds", "captured amounts", "UPDATE holds SET captured = '[]' WHERE seq = {ride}"),
    ("holds", "deadline", "UPDATE holds SET expires_at = now() WHERE seq = {ride}"),
    ("holds", "is missing", "DELETE FROM holds WHERE seq = {ride}"),
    ("holds", "listing", f"DELETE FROM open_holds WHERE account_id = {WALLET}"),
    ("listings", "record {voided}", f"INSERT INTO open_holds VALUES ({WALLET}, {{voided}})"),
    ("refunds", "record {sale}", "DELETE FROM refund_totals"),
    ("refunds", "record {sale}", "UPDATE refund_totals SET refunded = '[]'"),
    ("anchors", "{busy}", f"UPDATE anchors SET credits = credits + 1 WHERE account_id = {BUSY}"),
    ("anchors", "{busy}", f"DELETE FROM anchors WHERE account_id = {BUSY} AND after_seq = 0"),
    ("totals", "at level 1", "UPDATE group_totals SET debits = debits + 1"),
    ("totals", "at level 1", "UPDATE group_totals SET last_at = first_at"),
    ("totals", "at level 5", "DELETE FROM group_totals WHERE level = 5 AND accounts > 0"),
    ("keys", "record {mistake}", f"DELETE FROM idempotency_keys {MISTAKE}"),
    ("keys", "did not use it", "INSERT INTO idempotency_keys VALUES (key_digest('next'), {sale})"),
    ("links", "no link says so", "DELETE FROM links WHERE relation = 'reversal'"),
    ("links", "which it is not", "UPDATE links SET seq = {sale} WHERE relation = 'ending'"),
    ("head", "closing through NULL", "UPDATE head SET closing_through = NULL"),
    ("head", "four eyes on NULL", "UPDATE head SET policy = NULL"),
    ("registers", "currency", "UPDATE currencies SET scale = 2 WHERE code = 'POINTS'"),
    ("outbox", "other shards", "DELETE FROM outbox"),
]

PARTS = "SELECT min(seq) FROM entries WHERE origin IS NOT NULL"
PLANTS_ON_THE_LAST_SHARD = [
    ("differs from it", f"UPDATE postings SET amount = 2 * amount WHERE seq = ({PARTS})"),
    ("does not follow", f"DELETE FROM arrivals WHERE seq = ({PARTS})"),
    ("does not have", "UPDATE entries SET origin = overlay(origin placing '1' from 4)"),
    (
        "the same key",
        "INSERT INTO idempotency_keys SELECT * FROM bahi_0.idempotency_keys WHERE seq = {sale}",
    ),
]


@pytest.mark.parametrize("step", [25_000, 40])
def test_sound_books_have_no_findings_in_steps_of_any_size(ledger, database, step):
    assert findings(database, ledger.server.data, step=step) == []


@pytest.mark.parametrize(("check", "words", "deed"), PLANTS)
def test_a_planted_fault_is_found(ledger, database, check, words, deed):
    with damaged(database, deed.format(**vars(ledger))):
        found = findings(database, ledger.server.data)
    details = [
        finding.detail for finding in found if (finding.check, finding.level) == (check, "fault")
    ]
    assert any(words.format(**vars(ledger)) in detail for detail in details), found


@pytest.mark.parametrize(("words", "deed"), PLANTS_ON_THE_LAST_SHARD)
def test_shards_that_disagree_are_found(ledger, database, words, deed):
    if database.shards == 1:
        pytest.skip("it takes two")
    with damaged(database, deed.format(**vars(ledger)), database.shards - 1):
        found = findings(database, ledger.server.data)
    assert any(finding.check == "agreement" and words in finding.detail for finding in found), found


def test_a_fault_early_in_a_busy_account_is_carried_through_its_steps(ledger, database):
    deed = f"UPDATE postings SET balance_after = 0 WHERE account_id = {BUSY} AND version = 2"
    with damaged(database, deed.format(**vars(ledger))):
        [found] = findings(database, ledger.server.data, step=40)
    assert (found.check, found.account) == ("running", ledger.busy)


def test_the_command_only_reads_and_exits_with_its_verdict(ledger, database):
    database.execute(f"ALTER DATABASE {database.name} SET default_transaction_read_only = on")
    sound = run_on(ledger.server, database, "verify")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert "The books are sound." in sound.stdout

    with damaged(database, f"UPDATE accounts SET version = 1 WHERE name = '{ledger.wallet}'"):
        unsound = run_on(ledger.server, database, "verify", "--json")
    report = json.loads(unsound.stdout)
    assert (unsound.returncode, report["sound"], report["faults"]) == (1, False, 1)
    assert report["findings"][-1]["account"] == ledger.wallet
