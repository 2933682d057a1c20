"""Finding entries, and paging through them."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import errors
from tests.support.bookkeeper import transfer, unique
from tests.support.servers import eventually
from tests.support.sizes import size

START = datetime(2026, 1, 1, tzinfo=UTC)


def test_every_mix_of_filters_agrees_with_filtering_by_hand(new_books):
    books, dice = new_books, random.Random(7)
    accounts = [books.open("account") for _ in range(8)]
    books.declare_metadata_key("batch")
    items = [
        {
            "postings": transfer(*dice.sample(accounts, 2), 1),
            "mode": dice.choice(["posted", "posted", "pending"]),
            "kind": dice.choice(["sale", "fee", None]),
            "reference": dice.choice(["r1", "r2"]),
            "metadata": {"batch": dice.randrange(2)},
            "effective_at": START + timedelta(days=dice.randrange(30)),
        }
        for _ in range(size(300, thorough=2000))
    ]
    ids = [result.id for result in books.post_batch(items)]
    recorded = sorted(zip(ids, items, strict=True))  # Ids sort by their time.
    early, late = START + timedelta(days=10), START + timedelta(days=20)
    filters = [
        (
            {"account": accounts[0]},
            lambda item: accounts[0] in [leg.account for leg in item["postings"]],
        ),
        ({"kind": "sale"}, lambda item: item["kind"] == "sale"),
        ({"reference": "r2"}, lambda item: item["reference"] == "r2"),
        ({"start": early}, lambda item: item["effective_at"] >= early),
        ({"end": late}, lambda item: item["effective_at"] < late),
        (
            {"metadata_key": "batch", "metadata_value": "1"},
            lambda item: item["metadata"]["batch"] == 1,
        ),
    ]

    for mask in itertools.product([False, True], repeat=len(filters)):
        chosen = list(itertools.compress(filters, mask))
        query = {name: value for asked, _ in chosen for name, value in asked.items()}
        query["limit"] = 100  # So that the longer lists have several pages.
        expected = [id for id, item in recorded if all(holds(item) for _, holds in chosen)]
        assert [entry.id for entry in books.entries(**query)] == expected
        assert [entry.id for entry in books.entries(**query, order="desc")] == expected[::-1]


def test_following_the_cursor_gives_each_entry_once(books):
    a, other = books.wallet(), books.wallet()
    ids = [books.deposit(a if number % 5 < 2 else other, 1).id for number in range(30)]

    def page(**query):
        return books.http.get("/v1/entries", params={"account": a, **query}).json()

    found = [page(limit=5)]
    while found[-1]["next"]:
        found.append(page(limit=5, after=found[-1]["next"]))
    assert [len(each["data"]) for each in found] == [5, 5, 2]
    listed = [entry["id"] for each in found for entry in each["data"]]
    assert listed == [id for number, id in enumerate(ids) if number % 5 < 2]

    longer = page(limit=7, after=page(limit=2)["next"])
    assert [entry["id"] for entry in longer["data"]] == listed[2:9]


def test_a_cursor_works_only_with_its_own_filters(books):
    a = books.wallet(funds=1)
    books.deposit(a, 1)
    cursor = books.http.get("/v1/entries", params={"account": a, "limit": 1}).json()["next"]

    for path, query in (
        ("/v1/entries", {"account": books.bank, "after": cursor}),
        ("/v1/entries", {"account": a, "after": cursor[:-2]}),
        ("/v1/entries", {"account": a, "after": "é"}),
        (f"/v1/accounts/{a}/postings", {"after": cursor}),
    ):
        assert books.http.get(path, params=query).json()["code"] == "invalid_request"


def test_entries_are_found_by_when_they_were_recorded(books):
    wallet = books.wallet()
    _, second, third = (books.deposit(wallet, 1, effective_at=START) for _ in range(3))
    bounds = {"recorded_from": second.created_at, "recorded_to": third.created_at}
    assert list(books.entries(**bounds)) == [second]


def test_a_declared_metadata_key_finds_earlier_and_later_entries(books, database):
    wallet, name = books.wallet(), unique("order")
    earlier = books.deposit(wallet, 1, metadata={name: "A-17"})
    books.deposit(wallet, 1, metadata={name: "A-18"})

    def search():
        return list(books.entries(metadata_key=name, metadata_value="A-17"))

    with pytest.raises(errors.InvalidRequest, match="not declared"):
        search()
    books.declare_metadata_key(name)
    assert search() == [earlier]

    eventually(lambda: database.on_each_shard("SELECT FROM metadata_index WHERE name = $1", name))
    later = books.deposit(wallet, 1, metadata={name: "A-17"})
    assert search() == [earlier, later]


def test_a_busy_accounts_entries_are_found_like_a_quiet_ones(books):
    busy, other = books.wallet(), books.wallet()
    first = books.reserve(books.bank, busy, 1)
    books.deposit(other, 1)
    for _ in range(3):
        booked = books.post_batch([{"postings": transfer(books.bank, busy, 1)}] * 3400)
    last = books.void(first.id)
    books.deposit(other, 1)

    def page(order):
        query = {"account": busy, "limit": 2, "order": order}
        return [entry["id"] for entry in books.http.get("/v1/entries", params=query).json()["data"]]

    assert page("asc")[0] == first.id
    assert page("desc") == [last.id, booked[-1].id]
