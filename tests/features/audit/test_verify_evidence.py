"""`bahi verify` and `bahi rebuild` with seals, packs and a pruned journal."""

import pytest

from tests.features.audit.damage import findings, run_on, tamper
from tests.support.ledgers.old_books import OldBooks, dice
from tests.support.servers import eventually, reason, run_bahi

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def old(server, database):
    with OldBooks(server, database, size=50, count=2) as books:
        books.make_history(dice())
        books.seal()
        books.prune()
        assert all(books.pruned())
        yield books


def test_pruned_books_are_counted_from_their_checkpoints(old, server, database):
    assert [
        finding for finding in findings(database, server.data, step=20) if finding.level == "fault"
    ] == []
    eventually(lambda: all(shard.checked_through == shard.records for shard in old.checks().shards))
    assert old.checks().sound

    posted = old.posted("cash")
    database.execute_on_each_shard("UPDATE accounts SET debits = debits + 1 WHERE name = 'cash'")
    rebuilt = run_on(server, database, "rebuild")
    assert (rebuilt.returncode, old.posted("cash")) == (0, posted), rebuilt.stdout
    assert "mended (counters" in rebuilt.stdout


def test_an_edit_that_only_a_seal_shows_fails_verify_and_stops_a_rebuild(old, server, database):
    edit = "UPDATE changes SET principal = {} WHERE seq = 1"
    tamper(database, edit.format("principal || '!'"))
    try:
        verified, rebuilt = (run_on(server, database, command) for command in ("verify", "rebuild"))
    finally:
        tamper(database, edit.format("rtrim(principal, '!')"))
    for done in (verified, rebuilt):
        assert (done.returncode, "fault (seals" in done.stdout) == (1, True)
    assert "nothing was rebuilt" in rebuilt.stderr


def test_a_false_checkpoint_cannot_hide_a_false_balance(old, server, database):
    def inflate(by):
        counters = f"SET debits = debits + {by}, credits = credits + {by}"
        cash = "(SELECT id FROM accounts WHERE name = 'cash')"
        tamper(database, f"UPDATE checkpoints {counters} WHERE account_id = {cash}")

    inflate(5)
    try:
        verified, rebuilt = (run_on(server, database, command) for command in ("verify", "rebuild"))
    finally:
        inflate(-5)
    assert "the checkpoint of cash differs from its lines in the archive" in verified.stdout
    assert "nothing was rebuilt" in rebuilt.stderr
    assert "(archive" not in run_on(server, database, "verify").stdout


def test_a_pack_is_verified_with_nothing_but_a_public_key(old, server, database, tmp_path):
    pack, key, nowhere = tmp_path / "pack", tmp_path / "bahi.pub", tmp_path / "nowhere"
    key.write_text(run_on(server, database, "audit", "key").stdout)
    exported = run_on(server, database, "audit", "export", pack, "--to", "2026-06-30")
    assert exported.returncode == 0, exported.stderr
    command = ("verify", "--pack", pack, "--public-key", key)

    sound = run_bahi(*command, BAHI_DATA=str(nowhere))
    assert (sound.returncode, "The pack is sound." in sound.stdout) == (0, True), sound.stdout
    assert not nowhere.exists()
    next(pack.rglob("*.parquet")).unlink()
    assert "The pack is NOT sound." in run_bahi(*command).stdout
    assert "needs --public-key" in reason("verify", "--pack", pack)
    assert "not an audit pack" in reason("verify", "--pack", nowhere, "--public-key", key)
