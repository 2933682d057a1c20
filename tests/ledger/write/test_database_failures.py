"""The database fails, stalls or loses its answer. No answer may disagree with what is durable."""

import json
import random
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique, wire
from tests.support.databases import OWNER, SERVING, Database
from tests.support.faults.locks import WAITING
from tests.support.faults.proxy import Proxy
from tests.support.parties.visitors import Visitor
from tests.support.servers import ADMIN_KEY, eventually, run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


@pytest.fixture
def link(new_database):
    with Proxy(f"{new_database.host}/.s.PGSQL.5432") as proxy:
        yield proxy
    new_database.audit()


@pytest.fixture
def linked_books(serve, link, new_database):
    url = f"postgresql://{SERVING}@127.0.0.1:{link.port}/{new_database.name}?sslmode=disable"
    return Bookkeeper(serve("--database", url, "--owner-database", new_database.url(OWNER)).url)


def patient(books):
    return Bookkeeper(books.url, deadline_s=60)


def test_a_lost_reply_to_the_commit_is_an_unknown_outcome_that_the_key_resolves(linked_books, link):
    books = linked_books
    a, b, key = books.wallet(funds=100), books.wallet(), unique()
    link.lose_reply_to("only in the write")
    pay = partial(books.pay, a, b, 30, idempotency_key=key, reference="only in the write")

    with pytest.raises(errors.OutcomeUnknown, match="same key"):
        pay()
    [posted] = eventually(lambda: list(books.entries(idempotency_key=key)))
    assert (pay(), books.posted(a)) == (posted, 70)


def test_a_lost_reply_to_a_commit_outside_the_journal_is_an_unknown_outcome_too(linked_books, link):
    key = linked_books.issue_key("asha", "reader")
    linked_books.revoke_key(linked_books.issue_key("bela", "reader").id)  # It prepares COMMIT.
    link.lose_commit_after(key.id)

    with pytest.raises(errors.OutcomeUnknown, match="did not confirm the commit"):
        linked_books.revoke_key(key.id)
    assert next(listed for listed in linked_books.api_keys() if listed.id == key.id).revoked_at


def test_a_broken_statement_looks_like_a_bug_and_costs_no_idle_connection(serve, new_database):
    server = serve(*new_database.flags, "--role", "api")
    books = patient(server)
    key = books.issue_key("asha", "reader")
    at_once([lambda: list(books.webhooks())] * 20)
    sessions = "SELECT pid FROM pg_stat_activity WHERE datname = $1 AND usename = 'bahi'"
    before = set(new_database.query(sessions, new_database.name))
    new_database.execute("ALTER TABLE webhooks RENAME TO mislaid")

    with pytest.raises(errors.InternalError):
        list(books.webhooks())
    assert server.log.count("statement_failed") == 1  # The client did not try again.
    assert len(before - set(new_database.query(sessions, new_database.name))) <= 1
    answer = books.http.delete("/v1/webhooks/wh_1")
    assert (answer.status_code, answer.json()["code"]) == (500, "internal_error")

    # Once a step of the request has committed, even a bug cannot say that nothing happened.
    new_database.execute("ALTER TABLE changes ADD CONSTRAINT trip CHECK (false) NOT VALID")
    with pytest.raises(errors.OutcomeUnknown, match="the request had begun"):
        Bookkeeper(server.url).revoke_key(key.id)


def test_the_console_offers_only_the_same_form_after_an_unknown_outcome(linked_books, link):
    books, wallet = linked_books, linked_books.wallet()
    typed = {"account": [books.bank, wallet], "debit": ["5", ""], "credit": ["", "5"]}
    with Visitor(books.url) as console:
        console.sign_in(books.api_key)
        form = console.open("/console/entries/new")
        preview = form.submit("preview", reason="only in the write", **typed)
        link.lose_reply_to("only in the write")

        in_doubt = preview.submit("post")
        assert in_doubt.alert.startswith("It is not known whether this was done.")
        assert in_doubt.texts("//main//button") == ["Send it again"]
        assert in_doubt.submit("post").alert == "It is posted."
    assert books.posted(wallet) == 500


def test_a_silent_database_gets_503_and_service_resumes_by_itself(linked_books, link):
    books = linked_books
    wallet, key = books.wallet(funds=100), unique()
    link.is_silent = True
    writes = [partial(books.deposit, wallet, 50, idempotency_key=key)] * 20
    *of_writes, of_read = codes(at_once([*writes, partial(books.balance, wallet)]))
    # The first batch may have been sent with no read before it, and so is in doubt.
    assert set(of_writes) <= {"unavailable", "outcome_unknown"}
    assert of_read == "unavailable"
    assert books.http.get("/healthz").status_code == 200

    link.is_silent = False
    patient(books).pay(books.bank, wallet, 50, idempotency_key=key)
    assert patient(books).posted(wallet) == 150


def test_a_read_only_and_then_absent_database_never_gives_a_made_up_number(
    new_books, new_database, cluster
):
    books, name = new_books, new_database.name
    wallet, key = books.wallet(funds=100), unique()

    def alter(change):
        cluster.execute(f"ALTER DATABASE {name} {change}")
        ending = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1"
        cluster.query(ending, name)

    def is_refused():
        answer = books.send("/v1/entries", wire(books.bank, wallet, 50), key)
        return (answer.status_code, answer.json()["code"]) == (503, "unavailable")

    alter("SET default_transaction_read_only = on")
    eventually(is_refused)  # A write that is sent just as its session ends is in doubt.
    assert (patient(books).posted(wallet), books.http.get("/readyz").status_code) == (100, 503)

    alter("ALLOW_CONNECTIONS false")
    eventually(is_refused)
    with pytest.raises(errors.Unavailable):
        books.balance(wallet)
    time.sleep(1)  # For as long as a key is trusted without the database.
    assert books.http.get("/metrics").status_code == 200

    alter("RESET ALL")
    alter("ALLOW_CONNECTIONS true")
    patient(books).pay(books.bank, wallet, 50, idempotency_key=key)
    assert (books.posted(wallet), books.http.get("/readyz").status_code) == (150, 200)


@pytest.mark.parametrize("when", ["NOT DEFERRABLE", "INITIALLY DEFERRED"])
def test_a_request_that_the_database_rejects_sinks_no_other(new_books, new_database, when):
    books = new_books
    wallet = books.wallet(funds=1)
    new_database.execute(f"""
        CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'tripped'; END $$;
        CREATE CONSTRAINT TRIGGER trip AFTER INSERT ON entries {when}
        FOR EACH ROW WHEN (NEW.reference = '7') EXECUTE FUNCTION trip()
    """)

    # The lock gathers them into one batch.
    with new_database.session() as holder, ThreadPoolExecutor(1) as thread:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        first = thread.submit(books.deposit, wallet, 1)
        eventually(lambda: new_database.query(WAITING, "transactionid"))
        calls = [partial(books.deposit, wallet, 1, reference=str(number)) for number in range(10)]
        with ThreadPoolExecutor(1) as others:
            outcomes = others.submit(at_once, calls)
            eventually(lambda: books.metric("bahi_queued_requests") == 10)
            holder.execute("ROLLBACK")

    assert codes(outcomes.result()) == ["ok"] * 7 + ["internal_error"] + ["ok"] * 2
    assert (first.result().status, books.posted(wallet)) == ("posted", 11)


def test_a_full_queue_gets_429_and_nothing_is_lost(serve, new_database):
    books = Bookkeeper(serve(*new_database.flags, "--queue-limit", "5").url)
    wallet = books.wallet(funds=1)
    with new_database.session() as holder, ThreadPoolExecutor(6) as threads:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        accepted = [threads.submit(books.deposit, wallet, 1)]
        eventually(lambda: new_database.query(WAITING, "transactionid"))
        accepted += [threads.submit(books.deposit, wallet, 1) for _ in range(5)]
        eventually(lambda: books.metric("bahi_queued_requests") == 5)

        shed = books.send("/v1/entries", wire(books.bank, wallet, 100), "shed")
        assert (shed.status_code, shed.json()["code"]) == (429, "overloaded")
        assert (shed.headers["Retry-After"], books.posted(wallet)) == ("1", 1)
        holder.execute("ROLLBACK")

    assert {future.result().status for future in accepted} == {"posted"}
    books.deposit(wallet, 100, idempotency_key="shed")
    assert books.posted(wallet) == 107


def test_callers_that_hang_up_leave_nothing_half_done(new_books, new_database):
    books, dice = new_books, random.Random(5)
    wallet, keys = books.wallet(), [unique() for _ in range(300)]
    body = json.dumps(wire(books.bank, wallet, 40))
    for key in keys:
        request = (
            f"POST /v1/entries HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_KEY}\r\n"
            f"Idempotency-Key: {key}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        with socket.create_connection(("127.0.0.1", int(books.url.rpartition(":")[2]))) as caller:
            caller.sendall(request[: dice.choice([len(request), dice.randrange(300)])].encode())
            time.sleep(dice.random() / 500)

    books.post_batch(
        [{"idempotency_key": key, "postings": transfer(books.bank, wallet, 40)} for key in keys]
    )
    assert books.posted(wallet) == 300 * 40
    stuck = "SELECT FROM pg_stat_activity WHERE datname = $1 AND state = 'idle in transaction'"
    eventually(lambda: not new_database.query(stuck, new_database.name))


def test_a_server_frozen_with_the_head_locked_does_not_stop_the_others(serve, new_database):
    frozen, other = (serve(*new_database.flags) for _ in range(2))
    books = Bookkeeper(frozen.url)
    wallet, key = books.wallet(funds=1), unique()

    with new_database.session() as holder, ThreadPoolExecutor(1) as thread:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        stuck = thread.submit(patient(books).pay, books.bank, wallet, 10, idempotency_key=key)
        eventually(lambda: new_database.query(WAITING, "transactionid"))
        frozen.signal_all(signal.SIGSTOP)
        try:
            holder.execute("ROLLBACK")
            patient(other).pay(books.bank, wallet, 100)
        finally:
            frozen.signal_all(signal.SIGCONT)
    assert (stuck.result().status, books.posted(wallet)) == ("posted", 111)


def test_no_success_is_given_for_a_commit_that_the_standby_lacks(serve):
    server = serve()
    own = Database.at(run_bahi("db", "url", "--data", server.data).stdout)
    books = Bookkeeper(server.url)
    wallet = books.wallet(funds=1)
    pay = partial(books.deposit, wallet, 10, idempotency_key=unique())

    def require_standby(name):
        own.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        own.execute("SELECT pg_reload_conf()")
        eventually(lambda: own.value("SHOW synchronous_standby_names") == name)
        time.sleep(0.5)  # The checkpointer has to hear of it too.

    require_standby("absent")
    # The second time, the entry is visible and the request is a replay.
    for _ in range(2):
        with ThreadPoolExecutor(1) as thread:
            attempt = thread.submit(pay)
            while not attempt.done():
                own.query(f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) AS waiting", "SyncRep")
        assert isinstance(attempt.exception(), errors.OutcomeUnknown)

    require_standby("")
    assert (pay().status, books.posted(wallet)) == ("posted", 11)


def test_a_session_stuck_sending_rows_with_the_head_locked_is_ended(new_books, new_database):
    wallet = new_books.wallet()
    with new_database.session(SERVING) as frozen:
        frozen.execute("BEGIN; SELECT FROM head FOR NO KEY UPDATE")
        frozen.ask_and_never_read("SELECT generate_series(1, 10000000)")
        patient(new_books).pay(new_books.bank, wallet, 10)
    assert new_books.posted(wallet) == 10


def test_a_long_batch_that_fails_part_way_says_so_and_can_be_sent_again(new_books, new_database):
    books, wallet = new_books, new_books.wallet()
    items = [wire(books.bank, wallet, 1, idempotency_key=f"item {n}") for n in range(1600)]
    trip = "ALTER TABLE entries ADD CONSTRAINT trip CHECK (key <> 'item 700')"
    new_database.execute_on_each_shard(trip)
    with pytest.raises(errors.OutcomeUnknown):
        books.post_batch(items)
    posted = [entry.idempotency_key for entry in books.entries(account=wallet)]
    assert 0 < len(posted) <= 700
    assert posted == [f"item {n}" for n in range(len(posted))]

    new_database.execute_on_each_shard("ALTER TABLE entries DROP CONSTRAINT trip")
    books.post_batch(items)
    assert books.posted(wallet) == 1600
