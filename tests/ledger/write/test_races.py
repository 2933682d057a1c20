"""Two servers on one database, the second of which has several processes."""

import random
from functools import partial

import pytest

from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs, transfer, unique
from tests.support.servers import Server

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def second_server(server, database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("second"), *database.flags, "--processes", 2) as running:
        yield running


@pytest.fixture
def both(books, second_server, database):
    with Bookkeeper(second_server.url) as other:
        yield books, other
    assert '"level":"error"' not in second_server.log
    counter = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    assert database.value(counter) == 0


def test_of_fifty_spends_exactly_ten_post(books, both):
    wallet = books.wallet(funds=100)
    outcomes = at_once([partial(client.pay, wallet, books.bank, 10) for client in both * 25])

    assert sorted(codes(outcomes)) == ["insufficient_funds"] * 40 + ["ok"] * 10
    assert books.posted(wallet) == 0


def test_two_copies_of_each_key_get_one_id(books, both):
    wallet, bank, keys = books.wallet(), books.bank, [unique() for _ in range(200)]
    entries = at_once(
        [
            partial(client.pay, bank, wallet, 1, idempotency_key=key)
            for key in keys
            for client in both
        ]
    )
    assert entries[::2] == entries[1::2]
    assert books.posted(wallet) == 200


def test_a_batch_and_the_same_batch_backwards_post_each_item_once(books, both):
    wallet = books.wallet()
    postings = transfer(books.bank, wallet, 1)
    items = [{"idempotency_key": unique(), "postings": postings} for _ in range(50)]
    forwards, backwards = at_once(
        [partial(both[0].post_batch, items), partial(both[1].post_batch, items[::-1])]
    )
    assert (forwards, books.posted(wallet)) == (backwards[::-1], 50)


def test_a_close_and_a_credit_have_one_winner(books, both):
    for _ in range(30):
        wallet = books.wallet()
        close = partial(both[0].change_account, wallet, status="closed")
        outcome = codes(at_once([close, partial(both[1].pay, books.bank, wallet, 10)]))
        assert outcome in (["ok", "account_closed"], ["account_not_empty", "ok"])


def test_a_reversal_and_refunds_never_return_more_than_the_sale(books, both):
    for _ in range(20):
        seller = books.wallet(funds=1000)
        sale = books.deposit(seller, 100)
        calls = [partial(client.refund, sale.id, amount=60) for client in both]
        calls += [partial(client.reverse, sale.id, "mistake") for client in both]
        assert codes(at_once(calls)).count("ok") == 1
        assert books.posted(seller) in (1000, 1040)


def test_what_one_server_acknowledges_the_other_knows_at_once(books, both):
    wallet = books.wallet(funds=5)
    for _ in range(150):
        hold = both[0].reserve(wallet, books.bank, 5)
        assert (both[1].entry(hold.id), both[1].available(wallet)) == (hold, 0)
        both[1].void(hold.id)
        assert both[0].available(wallet) == 5


def test_random_transfers_leave_every_running_balance_true(books, both):
    wallets, dice = [books.wallet(funds=500) for _ in range(4)], random.Random(3)

    def move(client, picks, size):
        if size == 50:
            wallets.append(client.wallet())
        a, b, c = (wallets[pick % len(wallets)] for pick in picks)
        return client.post(transfer(a, b, size) + transfer(b, c, size // 2 + 1))

    moves = [
        (dice.choice(both), dice.sample(range(99), 3), dice.randrange(1, 99)) for _ in range(600)
    ]
    outcomes = at_once([partial(move, *each) for each in moves])

    assert set(codes(outcomes)) == {"ok", "insufficient_funds"}
    for wallet in wallets:
        balance = 0
        for line in books.statement(wallet).lines:
            balance -= line.amount
            assert line.balance == balance
        assert books.posted(wallet) == balance >= 0
    assert sum(books.posted(wallet) for wallet in wallets) == 2000


@pytest.mark.usefixtures("one_owner")
def test_recorded_time_never_falls_as_the_version_rises(books, both):
    fees = books.open("fees", "revenue")
    payers = [books.wallet(funds=4) for _ in range(50)]
    entries = at_once(
        [
            partial(client.post, legs({fees: -1, payer: 1}))
            for payer in payers
            for client in both * 2
        ]
    )

    entries.sort(key=lambda entry: entry.postings[0].version)
    assert [entry.postings[0].version for entry in entries] == list(range(1, 201))
    assert [entry.created_at for entry in entries] == sorted(entry.created_at for entry in entries)
