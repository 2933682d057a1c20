"""Batches that are long, that are replayed, or that others watch while they are written."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from bahi.client import errors
from tests.support.bookkeeper import codes, transfer, unique, wire


def item(payer, payee, amount, key=None):
    return {"idempotency_key": key or unique(), "postings": transfer(payer, payee, amount)}


@pytest.mark.parametrize(
    "poison",
    ['"kind": "a\\u0000b"', '"metadata": {"cut": "\\ud83d"}', '"kind": "a", "kind": "b"', '"x": 1'],
)
def test_text_that_cannot_be_stored_fails_only_its_item(books, poison):
    wallet = books.wallet()

    def text(extra):
        body = wire(books.bank, wallet, 10, idempotency_key=unique())
        return f"{json.dumps(body)[:-1]}, {extra}}}"

    good = '"reference": "\\\\u \\ud83d\\ude42"'
    body = f'{{"entries": [{text(good)}, {text(poison)}, 7, {text(good)}]}}'
    results = books.send("/v1/entries/batch", body.encode()).json()["results"]

    assert ["error" in result for result in results] == [False, True, True, False]
    assert books.entry(results[0]["id"]).reference == "\\u 🙂"


def test_an_item_shares_its_key_with_the_single_route(books):
    wallet, key = books.wallet(), unique()
    entry = books.deposit(wallet, 10, idempotency_key=key)
    [replay] = books.post_batch([item(books.bank, wallet, 10, key)])
    assert (replay.id, books.posted(wallet)) == (entry.id, 10)


@pytest.mark.usefixtures("one_owner")
def test_a_refused_atomic_batch_is_never_seen_in_part(books):
    a, b, c = books.wallet(funds=50), books.wallet(), books.wallet()
    with ThreadPoolExecutor(1) as watcher:
        seen = watcher.submit(lambda: {books.posted(b) for _ in range(100)})
        for _ in range(30):
            with pytest.raises(errors.InsufficientFunds) as refusal:
                books.post_batch([item(a, b, 30), item(a, c, 30)], atomic=True)
            assert refusal.value.index == 1

    assert seen.result() == {0}
    assert list(books.statement(b).lines) == []


@pytest.mark.usefixtures("one_owner")
def test_a_refused_atomic_batch_uses_up_only_the_refused_key(books):
    a, b = books.wallet(funds=50), books.wallet()
    items = [item(a, b, 30), item(a, b, 30), item(a, b, 1)]
    with pytest.raises(errors.InsufficientFunds):
        books.post_batch(items, atomic=True)
    books.deposit(a, 100)

    with pytest.raises(errors.InsufficientFunds):
        books.post_batch(items, atomic=True)
    assert codes(books.post_batch(items)) == ["ok", "insufficient_funds", "ok"]


@pytest.mark.usefixtures("one_owner")
def test_an_atomic_batch_replays_whole_and_never_mixes_old_keys_with_new(books):
    wallet = books.wallet()
    items = [item(books.bank, wallet, 1), item(books.bank, wallet, 2)]
    assert books.post_batch(items, atomic=True) == books.post_batch(items, atomic=True)

    with pytest.raises(errors.IdempotencyConflict):
        books.post_batch([*items, item(books.bank, wallet, 4)], atomic=True)
    assert books.posted(wallet) == 3


@pytest.mark.usefixtures("one_owner")
def test_an_atomic_batch_mixes_entries_holds_captures_and_reversals(books):
    wallet, shop = books.wallet(funds=100), books.wallet()
    hold, mistake = books.reserve(wallet, shop, 40), books.pay(wallet, shop, 25)
    mixed = [
        {"operation": "post", "entry_id": hold.id, "amount": 30},
        {"operation": "reverse", "entry_id": mistake.id, "reason": "charged twice"},
        {"mode": "pending", "postings": transfer(wallet, shop, 60)},
    ]
    with pytest.raises(errors.InsufficientFunds):
        books.post_batch([*mixed, item(wallet, shop, 11)], atomic=True)
    assert (books.entry(hold.id), books.entry(mistake.id)) == (hold, mistake)

    results = books.post_batch([*mixed, item(wallet, shop, 10)], atomic=True)
    assert [result.status for result in results] == ["posted", "posted", "pending", "posted"]
    assert (books.posted(wallet), books.available(wallet), books.posted(shop)) == (60, 0, 40)


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.usefixtures("one_owner")
def test_a_batch_holds_up_to_5000_items(books, atomic):
    wallet = books.wallet()
    items = [item(books.bank, wallet, 1) for _ in range(5001)]
    with pytest.raises(errors.TooLarge):
        books.post_batch(items, atomic=atomic)

    assert books.post_batch([], atomic=atomic) == []
    ids = [result.id for result in books.post_batch(items[:5000], atomic=atomic)]
    assert (ids, books.posted(wallet)) == (sorted(set(ids)), 5000)


def test_each_item_of_a_long_batch_sees_all_that_came_before_it(books):
    """One coin goes round three wallets, so that any item decided on old state is refused."""
    ring = [books.wallet(funds=1), books.wallet(), books.wallet()]
    hold, declined = books.reserve(books.bank, books.wallet(), 5), item(ring[1], ring[0], 1)
    passes = [item(ring[n % 3], ring[(n + 1) % 3], 1) for n in range(1501)]
    void = {"operation": "void", "entry_id": hold.id}
    items = [declined, void, *passes[:600], passes[0], {**void}, *passes[600:], declined]

    results = books.post_batch(items)

    assert codes(results) == [
        *("insufficient_funds", *["ok"] * 602),
        *("hold_ended", *["ok"] * 901, "insufficient_funds"),
    ]
    assert results[602] == results[2]
    assert [books.posted(wallet) for wallet in ring] == [0, 1, 0]


@pytest.mark.usefixtures("one_owner")
def test_a_refused_atomic_batch_replays_whatever_has_changed_since(books):
    a, b = books.wallet(funds=50), books.wallet()
    items = [item(a, b, 30), item(a, b, 30)]
    for spend in (40, 1):
        with pytest.raises(errors.InsufficientFunds, match="has 20 available") as refusal:
            books.post_batch(items, atomic=True)
        assert refusal.value.index == 1
        books.pay(a, b, spend)

    books.deposit(a, 100)
    assert codes(books.post_batch(items[:1])) == ["ok"]
