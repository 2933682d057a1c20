"""Money that crosses shards ends in exactly one place, whatever stops on the way."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs, transfer, unique, wire
from tests.support.ledgers.regions import END_STALLED, NAMES, STALLED, key_at
from tests.support.servers import ADMIN_KEY, eventually, run_bahi

pytestmark = pytest.mark.own_shards


def test_an_entry_over_three_shards_has_one_id_and_only_the_callers_legs(books):
    asha, bela = books.wallet(100, shard="north"), books.wallet(50, shard="south")
    shop = books.wallet(shard="west")
    pay = partial(books.post, legs({asha: 60, bela: 40, shop: -100}), idempotency_key=unique())

    entry = pay()

    assert [
        (posting.account, posting.balance_after, posting.version) for posting in entry.postings
    ] == [*((asha, 40, 2), (bela, 10, 2), (shop, 100, 1))]
    assert pay() == books.entry(entry.id) == entry
    assert list(books.entries(account=shop)) == [entry]
    assert [line.entry_id for line in books.statement(shop).lines] == [entry.id]
    assert [account.name for account in books.accounts() if account.name.startswith("bahi")] == []


def test_an_entry_that_one_shard_refuses_leaves_nothing_on_any(books):
    asha, bela = books.wallet(100, shard="north"), books.wallet(30, shard="south")
    shop = books.wallet(shard="west")
    before = books.balances([asha, bela, shop])

    with pytest.raises(errors.InsufficientFunds, match=bela):
        books.post(legs({asha: 60, bela: 40, shop: -100}))

    assert books.balances([asha, bela, shop]) == before


def test_spends_that_are_decided_on_different_shards_never_overdraw(books):
    purse = books.wallet(100, shard="west")
    friends = [books.wallet(100, shard=region) for region in ("north", "south")]
    shop = books.open("shop", "revenue", shared=True)
    calls = [
        partial(books.post, legs({friend: 1, purse: 10, shop: -11})) for friend in friends * 20
    ]

    assert sorted(codes(at_once(calls))) == ["insufficient_funds"] * 30 + ["ok"] * 10
    assert [books.posted(purse), books.posted(shop)] == [0, 110]


def test_a_batch_that_drains_a_wallet_on_another_shard_applies_in_order(books):
    shop, wallet = books.wallet(shard="north"), books.wallet(100, shard="south")
    amounts = [60, 50, 30, 20, -15, 20, 10, 5]
    items = [{"postings": transfer(shop, books.wallet(), 1)}]
    items += [{"postings": transfer(wallet, shop, amount)} for amount in amounts]

    posted = [code == "ok" for code in codes(books.post_batch(items))]

    assert posted == [False, True, False, True, False, True, True, False, True]
    assert books.posted(wallet) == 0


@pytest.mark.long
def test_totals_never_count_money_in_transit_twice_or_not_at_all(books):
    ring = unique("ring")
    wallets = [books.open(f"{ring}:wallet", shard=region) for region in NAMES * 2]
    for wallet in wallets:
        books.deposit(wallet, 100)

    def pass_money_round(seed):
        dice = random.Random(seed)
        return [books.pay(*dice.sample(wallets, 2), dice.randrange(1, 50)) for _ in range(40)]

    with ThreadPoolExecutor(4) as threads:
        payers = [threads.submit(pass_money_round, seed) for seed in range(4)]
        while not all(payer.done() for payer in payers):
            assert books.totals(ring)[0].posted == 600
            assert sum(balance.posted for balance in books.balances(wallets)) == 600
            assert [total.closing for total in books.trial_balance(depth=1).totals] == [0]
    for entry in payers[0].result():
        assert books.totals(ring, known_at=entry.created_at)[0].posted == 600


def test_an_entry_that_cannot_be_delivered_is_in_transit_until_the_relay_can(books, regions):
    payer, payee = books.wallet(100, shard="north"), books.wallet(shard="south")
    send = partial(books.send, "/v1/entries", wire(payer, payee, 30), unique())
    age = partial(books.metric, "bahi_in_transit_seconds", source="north", destination="south")

    with regions.refusing_parts("south"):
        answer = send()
        assert (answer.status_code, answer.json()["status"]) == (202, "in_transit")
        assert (send().status_code, books.posted(payer)) == (202, 70)
        [transit] = books.in_transit()
        assert (transit.source, transit.destination, transit.overdue) == ("north", "south", False)
        assert (transit.oldest_entry_id, transit.uncleared) == (answer.json()["id"], {"INR": -30})
        books.change_account(payee, status="frozen")  # Too late to stop it.
        eventually(age)

    eventually(lambda: books.posted(payee) == 30)
    assert (send().status_code, send().json()["id"]) == (200, answer.json()["id"])
    eventually(lambda: not age() and not books.in_transit())


def test_money_in_transit_for_five_minutes_is_overdue(books, regions):
    payer, payee = books.wallet(100, shard="west"), books.wallet(shard="south")
    shift = """
        SET session_replication_role = replica;
        UPDATE outbox SET created_at = created_at + interval '{} minutes'
        WHERE seq = (SELECT max(seq) FROM outbox)
    """
    with regions.refusing_parts("south"):
        books.pay(payer, payee, 30)
        with regions.changed("west", shift.format(-6), shift.format(6)):
            report = run_bahi("in-transit", BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY).stdout
            assert report.splitlines()[1].split()[:5] == ["west", "south", "1", "-0.30", "INR"]
            assert "(overdue)" in report
            eventually(lambda: books.metric("bahi_in_transit_seconds") > 300)


@pytest.mark.parametrize("commits", [True, False])
def test_the_relay_finishes_or_releases_what_a_dead_server_began(books, regions, serve, commits):
    payer = books.wallet(100, shard="north")
    # Its name is a first segment, and so it gets stored totals.
    payee = books.open_account(unique("payee"), "liability", "INR", shard="south").name
    doomed, key = serve(*regions.flags, "--role", "api"), unique()

    with regions.stalling_entries("north") as north, ThreadPoolExecutor(1) as thread:
        attempt = thread.submit(Bookkeeper(doomed.url).pay, payer, payee, 30, idempotency_key=key)
        eventually(lambda: north.query(STALLED))
        assert books.balance(payee).pending_credits == 30
        assert books.totals(payee)[0].pending_credits == 30
        doomed.stop(signal.SIGKILL)
        if not commits:
            north.query(END_STALLED)
    assert isinstance(attempt.exception(), errors.OutcomeUnknown)

    eventually(lambda: books.balance(payee).pending_credits == 0)
    assert [books.posted(payer), books.posted(payee)] == ([70, 30] if commits else [100, 0])
    books.pay(payer, payee, 30, idempotency_key=key)
    assert [books.posted(payer), books.posted(payee)] == [70, 30]


def test_a_reserve_stays_for_as_long_as_its_home_cannot_say_what_it_decided(books, regions):
    payer, payee = books.wallet(100, shard="west"), books.wallet(shard="south")
    with regions.stalling_entries("west"), ThreadPoolExecutor(1) as thread:
        thread.submit(books.pay, payer, payee, 30)
        eventually(lambda: books.metric("bahi_stranded_reserve_seconds", source="west"))
        assert books.balance(payee).pending_credits == 30
        assert [(transit.entries, transit.reserves) for transit in books.in_transit()] == [(0, 1)]

    eventually(lambda: books.balance(payee).pending_credits == 0)
    assert books.posted(payer) + books.posted(payee) == 100


def test_a_request_that_is_sent_again_waits_for_its_own_reserve(books, regions):
    """In its batch the shop's shard was its home. Alone, the wallet's is."""
    shop, key = books.wallet(shard="north"), key_at("south")
    wallet, other = books.wallet(100, shard="south"), books.wallet(100, shard="south")
    items = [
        {"idempotency_key": key, "postings": transfer(wallet, shop, 100)},
        {"idempotency_key": key_at("south"), "postings": transfer(other, shop, 1)},
    ]
    with regions.stalling_entries("north") as north, ThreadPoolExecutor(1) as thread:
        batch = thread.submit(books.post_batch, items)
        eventually(lambda: north.query(STALLED))
        north.query(END_STALLED)
    assert isinstance(batch.exception(), errors.OutcomeUnknown)

    books.pay(wallet, shop, 100, idempotency_key=key)
    assert (books.posted(wallet), books.posted(shop)) == (0, 100)


def test_an_expected_version_holds_until_the_entry_reaches_its_shard(books, regions):
    payer, payee = books.wallet(100, shard="north"), books.wallet(100, shard="south")
    neighbour = books.wallet(shard="south")
    with ThreadPoolExecutor(2) as threads, regions.stalling_entries("north") as north:
        insistent = threads.submit(books.pay, payer, payee, 1, expected_versions={payee: 1})
        eventually(lambda: north.query(STALLED))
        plain = threads.submit(books.pay, payee, neighbour, 100, idempotency_key=key_at("south"))
        time.sleep(0.3)

    assert (insistent.result().postings[1].version, plain.result().postings[0].version) == (2, 3)


@pytest.mark.parametrize("step", ["void", "capture"])
def test_an_expected_version_holds_against_the_step_of_a_third_shards_hold(books, regions, step):
    payer, customer = books.wallet(100, shard="north"), books.wallet(100, shard="west")
    shop = books.wallet(shard="south")
    hold = books.reserve(customer, shop, 40)
    with ThreadPoolExecutor(2) as threads, regions.stalling_entries("north") as north:
        insistent = threads.submit(books.pay, payer, shop, 1, expected_versions={shop: 1})
        eventually(lambda: north.query(STALLED))
        ending = threads.submit(getattr(books, step), hold.id, idempotency_key=key_at("west"))
        time.sleep(0.3)

    assert (insistent.result().postings[1].version, ending.result().released[1].version) == (2, 3)


def test_holds_stay_still_for_as_long_as_an_insistent_entry_is_in_transit(books, regions):
    payer, customer = books.wallet(100, shard="north"), books.wallet(100, shard="west")
    shop = books.wallet(shard="south")
    own_hold, third_hold = books.reserve(payer, shop, 10), books.reserve(customer, shop, 40)
    with ThreadPoolExecutor(1) as thread:
        with regions.refusing_parts("south"):
            insistent = books.pay(payer, shop, 1, expected_versions={shop: 2})
            ending = thread.submit(books.void, third_hold.id)
            time.sleep(0.3)
            assert (insistent.status, books.entry(third_hold.id).status) == (
                "in_transit",
                "pending",
            )
        if ending.exception():  # It may have run out of patience before the relay came.
            eventually(lambda: not regions.query("west", "SELECT FROM reserves"))
            books.void(third_hold.id)

    assert eventually(lambda: books.entry(insistent.id).postings[1].version) == 3
    assert books.void(own_hold.id).status == "voided"


def test_two_balances_never_show_half_of_a_third_shards_entry(books, regions):
    funder, payer = books.wallet(100, shard="north"), books.wallet(100, shard="south")
    payee = books.wallet(shard="west")
    with regions.refusing_parts("west"):
        books.post(legs({funder: 1, payer: 50, payee: -51}))
        with pytest.raises(errors.Unavailable):
            books.balances([payer, payee])
    assert [balance.posted for balance in books.balances([payer, payee])] == [50, 51]


def test_a_batch_does_not_go_on_to_spend_money_that_is_still_in_transit(books, regions):
    shop, fees = books.wallet(100, shard="north"), books.wallet(shard="north")
    wallet, friend = books.wallet(shard="south"), books.wallet(shard="south")
    moves = [(shop, fees, 1), (shop, fees, 1), (shop, wallet, 50), (wallet, friend, 50)]
    items = [{"idempotency_key": unique(), "postings": transfer(*move)} for move in moves]
    with regions.refusing_parts("south"), pytest.raises(errors.OutcomeUnknown):
        books.post_batch(items)

    assert codes(books.post_batch(items)) == ["ok"] * 4
    assert books.posted(friend) == 50


def test_a_hold_across_shards_has_one_ending_however_they_race(books):
    wallet, shop = books.wallet(200, shard="north"), books.wallet(shard="west")
    captured = 0
    for _ in range(20):
        hold = books.reserve(wallet, shop, 10)
        outcomes = codes(at_once([partial(books.capture, hold.id), partial(books.void, hold.id)]))
        assert sorted(outcomes) == ["hold_ended", "ok"]
        captured += 10 * (outcomes[0] == "ok")
    assert [books.available(wallet), books.posted(shop)] == [200 - captured, captured]
    assert (books.balance(shop).pending_credits, list(books.open_holds(shop))) == (0, [])
