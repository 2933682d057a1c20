"""The feed over several shards: entries that span them, and one that is down, slow or new."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, legs, unique
from tests.support.faults.proxy import Proxy
from tests.support.ledgers.regions import STALLED, Regions, key_at, site, write_shard_file
from tests.support.parties.receivers import Receiver
from tests.support.servers import Server, eventually, run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


@pytest.fixture(scope="module")
def regions(cluster, tmp_path_factory):
    return Regions(cluster, tmp_path_factory.mktemp("regions"))


@pytest.fixture(scope="module")
def server(regions, tmp_path_factory):
    flags = [*regions.flags, "--allow-private-webhooks"]
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture
def books(server, regions):
    with Bookkeeper(server.url) as bookkeeper:
        yield bookkeeper
    regions.audit()


def tills(books, region):
    return [books.open("till", shard=region) for _ in range(2)]


def entry_ids(events):
    return [event.entry.id for event in events]


def test_an_entry_that_spans_shards_is_told_whole_once_and_in_a_part_on_each(books):
    asha, bela = books.wallet(100, shard="south"), books.wallet(shard="west")
    fees = books.open("fees", "revenue", shard="north")
    cursor = books.feed_page(start="now").next
    sale = books.post(legs({asha: 50, bela: -45, fees: -5}))

    events = []
    for _ in range(4):  # A page can end between the two events of the home's record.
        page = books.feed_page(after=cursor, limit=1)
        events, cursor = events + page.data, page.next

    whole, *parts = events
    assert (whole.type, whole.has_parts, whole.entry.id) == ("entry.posted", True, sale.id)
    assert [posting.amount for posting in whole.entry.postings] == [50, -45, -5]
    assert {(part.type, part.entry.id) for part in parts} == {("entry.part", sale.id)}
    assert {part.shard: part.entry.postings for part in parts} == {
        shard: [line] for shard, line in zip(["south", "west", "north"], sale.postings, strict=True)
    }
    assert len({event.id for event in events}) == 4
    assert books.feed_page(after=cursor).data == []


def test_an_entry_in_transit_reads_as_it_will_when_it_has_arrived(books, regions):
    payer, payee = books.wallet(100, shard="west"), books.wallet(shard="south")
    cursor = books.feed_page(start="now").next
    with regions.refusing_parts("south"):
        assert books.pay(payer, payee, 30).status == "in_transit"
        early = list(books.events(after=cursor))

    eventually(lambda: books.posted(payee) == 30)
    *same, arrival = books.events(after=cursor)
    assert same == early
    assert (arrival.type, arrival.shard) == ("entry.part", "south")


def test_a_part_is_as_secret_as_its_whole(books):
    team = unique("team")
    asha, bela = (books.open(f"{team}:till", shard=shard) for shard in ("south", "west"))
    outsider = books.open("till", shard="north")
    cursor = books.feed_page(start="now").next
    books.pay(outsider, asha, 10, source={"secret": "terms"})
    inside = books.pay(asha, bela, 5)

    events = books.acting_as("reader", prefixes=[team]).events(after=cursor)

    assert entry_ids(events) == [inside.id] * 3


@pytest.mark.parametrize("lost", ["north", "south"])
def test_while_a_shard_is_down_the_others_are_heard_and_it_is_named(books, regions, lost):
    away, west = tills(books, lost), tills(books, "west")
    cursor = books.feed_page(start="now").next
    unread = books.pay(*away, 1)

    with regions.down(lost):
        paid = books.pay(*west, 1, idempotency_key=key_at("west"))
        page = books.feed_page(after=cursor)
        assert (entry_ids(page.data), page.unavailable_shards) == ([paid.id], [lost])
        with pytest.raises(errors.Unavailable, match=lost):
            list(books.events(after=cursor))
        with pytest.raises(errors.Unavailable):
            books.feed_page(start="now")

    assert entry_ids(books.feed_page(after=page.next, wait=30).data) == [unread.id]


def test_a_shard_that_has_gone_silent_does_not_hold_up_every_page(serve, cluster, tmp_path):
    north, south = cluster.sibling(), cluster.sibling()
    with Proxy(f"{south.host}/.s.PGSQL.{south.port}") as link:
        far = replace(south, host="127.0.0.1", port=link.port)
        flags = write_shard_file(
            tmp_path / "shards.toml", [site("north", north), site("south", far)]
        )
        books = Bookkeeper(serve(*flags, "--role", "api").url)
        unread = [books.wallet(shard="north") for _ in range(12)]
        page = books.feed_page(limit=1)
        link.is_silent = True

        def has_read_all():  # Were each page to wait out the database's deadline, it never would.
            nonlocal page
            page = books.feed_page(after=page.next, limit=1)
            assert page.unavailable_shards == ["south"]
            return page.data[0].account.name == unread[-1]

        eventually(has_read_all)


def test_a_webhook_goes_on_without_a_shard_and_catches_up_with_it(books, regions):
    south, west = tills(books, "south"), tills(books, "west")
    with Receiver() as receiver:
        webhook = books.add_webhook(receiver.url, paused=True)
        unsent = books.pay(*south, 1)
        with regions.down("south"):
            books.change_webhook(webhook.id, paused=False)
            paid = books.pay(*west, 1, idempotency_key=key_at("west"))
            receiver.wait_for(1)
        requests = receiver.wait_for(2)
        books.delete_webhook(webhook.id)

    assert [request.event["entry"]["id"] for request in requests] == [paid.id, unsent.id]


def test_a_commit_that_stalls_while_others_pass_it_is_not_skipped(books, regions):
    south, west = tills(books, "south"), tills(books, "west")
    cursor = books.feed_page(start="now").next

    with ThreadPoolExecutor(1) as thread, regions.stalling_entries("south") as session:
        stalled = thread.submit(books.pay, *south, 1, idempotency_key=key_at("south"))
        eventually(lambda: session.query(STALLED))
        quick = books.pay(*west, 1, idempotency_key=key_at("west"))
        page = books.feed_page(after=cursor)

    assert entry_ids(page.data) == [quick.id]
    assert stalled.result().created_at < quick.created_at
    assert entry_ids(books.events(after=page.next)) == [stalled.result().id]


def test_a_cursor_survives_an_added_shard(serve):
    server = serve()
    books = Bookkeeper(server.url, deadline_s=30)
    books.open("fees", "revenue", shared=True)
    cursor = books.feed_page().next

    with ThreadPoolExecutor(1) as thread:
        poll = thread.submit(books.feed_page, after=cursor, wait=60)
        eventually(lambda: books.metric("bahi_long_polls") == 1)
        assert run_bahi("shards", "add", "east", "--data", server.data).returncode == 0
        assert poll.result(timeout=30).data == []  # It ends, since it knows of only one shard.
    newcomer = books.wallet(shard="east")

    assert [(event.shard, event.account.name) for event in books.events(after=cursor)] == [
        ("east", newcomer)
    ]
