"""Readers that wait are woken only by what they asked for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.bookkeeper import transfer, unique
from tests.support.servers import Server, eventually


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--role", "api") as running:
        yield running


def test_waiting_readers_do_not_read_again_for_events_that_are_not_theirs(books):
    shop, other = unique("shop"), books.wallet(100)
    till, safe = (books.open_account(f"{shop}:{name}", "asset", "INR").name for name in "ab")
    quiet, narrow = books.wallet(), books.acting_as("reader", prefixes=[shop])
    cursor = books.feed_page(start="now").next
    readers = [
        (books, {"types": ["hold.*"]}),
        (books, {"prefix": quiet}),
        (books, {"prefix": other, "types": ["hold.*"]}),
        (narrow, {"types": ["entry.posted"]}),
    ]
    reads = books.metric("bahi_feed_reads_total") + len(readers)
    with ThreadPoolExecutor(len(readers)) as threads:
        polls = [
            threads.submit(reader.feed_page, after=cursor, wait=60, **filters)
            for reader, filters in readers
        ]
        eventually(lambda: books.metric("bahi_feed_reads_total") == reads)

        books.pay(other, till, 1)  # The narrow key reaches only one of its accounts.
        books.post_batch([{"postings": transfer(books.bank, other, 1)}] * 1100)
        last = books.feed_page(start="now").next
        assert books.feed_page(after=last, types=["hold.*"], wait=1).data == []
        assert books.metric("bahi_feed_reads_total") == reads + 2

        hold, moved = books.reserve(other, quiet, 5), books.pay(till, safe, 1)

    heard = [poll.result().data[0].entry.id for poll in polls]
    assert heard == [hold.id, hold.id, hold.id, moved.id]


def test_a_poll_that_hears_nothing_still_moves_past_what_came_meanwhile(books):
    wallet, cursor = books.wallet(), books.feed_page(start="now").next
    with ThreadPoolExecutor(1) as thread:
        poll = thread.submit(books.feed_page, after=cursor, types=["hold.*"], wait=3)
        eventually(lambda: books.metric("bahi_long_polls") == 1)
        books.deposit(wallet, 1)

    assert poll.result().data == []
    assert books.feed_page(after=poll.result().next).data == []
