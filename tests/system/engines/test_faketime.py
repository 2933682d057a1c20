"""Wrong clocks, which libfaketime gives to a PostgreSQL or a server of the test's own."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from bahi.client import errors
from tests.features.banking.branch import IN_MUMBAI, MUMBAI, Branch, example_bank
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import Database
from tests.support.faults.clocks import FakeClock
from tests.support.ledgers import nodes
from tests.support.servers import ADMIN_KEY, eventually, reason, run_bahi

DAY = timedelta(days=1)
FORTY_DAYS = 40 * DAY
RIGHT = timedelta()


@pytest.fixture
def clock(tmp_path):
    return FakeClock(tmp_path)


@pytest.fixture
def postgres(clock, tmp_path, monkeypatch):
    """A PostgreSQL that goes by the fake clock."""
    with nodes.Node(tmp_path / "postgres") as node:
        with monkeypatch.context() as patch:
            for name, value in clock.variables.items():
                patch.setenv(name, value)
            node.found()
        yield node


def today():
    return datetime.now(MUMBAI).date()


def automatic_bank(since):
    return example_bank(str(since)) | {"automatic": True}


def days_asked_for(branch):
    return [run.day for run in branch.ends_of_day()]


def is_recent(time):
    return abs(datetime.now(UTC) - time) < timedelta(hours=1)


def refuses_readings(books, count):
    """Wait until the server's background work has met the wrong clock this many times more."""
    before = books.metric("bahi_wrong_clock_readings_total")
    eventually(lambda: books.metric("bahi_wrong_clock_readings_total") >= before + count)


@contextmanager
def wrong(clock, offset):
    clock.set(offset)
    yield
    clock.set(RIGHT)


def verified(server, *flags, **variables):
    done = run_bahi("verify", "--json", "--data", server.data, *flags, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return [finding["check"] for finding in json.loads(done.stdout)["findings"]]


def survives_a_wrong_clock(branch, clock, offset, complaint):
    """The clock is wrong for a moment, under a bank with an open hold, and nothing sticks."""
    asha = branch.customer(1_000_000)
    hold = branch.reserve(asha, "cash", 500)
    seals = list(branch.seals())

    with wrong(clock, offset):
        for write in (
            lambda: branch.pay_in(asha, 1),
            lambda: branch.void(hold.id),
            lambda: branch.end_days(today() + DAY),
            branch.seal,
        ):
            with pytest.raises((errors.Unavailable, errors.OutcomeUnknown)):
                write()
        with pytest.raises(errors.Unavailable, match=complaint):
            branch.pay_in(asha, 1)
        refuses_readings(branch, 12)
        assert branch.available(asha) == 999_500
        assert complaint in branch.clock().shards[0].stopped_because
        assert complaint in branch.http.get("/readyz").json()["detail"]
        assert branch.http.get("/healthz").status_code == 200  # A restart would forget the jump.

    entry = branch.pay_in(asha, 1)
    assert is_recent(entry.created_at)
    assert entry.effective_at == entry.created_at
    assert branch.entry(hold.id).status == "pending"
    assert all(day < today() for day in days_asked_for(branch))
    assert list(branch.seals()) == seals
    assert all(is_recent(seal.sealed_at) for seal in branch.seal())
    brief = branch.reserve(asha, "cash", 7, expires_at=datetime.now(UTC) + timedelta(seconds=5))
    eventually(lambda: branch.available(asha) == 999_501, 60)
    assert branch.entry(brief.id).status == "expired"


def test_the_databases_clock_is_wrong_for_a_moment(serve, postgres, clock, tmp_path):
    flags = [*nodes.flags(postgres.port), *IN_MUMBAI, "--shards", "2", "--sandbox"]
    flags += ["--key-retention-days", "35"]
    with wrong(clock, FORTY_DAYS):
        assert "40 days ahead" in reason("serve", "--data", tmp_path / "unborn", *flags)
    server = serve(*flags)
    branch = Branch(server.url, postgres.database).open_bank(automatic_bank(today()))
    shop = Shop(server.url, postgres.database)
    shop.set_provider("sandbox", "sandbox", available_after=7 * 86_400)
    seller = shop.open("seller")
    shop.sell(seller)
    shop.comes_to_rest()
    steps = "SELECT due_at, turn FROM payments"
    [waiting] = postgres.database.query(steps)
    first = branch.deposit(shop.wallet(), 5, idempotency_key="kept")

    survives_a_wrong_clock(branch, clock, FORTY_DAYS, "40 days ahead of the server's")
    with wrong(clock, -FORTY_DAYS):
        with pytest.raises(errors.Unavailable, match="40 days behind the server's"):
            branch.pay("cash", seller, 1)
        with pytest.raises(errors.InvalidRequest, match="set the one that is wrong"):
            branch.confirm_clock(datetime.now(UTC) - FORTY_DAYS, "it cannot be overruled")

    with wrong(clock, FORTY_DAYS):  # A server that starts now serves reads, and waits.
        server.stop()
        server.start()
        refuses_readings(branch, 12)
        assert branch.posted(seller) == 0
    branch.pay("cash", seller, 1)

    assert branch.posted(seller) == 1  # The payment is still pending, and no claim is on it.
    assert postgres.database.query(steps) == [waiting]
    again = branch.deposit(first.postings[1].account, 5, idempotency_key="kept")
    assert again.id == first.id
    assert verified(server, *flags[:4]) == []


def test_the_embedded_database_jumps_with_its_server(serve, clock):
    server = serve(*IN_MUMBAI, **clock.variables)
    database = Database.at(run_bahi("db", "url", "--data", server.data).stdout)
    branch = Branch(server.url, database).open_bank(automatic_bank(today()))
    survives_a_wrong_clock(branch, clock, FORTY_DAYS, "jumped forward by 40 days")

    # This time the jump is real. One confirmation serves a second server too.
    second_server = serve(*database.flags, "--role", "api", "--processes", 2, **clock.variables)
    second = Bookkeeper(second_server.url)
    ravi = second.wallet(100)
    ended = days_asked_for(branch)
    clock.set(FORTY_DAYS)
    true_time = datetime.now(UTC) + FORTY_DAYS
    with pytest.raises(errors.Unavailable):
        second.deposit(ravi, 1)
    with pytest.raises(errors.InvalidRequest, match="40 days from the time that you gave"):
        branch.confirm_clock(datetime.now(UTC), "a guess")
    shown = run_bahi("clock", "show", BAHI_URL=server.url, BAHI_API_KEY=ADMIN_KEY)
    assert (shown.returncode, "jumped forward by 40 days" in shown.stdout) == (1, True)
    command = ["clock", "confirm", true_time.isoformat(), "--reason", "the machine was frozen"]
    done = run_bahi(*command, BAHI_URL=server.url, BAHI_API_KEY=ADMIN_KEY)
    assert done.returncode == 0, done.stderr

    eventually(lambda: not second.clock().shards[0].stopped_because)
    assert second.deposit(ravi, 1).created_at > true_time
    [action] = branch.actions(action="clock")
    assert action.reason == "the machine was frozen"
    with pytest.raises(errors.Forbidden):
        branch.acting_as("service").confirm_clock(true_time, "it is not theirs to say")
    # Forty days are too many to end unasked.
    eventually(lambda: branch.metric("bahi_end_of_day_waiting_days") >= 39)
    assert days_asked_for(branch) == ended

    clock.set(2 * FORTY_DAYS)  # The confirmation vouches for no other jump.
    refuses_readings(second, 3)
    second_server.kill_child("writer-0")  # Nor does a new writer forget it.
    eventually(lambda: second.samples("bahi_stopped_tasks", task="process:writer-0") == [1])
    eventually(lambda: second.samples("bahi_queued_requests"))
    with pytest.raises(errors.Unavailable, match="jumped forward"):
        second.deposit(ravi, 1)
    second.confirm_clock(true_time + FORTY_DAYS, "it was frozen again")
    assert second.deposit(ravi, 1).created_at > true_time + FORTY_DAYS


def test_a_server_that_starts_by_a_wrong_clock_goes_on_until_the_true_one_catches_up(serve, clock):
    server = serve(*IN_MUMBAI, **clock.variables)
    database = Database.at(run_bahi("db", "url", "--data", server.data).stdout)
    branch = Branch(server.url, database).open_bank(automatic_bank(today()))
    card = branch.wallet(1000, limits=[{"direction": "debit", "per": "day", "max_amount": 100}])
    server.stop()

    def moves_to(offset):
        clock.set(offset)
        with pytest.raises(errors.Unavailable, match="jumped"):
            branch.pay(card, "cash", 1)
        branch.confirm_clock(datetime.now(UTC) + offset, "the clock was set")

    def spends_the_days_limit():
        entry = branch.pay(card, "cash", 100)
        with pytest.raises(errors.LimitExceeded):
            branch.pay(card, "cash", 1)
        return entry

    clock.set(FORTY_DAYS)  # Nothing can tell this from a stop of 40 days.
    server.start()
    wrongly_dated = spends_the_days_limit()
    eventually(lambda: branch.metric("bahi_end_of_day_waiting_days") >= 39)
    assert all(day < today() for day in days_asked_for(branch))

    moves_to(RIGHT)
    entry = spends_the_days_limit()
    assert is_recent(entry.effective_at)
    assert entry.created_at > wrongly_dated.created_at
    eventually(lambda: "clock" in [finding.check for finding in branch.checks().findings], 60)
    moves_to(DAY)
    spends_the_days_limit()

    moves_to(FORTY_DAYS)  # Three days' spending is recorded on this day, and is not counted in it.
    entry = spends_the_days_limit()
    assert entry.effective_at == entry.created_at
    eventually(lambda: branch.metric("bahi_head_ahead_seconds") == 0)
    assert verified(server, **clock.variables) == []
