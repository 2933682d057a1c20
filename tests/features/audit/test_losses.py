"""A restore behind the seals is found, recorded once and for ever, and is no cover for an edit."""

import json
import re
from dataclasses import dataclass
from datetime import date

import duckdb
import msgspec
import pytest

from bahi.cli.local.options import Local, system_user
from bahi.client.errors import BahiError, ChecksFailed, Unavailable
from bahi.features.audit import signing_keys
from bahi.features.audit.closes.close_checks import check_closes
from bahi.features.audit.losses import losses
from bahi.features.audit.packs.pack_checks import check_pack
from bahi.features.audit.packs.pack_writer import export_pack
from bahi.features.audit.seals.proofs import Proof, check_proof
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.vault import Folder
from tests.features.audit.damage import tamper
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.databases import SERVING
from tests.support.ledgers.old_books import use_small_partitions, wait_for_followers
from tests.support.ledgers.sealed import Evidence, seq_of
from tests.support.servers import Server, eventually, run_bahi

pytestmark = pytest.mark.long

MANUAL = ROOT / "docs/reference/seal-formats.md"
MARCH, MARCH_END = "2025-03-10T00:00:00Z", date(2025, 3, 31)


class Story:
    """A ledger that is backed up and restored, while its data folder and vault stay."""

    def __init__(self, folder, database, *flags):
        self.folder, self.flags = folder, flags
        self.server = None
        self.serve(database)

    def serve(self, database):
        self.stop()
        self.database = database
        self.server = Server(self.folder, *database.flags, *self.flags).start()
        self.books = Bookkeeper(self.server.url)
        self.evidence = Evidence(database, self.server.data)

    def stop(self):
        if self.server:
            self.server.stop()

    def back_up(self):
        self.stop()
        backup = self.database.copy()
        self.serve(self.database)
        return backup

    def open_accounts(self):
        self.books.open_account("bank", "asset", "INR", shard="0")
        self.books.open_account("shop", "liability", "INR", shard=self.books.shards()[-1].name)

    def sell(self, amount, times=1):
        sales = [self.books.pay("bank", "shop", amount, effective_at=MARCH) for _ in range(times)]
        self.database.audit()  # Nothing is in transit.
        return sales[-1]

    def pack(self, path):
        self.evidence.audit(lambda auditor: export_pack(auditor, path, None, MARCH_END))
        return check_pack(path, self.public_key())

    def public_key(self):
        path = self.folder / "bahi.pub"
        keys = signing_keys.trusted_keys(self.evidence.data, self.evidence.vault)
        path.write_text(signing_keys.public_pem(keys[0]))
        return path


def local_of(evidence):
    return Local(data=evidence.data, database=evidence.database.url(SERVING))


def record_loss(evidence, reason="the disk failed", **options):
    async def run(auditor):
        async with local_of(evidence).books(auditor) as books:
            return await losses.record_losses(books, auditor, system_user(), reason, **options)

    return evidence.audit(run)


def levels(findings):
    return {(finding.check, finding.level) for finding in findings if finding.level != "note"}


@dataclass(frozen=True)
class CrashingAfterALoss(Folder):
    def put(self, name, content):
        stored = super().put(name, content)
        if b"bahi.loss.v1" in (self.get(name) or b""):
            raise InterruptedError
        return stored


@pytest.fixture
def story(tmp_path, new_database):
    told = Story(tmp_path, new_database)
    yield told
    told.stop()


def test_the_books_go_on_after_each_of_two_restores_and_never_hide_them(story, tmp_path):
    use_small_partitions(story.database, size=16, count=1)
    story.open_accounts()
    story.sell(100)
    story.evidence.seal()
    kept = story.sell(20)
    monday = story.back_up()
    lost = story.sell(3, times=2)
    story.evidence.seal()
    proof_of_lost = story.books.proof(lost.id)
    lost_close = story.books.close_period(MARCH_END).close.document.id
    new_key = signing_keys.rotate(story.evidence.data, story.evidence.vault)
    before = {name: story.evidence.vault.get(name) for name in story.evidence.vault.names("")}

    story.serve(monday)
    assert not story.books.checks().sound
    reused = story.sell(7, times=8)  # Past the end of the old seal.
    books, evidence = story.books, story.evidence
    assert "bahi audit record-loss" in books.checks().findings[0].detail
    with pytest.raises(ChecksFailed, match="restored to an earlier point"):
        books.close_period(MARCH_END)
    with pytest.raises(EvidenceError, match="restored to an earlier point"):
        story.pack(tmp_path / "refused")
    with pytest.raises(Unavailable, match="restored to an earlier point"):
        books.proof(kept.id)

    with pytest.raises(InterruptedError):
        record_loss(Evidence(monday, evidence.data, CrashingAfterALoss(evidence.folder)))
    assert evidence.bahi("audit", "record-loss", "--reason", "the disk failed").returncode == 0
    assert record_loss(evidence) == []
    assert {name: evidence.vault.get(name) for name in before} == before
    assert books.checks().sound
    assert levels(books.checks().findings) == levels(evidence.findings()) == {("loss", "warning")}
    assert evidence.audit(lambda auditor: check_closes(auditor, None)) == []

    set_aside = [seal for seal in books.seals("0") if seal.set_aside_by]
    statement = evidence.manifest(0, set_aside[0].set_aside_by)
    assert statement["first_seq"] <= seq_of(lost) <= statement["last_seq"] == set_aside[0].last_seq
    assert statement["first_seq"] > seq_of(kept) >= set_aside[0].first_seq
    assert statement["records"] == statement["last_seq"] - statement["first_seq"] + 1
    assert (statement["seals"], statement["closes"]) == ([set_aside[0].number], [lost_close])
    assert (statement["recorded_by"][:6], statement["reason"]) == ("local:", "the disk failed")
    assert {action.reason for action in books.actions(action="loss")} == {"the disk failed"}
    assert [action.subject for action in books.actions(action="signing_key")] == [new_key]
    for proof in (proof_of_lost, books.proof(kept.id), books.proof(reused.id)):
        assert check_proof(msgspec.convert(proof, Proof), story.public_key())

    assert levels(story.pack(tmp_path / "pack")) == {("loss", "warning")}
    assert json.loads((tmp_path / "pack/pack.json").read_text())["document"]["closes"] == []
    assert list(tmp_path.glob("pack/set-aside/shard-0/postings/*.parquet"))
    in_pack = f"SELECT sum(amount) FROM '{tmp_path}/pack/shard-*/postings/*.parquet'"
    assert duckdb.sql(f"{in_pack} WHERE account = 'bank'").fetchall() == [(176,)]

    tuesday = story.back_up()
    story.sell(5)
    story.evidence.seal()
    story.serve(tuesday)
    assert record_loss(story.evidence, "it failed again")
    story.sell(1, times=8)
    story.evidence.seal()
    wait_for_followers(tuesday)
    flags = ["--data", story.server.data, *tuesday.flags[:4]]
    pruned = run_bahi("archive", "prune", "--hot-days", 0, "--json", *flags)
    assert json.loads(pruned.stdout)[0]["pruned"] == 16
    assert story.books.entry(kept.id).postings == kept.postings
    close = story.books.close_period(MARCH_END).close.document
    assert story.books.posted("bank") == 184
    assert {warning.rpartition(": ")[2] for warning in close.warnings} == {
        "the disk failed",
        "it failed again",
    }
    story.evidence.seal()
    [query] = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    in_warehouse = duckdb.sql(query.replace("'vault/", f"'{story.evidence.folder}/")).fetchall()
    assert ("bank", "INR", 184) in in_warehouse
    verified = story.evidence.bahi("verify")
    assert verified.returncode == 0, verified.stdout
    assert "the disk failed" in verified.stdout
    assert "it failed again" in verified.stdout

    (tmp_path / f"pack/shard-0/seals/{statement['number']:09}.json").unlink()
    assert ("seals", "fault") in levels(check_pack(tmp_path / "pack", story.public_key()))


@pytest.mark.one_shard
def test_a_restore_to_the_middle_of_a_close_and_before_a_shard(tmp_path, new_database):
    """The backup has the close's fence, but not the records by which it was then signed."""
    story = Story(tmp_path, new_database, "--role", "api")
    try:
        story.open_accounts()
        story.sell(100)
        story.evidence.seal()
        (story.evidence.folder / "closes").write_text("in the way")
        with pytest.raises(BahiError):
            story.books.close_period(MARCH_END)
        (story.evidence.folder / "closes").unlink()
        backup = story.back_up()
        added = run_bahi("shards", "add", "new", "--data", story.server.data, *new_database.flags)
        assert added.returncode == 0, added.stderr
        eventually(lambda: len(story.books.shards()) == 2)
        lost_close = story.books.close_period(MARCH_END).close.document.id
        story.books.open_account("far", "asset", "INR", shard="new")
        story.evidence.seal()

        story.serve(backup)
        assert not story.books.checks().sound  # Though no scheduled check runs.
        assert "the vault has a shard-1, the ledger none" in story.evidence.faults()
        first, second = record_loss(story.evidence)
        assert (first.closes, second.shard_name, second.first_seq) == ([lost_close], "new", 1)
        with pytest.raises(ChecksFailed, match="close again, under a new key"):
            story.books.close_period(MARCH_END)
        close = story.books.close_period(MARCH_END).close.document
        assert (close.id != lost_close, len(close.warnings)) == (True, 2)
        assert levels(story.evidence.findings()) == {("loss", "warning")}
        assert levels(story.pack(tmp_path / "pack")) == {("loss", "warning")}
        assert story.evidence.audit(lambda auditor: check_closes(auditor, None)) == []
    finally:
        story.stop()


@pytest.fixture(scope="module")
def sealed(cluster, tmp_path_factory):
    """Two seals, and a backup from the middle of the second. No server is left running."""
    told = Story(tmp_path_factory.mktemp("sealed"), cluster.sibling(), "--role", "api")
    try:
        told.open_accounts()
        told.first = told.sell(100)
        told.evidence.seal()
        told.second = told.sell(20)
        told.backup = told.back_up()
        told.third = told.sell(3, times=2)
        told.evidence.seal()
    finally:
        told.stop()
    return told


def evidence_for(sealed, database, folder):
    """Copies, so that each test may ruin them."""
    return Evidence(database.copy(), sealed.evidence.copy(folder).data)


EDIT = "UPDATE entries SET reference = 'gift' WHERE seq = {}"
REDATE = "UPDATE entries SET created_at = created_at + interval '1 microsecond' WHERE seq = {}"
REWRITE = REDATE.replace("seq = {}", "seq >= {}") + "; DELETE FROM seals"


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("database", "sql", "entry", "said"),
    [
        ("database", EDIT, "second", "differs in entries.reference"),
        ("backup", EDIT, "first", "differs in entries.reference"),
        ("backup", EDIT, "second", "differs in entries.reference"),
        ("database", REDATE, "second", "has changed, and record"),
        ("database", REDATE, "third", "noted seal 2, but lacks its records"),
        ("database", REWRITE, "second", "as it is if history was rewritten"),
        ("database", "DELETE FROM entries WHERE seq = {}", "second", "the journal's middle"),
    ],
)
def test_an_edit_is_never_taken_for_a_loss(sealed, tmp_path, database, sql, entry, said):
    evidence = evidence_for(sealed, getattr(sealed, database), tmp_path)
    tamper(evidence.database, sql.format(seq_of(getattr(sealed, entry))))
    before = evidence.vault.names("")
    with pytest.raises(EvidenceError, match=f"no loss was recorded.*{said}"):
        record_loss(evidence)
    assert evidence.vault.names("") == before


@pytest.mark.one_shard
def test_what_a_set_aside_seal_kept_is_still_checked_and_can_be_lost_too(sealed, tmp_path):
    evidence = evidence_for(sealed, sealed.backup, tmp_path)
    with pytest.raises(InterruptedError):
        record_loss(Evidence(evidence.database, evidence.data, CrashingAfterALoss(evidence.folder)))
    with evidence.spoiling("entries", EDIT.format(seq_of(sealed.second))):
        assert "differs in entries.reference" in evidence.faults()

    # A later backup turns up, with all that the first lacked.
    evidence.seal()
    better = Evidence(sealed.database.copy(), evidence.data)
    with pytest.raises(EvidenceError, match="--allow-overlap"):
        record_loss(better)
    [statement] = record_loss(better, allow_overlap=True)
    assert "dated before the last of them" in better.faults()
    assert (statement.seals, statement.first_seq) == ([4], seq_of(sealed.second) + 1)
    assert levels(better.findings()) == {("loss", "warning")}


@pytest.mark.one_shard
def test_the_files_of_an_unfinished_seal_are_set_aside(sealed, tmp_path):
    evidence = evidence_for(sealed, sealed.backup, tmp_path)
    (evidence.folder / "shard-0/seals/000000002.json").unlink()
    max(evidence.folder.glob("shard-0/changes/*")).unlink()
    for _ in range(2):  # The restored books use the lost numbers, and a sealer meets the files.
        evidence.audit(lambda auditor: local_of(evidence).note(auditor, "test.noted", "a record"))
    before = evidence.vault.names("")
    with pytest.raises(EvidenceError, match="record-loss"):
        evidence.seal()
    assert evidence.vault.names("") == before
    [statement] = record_loss(evidence)
    assert (statement.seals, statement.records, len(statement.files)) == ([], 2, 4)
    assert levels(evidence.findings()) == {("loss", "warning")}
