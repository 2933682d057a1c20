"""Whoever changes a sealed record, a file or a seal is found out."""

import json
import re
import shutil
from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from bahi.features.audit import signing_keys
from bahi.features.audit.seals import merkle
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.vault.parquet_layout import SCHEMAS
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.ledgers.sealed import Evidence, rewrite, seq_of, shard_of
from tests.support.servers import Server

pytestmark = pytest.mark.long

AWKWARD = 'a "b",\r\n\\. é₹ \\N'


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """With no checks at work: they would journal what a test spoils, and a copy would seal that."""
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--role", "api") as running:
        yield running


@pytest.fixture(scope="module")
def story(server, database):
    """Three seals on one owner's shard: accounts, then a sale and a hold, then two payments."""
    evidence = Evidence(database, server.data)
    with Bookkeeper(server.url) as books:
        books.owner = "shop"
        wallet, shop = books.wallet(500_000), books.open("shop")
        evidence.seal()
        sale = books.pay(wallet, shop, 1000, reference=AWKWARD[:6], metadata={"note": AWKWARD})
        books.reverse(sale.id, reason=AWKWARD)
        hold = books.reserve(wallet, shop, 2000)
        books.capture(hold.id, amount=1500)
        books.deposit(shop, 10**36 - 1, effective_at="1970-01-02T00:00:00Z")
        evidence.seal()
        books.pay(wallet, shop, 30)
        last = books.pay(wallet, shop, 40)
        evidence.seal()
    places = {"sale": seq_of(sale), "hold": seq_of(hold), "last": seq_of(last), "first": 1}
    return SimpleNamespace(evidence=evidence, shard=shard_of(sale), places=places, shop=shop)


@pytest.fixture
def copy(story, tmp_path):
    return story.evidence.copy(tmp_path)


def test_sound_books_have_no_findings_and_an_idle_ledger_gets_no_seal(story):
    assert story.evidence.findings() == []
    done = story.evidence.bahi("seal")
    assert (done.returncode, done.stdout) == (0, "Everything is sealed already.\n")


def test_a_seal_totals_its_postings(story):
    contents = story.evidence.manifest(story.shard, 3)["contents"]
    assert contents["count"] == 2
    assert contents["totals"] == {"INR": {"debits": "70", "credits": "70"}}


@pytest.mark.parametrize("table", SCHEMAS)
def test_the_files_have_every_column_of_their_tables(story, database, table):
    columns = database.query(
        "SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0", table
    )
    joined = {"account", "account_type", "currency"}
    assert {name for [name] in columns} == set(SCHEMAS[table].names) - joined


def test_duckdb_reads_the_vault_as_it_is(story):
    files = f"{story.evidence.folder}/shard-*"
    [[balance]] = duckdb.sql(
        f"SELECT -sum(amount) FROM '{files}/postings/*.parquet' WHERE account = '{story.shop}'"
    ).fetchall()
    assert int(balance) == 10**36 - 1 + 1500 + 70
    reasons = duckdb.sql(f"SELECT reason FROM '{files}/entries/*.parquet' WHERE type = 'reversal'")
    assert reasons.fetchall() == [(AWKWARD,)]


def another(field):
    """SQL for a value that the column does not have."""
    if field.name == "type":
        return "'void'"
    if pa.types.is_boolean(field.type):
        return f"NOT {field.name}"
    if pa.types.is_timestamp(field.type):
        return f"coalesce({field.name}, now()) + interval '1 microsecond'"
    if pa.types.is_string(field.type) or pa.types.is_binary(field.type):
        return "'[]'"
    return f"coalesce({field.name}, 0) + 1000"


@pytest.mark.parametrize(
    ("table", "place"),
    [("entries", "sale"), ("postings", "last"), ("reservations", "hold"), ("changes", "first")],
)
def test_an_edit_to_any_column_is_named(story, table, place):
    seq = story.places[place]
    for field in SCHEMAS[table]:
        if field.name in ("seq", "account", "account_type", "currency"):
            continue
        edit = f"UPDATE {table} SET {field.name} = {another(field)} WHERE seq = {seq}"
        with story.evidence.spoiling(table, edit, story.shard):
            [finding] = story.evidence.findings()
        assert finding.seq == seq
        assert f"in PostgreSQL, record {seq} differs in {table}.{field.name}" in finding.detail


@pytest.mark.parametrize(
    ("table", "sql", "said"),
    [
        ("changes", "DELETE FROM changes WHERE seq = 1", "record 1 is missing"),
        ("entries", "DELETE FROM entries WHERE seq = {last}", "lacks record {last}"),
        ("postings", "DELETE FROM postings WHERE seq = {sale}", "postings (0 rows, not 2)"),
        (
            "postings",
            "INSERT INTO postings SELECT * FROM postings WHERE seq = {sale}",
            "record {sale} differs in postings (4 rows, not 2)",
        ),
        (
            "postings",
            "INSERT INTO postings VALUES (1, now(), 1, 9999, 0, 5)",
            "record 1 differs in postings (1 rows, not 0)",
        ),
        (
            "changes",
            "INSERT INTO changes (seq, created_at, type, principal, subject) "
            "VALUES (0, now(), 'x', 'x', '[]')",
            "record 0 differs in changes",
        ),
        (
            "postings",
            "UPDATE postings SET seq = 2 * {last} - 1 - seq WHERE seq >= {last} - 1",
            "record {last} differs in postings.",
        ),
        ("postings", "UPDATE postings SET leg = 1 - leg WHERE seq = {sale}", "record {sale} diff"),
        ("entries", "UPDATE entries SET kind = '' WHERE seq = {sale}", "entries.kind"),
        ("postings", "UPDATE postings SET amount = 'NaN' WHERE seq = {sale}", "never writes"),
        ("accounts", "UPDATE accounts SET name = name || 'x'", "postings.account"),
        ("accounts", "UPDATE accounts SET type = 'equity'", "postings.account_type"),
    ],
)
def test_inserting_reordering_or_removing_is_named(story, table, sql, said):
    with story.evidence.spoiling(table, sql.format(**story.places), story.shard):
        assert said.format(**story.places) in story.evidence.faults()


def test_an_accounts_metadata_can_be_erased(story):
    erase = """UPDATE accounts SET metadata = '{"erased": true}'"""
    with story.evidence.spoiling("accounts", erase, story.shard):
        assert story.evidence.findings() == []


def seal_file(story, copy, number):
    return copy.folder / f"shard-{story.shard}/seals/{number:09}.json"


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_removed_seal_is_missed(story, copy, number):
    seal_file(story, copy, number).unlink()
    assert f"seal {number} is missing" in copy.faults()


def test_nothing_is_sealed_after_the_latest_seal_is_removed(story, copy):
    seal_file(story, copy, 3).unlink()
    with pytest.raises(EvidenceError, match=r"has made seal 3, but the vault .* lacks it"):
        copy.seal()


def test_swapped_seals_are_named(story, copy):
    one, other = seal_file(story, copy, 2), seal_file(story, copy, 3)
    second, third = one.read_bytes(), other.read_bytes()
    rewrite(one, third)
    rewrite(other, second)
    assert "000000002.json holds seal 3" in copy.faults()


def test_an_edited_or_garbled_seal_is_named(story, copy):
    path = seal_file(story, copy, 3)
    rewrite(path, path.read_bytes().replace(b'"70"', b'"71"'))
    rewrite(seal_file(story, copy, 1), b"{")
    assert "000000003.json: its signature does not match" in copy.faults()
    assert "000000001.json: it is malformed" in copy.faults()


def test_even_the_keys_holder_cannot_replace_one_seal(story, copy):
    path = seal_file(story, copy, 2)
    document = json.loads(path.read_text())["document"] | {"sealed_at": "2020-01-01T00:00:00Z"}
    rewrite(path, signing_keys.signer(copy.data, copy.vault).sign(document).to_bytes())
    assert "does not follow seal 2" in copy.faults()


def test_a_file_that_is_edited_to_match_the_database_is_named(story, copy):
    seq = story.places["last"]
    path = max(copy.folder.glob(f"shard-{story.shard}/entries/*"))
    rows = pq.read_table(path)
    place = rows.column_names.index("approver")
    path.unlink()
    pq.write_table(rows.set_column(place, "approver", pa.array([None, "asha"])), path)
    assert f"those files, record {seq} differs in entries.approver" in copy.faults()

    edit = f"UPDATE entries SET approver = 'asha' WHERE seq = {seq}"
    with copy.spoiling("entries", edit, story.shard):
        assert f"{path.name} is not the file that was sealed" in copy.faults()
        assert "the records in its files are not those that were sealed" in copy.faults()


def test_a_copy_that_the_warehouse_would_count_twice_is_named(story, copy):
    first = min(copy.folder.glob(f"shard-{story.shard}/postings/*"))
    for name in ("more.parquet", f"{first.stem}.copy.parquet"):
        first.with_name(name).write_bytes(first.read_bytes())
        assert f"postings/{name} belongs to no seal" in copy.faults()


def test_a_lost_garbled_or_stray_file_is_named(story, copy):
    first, second, _ = sorted(copy.folder.glob(f"shard-{story.shard}/postings/*"))
    first.rename(first.with_name("000000000009999.parquet"))
    rewrite(second, second.read_bytes()[:100])
    faults = copy.faults()
    assert f"postings/{first.name} is missing" in faults
    assert "000000000009999.parquet belongs to no seal" in faults
    assert "its file of postings cannot be read" in faults


def test_only_the_files_need_hold_what_is_pruned(story):
    evidence, through = story.evidence, story.places["hold"]
    with (
        evidence.spoiling("pruned", f"UPDATE pruned SET through = {through}", story.shard),
        evidence.spoiling("postings", f"DELETE FROM postings WHERE seq <= {through}", story.shard),
    ):
        assert evidence.findings() == []
        with evidence.spoiling("changes", "DELETE FROM changes WHERE seq = 1", story.shard):
            assert "record 1 is missing" in evidence.faults()


def test_the_manual_is_enough_to_check_a_seal(story, database):
    """From PostgreSQL's rows, with nothing of Bahi's but the page."""
    page = (ROOT / "docs/reference/seal-formats.md").read_text()
    columns = {
        table: re.findall(r"`(\w+)`", listed)
        for table, listed in re.findall(r"\| `(\w+)` \| (`seq`, .*) \|", page)
    }

    def text(value):
        if isinstance(value, datetime):
            return value.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if isinstance(value, Decimal):
            return str(int(value))
        if isinstance(value, bool):
            return str(value).lower()
        return value.hex() if isinstance(value, bytes) else str(value)

    def record(session, seq):
        lines = []
        for table, names in columns.items():
            sql = f"SELECT * FROM {table} WHERE seq = $1"
            if "leg" in names:
                sql = f"""SELECT t.*, name AS account, type AS account_type, currency
                    FROM {table} t JOIN accounts ON id = account_id WHERE seq = $1 ORDER BY leg"""
            for row in session.query(sql, seq):
                values = {name: text(row[name]) for name in names if row[name] is not None}
                lines += [f"[{table}]", *(f"{n} {len(v.encode())}:{v}" for n, v in values.items())]
        return "".join(line + "\n" for line in lines).encode()

    def root(leaves):
        if len(leaves) == 1:
            return leaves[0]
        left = 2 ** ((len(leaves) - 1).bit_length() - 1)
        return sha256(b"\1" + root(leaves[:left]) + root(leaves[left:])).digest()

    previous, folder = None, story.evidence.folder / f"shard-{story.shard}"
    for path in sorted(folder.glob("seals/*")):
        signed = json.loads(path.read_text())
        seal = signed["document"]
        canonical = json.dumps(seal, sort_keys=True, separators=(",", ":")).encode()
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed["key"]))
        key.verify(bytes.fromhex(signed["signature"]), canonical)
        assert seal["previous"] == previous
        previous = sha256(canonical).hexdigest()

        labels = pq.read_metadata(folder / f"entries/{seal['first_seq']:015}.parquet").metadata
        salt, leaves = bytes.fromhex(labels[b"bahi.salt"].decode()), []
        with database.session(schema=f"bahi_{story.shard}") as session:
            for seq in range(seal["first_seq"], seal["last_seq"] + 1):
                blinding = sha256(salt + seq.to_bytes(8, "big")).digest()
                leaves.append(sha256(b"\0" + blinding + record(session, seq)).digest())
        assert root(leaves).hex() == seal["contents"]["root"]
    assert previous


def test_a_path_leads_to_the_root_from_its_own_place_alone():
    for count in range(1, 20):
        leaves = [sha256(bytes([n])).digest() for n in range(count)]
        for index, leaf in enumerate(leaves):
            path = merkle.path(leaves, index)
            reached = [merkle.climb(leaf, place, count, path) for place in range(-1, count + 1)]
            assert [n - 1 for n, value in enumerate(reached) if value == merkle.root(leaves)] == [
                index
            ]


def test_a_vault_that_is_signed_by_a_stranger_is_refused(story, copy, tmp_path):
    shutil.rmtree(copy.folder / "keys")
    assert "signed by a key that is not the ledger's" in copy.faults()
    signing_keys.make_first_key(tmp_path / "stranger", copy.vault)
    assert "none of the vault's signing keys is one of those in" in copy.faults()


def test_without_a_key_to_trust_the_check_warns(story, copy, tmp_path):
    (tmp_path / "bahi.pub").write_text(copy.bahi("audit", "key").stdout)
    shutil.rmtree(copy.data / "keys")
    assert [finding.level for finding in copy.findings()] == ["warning"]
    assert copy.findings(tmp_path / "bahi.pub") == []
