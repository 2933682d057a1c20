"""The Python client keeps one key through its retries, and says what it does not know."""

import socket

import pytest

from bahi.api.problems import STATUS
from bahi.client import Client, errors
from tests.support.bookkeeper import Bookkeeper, transfer
from tests.support.faults.proxy import Proxy
from tests.support.servers import ADMIN_KEY


@pytest.fixture
def link(server):
    with Proxy(int(server.url.rpartition(":")[2])) as proxy:
        yield proxy


def test_a_lost_answer_is_retried_with_the_same_key(books, link):
    wallet, client = books.wallet(), Bookkeeper(f"http://127.0.0.1:{link.port}", deadline_s=30)
    link.lose_reply_to("lost")
    entry = client.pay(books.bank, wallet, 10, reference="lost")
    link.lose_reply_to("lost")
    client.post_batch([{"postings": transfer(books.bank, wallet, 1), "reference": "lost too"}])

    assert list(books.entries(reference="lost")) == [entry]
    assert books.posted(wallet) == 11


def test_past_the_deadline_the_error_carries_the_key(books, link):
    wallet, hasty = books.wallet(), Bookkeeper(f"http://127.0.0.1:{link.port}", deadline_s=0)
    link.lose_reply_to(wallet)
    with pytest.raises(errors.OutcomeUnknown) as unknown:
        hasty.pay(books.bank, wallet, 10)

    hasty.pay(books.bank, wallet, 10, idempotency_key=unknown.value.key)
    assert books.posted(wallet) == 10


def test_an_outcome_stays_unknown_though_later_attempts_never_arrive(books, server):
    postings = transfer(books.bank, books.wallet(), 10)
    with Proxy(int(server.url.rpartition(":")[2])) as link:
        client = Client(f"http://127.0.0.1:{link.port}", ADMIN_KEY, deadline_s=1)
        client.ledger()
    # The open connection outlives the proxy's listener, and is then lost.
    link.lose_reply_to("postings")
    with pytest.raises(errors.OutcomeUnknown):
        client.post(postings)


def test_a_server_that_was_never_reached_moved_nothing():
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{unlistened.getsockname()[1]}", "key", deadline_s=0.2)
        with pytest.raises(errors.Unavailable):
            client.post(transfer("a", "b", 1))


def test_every_code_that_a_call_can_meet_has_a_class_of_its_own():
    met = set(STATUS) - {"method_not_allowed"}
    classes = {type(errors.error_for(code, "")) for code in met}
    assert len(classes - {errors.Refused}) == len(met)
    assert isinstance(errors.error_for("added_later", ""), errors.Refused)


def test_a_lone_name_is_not_taken_for_a_list_of_letters(books):
    wallet = books.wallet(500)
    assert [(balance.account, balance.posted) for balance in books.balances(wallet)] == [
        (wallet, 500)
    ]
    events = books.feed_page(types="account.opened").data
    assert {event.type for event in events} == {"account.opened"}
