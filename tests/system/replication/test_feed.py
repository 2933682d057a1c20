"""The feed and webhooks through failovers and restores: every event, or a loud halt."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.ledgers.regions import site, write_shard_file
from tests.support.parties.receivers import Receiver
from tests.support.servers import eventually, run_bahi
from tests.system.replication.backups import dump_and_restore, keyed
from tests.system.replication.pairs import WAITING, Pair, outcome, patient

ALLOW = "--allow-private-webhooks"


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as stack:
        yield Pair(stack, tmp_path)


def post(books, accounts, count):
    return [booked.id for booked in books.post_batch(keyed(*accounts, count))]


def posted(books, after):
    return [event.entry.id for event in books.events(after=after, types=["entry.posted"])]


def test_there_is_no_event_until_the_standby_has_the_entry(pair, serve):
    books = Bookkeeper(serve(*pair.flags, "--role", "api").url)
    wallet = books.wallet(100)
    cursor = books.feed_page(start="now").next
    deposit = partial(books.deposit, wallet, 10, idempotency_key=unique())

    pair.link.is_silent = True
    with ThreadPoolExecutor(1) as thread:
        thread.submit(outcome, deposit)
        eventually(lambda: pair.primary.database.query(WAITING))
        pair.primary.kill()
    pair.primary.start()

    assert pair.primary.database.value("SELECT count(*) FROM entries") == 2
    for _ in range(2):  # The first finds its connection gone.
        assert outcome(partial(books.feed_page, after=cursor)) == "unavailable"

    pair.standby.kill()
    pair.link.is_silent = False
    pair.standby.start()
    assert eventually(lambda: posted(patient(books), cursor)) == [deposit().id]


def test_a_reader_and_a_webhook_miss_nothing_across_a_failover(pair, serve):
    books = Bookkeeper(serve(*pair.flags, ALLOW).url, deadline_s=60)
    accounts = books.bank, books.wallet()
    cursor = books.feed_page(start="now").next
    with Receiver() as receiver:
        books.add_webhook(receiver.url)

        before = post(books, accounts, 100)
        pair.fail_over()
        after = post(books, accounts, 100)

        assert posted(books, cursor) == before + after
        eventually(
            lambda: receiver.event_ids == {event.id for event in books.events(after=cursor)}, 90
        )


@pytest.mark.parametrize("shards", [1, 3])
def test_a_cursor_goes_on_in_a_restored_dump(serve, cluster, tmp_path, shards):
    original = cluster.sibling(shards=shards)
    books = Bookkeeper(serve(*original.flags).url)
    accounts = books.open("till", shard="0"), books.open("till", shard=str(shards - 1))
    before = post(books, accounts, 100)
    cursor = books.feed_page(types=["entry.posted"], limit=50).next

    restored = Bookkeeper(serve(*dump_and_restore(original, tmp_path).flags).url)
    after = post(restored, accounts, 100)

    assert posted(restored, cursor) == before[50:] + after


def test_a_cursor_from_after_the_backup_is_lost_however_the_journal_grows(
    serve, new_database, tmp_path
):
    books = Bookkeeper(serve(*new_database.flags).url)
    accounts = books.bank, books.wallet()
    post(books, accounts, 50)
    copy = dump_and_restore(new_database, tmp_path)
    post(books, accounts, 50)
    old = books.feed_page(limit=1000)

    restored = Bookkeeper(serve(*copy.flags).url)
    for count in (10, 40, 10):  # Short of the cursor, just at it, and past it.
        post(restored, accounts, count)
        with pytest.raises(errors.CursorLost):
            restored.feed_page(after=old.next, wait=1)

    assert len({event.id for event in restored.events()} & {item.id for item in old.data}) == 2 + 50


def test_a_cursor_that_has_seen_a_shard_which_the_backup_lacks_is_lost(serve, cluster, tmp_path):
    original = cluster.sibling(shards=1)
    books = Bookkeeper(serve(*original.flags).url, deadline_s=30)
    copy = dump_and_restore(original, tmp_path)
    assert run_bahi("shards", "add", "east", *original.flags).returncode == 0
    books.wallet(shard="east")

    with pytest.raises(errors.CursorLost):
        Bookkeeper(serve(*copy.flags).url).feed_page(after=books.feed_page().next)


def test_a_webhook_that_is_ahead_of_a_restored_shard_pauses_until_it_is_replayed(
    serve, cluster, tmp_path
):
    north, south = cluster.sibling(shards=1), cluster.sibling(shards=1)

    def start(south):
        sites = [site("north", north), site("south", south)]
        return serve(*write_shard_file(tmp_path / f"{south.name}.toml", sites), ALLOW)

    with Receiver() as receiver:
        server = start(south)
        books = Bookkeeper(server.url)
        webhook = books.add_webhook(receiver.url)
        old_south = dump_and_restore(south, tmp_path)
        books.wallet(shard="south")
        eventually(lambda: list(books.deliveries(webhook.id, state="delivered")))
        server.stop()

        books = Bookkeeper(start(old_south).url)
        wallet = books.wallet(shard="south")
        assert "restored" in eventually(lambda: books.webhook(webhook.id).pause_reason)

        books.replay_webhook(webhook.id, start=webhook.created_at)
        books.change_webhook(webhook.id, paused=False)
        assert receiver.wait_for(2)[1].event["account"]["name"] == wallet
