"""Where accounts and keys live, and what stays on one shard."""

from functools import partial

import pytest

from bahi.client import errors
from bahi.domain.sharding.placement import key_homes
from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs, transfer, unique
from tests.support.ledgers.regions import NAMES, key_at, site, write_shard_file
from tests.support.servers import ADMIN_KEY, run_bahi

pytestmark = pytest.mark.own_shards


def records(books):
    return {shard.name: shard.records for shard in books.shards()}


def test_owners_spread_over_the_shards_and_each_keeps_its_accounts_together(books):
    owners = [unique("customer") for _ in range(60)]
    terms = {"type": "liability", "currency": "INR"}
    wallets, cards = (
        books.open_accounts(
            [{"name": f"{kind}:{owner}", "owner": owner, **terms} for owner in owners]
        )
        for kind in ("wallet", "card")
    )
    assert [wallet.shard for wallet in wallets] == [card.shard for card in cards]
    assert {wallet.shard for wallet in wallets} == set(NAMES)


def test_a_pinned_owner_stays_on_its_shard(books):
    owner = unique("customer")
    books.open("wallet", owner=owner, shard="west")
    assert books.account(books.open("card", owner=owner)).shard == "west"

    with pytest.raises(errors.InvalidRequest, match="is on shard west, and cannot move"):
        books.open("loan", owner=owner, shard="south")
    with pytest.raises(errors.InvalidRequest, match="this ledger has north, south, west"):
        books.open("loan", shard="east")


def test_two_owners_that_race_for_one_name_open_one_account(books):
    name = unique("wallet")
    calls = [
        partial(books.open_account, name, "liability", "INR", owner=unique()) for _ in range(12)
    ]
    assert sorted(codes(at_once(calls))) == ["account_exists"] * 11 + ["ok"]
    assert len(list(books.accounts(name))) == 1


def test_a_payment_its_refund_and_a_payout_commit_on_the_sellers_shard_alone(books):
    psp, bank = (books.open(stem, "asset", shared=True) for stem in ("psp", "bank"))
    commission = books.open("commission", "revenue", shared=True)
    for region in NAMES:
        seller = books.wallet(shard=region)
        before = records(books)

        sale = books.post(legs({psp: 1000, seller: -900, commission: -100}))
        books.refund(sale.id, amount=100)
        books.pay(seller, bank, 810)

        assert records(books) == {**before, region: before[region] + 3}
    assert [books.posted(account) for account in (psp, commission, bank)] == [2700, 270, -2430]
    assert [line.balance for line in books.statement(commission).lines] == [
        *(100, 90, 190, 180, 280, 270)
    ]


def test_a_shared_account_closes_when_its_buckets_sum_to_nothing(books):
    float = books.open("float", "asset", shared=True)
    north, south = (books.open("wallet", shard=region) for region in ("north", "south"))
    books.pay(float, north, 50)
    with pytest.raises(errors.AccountNotEmpty):
        books.change_account(float, status="closed")

    books.pay(south, float, 50)
    books.change_account(float, status="closed")
    with pytest.raises(errors.AccountClosed):
        books.pay(float, south, 1)


def test_the_replay_of_a_shared_accounts_closing_changes_nothing(books):
    fees = books.open("fees", "revenue", shared=True)
    close = partial(books.change_account, fees, status="closed", idempotency_key=unique())
    close()
    books.change_account(fees, status="open")
    changes = list(books.account_changes(fees))
    close()
    assert list(books.account_changes(fees)) == changes


def test_an_opening_that_failed_never_parts_an_owners_accounts(books, regions):
    owner, name = unique("asha"), unique("card")
    books.wallet(owner=owner, shard="west")
    with regions.down("south"), pytest.raises(errors.Unavailable):
        books.open_account(name, "liability", "INR", owner=unique(), shard="south")

    with pytest.raises(errors.AccountExists, match="an owner on another shard"):
        books.open_account(name, "liability", "INR", owner=owner)
    assert books.open_account(name, "liability", "INR", owner=unique()).shard == "south"


def test_a_retention_counts_from_a_keys_use_and_not_from_its_first_attempt(books, regions):
    bank, key = books.open("bank", "asset", shared=True), key_at("west")
    south, north = books.wallet(shard="south"), books.wallet(shard="north")
    with pytest.raises(errors.UnknownAccount):
        books.pay("nobody", south, 10, idempotency_key=key)
    regions.query("west", "UPDATE passed_keys SET passed_at = now() - interval '40 days'")

    books.pay(bank, south, 10, idempotency_key=key)
    regions.query("west", "SELECT forget_keys(0, 1000, interval '35 days')")

    assert len(regions.query("west", "SELECT FROM passed_keys")) == 1
    with pytest.raises(errors.IdempotencyConflict):
        books.pay(bank, north, 10, idempotency_key=key)


@pytest.mark.parametrize("home", NAMES)
def test_a_key_is_used_once_whichever_shard_its_body_leads_to(books, home):
    bank = books.open("bank", "asset", shared=True)
    wallets = [books.wallet(shard=region) for region in NAMES]
    for _ in range(10):
        key = key_at(home)
        calls = [partial(books.pay, bank, wallet, 10, idempotency_key=key) for wallet in wallets]
        outcomes = at_once(calls)
        assert sorted(codes(outcomes)) == ["idempotency_conflict"] * 2 + ["ok"]
        assert list(books.entries(idempotency_key=key)) == [outcomes[codes(outcomes).index("ok")]]
    assert books.posted(bank) == 100


def test_a_malformed_request_leaves_its_key_free_for_another_shard(books):
    bank, key = books.open("bank", "asset", shared=True), key_at("north")
    south, west = books.wallet(shard="south"), books.wallet(shard="west")
    with pytest.raises(errors.CurrencyMismatch):
        books.post(transfer(bank, south, 10, "USD"), idempotency_key=key)

    assert books.pay(bank, west, 10, idempotency_key=key).status == "posted"
    with pytest.raises(errors.IdempotencyConflict):
        books.pay(bank, south, 10, idempotency_key=key)


def test_an_atomic_batch_that_spans_shards_is_refused_and_keeps_its_keys(books):
    bank = books.open("bank", "asset", shared=True)
    items = [
        {"idempotency_key": unique(), "postings": transfer(bank, books.wallet(shard=region), 10)}
        for region in ("south", "south", "west")
    ]
    with pytest.raises(errors.SpansShards, match="south and west") as refusal:
        books.post_batch(items, atomic=True)
    assert (refusal.value.index, books.posted(bank)) == (2, 0)
    assert codes(books.post_batch(items)) == ["ok"] * 3


def test_an_atomic_batch_does_not_tell_a_stranger_where_accounts_are(books):
    item = {"postings": transfer(books.wallet(shard="north"), books.wallet(shard="south"), 1)}
    with pytest.raises(errors.Forbidden):
        books.acting_as("service", prefixes=["other"]).post_batch([item], atomic=True)


def test_a_reserved_shard_gets_only_pinned_owners(serve, new_database, tmp_path):
    sites = [site("main", new_database), {"name": "eu", "reserved": True}]
    books = Bookkeeper(serve(*write_shard_file(tmp_path / "shards.toml", sites)).url)
    assert {books.account(books.wallet()).shard for _ in range(20)} == {"main"}
    assert books.posted(books.wallet(funds=5, shard="eu")) == 5

    listing = run_bahi("shards", "list", BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY).stdout
    assert [line.split()[:4] for line in listing.splitlines()[1:]] == [
        ["main", "any", "owner", "up"],
        ["eu", "pinned", "owners", "up"],
    ]


def test_the_rule_for_a_keys_home_never_changes():
    """Stored keys are found by it."""
    keys = ["pay_1", "pay_2", "pay_3", "pay_4", "भुगतान"]
    assert [key_homes(key, [0, 1, 2], [3, 4]) for key in keys] == [
        [0, 3],
        [0, 4],
        [2, 3],
        [2],
        [2, 3],
    ]
