"""A monitor tells of each crossing once, however brief, and whatever stops on the way."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs, transfer, unique
from tests.support.ledgers.regions import STALLED, Regions
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY, eventually, run_bahi

CROSSED, REARMED = "monitor.crossed", "monitor.rearmed"


def events_of(books, monitor, count):
    """Its events, once there are at least that many."""

    def found():
        events = books.events(types=["monitor.*"], prefix=monitor.account)
        own = [event for event in events if event.data["monitor_id"] == monitor.id]
        return len(own) >= count and own

    return eventually(found)


def story(books, monitor, count):
    events = events_of(books, monitor, count)
    return [(event.type, event.data["amount"], event.data["entry_id"]) for event in events]


def test_a_wallet_that_runs_low_is_told_of_once_and_again_after_a_top_up(books):
    wallet = books.wallet(500)
    monitor = books.add_monitor(wallet, "below", 100)
    assert monitor.status == "armed"

    books.pay(wallet, books.bank, 400)  # To the threshold, and not past it.
    low = books.pay(wallet, books.bank, 1)
    books.pay(wallet, books.bank, 50)
    [event] = events_of(books, monitor, 1)
    assert datetime.fromisoformat(event.data.pop("crossed_at")) >= low.created_at
    assert event.data == {
        "monitor_id": monitor.id,
        "number": 1,
        "account": wallet,
        "currency": "INR",
        "balance": "available",
        "direction": "below",
        "threshold": 100,
        "amount": 99,
        "cause": "entry",
        "entry_id": low.id,
    }
    assert [monitor.status for monitor in books.monitors(wallet)] == ["crossed"]

    top_up, low_again = books.deposit(wallet, 51), books.pay(wallet, books.bank, 100)
    assert story(books, monitor, 3) == [
        *((CROSSED, 99, low.id), (REARMED, 100, top_up.id), (CROSSED, 0, low_again.id))
    ]


@pytest.mark.usefixtures("one_owner")
def test_a_dip_inside_an_atomic_batch_counts_and_one_inside_an_entry_does_not(books):
    wallet, bank = books.wallet(100), books.bank
    monitor = books.add_monitor(wallet, "below", 50, balance="posted")
    out, back = transfer(wallet, bank, 90), transfer(bank, wallet, 90)

    books.post(out + back)
    dip, recovery = books.post_batch([{"postings": out}, {"postings": back}], atomic=True)

    assert story(books, monitor, 2) == [(CROSSED, 10, dip.id), (REARMED, 100, recovery.id)]


def test_a_hold_moves_the_available_balance_and_only_its_capture_the_posted(books):
    wallet, shop = books.wallet(100), books.wallet()
    available = books.add_monitor(wallet, "below", 50)
    posted = books.add_monitor(wallet, "below", 50, balance="posted")

    soon = datetime.now(UTC) + timedelta(seconds=1)
    lapsing = books.reserve(wallet, shop, 70, expires_at=soon)
    expiry = eventually(lambda: books.entry(lapsing.id).ended_by)
    eventually(lambda: books.available(wallet) == 100)
    hold = books.reserve(wallet, shop, 80)
    capture = books.capture(hold.id, amount=60)

    assert story(books, posted, 1) == [(CROSSED, 40, capture.id)]
    assert story(books, available, 3) == [
        *((CROSSED, 30, lapsing.id), (REARMED, 100, expiry), (CROSSED, 20, hold.id))
    ]


def test_a_balance_that_is_already_past_is_told_of_at_once(books):
    wallet, most = books.wallet(), 10**36 - 1
    books.deposit(wallet, most)
    monitor = books.add_monitor(wallet, "above", most - 1)

    [event] = events_of(books, monitor, 1)
    assert (monitor.status, monitor.threshold) == ("crossed", most - 1)
    assert (event.type, event.data["cause"]) == (CROSSED, "creation")
    assert (event.data["amount"], event.data["entry_id"]) == (str(most), None)


def test_a_lower_overdraft_limit_is_a_crossing(books):
    wallet = books.wallet(overdraft_limit=1000)
    monitor = books.add_monitor(wallet, "below", 500)
    books.change_account(wallet, overdraft_limit=400)

    [event] = events_of(books, monitor, 1)
    assert (event.data["cause"], event.data["amount"]) == ("overdraft_limit", 400)


def test_a_shared_account_is_sampled_from_when_it_becomes_so(books):
    fees = books.open("fees", "revenue")
    early = books.add_monitor(fees, "above", 100)
    first = books.deposit(fees, 150)
    books.change_account(fees, shared=True)
    late = books.add_monitor(fees, "above", 100, balance="posted")

    books.post(legs({fees: 100, books.wallet(): -100}))
    assert story(books, early, 2) == [(CROSSED, 150, first.id), (REARMED, 50, None)]
    assert [event.data["cause"] for event in events_of(books, late, 2)] == ["creation", "sample"]

    for _ in range(6):  # Into whichever buckets.
        books.pay(books.wallet(10), fees, 10)
    assert story(books, early, 3)[2:] == story(books, late, 3)[2:] == [(CROSSED, 110, None)]


@pytest.mark.parametrize("type", ["asset", "liability"])
def test_events_agree_with_the_balance_read_after_each_of_many_changes(books, type):
    dice = random.Random(type)
    account, other = books.open("watched", type, overdraft_limit=10_000), books.bank
    holds, expected = [], {}

    def change():
        payment = transfer(*dice.sample([account, other], 2), dice.randint(1, 60))
        match dice.choice(["post", "post", "hold", "capture", "void", "limit"]):
            case "hold":
                holds.append(books.hold(payment).id)
                return holds[-1]
            case "capture" if holds:
                return books.capture(holds.pop(), amount=1).id
            case "void" if holds:
                return books.void(holds.pop(0)).id
            case "limit":
                books.change_account(account, overdraft_limit=10_000 + dice.randint(-40, 40))
                return None
        return books.post(payment, effective_at=f"2026-03-{dice.randint(10, 28)}T00:00:00Z").id

    for step in range(120):
        cause = change()
        now = books.balance(account)
        for monitor, events in expected.items():
            amount = getattr(now, monitor.balance)
            excess = (amount - monitor.threshold) * (1 if monitor.direction == "above" else -1)
            if (excess > 0) != len(events) % 2:
                events.append((CROSSED if excess > 0 else REARMED, amount, cause))
        if step % 15 == 0:
            for balance in ("posted", "available"):
                direction, threshold = dice.choice(["below", "above"]), getattr(now, balance)
                added = books.add_monitor(account, direction, threshold, balance=balance)
                expected.setdefault(added, [])

    assert sum(map(len, expected.values())) > 40
    for monitor, events in expected.items():
        if events:
            assert story(books, monitor, len(events)) == events


def test_a_monitor_that_is_added_amid_traffic_starts_from_one_exact_moment(books):
    wallet = books.wallet(1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: [books.deposit(wallet, 1) for _ in range(100)])
        monitors = [books.add_monitor(wallet, "above", 1000 + step) for step in range(15)]

    windfall = books.deposit(wallet, 2000)
    for monitor in monitors:
        assert story(books, monitor, 1) == [(CROSSED, 2101, windfall.id)]


def test_adding_twice_gives_one_monitor_and_a_removed_one_is_silent(books):
    wallet = books.wallet(100)
    [monitor] = set(at_once([partial(books.add_monitor, wallet, "below", 50)] * 8))
    removed = books.remove_monitor(monitor.id)
    assert (removed.status, removed.removed_by) == ("removed", "admin")
    assert books.remove_monitor(monitor.id) == removed

    successor = books.add_monitor(wallet, "below", 50)
    books.pay(wallet, books.bank, 60)
    assert events_of(books, successor, 1) == list(books.events(types=[CROSSED], prefix=wallet))
    assert [monitor.id for monitor in books.monitors(wallet)] == [successor.id]


def test_an_account_has_up_to_20_monitors_listed_a_page_at_a_time(books):
    wallet = books.wallet()
    ids = [books.add_monitor(wallet, "above", threshold).id for threshold in range(20)]
    with pytest.raises(errors.InvalidRequest, match="20 monitors"):
        books.add_monitor(wallet, "above", 20)
    assert books.add_monitor(wallet, "above", 0).id == ids[0]

    query = {"prefix": wallet, "limit": 15}
    first = books.http.get("/v1/monitors", params=query).json()
    last = books.http.get("/v1/monitors", params={**query, "after": first["next"]}).json()
    assert ([item["id"] for item in first["data"] + last["data"]], last["next"]) == (ids, None)


def test_what_does_not_exist_is_not_found(books):
    calls = [
        partial(books.add_monitor, "nobody", "below", 0),
        *(partial(books.remove_monitor, id) for id in ("x", "mon_" + "0" * 22, "mon_" + "f" * 22)),
    ]
    assert set(codes(at_once(calls))) == {"not_found"}


def test_operators_set_monitors_and_a_key_sees_only_its_own_accounts(books):
    mine, theirs = books.wallet(), books.wallet()
    hidden = books.add_monitor(theirs, "below", 1)
    operator, service = books.acting_as("operator", prefixes=[mine]), books.acting_as("service")
    own = operator.add_monitor(mine, "below", 1)

    refused = [
        partial(operator.add_monitor, theirs, "below", 1),
        partial(operator.add_monitor, "nobody", "below", 1),
        partial(operator.remove_monitor, hidden.id),
        partial(service.add_monitor, mine, "below", 2),
        partial(service.remove_monitor, own.id),
    ]
    assert set(codes(at_once(refused))) == {"forbidden"}

    reader = books.acting_as("reader", prefixes=[mine])
    assert list(reader.monitors()) == [own]
    events_of(books, hidden, 1)
    assert events_of(books, own, 1) == list(reader.events(types=["monitor.*"]))


def test_the_manuals_example_and_the_commands(books):
    settings = {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}
    output = run("bash", "-ec", examples("docs/guides/monitors.md", "sh")[0], **settings)
    assert "available is below 50,000.00 INR" in output

    [monitor] = books.monitors("float")
    [event] = events_of(books, monitor, 1)
    shown = json.loads(examples("docs/guides/monitors.md", "json")[0])
    assert event.data.keys() == shown["data"].keys()
    assert event.data["amount"] == shown["data"]["amount"]

    overdrawn = run_bahi("monitors", "add", "float:psp_a", "below", "-0.50", "--json", **settings)
    assert json.loads(overdrawn.stdout)["threshold"] == -50
    assert "removed" in run_bahi("monitors", "remove", monitor.id, **settings).stdout


def test_a_worker_that_dies_after_announcing_is_not_repeated_by_the_next(serve, new_database):
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    wallet = books.wallet(100)
    monitor = books.add_monitor(wallet, "below", 50)
    swings = [transfer(wallet, books.bank, amount) for amount in (60, -60) * 125]
    causes = [result.id for result in books.post_batch([{"postings": swing} for swing in swings])]

    new_database.execute_on_each_shard("""
        CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'tripped'; END $$;
        CREATE TRIGGER trip BEFORE DELETE ON crossings EXECUTE FUNCTION trip()
    """)
    doomed = serve(*new_database.flags, "--role", "worker")
    events_of(books, monitor, 1)
    doomed.stop(signal.SIGKILL)
    new_database.execute_on_each_shard("DROP FUNCTION trip CASCADE")
    for _ in range(2):
        serve(*new_database.flags, "--role", "worker")

    eventually(lambda: not new_database.on_each_shard("SELECT FROM crossings"))
    assert [cause for _, _, cause in story(books, monitor, 250)] == causes
    new_database.audit()


@pytest.mark.own_shards
def test_money_that_is_set_aside_for_an_entry_in_transit_counts_once(serve, cluster, tmp_path):
    regions = Regions(cluster, tmp_path)
    books = Bookkeeper(serve(*regions.flags).url)
    asha, bela = books.wallet(100, shard="north"), books.wallet(100, shard="south")
    bill = legs({asha: 60, bela: 60, books.wallet(shard="north"): -120})

    with ThreadPoolExecutor(1) as thread, regions.stalling_entries("north") as north:
        paying = thread.submit(books.post, bill, idempotency_key=unique())
        eventually(lambda: north.query(STALLED))
        assert books.available(bela) == 40
        monitor = books.add_monitor(bela, "below", 50)

    assert story(books, monitor, 1) == [(CROSSED, 40, paying.result().id)]
    regions.audit()
