"""The probes tell the truth, and service comes back with nobody's help."""

from contextlib import suppress

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.faults.bugs import with_a_bug
from tests.support.faults.disks import can_mount, filled, small_disk
from tests.support.servers import Server, eventually

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


def complaint(books):
    """Why the server is not ready, or None if it is."""
    answer = books.http.get("/readyz")
    return None if answer.status_code == 200 else answer.json()["detail"]


def test_a_background_task_that_dies_is_started_again(serve, new_database):
    command = with_a_bug("bahi.server.jobs", "run_background")
    server = serve(*new_database.flags, command=command)
    books = Bookkeeper(server.url)

    eventually(lambda: books.metric("bahi_lease_held") == 1)
    assert books.metric("bahi_stopped_tasks") == 1
    assert "a planted bug" in server.log


def test_a_writer_that_dies_answers_what_it_had_and_is_started_again(serve, new_database):
    command = with_a_bug("bahi.telemetry.metrics:REFUSALS", "labels")
    server = serve(*new_database.flags, "--role", "api", command=command)
    books, key = Bookkeeper(server.url), unique()
    wallet = books.wallet()

    # It dies between the commit of the refusal and the answer.
    with pytest.raises(errors.OutcomeUnknown):
        books.pay(wallet, books.bank, 1, idempotency_key=key)
    books.deposit(wallet, 5)
    with pytest.raises(errors.InsufficientFunds):
        books.pay(wallet, books.bank, 1, idempotency_key=key)

    assert books.metric("bahi_stopped_tasks", task="writer:0") == 1
    assert (complaint(books), books.posted(wallet)) == (None, 5)


@pytest.mark.parametrize(
    ("error", "cause"), [("disk_full", "out of disk space"), ("syntax_error", "logged why")]
)
def test_a_server_whose_writes_fail_is_not_ready_until_one_succeeds(
    new_books, new_database, error, cause
):
    books, wallet = new_books, new_books.wallet()
    new_database.execute_on_each_shard(f"""
        CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE {error}; END';
        CREATE TRIGGER trip BEFORE INSERT ON entries EXECUTE FUNCTION trip()
    """)

    def is_told_why():
        with pytest.raises(errors.BahiError, match=cause):
            books.deposit(wallet, 1)
        return cause in (complaint(books) or "")

    eventually(is_told_why)
    new_database.execute_on_each_shard("DROP FUNCTION trip CASCADE")
    books.deposit(wallet, 1)
    assert complaint(books) is None


@pytest.mark.skipif(not can_mount(), reason="mounting a small disk takes root")
def test_a_full_disk_shows_with_no_request_and_service_returns_with_the_space(tmp_path):
    """The disk has all that `serve` writes: the database, the vault and the log."""
    with small_disk(tmp_path, megabytes=300) as disk, Server(disk) as server:
        books, key = Bookkeeper(server.url), unique()
        wallet = books.wallet(100)

        with filled(disk):
            assert "out of disk space" in complaint(books)
            assert books.http.get("/healthz").status_code == 200
            large = {"note": unique() * 100}

            def is_refused():
                with suppress(errors.Unavailable, errors.OutcomeUnknown):
                    books.pay(books.bank, books.wallet(), 1, metadata=large)
                    return False
                return True

            eventually(is_refused)
            for _ in range(30):  # Until the log's last page is full too.
                complaint(books)

        eventually(lambda: complaint(books) is None)
        Bookkeeper(server.url, deadline_s=30).pay(books.bank, wallet, 5, idempotency_key=key)
        assert (books.posted(wallet), books.metric("bahi_stopped_tasks")) == (105, 0)


def test_a_server_whose_database_stalls_as_it_starts_tries_again(serve, new_database):
    first = serve(*new_database.flags, "--role", "api")
    first.stop()
    stall = (
        "from bahi.domain.errors import Code, Fault; "
        "raise Fault(Code.UNAVAILABLE, 'no answer') from TimeoutError()"
    )
    command = with_a_bug("bahi.ledger.sharding.growth", "check_journals", stall)

    with Server(first.data.parent, *new_database.flags, command=command) as again:
        assert complaint(Bookkeeper(again.url)) is None
    assert "waiting_for_database" in again.log
