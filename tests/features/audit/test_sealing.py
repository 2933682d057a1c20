"""Sealing leaves a sound chain, whatever crashes, races or is restored."""

import asyncio
import json
import shutil
from dataclasses import dataclass

import duckdb
import msgspec
import psutil
import pyarrow.parquet as pq
import pytest

from bahi.client.errors import BahiError, Forbidden, NotFound
from bahi.domain.errors import Fault
from bahi.features.audit import signing_keys
from bahi.features.audit.seals import export
from bahi.features.audit.seals.proofs import Proof, check_proof
from bahi.features.audit.seals.sealer import seal_all
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.vault import Folder
from tests.features.audit.damage import wait_for_anchors
from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.ledgers.sealed import Evidence, seq_of, shard_of
from tests.support.servers import ADMIN_KEY, BAHI, Server, eventually, reason, run_bahi

pytestmark = pytest.mark.long


@pytest.fixture
def evidence(server, database, books):
    books.owner = "shop"
    found = Evidence(database, server.data)
    yield found
    assert found.findings() == []


@pytest.fixture
def public_key(evidence, tmp_path):
    path = tmp_path / "bahi.pub"
    path.write_text(signing_keys.public_pem(signing_keys.signer(evidence.data, evidence.vault).key))
    return path


def assert_each_posting_is_filed_once(evidence):
    [[filed]] = duckdb.sql(
        f"SELECT count(*) FROM '{evidence.folder}/*/postings/*.parquet'"
    ).fetchall()
    assert filed == len(evidence.database.on_each_shard("SELECT FROM postings"))


def test_a_new_server_seals_nothing_and_loads_no_arrow(serve, new_database):
    server = serve(*new_database.flags, command=BAHI)
    books = Bookkeeper(server.url)
    books.wallet(100)
    eventually(lambda: "bahi_sealing_blocked{" in books.http.get("/metrics").text)
    assert list(books.seals()) == []
    loaded = [each.path for each in psutil.Process(server.process.pid).memory_maps()]
    assert [path for path in loaded if "arrow" in path or "duckdb" in path] == []


@dataclass(frozen=True)
class Crashing(Folder):
    at: str = ""

    def put(self, name, content):
        stored = super().put(name, content)
        if f"/{self.at}/" in name:
            raise InterruptedError
        return stored


@pytest.mark.parametrize("step", ["entries", "changes", "seals"])
def test_the_next_sealer_finishes_what_a_crash_left(books, evidence, step):
    wallet = books.wallet(100)
    with pytest.raises(InterruptedError):
        Evidence(evidence.database, evidence.data, Crashing(evidence.folder, at=step)).seal()
    assert evidence.findings() == []

    later = books.deposit(wallet, 5)
    assert (shard_of(later), seq_of(later)) in [
        (seal.manifest.shard, seal.manifest.last_seq) for seal in evidence.seal()
    ]
    assert_each_posting_is_filed_once(evidence)


def test_an_edit_between_a_crash_and_the_next_seal_is_refused(books, evidence):
    wallet = books.wallet()
    evidence.seal()
    entry = books.deposit(wallet, 5)
    with pytest.raises(InterruptedError):
        Evidence(evidence.database, evidence.data, Crashing(evidence.folder, at="entries")).seal()
    edit = f"UPDATE entries SET kind = 'gift' WHERE seq = {seq_of(entry)}"
    with (
        evidence.spoiling("entries", edit, shard_of(entry)),
        pytest.raises(EvidenceError, match=r"unfinished seal .* differs in entries.kind"),
    ):
        evidence.seal()
    assert evidence.seal()


def test_sealers_that_race_leave_one_chain(books, evidence):
    wallet = books.wallet()

    async def sealer(auditor):
        for _ in range(4):
            await asyncio.to_thread(books.deposit, wallet, 1)
            await seal_all(auditor)

    async def race(auditor):
        await asyncio.gather(*[sealer(auditor) for _ in range(3)])

    evidence.audit(race)
    assert evidence.seal() == []
    assert_each_posting_is_filed_once(evidence)


@pytest.mark.parametrize(
    ("table", "sql", "said"),
    [
        ("entries", "DELETE FROM entries WHERE seq = {}", "record {} is missing"),
        ("postings", "UPDATE postings SET amount = 7 WHERE seq = {}", "do not sum to zero in INR"),
    ],
)
def test_a_window_that_is_already_broken_is_not_sealed(books, evidence, table, sql, said):
    entry = books.deposit(books.wallet(), 5)
    wait_for_anchors(evidence.database)  # Or the totals would keep the false amount.
    with (
        evidence.spoiling(table, sql.format(seq_of(entry)), shard_of(entry)),
        pytest.raises(EvidenceError, match=said.format(seq_of(entry))),
    ):
        evidence.seal()


def test_a_backlog_makes_several_seals_and_each_entry_has_its_proof(
    books, evidence, public_key, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "RECORDS_A_SEAL", 4200)  # More than one row group.
    wallet = books.wallet(1)
    evidence.seal()
    items = [wire(books.bank, wallet, n + 1, idempotency_key=unique()) for n in range(4300)]
    results = books.send("/v1/entries/batch", {"entries": items}).json()["results"]
    assert [seal.manifest.contents.count for seal in evidence.seal()] == [4200, 100]

    for place in (0, 4096, 4199, 4299):
        proof = books.proof(results[place]["id"])
        assert f":-{place + 1}\n" in proof["record"]
        assert check_proof(msgspec.convert(proof, Proof), public_key)


def test_a_proof_shows_no_neighbour_and_cannot_be_altered(books, evidence, public_key, tmp_path):
    wallet = books.wallet(1)
    evidence.seal()
    mine, other = books.deposit(wallet, 1234), books.deposit(wallet, 987_654_321)
    with pytest.raises(NotFound, match="no seal has"):
        books.proof(mine.id)
    evidence.seal()

    server = {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}
    proof, path = run_bahi("audit", "prove", mine.id, **server).stdout, tmp_path / "proof.json"
    assert [amount for amount in (987_654_321, 987_654_321 + 1234) if str(amount) in proof] == []
    theirs = books.proof(other.id)
    assert theirs["blinding"] not in proof

    def verdict(text, key=public_key):
        path.write_text(text)
        done = run_bahi("audit", "check-proof", path, "--public-key", key)
        assert done.returncode == bool(done.stderr)
        return done.stdout + done.stderr

    assert "  amount: -1234\n" in verdict(proof)
    assert "is not the one that was sealed" in verdict(proof.replace(":-1234", ":-1235"))
    assert "not that of the entry" in verdict(proof.replace(mine.id, other.id))
    assert "it is malformed" in verdict("[]")
    stranger = signing_keys.make_first_key(tmp_path, Folder(tmp_path / "vault")).key
    (tmp_path / "other.pub").write_text(signing_keys.public_pem(stranger))
    assert "not one of those that signed" in verdict(proof, tmp_path / "other.pub")
    assert "not an Ed25519 public key" in verdict(proof, path)


def test_the_first_public_key_outlasts_a_rotation(books, evidence, public_key, tmp_path):
    entry = books.deposit(books.wallet(), 100)
    before = evidence.seal()[0]
    old = signing_keys.signer(evidence.data, evidence.vault)
    assert evidence.bahi("audit", "rotate-key").returncode == 0
    books.wallet(100)
    new_key = evidence.seal()[0].signed.key
    assert new_key != before.signed.key
    logged = next(books.actions(action="signing_key.rotated"))
    assert (logged.principal[:6], logged.subject) == ("local:", new_key)
    assert evidence.findings(public_key) == []
    latest = tmp_path / "latest.pub"
    latest.write_text(evidence.bahi("audit", "key", "--latest").stdout)
    assert latest.read_text() != public_key.read_text()
    assert evidence.findings(latest) == []
    (tmp_path / "proof").write_text(json.dumps(books.proof(entry.id)))
    for key in (public_key, latest):
        done = run_bahi("audit", "check-proof", tmp_path / "proof", "--public-key", key)
        assert ("a key older than yours" in done.stdout) == (key == latest)
    assert {path.stat().st_mode & 0o77 for path in (evidence.data / "keys").iterdir()} == {0}

    books.wallet(100)
    seal, copy = evidence.seal()[0], evidence.copy(tmp_path)
    path = max(copy.folder.glob(f"shard-{seal.manifest.shard}/seals/*"))
    path.unlink()
    path.write_bytes(old.sign(seal.manifest).to_bytes())
    assert "signed by a key that had been retired" in copy.faults()

    succession = max((copy.folder / "keys").iterdir())
    unvouched = json.loads(succession.read_text())[:1]
    succession.unlink()
    succession.write_text(json.dumps(unvouched))
    assert "nothing vouches for it" in copy.faults(public_key)


def test_a_second_data_folder_needs_the_same_vault_and_key(books, evidence, tmp_path):
    books.wallet(100)
    evidence.seal()
    books.wallet(100)
    second = Evidence(evidence.database, tmp_path)
    assert "--vault is not the one that the other servers have" in reason("seal", *second.flags)
    assert "--vault is not the one" in reason("audit", "key", *second.flags)
    shared = [*second.flags, "--vault", evidence.folder]
    assert "the signing key is not in" in reason("seal", *shared)
    assert list(tmp_path.iterdir()) == []

    shutil.copytree(evidence.data / "keys", tmp_path / "keys")
    assert "digest" in run_bahi("seal", *shared).stdout


def test_operators_seal_and_readers_list(books, evidence):
    entry = books.deposit(books.wallet(), 5)
    reader, narrow = books.acting_as("reader"), books.acting_as("operator", prefixes=["wallet"])
    for call in (
        reader.seal,
        books.acting_as("service").seal,
        narrow.seal,
        lambda: list(narrow.seals()),
        lambda: narrow.proof(entry.id),
    ):
        with pytest.raises(Forbidden):
            call()

    made = books.acting_as("operator").seal()
    assert made[0] == next(reader.seals(made[0].shard))
    assert reader.proof(entry.id)["entry_id"] == entry.id
    books.deposit(books.wallet(), 5)
    books.seal()
    first = reader.http.get("/v1/seals?limit=1").json()
    second = reader.http.get("/v1/seals", params={"limit": 1, "after": first["next"]}).json()
    digests = [seal.digest for seal in reader.seals()]
    assert [page["data"][0]["digest"] for page in (first, second)] == digests[:2]
    assert digests[0] in run_bahi("seals", BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY).stdout


def test_a_server_seals_records_that_have_waited_an_interval(serve, new_database):
    server = serve(*new_database.flags)
    Bookkeeper(server.url).wallet(100)
    server.stop()
    new_database.execute_on_each_shard("""
        SET session_replication_role = replica;
        UPDATE changes SET created_at = created_at - interval '31 minutes';
        UPDATE entries SET created_at = created_at - interval '31 minutes'
    """)
    books = Bookkeeper(server.start().url)
    eventually(lambda: books.metric("bahi_last_seal_age_seconds"))
    eventually(lambda: books.metric("bahi_unsealed_seconds") == 0)
    assert list(books.seals())
    assert Evidence(new_database, server.data).findings() == []


def copy_of(cluster, database):
    return cluster.sibling(f"TEMPLATE {database.name} OWNER bahi_owner")


def test_a_restore_to_before_the_last_seal_is_told_and_never_sealed_over(
    serve, cluster, new_database, tmp_path
):
    server = serve(*new_database.flags)
    books = Bookkeeper(server.url)
    books.owner = "shop"
    wallet = books.wallet(100)
    evidence = Evidence(new_database, server.data)
    evidence.seal()
    server.stop()
    backup = copy_of(cluster, new_database)
    shutil.copytree(evidence.folder, tmp_path / "vault")
    server.start()
    Bookkeeper(server.url).pay(wallet, books.bank, 5)
    evidence.seal()
    server.stop()

    restored = Server(server.data.parent, *backup.flags)
    with restored, Bookkeeper(restored.url) as again:
        eventually(lambda: again.metric("bahi_sealing_blocked"))
        assert "restored to an earlier point" in restored.log
        for _ in range(2):
            again.pay(wallet, books.bank, 6)
        with pytest.raises(BahiError, match="has another record") as refused:
            again.seal()
        assert refused.value.code == "checks_failed"
    assert "restored to an earlier point" in Evidence(backup, server.data).faults()

    afresh = Evidence(backup, server.data, Folder(tmp_path / "vault"))
    assert afresh.seal()
    assert afresh.findings() == []


def test_a_window_is_sealed_only_if_the_replica_agrees(serve, cluster, new_database, monkeypatch):
    monkeypatch.setattr(export, "_REPLICA_SECONDS", 1)
    server = serve(*new_database.flags)
    books = Bookkeeper(server.url)
    books.owner = "shop"
    wallet = books.wallet()
    entry = books.deposit(wallet, 100)
    server.stop()
    replica = copy_of(cluster, new_database)
    evidence = Evidence(new_database, server.data, replica=replica)

    edit = f"UPDATE entries SET principal = 'x' WHERE seq = {seq_of(entry)}"
    with (
        Evidence(replica, server.data).spoiling("entries", edit, shard_of(entry)),
        pytest.raises(EvidenceError, match=f"on the replica, record {seq_of(entry)} differs"),
    ):
        evidence.seal()
    assert evidence.seal()

    Bookkeeper(server.start().url).pay(wallet, books.bank, 1)
    with pytest.raises(Fault, match="the replica does not have record"):
        evidence.seal()


def test_files_that_do_not_read_back_never_reach_the_vault(books, evidence, monkeypatch):
    wallet = books.wallet()
    evidence.seal()
    books.deposit(wallet, 5)
    before, write = evidence.vault.names(""), pq.ParquetWriter.write_table
    with monkeypatch.context() as patch:
        patch.setattr(
            pq.ParquetWriter, "write_table", lambda target, rows, **_: write(target, rows[:1])
        )
        with pytest.raises(EvidenceError, match="against the exported files, record"):
            evidence.seal()
    assert evidence.vault.names("") == before
