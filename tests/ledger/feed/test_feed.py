"""The feed tells of everything that happened, once and in order, and of nothing else."""

import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique
from tests.support.charts import example_chart
from tests.support.servers import eventually


@pytest.fixture
def cursor(books):
    """The end of the feed when the test began."""
    return books.feed_page(start="now").next


def story(events):
    return [event.type for event in events if event.type != "entry.part"]


def posted_ids(events):
    return [event.entry.id for event in events if event.type == "entry.posted"]


def versions_by_account(events):
    versions = defaultdict(list)
    for event in events:
        if event.entry and not event.has_parts:
            lines = event.entry.postings + event.entry.reserved + event.entry.released
            for account, version in {(line.account, line.version) for line in lines}:
                versions[account].append(version)
    return versions


def deposits(books, account, count):
    items = [{"postings": transfer(books.bank, account, 1)} for _ in range(count)]
    return [booked.id for booked in books.post_batch(items)]


def test_a_wallets_life_is_told_in_order(books, cursor, one_owner):
    wallet = books.wallet()
    top_up = books.deposit(wallet, 500, metadata={"rate": 1.5})
    ride = books.reserve(wallet, books.bank, 200)
    books.adjust_hold(ride.id, amount=250)
    capture = books.capture(ride.id, amount=164)
    books.reverse(capture.id, "charged twice")
    books.void(books.reserve(wallet, books.bank, 10).id)
    books.change_account(wallet, status="frozen")

    events = list(books.events(after=cursor, prefix=wallet))

    assert story(events) == [
        *["account.opened", "entry.posted"],
        *["hold.created", "hold.adjusted", "entry.posted", "entry.posted"],
        *["hold.created", "hold.voided", "account.changed"],
    ]
    assert [events[1].entry, events[2].entry, events[4].entry] == [top_up, ride, capture]
    assert [events[0].account.status, events[-1].account.status] == ["open", "frozen"]


def test_what_was_refused_replayed_or_only_tried_is_no_event(books, one_owner):
    wallet, key = books.wallet(), unique()
    books.deposit(wallet, 100, idempotency_key=key)
    cursor = books.feed_page(start="now").next

    books.deposit(wallet, 100, idempotency_key=key)
    books.open_account(wallet, "liability", "INR", no_overdraft=True, owner=books.owner)
    books.dry_run().post(transfer(wallet, books.bank, 1))
    with pytest.raises(errors.InsufficientFunds):
        books.post_batch([{"postings": transfer(wallet, books.bank, 60)}] * 2, atomic=True)

    assert list(books.events(after=cursor)) == []


def test_a_change_to_the_chart_is_told_once_however_many_shards_copy_it(books, cursor):
    books.register_currency("MILES", 0)
    fees = books.open("fees", "revenue", "MILES", shared=True)

    registered, opened = books.events(after=cursor)

    assert (registered.type, registered.data) == (
        "currency.registered",
        {"code": "MILES", "scale": 0},
    )
    assert (opened.type, opened.account.name) == ("account.opened", fees)


def test_a_new_chart_and_a_closed_period_are_told_once(new_books):
    chart = new_books.apply_chart(example_chart("marketplace"))
    new_books.close_period("2020-03-31")

    told = list(new_books.events(types=["chart.*", "period.closed"]))

    assert story(told) == ["chart.applied", "period.closed"]
    assert told[0].data == {"version": chart.version}
    assert told[1].data["closed_through"] == "2020-03-31"


def test_a_monitors_notice_is_an_event_of_its_account(books, cursor):
    wallet, other = books.wallet(100), books.wallet()
    books.add_monitor(wallet, "below", 50)
    books.pay(wallet, other, 60)

    def heard_by(prefix, wait=0):
        reader = books.acting_as("reader", prefixes=[prefix])
        return reader.feed_page(after=cursor, types=["monitor.*"], wait=wait).data

    [event] = heard_by(wallet, wait=30)
    assert (event.type, event.data["amount"]) == ("monitor.crossed", 40)
    assert heard_by(other) == []


def test_an_event_reads_the_same_whatever_becomes_of_its_entry(books, cursor):
    wallet = books.wallet(100)
    hold, payment = books.reserve(wallet, books.bank, 40), books.pay(wallet, books.bank, 10)
    first = books.http.get("/v1/events", params={"after": cursor}).json()["data"]

    books.capture(hold.id)
    books.reverse(payment.id, "a mistake")

    later = books.http.get("/v1/events", params={"after": cursor}).json()["data"]
    assert later[: len(first)] == first
    assert len({event["id"] for event in later}) == len(later) > len(first)


def test_pages_of_any_size_skip_and_repeat_nothing(books, cursor):
    deposits(books, books.wallet(), 30)
    whole, paged = list(books.events(after=cursor)), []

    for limit in (2, 7, 1, 1, 1, 1000):
        page = books.feed_page(after=cursor, limit=limit)
        assert (len(page.data) == limit) == page.has_more == (limit < 1000)
        paged, cursor = paged + page.data, page.next

    assert paged == whole
    assert [event.created_at for event in whole] == sorted(event.created_at for event in whole)
    assert books.feed_page(after=cursor).next == cursor


def test_a_reader_chooses_types_and_a_start_and_may_change_its_mind(books, cursor, one_owner):
    wallet = books.wallet(100)
    hold = books.reserve(wallet, books.bank, 40)
    books.void(hold.id)
    books.deposit(wallet, 5)

    holds = books.feed_page(after=cursor, types=["hold.*"], limit=1)
    rest = books.events(after=holds.next, types=["entry.posted", "hold.voided"])

    assert story(holds.data) == ["hold.created"]
    assert story(rest) == ["hold.voided", "entry.posted"]
    assert story(books.events(start=hold.created_at))[0] == "hold.created"


def test_a_rare_event_is_found_behind_many_others(books, cursor, one_owner):
    wallet = books.wallet()
    deposits(books, wallet, 2500)
    hold = books.reserve(wallet, books.bank, 1)

    assert [event.entry for event in books.events(after=cursor, types=["hold.created"])] == [hold]


def test_a_key_with_prefixes_hears_only_of_what_it_wholly_reaches(books, cursor):
    team = unique("team")
    asha, bela = (books.open(f"{team}:wallet") for _ in range(2))
    books.deposit(asha, 100)
    inside = books.pay(asha, bela, 10)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    for payee in (bela, books.bank):  # A new deadline is a step that has no line.
        books.adjust_hold(books.reserve(asha, payee, 5).id, expires_at=tomorrow)
    books.declare_metadata_key("order")

    events = list(books.acting_as("reader", prefixes=[team]).events(after=cursor))

    assert story(events) == [
        *["account.opened"] * 2,
        "entry.posted",
        "hold.created",
        "hold.adjusted",
    ]
    assert posted_ids(events) == [inside.id]
    assert set(versions_by_account(events)) == {asha, bela}


def test_a_reader_beside_sixteen_writers_sees_every_entry_in_each_accounts_order(books, cursor):
    wallets = [books.wallet() for _ in range(16)]
    bank, seen = books.bank, []

    def write(wallet):
        return [id for _ in range(25) for id in deposits(books, wallet, 25)]

    with ThreadPoolExecutor(16) as threads:
        writers = [threads.submit(write, wallet) for wallet in wallets]
        while not all(writer.done() for writer in writers):
            page = books.feed_page(after=cursor, limit=1000, wait=1)
            seen, cursor = seen + page.data, page.next
    eventually(lambda: not books.in_transit())
    seen += books.events(after=cursor)

    assert Counter(posted_ids(seen)) == Counter(id for writer in writers for id in writer.result())
    expected = {wallet: list(range(1, 626)) for wallet in wallets} | {bank: list(range(1, 10_001))}
    assert versions_by_account(seen) == expected


def test_a_hold_has_one_last_event_however_its_endings_race(books, cursor, one_owner):
    wallet, shop = books.wallet(1000), books.wallet()
    deadline = datetime.now(UTC) + timedelta(seconds=2)
    items = [{"postings": transfer(wallet, shop, 4), "mode": "pending", "expires_at": deadline}]
    voided, lapsing, *raced = (hold.id for hold in books.post_batch(items * 202))
    books.void(voided)

    time.sleep(max((deadline - datetime.now(UTC)).total_seconds() - 0.2, 0))
    at_once([partial(end, hold) for hold in raced for end in (books.capture, books.void)])
    eventually(lambda: not list(books.open_holds(wallet)))

    endings = [
        event for event in books.events(after=cursor) if event.entry and event.entry.ends_hold
    ]
    by_hold = {event.entry.hold_id: event.type for event in endings}
    assert len(endings) == len(by_hold) == 202
    assert [by_hold[voided], by_hold[lapsing]] == ["hold.voided", "hold.expired"]
    assert books.posted(shop) == 4 * len(posted_ids(endings))


def test_an_open_transaction_and_a_rollback_neither_stall_nor_invent(new_books, new_database):
    books, database = new_books, new_database
    books.owner = "one"
    wallet, bank = books.wallet(), books.bank
    cursor = books.feed_page(start="now").next
    with database.session() as bystander:
        bystander.execute("BEGIN; SELECT pg_current_xact_id()")
        refuse = "ALTER TABLE postings ADD CONSTRAINT unlucky CHECK (amount <> 13) NOT VALID"
        database.execute_on_each_shard(refuse)
        assert codes(at_once([partial(books.pay, bank, wallet, 13)])) != ["ok"]
        database.execute_on_each_shard("ALTER TABLE postings DROP CONSTRAINT unlucky")

        paid = deposits(books, wallet, 10)
        assert posted_ids(books.events(after=cursor)) == paid


def test_a_long_poll_ends_with_the_first_event_that_it_asked_for(books, cursor):
    wallet = books.wallet(100)
    assert books.feed_page(after=cursor, types=["hold.*"], wait=1).data == []

    with ThreadPoolExecutor(1) as thread:
        poll = thread.submit(books.feed_page, after=cursor, types=["hold.*"], wait=60)
        eventually(lambda: books.metric("bahi_long_polls") == 1)
        books.deposit(wallet, 1)
        hold = books.reserve(wallet, books.bank, 40)

    assert [event.entry.id for event in poll.result().data] == [hold.id]


def test_a_key_that_is_revoked_while_it_waits_hears_nothing_more(books, cursor):
    key = books.issue_key(unique(), "reader")
    with ThreadPoolExecutor(1) as thread:
        poll = thread.submit(Bookkeeper(books.url, key.secret).feed_page, after=cursor, wait=60)
        eventually(lambda: books.metric("bahi_long_polls") == 1)
        books.revoke_key(key.id)
        books.wallet()

    assert isinstance(poll.exception(), errors.Unauthenticated)


def test_long_polls_are_answered_when_the_server_stops(serve, new_database):
    server = serve(*new_database.flags)
    books = Bookkeeper(server.url)
    with ThreadPoolExecutor(20) as threads:
        polls = [threads.submit(books.feed_page, wait=60) for _ in range(20)]
        eventually(lambda: books.metric("bahi_long_polls") == 20)
        assert server.stop() == 0

    [cursor] = {poll.result().next for poll in polls}
    server.start()
    wallet = books.wallet()
    assert [event.account.name for event in books.events(after=cursor)] == [wallet]


@pytest.mark.parametrize(
    "query",
    ["after=x", "types=posted", "types=a.b,", "from=soon", "wait=61", "prefix=a b", "limit=0"],
)
def test_a_bad_query_is_refused_by_name(books, query):
    problem = books.http.get(f"/v1/events?{query}").json()
    assert problem["code"] == "invalid_request"
    assert query.partition("=")[0] in problem["detail"]
