"""`bahi demo`, run once as a newcomer runs it, and its story for any date."""

import re
import signal
import socket
from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
import pytest

from bahi.client import errors
from bahi.demo import play
from bahi.demo.trade import past_days, trade
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.ledgers.demo import check_its_link, started
from tests.support.manual import examples, run

INDIA = ZoneInfo("Asia/Kolkata")

pytestmark = pytest.mark.timeout(600)


def check_it_leaves_nothing(demo, how):
    children = psutil.Process(demo.process.pid).children(recursive=True)
    assert len(children) > 2  # The server, and PostgreSQL's processes.
    demo.process.send_signal(how)
    assert demo.process.wait(120) == 0
    assert list(demo.temporary.iterdir()) == []
    assert [child for child in children if child.is_running()] == []


def check_the_books(books, started_on):
    entries = list(books.entries())
    orders = [entry for entry in entries if entry.kind == "order.paid" and entry.type == "entry"]
    days = {order.effective_at.astimezone(INDIA).date() for order in orders}
    today = max(days) + timedelta(days=1)
    assert started_on <= today <= datetime.now(INDIA).date()  # Midnight may have passed.
    assert days == set(past_days(today))
    assert {"hold", "capture", "refund", "reversal", "adjustment"} <= {
        entry.type for entry in entries
    }
    assert any(entry.type == "hold" and entry.status == "pending" for entry in entries)
    assert {position.currency for position in books.fx_positions() if position.position} == {
        "INR",
        "USD",
    }

    payments = Counter(payment.state for payment in books.payments())
    assert payments == {"captured": 14, "authorized": 2, "failed": 1}
    assert [run.state for run in books.payout_runs()] == ["cleared"]
    assert sorted((case.status, case.kind, case.amount) for case in books.cases("all")) == [
        ("closed", "missing_in_ledger", -59_000),
        ("open", "amount_differs", -10_000),
        ("open", "missing_in_ledger", -23_600),
        ("open", "missing_in_ledger", 164_900),
    ]
    # The ledger has all that the bank has, but for the charge that is an open case.
    [statement] = next(
        file for file in books.files() if file.name == "current-account.csv"
    ).statements
    assert books.balance("bank:current").posted == statement.closing + 23_600

    assert books.periods().closed_through == today.replace(day=1) - timedelta(days=1)
    assert list(books.seals())
    assert [letter.code for letter in books.dead_letters()] == ["unknown_account"]
    assert [proposal.principal for proposal in books.proposals("pending")] == ["support"]


def check_its_suggestions(books, welcome):
    typed = "\n".join(line for line in welcome.splitlines() if re.match(r"\s+(?!http)\S", line))
    printed = run("bash", "-ec", f"yes | {{\n{typed}\n}}")
    assert "BULK NEFT CHARGES" in printed
    assert re.search(r"adjustment +phone_order_31 +16,641\.00", printed)
    assert printed.endswith("The books are sound. Faults: 0. Warnings: 0.\n")
    assert books.balance("expense:goodwill").posted == 75_000


def check_its_page(books, access):
    places = re.findall(r"\| `(bahi .*)` \|", (ROOT / "docs/start/demo.md").read_text())
    assert places
    for command in places:
        assert len(run(*command.split(), **access).splitlines()) > 1, command
    printed = run("bash", "-ec", examples("docs/start/demo.md", "sh")[0], **access)
    assert printed.endswith(examples("docs/start/demo.md", "text")[0])
    assert sorted(case.amount for case in books.cases()) == [-23_600, -10_000]


@pytest.mark.long
@pytest.mark.own_shards
def test_a_newcomer_tries_all_that_it_suggests_and_nothing_is_left(tmp_path):
    own, started_on = tmp_path / "own", datetime.now(INDIA).date()
    settings = {"BAHI_DATA": str(own), "BAHI_VAULT": str(own), "BAHI_ROLE": "api"}
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        started(tmp_path, taken.getsockname()[1], **settings) as demo,
    ):
        welcome = demo.wait_for("Ctrl-C")
        assert '"level":"error"' not in welcome
        access = dict(re.findall(r"export (\w+)=(\S+)", welcome))
        check_its_link(welcome)
        with Bookkeeper(access["BAHI_URL"], access["BAHI_API_KEY"]) as books:
            check_the_books(books, started_on)
            check_its_page(books, access)
            check_its_suggestions(books, welcome)
        check_it_leaves_nothing(demo, signal.SIGTERM)
    assert not own.exists()


@pytest.mark.own_shards
def test_stopped_half_way_it_leaves_nothing(tmp_path):
    with started(tmp_path) as demo:
        demo.wait_for("Booking")
        check_it_leaves_nothing(demo, signal.SIGTERM)


def test_real_books_are_left_alone(new_books):
    with pytest.raises(errors.NotFound, match="--sandbox"):
        play(new_books)
    assert list(new_books.accounts()) == []
    assert [key.principal for key in new_books.api_keys()] == ["admin"]


@pytest.mark.parametrize(
    ("today", "first", "count"),
    [
        (date(2027, 1, 1), date(2026, 12, 1), 31),
        (date(2027, 3, 1), date(2027, 2, 1), 28),
        (date(2028, 3, 1), date(2028, 2, 1), 29),
        (date(2027, 8, 31), date(2027, 7, 1), 61),
    ],
)
def test_there_is_trade_on_each_day_since_the_first_of_last_month(today, first, count):
    days = trade(past_days(today), INDIA)
    assert list(days) == [first + timedelta(days=number) for number in range(count)]
    assert all(any(entry.type == "order.paid" for entry in day) for day in days.values())
    assert days == trade(past_days(today), INDIA)

    types = Counter(entry.type for day in days.values() for entry in day)
    ended = types["gift_order.shipped"] + types["gift_order.cancelled"]
    assert types["gift_order.placed"] > ended > 0
