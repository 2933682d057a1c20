"""A release dies in the middle of its work, and today's code finishes that work once."""

import json
import signal
from contextlib import contextmanager

import pytest

from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.servers import Server, eventually, run_bahi

_REFUSE = """
CREATE OR REPLACE FUNCTION public.refuse() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE disk_full; END $$
"""
_CLAIMED_ID = """
SELECT DISTINCT substring(changes::text FROM '(?:pay|run|tr)_[0-9a-f]+') FROM changes
WHERE strpos(changes::text, $1) > 0
"""


@contextmanager
def unable_to_store(database, table, change, when="true"):
    """Work gets as far as this change to this table, and no further."""
    database.execute(
        f"{_REFUSE}; CREATE TRIGGER refuse BEFORE {change} ON {table} "
        f"FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION public.refuse()"
    )
    yield
    database.execute(f"DROP TRIGGER refuse ON {table}")


def open_books(books):
    for name in ("seller:maya", "courier:dev", "artist:ira", "deposit:asha", "suspense", "lost"):
        books.open_account(name, "liability", "INR", shard="1")
    books.open_account("cash", "asset", "INR", shard="0")
    books.open_account("far", "liability", "INR", shard="2")
    for name in ("courier:dev", "artist:ira", "deposit:asha"):
        books.pay("cash", name, 5000)
    rail = {"currency": "INR", "suspense": "suspense", "settlement": "cash", "unapplied": "lost"}
    savings = {"prefix": "deposit", "currency": "INR"}
    bank = {"since": "2025-01-01", "automatic": False, "products": {"savings": savings}}
    books.set_bank(bank | {"rails": {"imps": rail}})


SALE = {"amount": 1000, "currency": "INR", "to": "seller:maya", "payment_method": "pm_ok"}
REMITTANCE = {
    "from": "deposit:asha",
    "to": "50100",
    "amount": 700,
    "currency": "INR",
    "rail": "imps",
    "bank": "HDFC0000001",
}
UNFINISHED = ("created", "authorized", "paying")
# Each request, and the change that the release fails to store.
CUT_SHORT = [
    # The key is claimed for an id, and there is no row with that id yet.
    ("payments", SALE, ("payments", "INSERT")),
    ("transfers", REMITTANCE, ("transfers", "INSERT")),
    ("payout-runs", {"prefix": "artist", "currency": "INR"}, ("payout_runs", "INSERT")),
    # The card is charged, or the entry is posted, and the row does not say so yet.
    ("payments", SALE, ("payments", "UPDATE", "NEW.step = 'book'")),
    ("payments", SALE, ("payments", "UPDATE", "NEW.state = 'captured'")),
    ("transfers", REMITTANCE, ("transfers", "UPDATE", "NEW.entry_id IS NOT NULL")),
    ("payout-runs", {"prefix": "courier", "currency": "INR"}, ("payouts", "UPDATE")),
]


def claimed_id(database, key):
    """Return the id that the journal has tied to a key."""
    [[id]] = database.on_each_shard(_CLAIMED_ID, key)
    return id


@pytest.mark.timeout(600)
def test_work_that_a_release_died_in_finishes_once_under_its_stored_ids(release, cluster, tmp_path):
    database, requests = cluster.sibling(shards=3), []
    flags = [*database.flags, "--sandbox"]
    with release.server(tmp_path, *flags, "--role", "api") as old, Bookkeeper(old.url) as books:
        open_books(books)
        for route, body, failure in CUT_SHORT:
            with unable_to_store(database, *failure):
                answer = books.send(f"/v1/{route}", body, key := unique())
            assert answer.status_code == 503 or answer.json()["state"] in UNFINISHED, answer.text
            requests.append((route, body, key, claimed_id(database, key)))
        with unable_to_store(database, "bahi_2.arrivals", "INSERT"):
            in_transit = books.send("/v1/entries", wire("cash", "far", 30), "far").json()
            assert in_transit["status"] == "in_transit"
            old.stop(signal.SIGKILL)
    requests.append(("entries", wire("cash", "far", 30), "far", in_transit["id"]))

    with Server(tmp_path, *flags) as today, Bookkeeper(today.url) as books:
        for route, body, key, stored_id in requests:
            answer = books.send(f"/v1/{route}", body, key)
            assert answer.json().get("id") == stored_id, (route, answer.text)

        def has_finished():
            work = (*books.payments(), *books.transfers(), *books.payout_runs())
            states = [record.state for record in work]
            return states == ["captured"] * 3 + ["completed"] * 2 + ["sent"] * 2

        eventually(has_finished, 120)
        database.audit()
        balances = books.balances(
            ["seller:maya", "deposit:asha", "courier:dev", "artist:ira", "far"]
        )
        assert [balance.posted for balance in balances] == [3000, 5000 - 1400, 0, 0, 30]
        assert [run.total for run in books.payout_runs()] == [5000, 5000]
        assert books.settle_sandbox("INR").gross == 3000
        assert books.sandbox_cycle("imps").paid == 2

    done = run_bahi("verify", "--json", "--data", today.data, *database.flags[:2])
    assert json.loads(done.stdout)["sound"], done.stdout
