"""Books that differ from their seals are called unsound, and nothing is signed over them."""

from contextlib import contextmanager
from datetime import date

import pytest

from bahi.client.errors import ChecksFailed
from bahi.features.audit.packs.pack_writer import export_pack
from bahi.features.audit.signing_keys import EvidenceError
from tests.support.ledgers.sealed import Evidence, rewrite, seq_of, shard_of
from tests.support.parties.visitors import Visitor
from tests.support.servers import ADMIN_KEY, eventually

pytestmark = pytest.mark.long

YEAR_END = date(2025, 12, 31)


@pytest.fixture
def evidence(server, database):
    return Evidence(database, server.data)


@pytest.fixture
def sale(books, evidence):
    """It is in an old seal, so the end of the chain says nothing about it."""
    sold = books.deposit(books.wallet(), 100, reference="order 1")
    evidence.seal()
    books.deposit(books.wallet(), 5)
    evidence.seal()
    return sold


@contextmanager
def edited_entry(evidence, sale, seal):
    edit = "UPDATE entries SET reference = '{}' WHERE seq = {}"
    with evidence.database.session(schema=f"bahi_{shard_of(sale)}") as session:
        session.execute("SET session_replication_role = replica")
        session.execute(edit.format("a gift", seq_of(sale)))
        yield f"record {seq_of(sale)} differs in entries.reference"
        session.execute(edit.format("order 1", seq_of(sale)))


@contextmanager
def lost_manifest(evidence, sale, seal):
    path = evidence.folder / f"shard-{shard_of(sale)}/seals/{seal['number']:09}.json"
    away = path.rename(evidence.data / "away")
    yield f"seal {seal['number']}"
    away.rename(path)


@contextmanager
def changed_file(evidence, sale, seal):
    path = evidence.folder / f"shard-{shard_of(sale)}/postings/{seal['first_seq']:015}.parquet"
    content = path.read_bytes()
    rewrite(path, content + b"\0")
    yield "is not the file that was sealed"
    rewrite(path, content)


@pytest.mark.parametrize("spoil", [edited_entry, lost_manifest, changed_file])
def test_the_schedule_finds_it_and_no_close_or_pack_is_signed(
    books, evidence, sale, tmp_path, spoil
):
    seal = books.http.get(f"/v1/entries/{sale.id}/seal").json()
    with spoil(evidence, sale, seal) as said:

        def is_found():
            evidence.database.on_each_shard("DELETE FROM patrols")  # So that a round begins now.
            return not books.checks().sound

        eventually(is_found)
        assert said in books.checks().findings[0].detail
        eventually(lambda: books.metric("bahi_check_findings", level="fault"))
        with Visitor(books.url) as visitor:
            assert "fault" in visitor.sign_in(ADMIN_KEY).card("The books")
        with pytest.raises(ChecksFailed, match=said):
            books.close_period(YEAR_END)
        with pytest.raises(EvidenceError, match=said):
            evidence.audit(lambda auditor: export_pack(auditor, tmp_path / "pack", None, YEAR_END))
    assert books.periods().closed_through is None
    assert books.checklist(YEAR_END).ready


def test_a_close_and_a_proof_do_not_wait_for_the_schedule(books, evidence, sale):
    with edited_entry(evidence, sale, None) as said:
        with pytest.raises(ChecksFailed, match=said):
            books.close_period(YEAR_END)
        with pytest.raises(ChecksFailed, match="is no longer as seal"):
            books.proof(sale.id)
    assert books.proof(sale.id)["entry_id"] == sale.id
    assert books.checklist(YEAR_END).ready
