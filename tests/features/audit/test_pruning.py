"""Nothing leaves PostgreSQL that the archive does not hold, wherever the pruner is stopped."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.support.databases import OWNER
from tests.support.ledgers.old_books import ACCOUNTS, OldBooks, answers, day, dice
from tests.support.servers import BAHI, Server, environment, eventually, run_bahi

pytestmark = pytest.mark.long

SIZE = 30
QUESTIONS = [
    *(
        ("/v1/balances", {"accounts": ",".join(ACCOUNTS), "as_of": day(n).isoformat()})
        for n in (2, 6)
    ),
    ("/v1/accounts/fees/postings", {"from": day(1).isoformat()}),
    ("/v1/reports/trial-balance", {"from": day(3).isoformat()}),
    ("/v1/entries", {"reference": "order-3"}),
]
_DICE = dice()


@pytest.fixture(scope="module")
def ledger(server, database):
    with OldBooks(server, database, size=SIZE, count=16) as books:
        yield books


@pytest.fixture
def old(ledger):
    """Its first shard has a full partition that is not pruned, and none of that is sealed."""
    due = "SELECT head.seq > through + $1 FROM head, pruned"
    while not ledger.database.value(due, SIZE):
        ledger.sell(_DICE, 10, range(8))
    ledger.catch_up()
    yield ledger
    ledger.database.audit()


def through(old):
    return old.database.value("SELECT through FROM pruned")


def waits_for(old, *flags):
    done = run_bahi("archive", "status", "--json", *old.flags, *flags)
    return json.loads(done.stdout)[0]["waits_for"]


def test_pruning_waits_for_the_window_a_seal_and_every_follower(old):
    assert waits_for(old).startswith("the hot window to pass")
    assert old.prune()[0]["waits_for"] == f"a seal over record {SIZE}"
    old.seal()
    old.database.execute_on_each_shard("INSERT INTO followers VALUES ('slow', 3)")
    held_back = json.loads(old.try_to_prune().stdout)
    old.database.execute_on_each_shard("DELETE FROM followers WHERE name = 'slow'")
    assert held_back[0]["waits_for"] == f"the follower slow to pass record {SIZE}"
    old.export_to_gl("2026-01-01")
    assert waits_for(old, "--hot-days", 0) == f"a general-ledger export to pass record {SIZE}"
    old.database.execute("DELETE FROM gl_exports")
    assert waits_for(old, "--hot-days", 0) is None

    unowned = run_bahi("archive", "prune", "--hot-days", 0, *old.flags[:4])
    assert (unowned.returncode, "--owner-database" in unowned.stderr) == (1, True)
    elsewhere = replace(old.database, name="postgres").url(OWNER)
    astray = run_bahi(
        "archive", "prune", "--hot-days", 0, *old.flags[:4], "--owner-database", elsewhere
    )
    assert "names the same database" in astray.stderr
    assert through(old) == 0


def test_reads_that_the_first_pruning_overtakes_are_right(old):
    before = answers(old, QUESTIONS)
    # A download is journalled. Asked in a loop, it would fill partitions that have no seal.
    downloads = "SELECT FROM changes WHERE subject ->> 'event' = 'export.downloaded'"
    assert not old.database.on_each_shard(downloads)
    old.seal()
    with ThreadPoolExecutor() as threads:
        pruning = threads.submit(old.prune)
        while not pruning.done():
            assert answers(old, QUESTIONS) == before
    assert pruning.result()[0]["waits_for"].startswith("its oldest partition to fill")
    assert through(old) > 0
    assert answers(old, QUESTIONS) == before


def test_nothing_is_pruned_whose_file_or_row_is_not_as_sealed(old):
    old.seal()
    was = through(old)
    file = max(old.vault.glob("shard-0/postings/*.parquet"))
    file.rename(away := file.with_name(".away"))
    missing = old.try_to_prune()
    file.write_bytes(away.read_bytes()[:-1] + b"?")
    changed = old.try_to_prune()
    away.replace(file)
    for done in (missing, changed):
        assert (done.returncode, file.name in done.stderr) == (1, True), done.stderr

    forgery = "SET session_replication_role = replica; UPDATE entries SET kind = reverse(kind)"
    old.database.execute(forgery)
    forged = old.try_to_prune()
    old.database.execute(forgery)
    assert (forged.returncode, "in PostgreSQL, record" in forged.stderr) == (1, True)
    assert through(old) == was


def test_a_pruner_that_is_killed_at_each_step_loses_nothing(old):
    old.seal()
    before, was = answers(old, QUESTIONS), through(old)

    def is_running(statement):
        active = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND query ~ $1"
        return old.database.query(f"{active} AND pid <> pg_backend_pid()", statement)

    def detaching():
        """For each of its three partitions that is left. None: it is detached."""
        rows = old.database.query(
            """SELECT inhdetachpending FROM pg_class LEFT JOIN pg_inherits ON inhrelid = oid
            WHERE relname ~ $1 AND relnamespace = 'bahi_0'::regnamespace ORDER BY relname""",
            f"^[a-z]+_{was + 1:015}$",
        )
        return [is_pending for [is_pending] in rows]

    def kill_at(statement, obstacle):
        command = [*BAHI, "archive", "prune", "--hot-days", "0", *map(str, old.flags)]
        with old.database.session() as session, ExitStack() as stack:
            session.execute(obstacle)
            pruner = stack.enter_context(subprocess.Popen(command, env=environment()))
            stack.callback(pruner.kill)
            eventually(lambda: is_running(statement))
            pruner.kill()
            eventually(lambda: not is_running(statement))
        assert answers(old, QUESTIONS) == before
        return detaching()

    kill_at("INSERT INTO pruned_files", "BEGIN; LOCK pruned_files IN SHARE MODE")
    assert through(old) == was
    left = kill_at("backend_xmin", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    assert (through(old), left) == (was + SIZE, [False] * 3)
    left = kill_at("TABLE postings DETACH", "BEGIN; LOCK ONLY postings IN ACCESS SHARE MODE")
    assert left == [None, True, False]
    left = kill_at("DELETE FROM ranges", "BEGIN; LOCK ranges IN SHARE MODE")
    assert left == [None] * 3

    old.prune()
    assert detaching() == []
    assert answers(old, QUESTIONS) == before


def test_the_log_of_actions_says_who_pruned_and_how_far(old):
    old.seal()
    old.prune()
    logged = old.actions(action="archive.pruned")
    latest = next(line for line in logged if line.subject.startswith("shard 0,"))
    assert latest.subject == f"shard 0, through record {through(old)}"
    assert latest.principal.startswith("local:")


def test_a_server_prunes_when_it_is_told_to(old):
    old.seal()
    before, was = answers(old, QUESTIONS), through(old)
    with Server(old.server.data.parent, *old.database.flags, "--prune", "--hot-days", "0"):
        eventually(lambda: through(old) > was)
    assert answers(old, QUESTIONS) == before
