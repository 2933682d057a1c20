"""Plain entries take few commits across shards, and end as they would on one."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest

from bahi.client import errors
from tests.features.banking.branch import Branch, example_bank
from tests.support.bookkeeper import Bookkeeper, codes, legs, transfer, unique
from tests.support.ledgers.regions import NAMES, key_at
from tests.support.servers import Server

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


@pytest.fixture(scope="module")
def server(regions, tmp_path_factory):
    """It does no background work, so every commit is a request's, and no relay tidies up."""
    with Server(tmp_path_factory.mktemp("server"), *regions.flags, "--role", "api") as running:
        yield running


@pytest.fixture(autouse=True)
def no_reserve_is_left(regions):
    yield
    assert [regions.query(name, "SELECT FROM reserves") for name in NAMES] == [[], [], []]


def commits(regions, names=NAMES):
    return sum(regions.query(name, "SELECT turn FROM head")[0][0] for name in names)


def fewest_commits(regions, work):
    """Of three tries, since a stall may take one past its reserves' deadline."""
    counts = []
    for _ in range(3):
        before = commits(regions)
        work()
        counts.append(commits(regions) - before)
    return min(counts)


def items_of(moves):
    return [{"idempotency_key": unique(), "postings": transfer(*move)} for move in moves]


def test_a_transfer_is_three_commits_and_money_passed_along_is_one_an_item(books, regions):
    ring = [books.wallet(shard=region) for region in NAMES]
    books.deposit(ring[0], 10)
    moves = [(payer, payee, 10) for payer, payee in pairwise((ring * 5)[:13])]
    north, south = books.wallet(3, shard="north"), books.wallet(shard="south")

    def pass_along():
        assert codes(books.post_batch(items_of(moves))) == ["ok"] * 12

    def pay():
        books.pay(north, south, 1, idempotency_key=key_at("south"))

    # Keys, reserves and the last part add up to seven.
    assert fewest_commits(regions, pass_along) < 2 * len(moves)
    assert fewest_commits(regions, pay) == 3
    assert [line.balance for line in books.statement(ring[2]).lines] == [10, 0] * 12

    # An item in the middle is refused, so those after it find nothing to pass on.
    moves[4] = (*moves[4][:2], 11)
    assert codes(books.post_batch(items_of(moves[:6]))) == ["ok"] * 4 + ["insufficient_funds"] * 2
    assert [books.available(wallet) for wallet in ring] == [0, 10, 0]


def test_a_batch_across_shards_ends_as_the_same_batch_on_one_shard(books):
    rules = [{}, {}, {}, {}, {"ceiling": 60}, {"limits": [_daily("credit", 90)]}]
    dice = random.Random(7)
    moves = [(*dice.sample(range(7), 2), dice.randrange(1, 40)) for _ in range(80)]

    def outcome(regions):
        wallets = [books.wallet(30, shard=regions[n], **rule) for n, rule in enumerate(rules)]
        wallets.append(books.open("till", "asset", no_overdraft=True, shard=regions[6]))
        items = items_of((wallets[payer], wallets[payee], amount) for payer, payee, amount in moves)
        items += items[10:12]  # Replays.
        verdicts = codes(books.post_batch(items))
        statements = [books.statement(wallet).lines for wallet in wallets]
        return verdicts, [[line.balance for line in lines] for lines in statements]

    verdicts, statements = outcome(NAMES * 3)
    assert (verdicts, statements) == outcome(["west"] * 7)
    assert set(verdicts) == {"ok", "insufficient_funds", "limit_exceeded"}


def _daily(direction, amount):
    return {"direction": direction, "per": "day", "max_amount": amount}


def test_a_transfer_that_is_not_posted_leaves_nothing_pending(books):
    payer, payee = books.wallet(50, shard="north"), books.wallet(shard="south")
    dollars = books.open("dollars", currency="USD", shard="south")
    used_elsewhere, key = key_at("west"), key_at("north")
    books.pay(books.wallet(1, shard="west"), books.bank, 1, idempotency_key=used_elsewhere)
    first = books.pay(payer, payee, 20, idempotency_key=key)

    assert books.pay(payer, payee, 20, idempotency_key=key) == first
    with pytest.raises(errors.InsufficientFunds):
        books.pay(payer, payee, 31)
    with pytest.raises(errors.IdempotencyConflict):
        books.pay(payer, payee, 1, idempotency_key=used_elsewhere)
    with pytest.raises(errors.CurrencyMismatch):
        books.pay(payer, dollars, 1)
    assert (books.posted(payee), books.balance(payee).pending_credits) == (20, 0)

    books.change_account(payee, status="credits_frozen")
    with pytest.raises(errors.AccountFrozen):
        books.pay(payer, payee, 1)


def test_nothing_is_reserved_for_a_home_that_has_failed_until_it_answers(books, regions):
    payer, payee = books.wallet(100, shard="west"), books.wallet(shard="south")
    neighbour = books.wallet(shard="west")

    def pay():
        books.pay(payer, payee, 1, idempotency_key=key_at("west"))

    pay()
    books.pay(payer, neighbour, 1)
    with regions.down("west"):
        # An entry that needs no other shard, so that an unknown outcome leaves no reserve.
        with pytest.raises((errors.Unavailable, errors.OutcomeUnknown)):
            books.pay(payer, neighbour, 1, idempotency_key=key_at("west"))
        before = commits(regions, ["south"])
        with pytest.raises(errors.Unavailable):
            pay()
        assert commits(regions, ["south"]) == before

    assert fewest_commits(regions, pay) == 3


def test_closes_wait_for_an_entry_in_transit_and_are_then_judged(books, regions):
    with Branch(books.url, regions.databases["north"], deadline_s=60) as branch:
        branch.open_bank(example_bank())
        customer, heir = branch.customer(), books.wallet()
        region = books.account(customer).shard
        wallet = books.wallet(shard=region)
        payer = books.wallet(50, shard=NAMES[NAMES.index(region) - 1])
        postings = legs({payer: 50, customer: -30, wallet: -20})
        pay = partial(books.post, postings, idempotency_key=unique())

        with ThreadPoolExecutor(2) as threads:
            with regions.refusing_parts(region):
                assert pay().status == "in_transit"
                closure = threads.submit(branch.close_account, customer, heir)
                close = threads.submit(branch.change_account, wallet, status="closed")
                time.sleep(0.3)
            assert pay().status == "posted"

    assert (closure.result().state, closure.result().moved) == ("closed", 30)
    with pytest.raises(errors.AccountNotEmpty, match="has a balance"):
        close.result()


def test_a_part_never_overtakes_an_earlier_one_whichever_server_has_it(books, serve, regions):
    payer, payee = books.wallet(100, shard="north"), books.wallet(shard="south")
    with regions.refusing_parts("south"):
        stuck = books.pay(payer, payee, 1)
    assert (stuck.status, stuck.postings[1].balance_after) == ("in_transit", None)
    assert books.pay(payer, payee, 2).postings[1].balance_after == 3

    servers = [books, Bookkeeper(serve(*regions.flags, "--role", "api").url)] * 10
    with ThreadPoolExecutor(4) as threads:
        paid = list(threads.map(lambda server: server.pay(payer, payee, 1), servers))
    balances = sorted([leg.balance_after for leg in entry.postings] for entry in paid)
    assert balances == [[left, 100 - left] for left in range(77, 97)]


def test_a_shard_takes_no_part_from_one_that_has_lost_an_earlier_record(books, regions):
    payer, payee = books.wallet(100, shard="west"), books.wallet(shard="north")
    books.pay(payer, payee, 1)
    # As after a restore of west, which has since used that record's number again.
    shift = """
        SET session_replication_role = replica;
        UPDATE arrivals SET decided_at = decided_at + interval '{} second' WHERE source = 2;
        UPDATE head SET turn = turn + 1
    """
    pay = partial(books.pay, payer, payee, 2, idempotency_key=unique())
    with regions.changed("north", shift.format(-1), shift.format(1)):
        assert (pay().status, books.posted(payee)) == ("in_transit", 1)
    assert (pay().status, books.posted(payee)) == ("posted", 3)
