"""What was pruned reads as it did, and can still be acted on."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from bahi.client import errors
from tests.features.audit.damage import findings, tamper, wait_for_anchors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer, wire
from tests.support.charts import example_chart, template_in
from tests.support.ledgers.old_books import ACCOUNTS, OldBooks, answers, day, dice
from tests.support.servers import eventually, run_bahi

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def old(server, database):
    """Most of its history is pruned. It remembers what it answered before."""
    with OldBooks(server, database, size=120 if database.shards == 1 else 50, count=2) as books:
        books.make_history(dice())
        books.seal()
        books.asked = books.questions(dice())
        books.clerk = books.acting_as("reader", prefixes=["cash", "fees", "shop:1"])
        books.clerks_asked = [
            ("/v1/entries", {"limit": "20"}),
            ("/v1/entries", {"account": "shop:1", "order": "desc", "limit": "20"}),
            ("/v1/reports/totals", {"as_of": day(3).isoformat()}),
        ]
        books.answered = answers(books, books.asked) + answers(books.clerk, books.clerks_asked)
        books.events_before = list(books.events())
        books.first_page = books.http.get("/v1/accounts/cash/postings?limit=5").json()
        books.prune()
        assert all(books.pruned())
        yield books
    database.audit()
    assert '"level":"error"' not in server.log


@contextmanager
def without_files(old):
    moved = {path: path.with_suffix(".away") for path in old.vault.glob("shard-*/*/*.parquet")}
    for file, away in moved.items():
        file.rename(away)
    try:
        yield list(moved)
    finally:
        for file, away in moved.items():
            away.replace(file)


@pytest.fixture
def fresh(old, serve):
    """On a server that has read nothing from the archive yet."""
    server = serve(*old.database.flags, "--role", "api", "--vault", str(old.vault))
    with Bookkeeper(server.url) as books:
        yield books


def test_every_read_gives_the_answer_that_it_gave_before(old):
    left = "SELECT FROM postings, pruned WHERE seq <= through"
    assert old.database.on_each_shard(left) == []
    now = answers(old, old.asked) + answers(old.clerk, old.clerks_asked)
    for after, before in zip(now, old.answered, strict=True):
        assert after == before


def test_the_feed_and_a_cursor_from_before_go_on(old):
    assert list(old.events())[: len(old.events_before)] == old.events_before
    query = {"limit": 5, "after": old.first_page["next"]}
    second = old.http.get("/v1/accounts/cash/postings", params=query).json()
    both = old.http.get("/v1/accounts/cash/postings?limit=10").json()
    assert old.first_page["data"] + second["data"] == both["data"]


def test_imports_and_replays_know_what_was_pruned(old):
    cash = old.opening | {"account": "cash"}
    present, twice = old.check_import("balances", [old.opening, cash])
    assert (present, "a second time" in twice.detail) == ("present", True)
    earlier = wire("loan", "cash", 5, id="1", effective_at=day(-1).isoformat())
    assert "opening balance" in old.check_import("history", [earlier])[0].detail

    chart = example_chart("wallet")
    topped_up = template_in(chart, "wallet.topped_up")
    topped_up["version"], topped_up["postings"][1]["credit"] = 2, "driver_payable:{customer}"
    [page] = old.replay("wallet.topped_up", start=day(0), chart=chart)
    # The top-up of 70 was reversed, and needs no correction.
    assert page.differences == transfer("driver_payable:bo", "wallet:bo", -90)


def test_the_hot_window_needs_no_file_and_the_rest_says_what_is_missing(old, fresh):
    balance, lately = fresh.posted("cash"), datetime.now(UTC)
    late = fresh.pay("cash", "shop:0", 5)
    wait_for_anchors(old.database)  # It then shares a stored total with entries that are pruned.
    with without_files(old):
        assert fresh.posted("cash", as_of=lately) == balance
        statement = fresh.statement("cash", start=lately)
        assert [line.entry_id for line in statement.lines] == [late.id]
        assert [total.closing for total in fresh.trial_balance(start=lately).totals] == [0]
        assert fresh.http.get("/v1/entries?order=desc&limit=1").status_code == 200
        for ask in (
            lambda: fresh.posted("cash", as_of=day(1)),
            lambda: fresh.entry(old.to_reverse.id),
            lambda: fresh.reverse(old.to_reverse.id, "A mistake"),
            lambda: fresh.post(**old.sales[0]),
        ):
            with pytest.raises(errors.Unavailable, match=r"archive .*\.parquet is missing"):
                ask()


def test_a_file_that_is_changed_after_it_was_read_is_noticed(old):
    balance = old.posted("cash", as_of=day(1))
    whole = {path: path.read_bytes() for path in old.vault.glob("shard-*/postings/*.parquet")}
    with without_files(old):
        for file, content in whole.items():
            file.write_bytes(content[:50] + bytes([content[50] ^ 1]) + content[51:])
        with pytest.raises(errors.Unavailable, match="has changed since it was sealed"):
            old.posted("cash", as_of=day(1))
    assert old.posted("cash", as_of=day(1)) == balance


def test_an_archive_that_hangs_holds_up_only_those_who_need_it(old, fresh):
    with ThreadPoolExecutor() as threads, without_files(old) as files:
        pipes = [file for file in files if file.parent.name == "postings"]
        for pipe in pipes:
            os.mkfifo(pipe)  # Opening it waits for a writer.
        replay = threads.submit(fresh.post, **old.sales[1])
        for _ in range(10):
            assert fresh.entry(fresh.pay("cash", "shop:1", 1).id)
        assert not replay.done()

        def has_let_go():
            for pipe in pipes:
                os.close(os.open(pipe, os.O_RDWR))
            return replay.done()

        eventually(has_let_go)
        assert isinstance(replay.exception(), errors.Unavailable)


def test_old_keys_replay_among_new_ones_and_a_batch_keeps_its_order(old, fresh):
    wallet = fresh.open("purse", no_overdraft=True, owner="cash")
    there_and_back = [
        {"postings": transfer(*pair, 9)} for pair in (("cash", wallet), (wallet, "cash"))
    ]
    # The replays fall between a deposit and the payment that needs it, and in a later slice.
    items = there_and_back * 260 + there_and_back[:1] + old.sales[5:] + there_and_back[1:]
    items += there_and_back * 260
    singles = [lambda sale=sale: fresh.post(**sale) for sale in old.sales[:5]]
    singles += [lambda: fresh.pay("cash", "shop:2", 1)] * 10
    booked, *others = at_once([lambda: fresh.post_batch(items), *singles])
    assert set(codes(booked + others)) == {"ok"}
    replayed = others[:5] + booked[521:546]
    assert [result.id for result in replayed] == old.entries_made[:30]
    assert (fresh.posted(wallet), fresh.balance(wallet).version) == (0, 1042)
    with pytest.raises(errors.IdempotencyConflict):
        fresh.pay("cash", "shop:0", 1, idempotency_key=old.sales[0]["idempotency_key"])


def test_pruned_entries_are_reversed_refunded_and_captured(old, fresh):
    before = {name: fresh.posted(name) for name in [*ACCOUNTS, "wallet:ann"]}
    assert fresh.dry_run().reverse(old.to_reverse.id, "A mistake")
    reversal = fresh.reverse(old.to_reverse.id, "A mistake")
    assert fresh.entry(old.to_reverse.id).reversed_by == reversal.id
    with pytest.raises(errors.BahiError, match="30"):
        fresh.refund(old.to_refund.id, amount=31)
    fresh.reverse(old.refunded.id, "It was not due")
    fresh.refund(old.to_refund.id, amount=45)
    fresh.capture(old.held.id, amount=600)
    fare = {"ride": "r1", "customer": "ann", "driver": "raj", "fare": 800}
    fresh.book_event("ride.completed", fare)
    moved = {name: fresh.posted(name) - was for name, was in before.items()}
    assert moved == {
        **{"cash": 0, "fees": 0, "wallet:ann": -800},
        **{"shop:0": -600, "shop:1": 600, "shop:2": 40 - 20 + 45, "shop:3": -40 + 20 - 45},
    }
    assert list(fresh.open_holds("shop:0")) == []


def test_entries_that_are_back_dated_among_pruned_ones_count_once(old):
    days = [day(n) for n in (0, 1, 2, 3, 10, 60)]
    expected = {entry: old.posted("cash", as_of=entry) for entry in days}
    ends = "SELECT account_id, until_at, until_seq FROM anchors WHERE level = 0"
    old.catch_up()
    anchors = set(map(tuple, old.database.on_each_shard(ends)))
    # So many that the first anchor is cut again, without the postings that it began with.
    for count, when in ((400, day(0)), (3, day(2))):
        old.post_batch([{"postings": transfer("cash", "fees", 7), "effective_at": when}] * count)
        expected = {answer: was + 7 * count * (answer >= when) for answer, was in expected.items()}
        old.catch_up()
        assert {entry: old.posted("cash", as_of=entry) for entry in days} == expected
    assert anchors < set(map(tuple, old.database.on_each_shard(ends)))
    lines = list(old.statement("cash", end=day(3)).lines)
    assert lines[-1].balance == old.statement("cash", end=day(3)).closing_balance


def test_the_books_still_verify_and_a_rebuild_changes_no_answer(old):
    before = answers(old, old.asked[:40])
    for command in ("verify", "rebuild"):
        done = run_bahi(command, *old.flags)
        assert done.returncode == 0, done.stdout + done.stderr
    assert answers(old, old.asked[:40]) == before


def test_totals_that_are_built_after_pruning_begin_from_the_checkpoints(old):
    """As they do for books that an earlier release pruned."""
    old.pay("cash", "shop:1", 9, effective_at=day(3))
    reports = [question for question in old.asked if "/reports/" in question[0]]
    reports += [(f"/v1/reports/{name}", {}) for name in ("trial-balance", "totals", "tree")]
    before = answers(old, reports)

    old.database.execute_on_each_shard("UPDATE totals_editions SET is_retired = true")
    assert answers(old, reports) == before
    built = """
        SELECT FROM totals_editions, head, pruned
        WHERE base = through AND has_base AND folded = seq AND NOT is_retired
    """
    eventually(lambda: len(old.database.on_each_shard(built)) == old.database.shards)
    assert answers(old, reports) == before
    assert findings(old.database, old.server.data) == []

    inflate = "UPDATE group_totals SET credits = credits + {} WHERE after = -1"
    tamper(old.database, inflate.format(1))
    [finding] = findings(old.database, old.server.data)
    tamper(old.database, inflate.format(-1))
    assert "differ from the checkpoints" in finding.detail
