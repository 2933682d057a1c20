"""What happened when, and when the ledger knew it."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, transfer
from tests.support.servers import eventually

TICK = timedelta(microseconds=1)


def march(day, hour=12):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def pages(books, path, **query):
    found = [books.http.get(path, params=query).json()]
    while found[-1]["next"]:
        found.append(books.http.get(path, params={**query, "after": found[-1]["next"]}).json())
    return found


def test_lines_at_one_instant_keep_their_recorded_order(books):
    wallet = books.wallet()
    for amount in (1, 2, 4):
        books.deposit(wallet, amount, effective_at=march(1))
    assert {books.posted(wallet, as_of=march(1)) for _ in range(50)} == {7}

    for order, expected in (("asc", [1, 3, 7]), ("desc", [7, 3, 1])):
        found = pages(books, f"/v1/accounts/{wallet}/postings", limit=1, order=order)
        assert [page["data"][0]["balance"] for page in found] == expected
        assert {(page["opening_balance"], page["closing_balance"]) for page in found} == {(0, 7)}


def test_a_back_dated_entry_changes_the_past_but_not_what_was_known(books):
    wallet = books.wallet()
    known = books.deposit(wallet, 100, effective_at=march(10)).created_at
    books.deposit(wallet, 5, effective_at=march(1))

    assert [books.posted(wallet, as_of=march(day)) for day in (5, 11)] == [5, 105]
    assert [books.posted(wallet, as_of=march(day), known_at=known) for day in (5, 11)] == [0, 100]
    assert [books.posted(wallet, known_at=instant) for instant in (known - TICK, known)] == [0, 100]
    assert [line.balance for line in books.statement(wallet).lines] == [5, 105]
    assert [line.balance for line in books.statement(wallet, known_at=known).lines] == [100]
    assert books.totals(wallet, as_of=march(11), known_at=known)[0].posted == 100
    assert next(books.trial_balance(wallet, as_of=march(11), known_at=known).rows).closing == 100


def test_a_past_balance_is_only_what_was_posted(books):
    past = books.balance(books.wallet(funds=5), as_of="2999-01-01")
    assert (past.posted, past.available, past.pending_debits, past.version) == (5, None, None, None)


def test_from_and_as_of_are_inclusive_and_to_is_not(books):
    wallet = books.wallet()
    for day, amount in ((1, 1), (2, 10), (3, 100)):
        books.deposit(wallet, amount, effective_at=march(day))

    def period(**bounds):
        found = books.statement(wallet, **bounds)
        return found.opening_balance, [-line.amount for line in found.lines], found.closing_balance

    assert period(start=march(2), end=march(3)) == (1, [10], 11)
    assert period(start=march(2), end=march(3), order="desc") == (1, [10], 11)
    assert period(start=march(2), as_of=march(3)) == (1, [10, 100], 111)
    assert period(start="2026-03-02", end="2026-03-02") == (1, [10], 11)
    assert period(start=march(2), end=march(2)) == (1, [], 1)
    assert period(start="0001-01-01", end="9999-12-31") == (0, [1, 10, 100], 111)
    with pytest.raises(errors.InvalidRequest, match="to must not be before from"):
        period(start=march(3), end=march(2))


def test_a_statements_pages_show_one_moment_while_entries_arrive(books):
    wallet = books.wallet()
    books.post(transfer(books.bank, wallet, 10) * 2, effective_at=march(2))
    books.deposit(wallet, 10, effective_at=march(4))
    path = f"/v1/accounts/{wallet}/postings"
    first = books.http.get(path, params={"limit": 1}).json()
    for day in (1, 3, 5):
        books.deposit(wallet, 1000, effective_at=march(day))

    rest = books.http.get(path, params={"after": first["next"]}).json()
    assert [line["balance"] for line in first["data"] + rest["data"]] == [10, 20, 30]
    assert (rest["opening_balance"], rest["closing_balance"]) == (0, 30)


def test_a_restatement_lists_what_changed_a_past_balance(books):
    wallet = books.wallet()
    reported = books.deposit(wallet, 100, effective_at=march(10)).created_at
    late = books.deposit(wallet, 7, effective_at=march(20))
    books.deposit(wallet, 1000)
    later = books.pay(wallet, books.bank, 2, effective_at=march(3))

    found = books.restatement(wallet, as_of="2026-03-31", first_known_at=reported)
    assert (found.opening_balance, found.closing_balance) == (100, 105)
    assert [(line.entry_id, line.balance) for line in found.lines] == [
        (late.id, 107),
        (later.id, 105),
    ]

    query = {"as_of": "2026-03-31", "first_known_at": reported.isoformat(), "limit": 1}
    assert len(pages(books, f"/v1/accounts/{wallet}/restatement", **query)) == 2
    until = books.restatement(
        wallet, as_of="2026-03-31", first_known_at=reported, known_at=late.created_at
    )
    assert [line.entry_id for line in until.lines] == [late.id]


@pytest.mark.one_shard
@pytest.mark.parametrize(
    ("zone", "instant", "day"),
    [
        ("America/New_York", "2026-07-01T04:30:00Z", "2026-07-01"),
        ("America/New_York", "2026-01-01T04:30:00Z", "2025-12-31"),
        ("America/New_York", "2026-11-02T04:30:00Z", "2026-11-01"),  # Its 25th hour.
        ("Asia/Kolkata", "2026-03-31T19:00:00Z", "2026-04-01"),
    ],
)
def test_days_are_cut_in_the_ledgers_zone(serve, new_database, zone, instant, day):
    new_database.execute(f"ALTER DATABASE {new_database.name} SET timezone = 'Pacific/Auckland'")
    books = Bookkeeper(serve(*new_database.flags, "--timezone", zone).url)
    wallet, eve = books.wallet(), datetime.fromisoformat(day).date() - timedelta(days=1)
    books.deposit(wallet, 10, effective_at=instant)

    assert (books.posted(wallet, as_of=eve), books.posted(wallet, as_of=day)) == (0, 10)
    assert list(books.statement(wallet, end=eve).lines) == []
    assert len(list(books.statement(wallet, start=day, end=day).lines)) == 1


@pytest.mark.one_shard
@pytest.mark.parametrize(
    "as_of", ["2026-03-01T12:00:00+05:30", "2026-03-01T12:00:00", "2026-02-30", "yesterday"]
)
def test_a_time_that_could_be_misread_is_refused(books, as_of):
    answer = books.http.get(f"/v1/accounts/{books.bank}/balance?as_of={as_of}")
    assert (answer.status_code, "as_of" in answer.json()["detail"]) == (400, True)


@pytest.mark.parametrize(
    "shape",
    [
        "jittered",
        pytest.param("in order", marks=pytest.mark.long),
        pytest.param("scattered", marks=pytest.mark.long),
        pytest.param("backwards", marks=pytest.mark.long),
        pytest.param("one instant", marks=pytest.mark.long),
    ],
)
@pytest.mark.own_shards
def test_a_busy_accounts_past_is_exact_with_and_without_anchors(serve, new_database, shape):
    """Anchors are built by a second server, which is stopped while some of the entries arrive."""
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    dice, wallet, lines = random.Random(shape), books.wallet(), []
    second_of = {
        "in order": lambda count: count,
        "jittered": lambda count: count + dice.randrange(-300, 300),
        "scattered": lambda count: dice.randrange(3000),
        "backwards": lambda count: 20_000 - count,
        "one instant": lambda count: 0,
    }[shape]

    def post_some(count):
        times = [march(1) + timedelta(seconds=second_of(len(lines) + n)) for n in range(count)]
        sizes = [dice.randrange(1, 1000) for _ in times]
        items = [
            {"postings": transfer(books.bank, wallet, size) * 4, "effective_at": time}
            for time, size in zip(times, sizes, strict=True)
        ]
        known = books.entry(books.post_batch(items, atomic=True)[-1].id).created_at
        lines.extend((time, known, 4 * size) for time, size in zip(times, sizes, strict=True))

    def check():
        for _ in range(25):
            as_of, known_at = dice.choice(lines)[0], dice.choice(lines)[1]
            as_of -= dice.choice([0, 1]) * TICK
            expected = sum(
                size for time, known, size in lines if time <= as_of and known <= known_at
            )
            assert books.posted(wallet, as_of=as_of, known_at=known_at) == expected

    def is_folded():
        caught_up = "SELECT followers.seq = head.seq FROM followers, head WHERE name = 'anchors'"
        return new_database.value(caught_up)

    worker = serve(*new_database.flags)
    for count in (150, 1100, 1, 700, 1500):
        post_some(count)
        check()
        eventually(is_folded)
        check()
    worker.stop()
    post_some(400)
    check()

    # No read has to add up much more than one anchor's worth at any level.
    sizes = dict(new_database.query("SELECT level, max(postings) FROM anchors GROUP BY level"))
    assert sizes.keys() == {0, 1}
    assert all(size <= 3 * 128 * 32**level for level, size in sizes.items())
    assert books.statement(wallet, end=march(2)).closing_balance == sum(line[2] for line in lines)
