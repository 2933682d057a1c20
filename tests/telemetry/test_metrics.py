"""Each kind of trouble raises its metric, on the server that sees it, and its end lowers it."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from bahi.client.events import Message
from tests.features.audit.damage import run_on
from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.features.payments.shop import Shop
from tests.features.reconciliation.desk import Desk, charge
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.regions import STALLED, Regions, key_at
from tests.support.servers import eventually

pytestmark = pytest.mark.long

DAY = 86_400


def falls_to_nothing(server, name, /, **labels):
    """It must still be served: a metric that has gone says nothing."""
    eventually(lambda: set(server.samples(name, **labels)) == {0}, 60)


def left_on_a_clearing_account(books, days):
    """On the last shard. Returns what clears it."""
    shard = books.shards()[-1].name
    transit = books.open("transit", clearing=True, clears_within=DAY, shard=shard)
    then = datetime.now(UTC) - timedelta(days=days)
    books.deposit(transit, 100, reference="payout_81", effective_at=then)
    return lambda: books.pay(transit, books.bank, 100, reference="payout_81")


@pytest.mark.own_shards
def test_a_slow_shard_shows_in_its_own_queue_and_commits(serve, cluster, tmp_path):
    regions = Regions(cluster, tmp_path)
    books = Bookkeeper(serve(*regions.flags, "--role", "api").url)
    tills = [books.open("till", shard="south") for _ in range(2)]

    def pay():
        return books.pay(*tills, 1, idempotency_key=key_at("south"))

    def commit_seconds():
        return [books.metric("bahi_commit_seconds_sum", shard=shard) for shard in ("south", "west")]

    south_before, west_before = commit_seconds()
    with ThreadPoolExecutor(3) as threads, regions.stalling_entries("south") as south:
        threads.submit(pay)
        eventually(lambda: south.query(STALLED))
        for _ in range(2):
            threads.submit(pay)
        eventually(lambda: books.metric("bahi_queued_requests", shard="south") == 2)
        assert books.samples("bahi_queued_requests", shard="west") == [0]
        south.query("SELECT pg_sleep(0.5)")

    south_after, west_after = commit_seconds()
    assert (south_after >= south_before + 0.5, west_after) == (True, west_before)
    assert books.samples("bahi_queued_requests") == [0, 0, 0]


def test_a_reader_that_keeps_failing_is_counted_and_falls_behind(books, worker, database):
    def failures():
        return worker.metric("bahi_work_failures_total", work="anchors")

    wallet = books.wallet(1)
    falls_to_nothing(worker, "bahi_follower_lag_records", name="anchors")
    database.execute_on_each_shard(
        "ALTER TABLE followers ADD CONSTRAINT broken CHECK (name <> 'anchors') NOT VALID"
    )
    try:
        for _ in range(5):
            books.deposit(wallet, 1)
        eventually(lambda: worker.metric("bahi_follower_lag_records", name="anchors") >= 5)
        so_far = failures()
        eventually(lambda: failures() > so_far)
        assert worker.samples("bahi_work_failures_total", work="hold expiry") == [0]
    finally:
        database.execute_on_each_shard("ALTER TABLE followers DROP CONSTRAINT broken")
    falls_to_nothing(worker, "bahi_follower_lag_records", name="anchors")


def test_drift_shows_until_it_is_rebuilt(books, worker, server, database):
    shard = books.shards()[-1].name
    wallet = books.wallet(100, shard=shard)
    database.execute_on_each_shard(
        f"UPDATE accounts SET overdraft_limit = 5000 WHERE name = '{wallet}'"
    )
    eventually(lambda: worker.metric("bahi_drift_total", shard=shard, check="terms"), 60)
    assert worker.metric("bahi_check_findings", level="fault", shard=shard) == 1
    assert books.samples("bahi_check_findings") == []

    assert run_on(server, database, "rebuild").returncode == 0
    falls_to_nothing(worker, "bahi_check_findings", level="fault")


def test_records_age_on_each_shard_until_they_are_sealed(books, worker):
    for shard in books.shards():
        books.wallet(100, shard=shard.name)
        eventually(lambda shard=shard: worker.metric("bahi_unsealed_seconds", shard=shard.name))
    assert worker.samples("bahi_seal_interval_seconds") == [1800] * len(books.shards())

    books.seal()
    falls_to_nothing(worker, "bahi_unsealed_seconds")
    assert len(worker.samples("bahi_last_seal_age_seconds")) == len(books.shards())


def test_the_oldest_overdue_item_gives_the_clearing_age(books, worker):
    def days():
        return worker.metric("bahi_overdue_clearing_seconds", shard=books.shards()[-1].name) // DAY

    clear_old, clear_newer = (left_on_a_clearing_account(books, days=number) for number in (5, 2))
    left_on_a_clearing_account(books, days=0.5)
    eventually(lambda: days() == 5, 60)
    clear_old()
    eventually(lambda: days() == 2, 60)
    clear_newer()
    falls_to_nothing(worker, "bahi_overdue_clearing_seconds")


def test_a_payment_with_no_answer_ages_until_it_is_settled(books, worker, database):
    shop = Shop(books.url, database)
    payment = shop.sell(shop.open("seller"), method="pm_never_answers")

    def is_stuck():
        shop.has_waited_ten_minutes("payments", payment.id)
        return worker.metric("bahi_stuck", table="payments")

    eventually(is_stuck, 60)
    assert worker.metric("bahi_step_waiting_seconds", table="payments") >= 600

    shop.settle_payment(payment.id, moved=False, reason="support has no such charge")
    falls_to_nothing(worker, "bahi_stuck")
    falls_to_nothing(worker, "bahi_step_waiting_seconds", table="payments")


def test_a_case_ages_until_it_is_closed(books, worker, tmp_path):
    desk = Desk(books, tmp_path).with_provider()
    desk.report(charge("pay_1", 500))
    [case] = desk.cases()
    books.assign_case(case.id, due_at=datetime.now(UTC) - timedelta(hours=1))
    eventually(lambda: worker.metric("bahi_overdue_cases", source="psp") == 1)
    eventually(lambda: worker.metric("bahi_oldest_case_seconds", source="psp"))

    desk.capture("pay_1", 500)
    assert desk.cases() == []
    for name in ("bahi_open_cases", "bahi_overdue_cases", "bahi_oldest_case_seconds"):
        falls_to_nothing(worker, name, source="psp")


def test_a_transfer_ages_at_the_gateway_and_then_at_its_network(serve, new_database):
    api, worker = (
        serve(*new_database.flags, *IN_MUMBAI, "--role", role) for role in ("api", "worker")
    )
    branch, worker = Branch(api.url, new_database).open_bank(example_bank()), Bookkeeper(worker.url)
    transfer = branch.remit(branch.customer(10_000), 100)
    eventually(lambda: worker.metric("bahi_uncollected_transfer_seconds", rail="imps"))

    branch.collect_payments("imps")
    eventually(lambda: worker.metric("bahi_unanswered_transfer_seconds", rail="imps"))

    branch.says(transfer, "credited")
    falls_to_nothing(worker, "bahi_uncollected_transfer_seconds")
    falls_to_nothing(worker, "bahi_unanswered_transfer_seconds")


def test_a_worker_that_has_lost_its_lease_repeats_no_old_alarm(serve, new_database):
    age = "bahi_overdue_clearing_seconds"
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    clear = left_on_a_clearing_account(books, days=5)
    paused = serve(*new_database.flags, "--role", "worker")
    eventually(lambda: Bookkeeper(paused.url).metric(age), 60)

    paused.signal_all(signal.SIGSTOP)
    try:
        successor = Bookkeeper(serve(*new_database.flags, "--role", "worker").url)
        eventually(lambda: successor.metric(age))
        clear()
        eventually(lambda: successor.samples(age) == [0] * new_database.shards, 60)
    finally:
        paused.signal_all(signal.SIGCONT)
    assert Bookkeeper(paused.url).metric(age) == 0


def test_a_dead_letter_is_counted_until_it_is_dismissed(books, worker):
    [letter] = books.ingest("shop", [Message("1", "not an event")]).unbooked
    eventually(lambda: worker.metric("bahi_open_dead_letters") == 1)

    books.dismiss_dead_letter(letter.dead_letter, "a mistake of the shop's")
    falls_to_nothing(worker, "bahi_open_dead_letters")
