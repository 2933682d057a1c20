"""An auditor with only a public key can tell a whole, true pack from any other."""

import json
import re
import shutil
from datetime import date
from types import SimpleNamespace

import duckdb
import pyarrow.parquet as pq
import pytest

from bahi.features.audit import signing_keys
from bahi.features.audit.packs.pack_checks import check_pack
from bahi.features.audit.packs.pack_writer import export_pack
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.vault import Folder, sha256_of
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.sealed import Evidence, rewrite, seq_of, shard_of
from tests.support.servers import Server, reason

APRIL = ("--from", "2025-04-01", "--to", "2025-04-30")


@pytest.fixture(scope="module")
def story(database, tmp_path_factory):
    """A seal for each of March, April and May, and then an entry that is dated back to April."""
    folder = tmp_path_factory.mktemp("packs")
    with Server(folder, *database.flags, "--timezone", "Asia/Kolkata") as server:
        books, evidence = Bookkeeper(server.url), Evidence(database, server.data)
        books.owner = "shop"
        wallet = books.wallet()
        entries = []
        for amount, at in [
            (1000, "2025-03-31T23:59:59.999999"),
            (200, "2025-04-01T00:00:00"),
            (4000, "2025-05-01T00:00:00"),
        ]:
            entries.append(books.deposit(wallet, amount, effective_at=f"{at}+05:30"))
            evidence.seal()
        books.owner = None
        shop = books.open("shop")
        entries.append(books.pay(wallet, shop, 30, effective_at="2025-04-30T23:59:59+05:30"))
        (folder / "bahi.pub").write_text(evidence.bahi("audit", "key").stdout)
        done = evidence.bahi("audit", "export", folder / "april", *APRIL)
        assert done.returncode == 0, done.stderr
        yield SimpleNamespace(
            books=books,
            evidence=evidence,
            wallet=wallet,
            pack=folder / "april",
            key=folder / "bahi.pub",
            shard=f"shard-{shard_of(entries[0])}",
            april=f"{seq_of(entries[1]):015}.parquet",
        )


@pytest.fixture
def pack(story, tmp_path):
    return shutil.copytree(story.pack, tmp_path / "pack")


def said(story, pack, level="fault"):
    return "\n".join(
        finding.detail for finding in check_pack(pack, story.key) if finding.level == level
    )


def export(story, path, first_day, last_day):
    story.evidence.audit(lambda auditor: export_pack(auditor, path, first_day, last_day))
    return path


def test_a_pack_has_the_periods_balances_with_what_was_back_dated(story):
    assert said(story, story.pack) == ""
    assert "the postings behind them are not all in the pack" in said(story, story.pack, "note")
    assert duckdb.sql(
        f"SELECT opening, debits, credits, closing FROM '{story.pack}/balances.parquet' "
        f"WHERE account = '{story.wallet}'"
    ).fetchall() == [(-1000, 30, 200, -1170)]


def test_it_has_every_manifest_but_only_the_periods_files(story):
    assert len(list(story.pack.glob(f"{story.shard}/seals/*"))) == 4
    assert len(list(story.pack.glob(f"{story.shard}/postings/*"))) == 2


def test_a_pack_from_the_start_needs_no_trust_in_its_opening(story, tmp_path):
    whole = export(story, tmp_path / "all", None, date(2025, 12, 31))
    assert said(story, whole) == ""
    assert "follow from the sealed postings" in said(story, whole, "note")
    assert said(story, export(story, tmp_path / "none", date(2001, 1, 1), date(2001, 1, 1))) == ""


def test_removing_or_changing_any_file_is_found(story, pack):
    for path in sorted(path for path in pack.rglob("*.*") if path.name != "pack.json"):
        content = path.read_bytes()
        path.unlink()
        assert said(story, pack), f"without {path}"
        middle = re.compile(rb"[1-8]").search(content, len(content) // 2).start()
        path.write_bytes(content[:middle] + b"9" + content[middle + 1 :])
        assert said(story, pack), f"with {path} changed"
        rewrite(path, content)
    assert said(story, pack) == ""


def test_the_place_is_named(story, pack):
    postings = pack / story.shard / "postings" / story.april
    shutil.copy(postings, postings.with_name("more.parquet"))
    assert said(story, pack) == f"{story.shard}/postings/more.parquet was added"
    postings.with_name("more.parquet").unlink()
    postings.unlink()
    assert f"{story.shard}/postings/{story.april} is missing" in said(story, pack)
    max(pack.glob(f"{story.shard}/seals/*")).unlink()
    assert "seals/000000004.json is missing" in said(story, pack)
    rewrite(pack / "pack.json", (pack / "pack.json").read_bytes().replace(b"04-30", b"04-29"))
    assert said(story, pack) == "pack.json: its signature does not match what it says"


def test_a_hidden_or_linked_file_or_another_close_is_an_addition(story, pack):
    postings = pack / story.shard / "postings" / story.april
    shutil.copy(postings, postings.with_name(".more.parquet"))
    (pack / "shard-99").symlink_to(story.pack / story.shard)
    Folder(pack).put("closes/pc_1/manifest.json", b"{}")
    for name in ("/.more.parquet", f"shard-99/postings/{story.april}", "pc_1/manifest.json"):
        assert f"{name} was added" in said(story, pack)


def test_a_retired_key_cannot_sign_a_pack_for_the_holder_of_the_new_one(story, pack, tmp_path):
    copy = story.evidence.copy(tmp_path)
    latest, vault = tmp_path / "latest.pub", Folder(copy.folder)
    latest.write_text(signing_keys.public_pem(signing_keys.rotate(copy.data, vault)))
    shutil.copy(max(copy.folder.glob("keys/*")), pack / "keys")
    [finding] = check_pack(pack, latest)
    assert finding.detail == "pack.json is signed by a key that had been retired"

    copy.audit(lambda books: export_pack(books, tmp_path / "new", None, date(2025, 4, 30)))
    assert {finding.level for finding in check_pack(tmp_path / "new", latest)} == {"note"}
    assert said(story, tmp_path / "new") == ""


@pytest.mark.parametrize(
    ("lie", "found"),
    [
        ("UPDATE b SET closing = closing + 1", "opening plus movements is -1170, not -1169"),
        ("UPDATE b SET debits = 0, closing = -1200", "are 30 and 200, not 0 and 200"),
        ("UPDATE b SET opening = 0, closing = -170", "the opening balances in INR sum to 1000"),
        ("DELETE FROM b", "it has sealed postings, and no balance"),
        ("INSERT INTO b FROM b", "it is listed twice"),
    ],
)
def test_false_balances_are_found_even_if_they_are_signed(story, pack, lie, found):
    path, database = pack / "balances.parquet", duckdb.connect()
    database.execute(f"CREATE TABLE b AS FROM '{path}'; {lie} WHERE account = '{story.wallet}'")
    path.unlink()
    pq.write_table(database.sql("FROM b").to_arrow_table(), path)
    contents = json.loads((pack / "pack.json").read_text())["document"]
    with path.open("rb") as file:
        contents["balances_sha256"] = sha256_of(file)
    signer = signing_keys.signer(story.evidence.data, story.evidence.vault)
    rewrite(pack / "pack.json", signer.sign(contents).to_bytes())
    assert found in said(story, pack)


def test_another_key_verifies_nothing(story, tmp_path):
    stranger = signing_keys.make_first_key(tmp_path, Folder(tmp_path / "vault")).key
    (tmp_path / "other.pub").write_text(signing_keys.public_pem(stranger))
    [finding] = check_pack(story.pack, tmp_path / "other.pub")
    assert finding.detail == "the public key is not one of those that signed this"
    with pytest.raises(EvidenceError, match="is not an audit pack"):
        check_pack(tmp_path, story.key)


def test_a_spoilt_vault_gives_no_pack(story, tmp_path):
    copy = story.evidence.copy(tmp_path)
    rewrite(min(copy.folder.glob(f"{story.shard}/postings/*")), b"")
    with pytest.raises(EvidenceError, match="is not the file that was sealed"):
        copy.audit(
            lambda auditor: export_pack(auditor, tmp_path / "april", None, date(2025, 4, 30))
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["keys", "vault"]


def test_bad_arguments_get_a_line(story, tmp_path):
    def refusal(folder, *days):
        return reason("audit", "export", folder, *days, *story.evidence.flags)

    assert "needs a new folder" in refusal(story.pack, *APRIL)
    assert "--to must be a day" in refusal(tmp_path / "new", "--to", "April")
    assert "must not be after" in refusal(tmp_path / "new", *APRIL[:3], "2025-03-01")


def test_a_pack_carries_the_closes_at_its_ends(story, tmp_path):
    april = date(2025, 4, 1), date(2025, 4, 30)
    story.books.close_period("2025-03-31")
    story.books.close_period("2025-04-30")
    closed = export(story, tmp_path / "closed", *april)
    assert said(story, closed) + said(story, closed, "warning") == ""
    for edge in ("opening", "closing"):
        assert f"the {edge} balances are those that the close" in said(story, closed, "note")
    rewrite(min(closed.glob("closes/*/*.jsonl")), b"")
    assert "is not the file that was signed" in said(story, closed)

    story.books.reopen_period("2025-04-01", "a late invoice")
    story.books.deposit(story.wallet, 7, effective_at="2025-04-15T00:00:00Z")
    reopened = export(story, tmp_path / "reopened", *april)
    assert said(story, reopened) == ""
    assert "2 closing balances" in said(story, reopened, "warning")
