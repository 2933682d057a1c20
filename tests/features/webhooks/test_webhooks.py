"""Webhooks, against receivers of the tests' own on loopback."""

import signal
import ssl
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, unique
from tests.support.parties.receivers import Receiver
from tests.support.servers import Server, eventually

pytestmark = pytest.mark.one_shard

ALLOW = "--allow-private-webhooks"


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, ALLOW) as running:
        yield running


@pytest.fixture
def listen():
    with ExitStack() as stack:
        yield lambda *answer, **options: stack.enter_context(Receiver(*answer, **options))


@pytest.fixture
def subscribe(books):
    """Webhooks that end with the test."""
    yield lambda receiver, **options: books.add_webhook(receiver.url, **options)
    for webhook in list(books.webhooks()):
        books.delete_webhook(webhook.id)


def open_accounts(books, count):
    """The quickest way to make events: one for each."""
    accounts = [{"name": unique(), "type": "asset", "currency": "INR"} for _ in range(count)]
    books.open_accounts(accounts)


def settled(books, webhook, state="delivered", count=1):
    """Its log, once it has so many deliveries in that state, and each has had an attempt."""

    def log():
        found = [
            delivery for delivery in books.deliveries(webhook.id, state=state) if delivery.attempts
        ]
        return len(found) >= count and found

    return eventually(log)


def answers(delivery):
    return [attempt.status or attempt.error for attempt in delivery.attempts]


def test_an_event_arrives_as_the_feed_has_it_and_signed(books, server, listen, subscribe):
    wallet, other = books.wallet(100), books.wallet()
    receiver, cursor = listen(), books.feed_page(start="now").next
    webhook = subscribe(receiver, types=["entry.posted"], prefix=wallet)

    books.deposit(other, 1)
    books.reserve(wallet, other, 2)
    books.pay(wallet, other, 3, reference="chai ☕")

    [delivery], [request] = settled(books, webhook), receiver.requests
    query = {"after": cursor, "types": "entry.posted", "prefix": wallet}
    assert [request.event] == books.http.get("/v1/events", params=query).json()["data"]
    assert request.headers["webhook-id"] == request.event["id"] == delivery.event_id
    assert request.is_signed_with(webhook.secret)
    assert answers(delivery) == [204]
    assert webhook.secret not in server.log + books.http.get("/v1/webhooks").text


def test_a_failure_is_tried_again_after_ever_longer_pauses(books, listen, subscribe):
    receiver = listen(500)
    webhook = subscribe(receiver)
    books.wallet()
    receiver.wait_for(2)
    eventually(lambda: len(next(books.deliveries(webhook.id)).attempts) == 2)
    receiver.status = 200

    [delivery] = settled(books, webhook)

    assert answers(delivery) == [500, 500, 200]
    first, second, third = (attempt.started_at for attempt in delivery.attempts)
    assert second - first > timedelta(seconds=1)
    assert third - second > timedelta(seconds=4)
    assert len({request.body for request in receiver.requests}) == 1


def test_an_endpoint_may_ask_for_a_pause_of_up_to_an_hour(books, listen, subscribe):
    webhook = subscribe(listen(429, {"retry-after": "999999999999999999"}))
    books.wallet()

    [delivery] = settled(books, webhook, "pending")

    pause = delivery.next_attempt_at - delivery.attempts[0].started_at
    assert timedelta(minutes=59) < pause < timedelta(minutes=61)


def test_after_three_days_it_has_failed_until_it_is_replayed(books, database, listen, subscribe):
    receiver = listen(503)
    webhook = subscribe(receiver)
    books.wallet()
    settled(books, webhook, "pending")
    database.execute("UPDATE deliveries SET queued_at = now() - interval '73 hours'")
    [failed] = settled(books, webhook, "failed")
    assert failed.next_attempt_at is None

    receiver.status = 200
    books.replay_webhook(webhook.id)

    assert answers(settled(books, webhook)[0]) == [*answers(failed), 200]


def test_one_event_is_replayed_or_all_since_a_time_even_before_the_webhook(
    books, listen, subscribe
):
    before = books.account(books.wallet())
    receiver = listen()
    webhook = subscribe(receiver)
    books.wallet()
    [delivery] = settled(books, webhook)

    books.replay_webhook(webhook.id, event_id=delivery.event_id)
    first, again = receiver.wait_for(2)
    assert again.body == first.body

    settled(books, webhook)
    books.replay_webhook(webhook.id, start=before.created_at)
    names = {request.event["account"]["name"] for request in receiver.wait_for(4)[2:]}
    assert names == {before.name, first.event["account"]["name"]}
    with pytest.raises(errors.NotFound):
        books.replay_webhook(webhook.id, event_id="ev_0")


def test_a_pause_loses_nothing_and_no_replay_skips_ahead(books, listen, subscribe):
    old, new = listen(), listen()
    webhook = subscribe(old, paused=True, types=["account.*"])
    wallet = books.wallet()
    books.replay_webhook(webhook.id, start=datetime.now(UTC) + timedelta(days=1))

    changed = books.change_webhook(webhook.id, url=new.url, paused=False)

    assert new.wait_for(1)[0].event["account"]["name"] == wallet
    assert (changed.types, old.requests) == (["account.*"], [])


def test_an_endpoint_that_is_gone_pauses_its_webhook(books, listen, subscribe):
    receiver = listen(410)
    webhook = subscribe(receiver)
    books.wallet()
    assert "410" in eventually(lambda: books.webhook(webhook.id).pause_reason)
    eventually(lambda: books.metric("bahi_paused_webhooks", by="bahi") == 1)
    assert books.metric("bahi_paused_webhooks", by="admin") == 0

    receiver.status = 200
    books.change_webhook(webhook.id, paused=False)
    assert answers(settled(books, webhook)[0]) == [410, 200]


def test_both_secrets_sign_while_a_rotation_overlaps(books, listen, subscribe):
    receiver = listen()
    webhook = subscribe(receiver)
    secrets = [webhook.secret]
    for count, hours in ((1, 24), (2, 0)):
        secrets.append(books.rotate_webhook_secret(webhook.id, overlap_hours=hours).secret)
        books.wallet()
        settled(books, webhook, count=count)

    during, after = receiver.requests
    assert [during.is_signed_with(secret) for secret in secrets] == [True, True, False]
    assert [after.is_signed_with(secret) for secret in secrets] == [False, False, True]


def test_a_redirect_is_a_failure_and_is_not_followed(books, listen, subscribe):
    elsewhere = listen()
    webhook = subscribe(listen(307, {"location": elsewhere.url}))
    books.wallet()

    assert answers(settled(books, webhook, "pending")[0])[0] == 307
    assert elsewhere.requests == []


def test_an_answer_whose_body_never_ends_counts_by_its_status(books, listen, subscribe):
    webhook = subscribe(listen(200, {"content-length": str(10**12)}))
    books.wallet()
    assert answers(settled(books, webhook)[0]) == [200]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_dead_endpoint_delays_no_other_and_later_gets_all(books, listen, subscribe):
    dead, live = listen(), listen()
    dead.is_awake.clear()
    stuck = subscribe(dead)
    subscribe(live)

    open_accounts(books, 1200)

    live.wait_for(1200)
    assert len(live.event_ids) == 1200
    eventually(lambda: books.metric("bahi_webhook_pending", webhook=stuck.id) == 1000)
    assert books.webhook(stuck.id).pending == 1000
    dead.is_awake.set()
    dead.wait_for(1200)
    eventually(lambda: dead.event_ids == live.event_ids)


def test_the_log_keeps_the_newest_ten_thousand(books, database, listen, subscribe):
    webhook = subscribe(listen(), paused=True)
    database.query(
        "INSERT INTO deliveries (webhook_id, event_id, type, body, state) "
        "SELECT $1, n, 'old.news', '', 'delivered' FROM generate_series(1, 10500) AS n",
        webhook.id,
    )
    books.wallet()
    books.change_webhook(webhook.id, paused=False)

    eventually(lambda: database.value("SELECT count(*) FROM deliveries") == 10_000)
    newest, *_, oldest = books.deliveries(webhook.id)
    assert (newest.type, oldest.event_id) == ("account.opened", "502")


def test_a_deleted_webhook_is_sent_nothing_more(books, listen, subscribe):
    gone, kept = listen(), listen()
    webhook = subscribe(gone)
    subscribe(kept)
    books.wallet()
    gone.wait_for(1)

    books.delete_webhook(webhook.id)
    books.wallet()

    assert (len(kept.wait_for(2)), len(gone.requests)) == (2, 1)
    with pytest.raises(errors.NotFound):
        books.webhook(webhook.id)


@pytest.mark.parametrize("role", ["reader", "service", "operator"])
def test_only_an_admin_has_to_do_with_webhooks(books, listen, subscribe, role):
    receiver, other = listen(), books.acting_as(role)
    id = subscribe(receiver).id
    calls = [other.webhooks, partial(other.add_webhook, receiver.url)]
    calls += [partial(other.replay_webhook, id, start="now")]
    calls += [
        partial(call, id)
        for call in (
            *(other.webhook, other.change_webhook, other.delete_webhook),
            *(other.rotate_webhook_secret, other.replay_webhook, other.deliveries),
        )
    ]
    assert codes(at_once(calls)) == ["forbidden"] * 9


def test_a_ledger_has_at_most_a_hundred(books, listen, subscribe):
    outcomes = codes(at_once([partial(subscribe, listen(), paused=True)] * 104))
    assert (outcomes.count("ok"), outcomes.count("invalid_request")) == (100, 4)


def test_the_server_that_sends_checks_the_address_again(serve, new_database, listen):
    receiver = listen()
    books = Bookkeeper(serve(*new_database.flags, "--role", "api", ALLOW).url)
    webhook = books.add_webhook(receiver.url)
    strict = Bookkeeper(serve(*new_database.flags).url)
    books.wallet()

    assert "private address 127.0.0.1" in answers(settled(books, webhook, "pending")[0])[0]
    assert receiver.requests == []
    calls = [
        partial(strict.add_webhook, receiver.url),
        partial(strict.change_webhook, webhook.id, url=receiver.url),
    ]
    assert codes(at_once(calls)) == ["invalid_request"] * 2


def test_a_certificate_must_be_for_the_urls_host_and_no_proxy_is_used(
    serve, new_database, listen, tmp_path, monkeypatch
):
    pem = tmp_path / "localhost.pem"
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext"
    files = ["-keyout", pem, "-out", pem]
    subprocess.run([*making.split(), "subjectAltName=DNS:localhost", *files], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    receiver, proxy = listen(tls=tls), listen()
    with monkeypatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(pem))
        for name, value in {"https_proxy": proxy.url, "no_proxy": ""}.items():
            patch.setenv(name, value)
        server = serve(*new_database.flags, ALLOW)
    books, port = Bookkeeper(server.url), receiver.server_port
    named = books.add_webhook(f"https://localhost:{port}/hook?team=7")
    unnamed = books.add_webhook(f"https://127.0.0.1:{port}/hook")

    books.wallet()

    assert answers(settled(books, named)[0]) == [204]
    assert "certificate verify failed" in answers(settled(books, unnamed, "pending")[0])[0]
    [request] = receiver.requests
    assert (request.headers["host"], request.path) == (f"localhost:{port}", "/hook?team=7")


def test_another_server_sends_what_a_killed_one_had_in_flight(serve, new_database, listen):
    receiver, first = listen(), serve(*new_database.flags, ALLOW)
    receiver.is_awake.clear()
    webhook = Bookkeeper(first.url).add_webhook(receiver.url)
    open_accounts(Bookkeeper(first.url), 40)
    receiver.wait_for(1)
    books = Bookkeeper(serve(*new_database.flags, ALLOW).url)

    first.stop(signal.SIGKILL)
    receiver.is_awake.set()

    settled(books, webhook, count=40)
    assert receiver.event_ids == {event.id for event in books.events()}
