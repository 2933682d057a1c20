"""Batches, item by item and atomic."""

import pytest

from bahi.client import errors
from tests.support.bookkeeper import codes, transfer, unique


def item(payer, payee, amount, key=None):
    return {"idempotency_key": key or unique(), "postings": transfer(payer, payee, amount)}


def test_items_apply_in_order_and_a_bad_one_fails_alone(books):
    a, b = books.wallet(), books.wallet()
    results = books.post_batch(
        [
            item(a, b, 30),
            item(books.bank, a, 50),
            item(a, b, 0),
            item(a, "nobody", 1),
            {"operation": "reverse", "entry_id": "je_none", "reason": "x"},
            {"operation": "burn"},
            item(a, b, 30),
        ]
    )
    assert codes(results) == [
        *("insufficient_funds", "ok", "invalid_request", "unknown_account"),
        *("not_found", "invalid_request", "ok"),
    ]
    assert (books.posted(a), books.posted(b)) == (20, 30)


def test_a_key_twice_in_one_batch_posts_once(books):
    wallet, key = books.wallet(), unique()
    first, second, other = books.post_batch(
        [item(books.bank, wallet, amount, key) for amount in (10, 10, 99)]
    )
    assert (first, other.code) == (second, "idempotency_conflict")
    assert books.posted(wallet) == 10


@pytest.mark.usefixtures("one_owner")
def test_a_malformed_item_refuses_an_atomic_batch_by_its_index(books):
    wallet = books.wallet()
    with pytest.raises(errors.InvalidRequest) as refusal:
        books.post_batch([item(books.bank, wallet, 1), item(books.bank, wallet, 0)], atomic=True)
    assert (refusal.value.index, books.posted(wallet)) == (1, 0)


@pytest.mark.usefixtures("one_owner")
def test_an_atomic_batch_has_a_limit_on_its_postings(books):
    wallet = books.wallet()
    wide = {"postings": transfer(books.bank, wallet, 1) * 50}
    with pytest.raises(errors.TooLarge, match="25000 postings"):
        books.post_batch([wide] * 251, atomic=True)
    assert books.posted(wallet) == 0
