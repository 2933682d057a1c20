"""A key has one outcome, for ever."""

import json
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, unique, wire
from tests.support.servers import eventually


def test_twenty_copies_at_once_post_one_entry(books):
    a, b, key = books.wallet(funds=100), books.wallet(), unique()
    entries = at_once([partial(books.pay, a, b, 10, idempotency_key=key)] * 20)

    assert len({entry.id for entry in entries}) == 1
    assert books.posted(a) == 90


def test_a_replay_is_the_first_answer_whatever_has_happened_since(books):
    wallet, key = books.wallet(), unique()
    body = wire(books.bank, wallet, 10, metadata={"b": 1, "a": [2]}, kind="top_up")
    first = books.send("/v1/entries", body, key)
    books.deposit(wallet, 5)
    books.reverse(first.json()["id"], "mistake")
    books.change_account(wallet, status="frozen")

    replay = books.send("/v1/entries", body, key)
    assert (replay.status_code, replay.content) == (200, first.content)
    assert replay.headers["Idempotent-Replayed"] == "true"
    assert "Idempotent-Replayed" not in first.headers


def test_the_same_request_in_another_spelling_replays(books):
    wallet, key = books.wallet(), unique()
    body = wire(books.bank, wallet, 10, effective_at="2026-01-01T05:30:00+05:30")
    first = books.send("/v1/entries", {**body, "metadata": {"a": 1, "b": 2}}, key)

    body["postings"][0]["amount"] = "10"
    respelled = {**body, "effective_at": "2026-01-01T00:00:00.000Z", "metadata": {"b": 2, "a": 1}}
    text = json.dumps({**respelled, "kind": None}, sort_keys=True, indent=2)
    assert books.send("/v1/entries", text.encode(), key).content == first.content


def test_a_key_cannot_be_used_for_another_amount(books):
    wallet, key = books.wallet(), unique()
    books.deposit(wallet, 10, idempotency_key=key)
    with pytest.raises(errors.IdempotencyConflict):
        books.deposit(wallet, 99, idempotency_key=key)
    assert books.posted(wallet) == 10


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("reverse", {"reason": "mistake"}),
        ("refund", {}),
        ("post", {}),
        ("void", {}),
        ("adjust", {"amount": 5}),
    ],
)
def test_on_every_route_a_key_belongs_to_one_target(books, route, body):
    make = books.pay if route in ("reverse", "refund") else books.reserve
    wallet, key = books.wallet(), unique()
    first, second = make(books.bank, wallet, 10), make(books.bank, wallet, 10)
    done = books.send(f"/v1/entries/{first.id}/{route}", body, key)

    assert books.send(f"/v1/entries/{first.id}/{route}", body, key).content == done.content
    conflict = books.send(f"/v1/entries/{second.id}/{route}", body, key)
    assert (conflict.status_code, conflict.json()["code"]) == (409, "idempotency_conflict")
    assert books.entry(second.id) == second


def test_an_accounts_key_replays_its_first_answer(books):
    key = unique()
    body = {"name": unique("a"), "type": "asset", "currency": "INR", "metadata": {"label": "x"}}
    first = books.send("/v1/accounts", body, key)
    books.change_account(body["name"], metadata={"label": "y"}, status="frozen")

    assert books.send("/v1/accounts", body, key).content == first.content
    assert books.send("/v1/accounts", {**body, "metadata": {"label": "y"}}, key).status_code == 409
    with pytest.raises(errors.IdempotencyConflict):
        books.deposit(books.wallet(), 1, idempotency_key=key)


def test_a_declined_spend_stays_declined_after_a_top_up(books):
    wallet, key = books.wallet(), unique()
    declined = books.send("/v1/entries", wire(wallet, books.bank, 50), key)
    books.deposit(wallet, 100)

    delayed_copy = books.send("/v1/entries", wire(wallet, books.bank, 50), key)
    assert (delayed_copy.status_code, delayed_copy.content) == (422, declined.content)
    assert delayed_copy.headers["Idempotent-Replayed"] == "true"
    assert books.posted(wallet) == 100


def test_a_malformed_request_or_an_unknown_account_leaves_its_key_unused(books):
    name, key = unique("late"), unique()
    assert books.send("/v1/entries", wire(books.bank, name, 0), key).status_code == 400
    assert books.send("/v1/entries", wire(books.bank, name, 5), key).status_code == 422

    books.open_account(name, "liability", "INR")
    assert books.send("/v1/entries", wire(books.bank, name, 5), key).status_code == 200


def test_a_keys_fate_can_be_looked_up(books):
    wallet, posted, refused = books.wallet(), unique(), unique()
    entry = books.deposit(wallet, 5, idempotency_key=posted)
    books.send("/v1/entries", wire(wallet, books.bank, 6), refused)

    assert list(books.entries(idempotency_key=posted)) == [entry]
    assert list(books.entries(idempotency_key=refused)) == []
    [refusal] = books.refusals(idempotency_key=refused)
    assert (refusal.code, refusal.postings) == (
        "insufficient_funds",
        transfer(wallet, books.bank, 6),
    )


def test_keys_are_up_to_255_bytes_and_differ_by_any_one(books):
    wallet = books.wallet()
    for key in ("k" * 255, "K" * 255, "é" * 127):
        books.deposit(wallet, 1, idempotency_key=key)
    for key in ("k" * 256, "é" * 128, "k" * 4000, "", "bahi:own"):
        with pytest.raises(errors.InvalidRequest, match="Idempotency-Key"):
            books.deposit(wallet, 1, idempotency_key=key)

    assert books.http.post("/v1/entries", json=wire(books.bank, wallet, 1)).status_code == 400
    assert books.posted(wallet) == 3


def test_of_several_redrives_only_one_posts(books):
    wallet, key = books.wallet(), unique()
    books.send("/v1/entries", wire(wallet, books.bank, 50, reference="atm_7"), key)
    with pytest.raises(errors.InsufficientFunds):
        books.redrive(key, "too early", idempotency_key=f"{key}-again")
    books.deposit(wallet, 500)

    attempts = [
        partial(books.redrive, refused, "the cash was dispensed")
        for refused in (key, f"{key}-again")
    ]
    outcomes = at_once(attempts * 4)

    assert sorted(codes(outcomes)) == ["already_redriven"] * 7 + ["ok"]
    [entry] = books.entries(reference="atm_7")
    assert (entry.redrives, entry.redrive_reason) == (key, "the cash was dispensed")
    assert next(books.refusals(idempotency_key=key)).redriven_as == entry.id
    assert books.posted(wallet) == 450


def test_money_that_really_moved_is_booked_by_a_forced_redrive(books):
    wallet, key = books.wallet(), unique()
    books.send("/v1/entries", wire(wallet, books.bank, 50), key)
    books.redrive(key, "the cash was dispensed", force=True)

    assert books.posted(wallet) == -50
    assert books.send("/v1/entries", wire(wallet, books.bank, 50), key).status_code == 422


def test_only_a_refused_key_can_be_redriven(books):
    key = unique()
    books.deposit(books.wallet(), 5, idempotency_key=key)
    with pytest.raises(errors.NotFound):
        books.redrive(key, "again")


def test_with_a_retention_only_older_keys_are_forgotten(serve, new_database):
    server = serve(*new_database.flags, "--key-retention-days", "35")
    books = Bookkeeper(server.url)
    wallet = books.wallet()
    books.send("/v1/entries", wire(wallet, books.bank, 1), "refused long ago")
    books.deposit(wallet, 1, idempotency_key="36 days old")
    books.deposit(wallet, 10, idempotency_key="34 days old")
    server.stop()
    new_database.execute_on_each_shard("""
        SET session_replication_role = replica;
        UPDATE changes SET created_at = now() - interval '37 days';
        UPDATE refusals SET created_at = now() - interval '37 days';
        UPDATE entries SET created_at = now() - left(key, 7)::interval WHERE key IS NOT NULL;
    """)
    server.start()
    eventually(lambda: not list(books.refusals()))

    books.deposit(wallet, 1, idempotency_key="36 days old")
    books.deposit(wallet, 10, idempotency_key="34 days old")
    assert books.posted(wallet) == 12
