"""Books that a release made open whole with today's code, and its client still works.

The tests are one upgrade, and run in order: first with no workers, so that nothing moves while
the answers are compared, and then with them.
"""

import json
import subprocess
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import Server, eventually, reason, run_bahi
from tests.system.release.answers import ask, changes
from tests.system.release.released_books import PROGRAMS, make_books
from tests.system.release.releases import RELEASES, MissingRelease, install

pytestmark = pytest.mark.timeout(900)  # The first test waits for the books to be made.


@pytest.fixture(scope="module")
def old(release, cluster, tmp_path_factory):
    return make_books(release, cluster.sibling(shards=3), tmp_path_factory.mktemp("books"))


@contextmanager
def served_today(old, *flags):
    with Server(old.folder, *old.serve_flags, *flags) as server, Bookkeeper(server.url) as books:
        yield books
    assert '"level":"error"' not in server.log


@pytest.fixture(scope="module")
def books(old):
    """Today's server on the old books, with workers."""
    with served_today(old) as books:
        yield books


def changed_answers(old, books):
    return [
        change
        for question, answer in old.answers.items()
        for change in changes(answer, ask(books, question), question)
    ]


def replay(books, write):
    """Send a request of the release's again, and describe how its answer has changed."""
    response = books.http.post(write["path"], headers=write["headers"], content=write["body"])
    if response.status_code != write["status"]:
        return [f"{write['path']} gave {write['status']}, and gives {response.text}"]
    return list(changes(write["answer"], response.json(), write["path"]))


def verify(*flags):
    done = run_bahi("verify", "--json", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["warnings"] == 0, done.stdout


def test_the_release_left_something_of_every_kind(old):
    def values(listing, field):
        return {row[field] for row in old.answers[listing]["data"]}

    pruned = old.database.on_each_shard("SELECT through FROM pruned")
    assert [through > 0 for [through] in pruned] == [True] * 3
    assert "pending" in values("entries", "status")
    assert "insufficient_funds" in values("refusals", "code")
    assert values("payments", "state") >= {"authorized", "captured", "failed"}
    assert values("refunds", "state") == {"succeeded", "pending"}
    assert values("payout-runs", "state") == {"cleared", "sent"}
    assert values("transfers", "state") == {"completed", "returned", "failed", "pending"}
    assert len(values("end-of-day", "step")) == 2
    assert len(values("closes", "id")) == 1


def test_a_start_without_the_vault_or_the_key_migrates_nothing(old, tmp_path):
    migrated = "SELECT max(number) FROM bahi.migrations"
    before = old.database.value(migrated)
    empty_folder = ["serve", "--data", tmp_path, *old.serve_flags]

    assert "these books have seal" in reason(*empty_folder)
    assert "signing key is not in" in reason(*empty_folder, "--vault", old.folder / "data/vault")
    assert old.database.value(migrated) == before


def test_every_answer_is_the_same_and_every_old_key_gives_its_first_answer(old):
    kinds = {write["path"].split("?")[0].rpartition("/")[2] for write in old.writes}
    assert kinds >= {"entries", "batch", "payments", "refunds", "payout-runs", "transfers"}

    with served_today(old, "--role", "api") as books:
        assert changed_answers(old, books) == []
        assert [change for write in old.writes for change in replay(books, write)] == []
        assert changed_answers(old, books) == []


def test_the_books_their_seals_and_the_old_pack_verify(old):
    verify(*old.local_flags, "--public-key", old.public_key)
    verify("--pack", old.pack, "--public-key", old.public_key)


def test_payments_that_were_under_way_finish(books):
    payments = {payment.reference: payment.id for payment in books.payments(to="seller:maya")}
    books.capture_payment(payments["to capture"])
    books.cancel_payment(payments["to cancel"])
    books.sandbox_incident(payments["refunding"], "refund_succeeded")

    def has_finished():
        now = {reference: books.payment(id) for reference, id in payments.items()}
        return (
            now["to capture"].state == "captured"
            and now["to cancel"].state == "cancelled"
            and [refund.state for refund in now["refunding"].refunds] == ["succeeded"]
            and [dispute.withdrawn for dispute in now["disputed"].disputes] == [10_000]
        )

    eventually(has_finished, 120)
    # Three sales, less the seller's part of a refund, and the whole of a disputed sale.
    balance = books.balance("seller:maya")
    assert balance.posted == balance.available == 3 * 9000 - 3600 - 10_000


def test_a_payout_run_that_was_under_way_pays_once(old, books):
    [run] = [run for run in old.answers["payout-runs"]["data"] if run["state"] == "sent"]
    assert books.wait_for_payout_run(run["id"]).total == 9000
    books.confirm_payout_run(run["id"], 9000)
    eventually(lambda: books.payout_run(run["id"]).state == "cleared", 120)
    assert [line.balance for line in books.statement("courier:dev").lines] == [9000, 0]


def test_a_pending_transfer_is_sent_and_settled_once(old, books):
    [transfer] = books.transfers(reference="pending")
    eventually(lambda: books.transfer(transfer.id).state == "completed", 120)
    assert books.sandbox_cycle("imps").paid == 1
    eventually(lambda: not books.transfer(transfer.id).in_flight, 120)
    assert books.posted("outward_suspense") == 0
    assert books.posted("deposit:asha") == old.answers["accounts/deposit:asha/balance"]["posted"]


def test_a_day_that_was_being_ended_is_ended(books):
    day = books.wait_for_end_of_day("2025-02-02")
    assert (day.step, day.findings) == ("done", [])
    interest = books.interest("deposit:asha")
    assert (interest.accrued, interest.paid) == (400, 200)


def test_the_workers_booked_nothing_else(old, books):
    """A worker that took a provider's old event for a new one would book it twice."""
    known = {entry["id"] for entry in old.answers["entries"]["data"]}
    new = Counter((entry.type, entry.kind) for entry in books.entries() if entry.id not in known)
    assert new == {
        ("capture", "payment"): 1,
        ("void", "payment"): 1,
        ("capture", "refund"): 1,
        ("entry", "dispute"): 1,
        ("entry", "payout.cleared"): 1,
        ("entry", "transfer.settled"): 1,
        ("entry", "interest.accrued"): 1,
    }


def test_an_open_hold_is_captured_and_a_waiting_reversal_is_approved(books):
    [hold] = books.open_holds("deposit:asha")
    before = books.posted("deposit:bala")
    books.capture(hold.id)
    assert books.posted("deposit:bala") == before + 3000

    [proposal] = books.proposals("pending")
    books.approve(proposal.id, proposal.hash)
    assert books.posted("expense:goodwill") == 75_000


def test_the_releases_client_still_works(release, books):
    seen = json.loads(release.python(books.url, PROGRAMS / "use_books.py"))
    assert seen["wallet"] == [1000, 900, 700]
    assert seen["payouts"] == [4500]
    assert seen["deposit"] == 10_000 - 2000 - 250
    assert [name for name, count in seen["rows"].items() if count == 0] == []


def test_new_seals_follow_the_old_and_the_books_are_sound(old, books):
    books.seal()
    assert len(list(books.seals())) > len(old.answers["seals"]["data"])
    verify(*old.local_flags, "--public-key", old.public_key)
    old.database.audit()


def test_a_field_may_be_added_to_an_answer_but_none_may_change():
    old = {"id": "a", "lines": [{"amount": 1}], "links": []}
    assert list(changes(old, old | {"lines": [{"amount": 1, "new": 2}]}, "entry")) == []
    assert sorted(changes(old, {"lines": [{"amount": True}], "links": ["b"]}, "entry")) == [
        "entry.id is gone",
        "entry.lines[0].amount was 1, and is True",
        "entry.links had 0 items, and has 1",
    ]


def test_a_clone_that_lacks_a_release_fails_and_says_how_to_get_it(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    with pytest.raises(MissingRelease, match=r"66622d3 is not in this clone.*--unshallow"):
        install(RELEASES["format-1"], tmp_path / "release", repository=tmp_path)
