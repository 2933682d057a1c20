"""Every route against every kind of key, by the tables in tests/support/routes."""

import json
import re
from functools import partial
from typing import NamedTuple

import httpx
import pytest

from bahi.server.features import ROUTES
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.routes.access import ROWS
from tests.support.routes.lone_operator import LoneOperator
from tests.support.routes.tour import SERVER_FLAGS, WORKER_FLAGS, tour
from tests.support.routes.writes import TREATMENTS, WRITES, mark_of
from tests.support.servers import Server

ROLES = ["reader", "service", "operator", "admin"]


# All that the tour names: its own accounts, and those of the example charts and the sandbox.
OURS = ("ours", "sandbox", "deposit", "psp_receivable", "seller_payable", "commission_revenue")


class Key(NamedTuple):
    role: str
    prefixes: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()


STRANGER = Key("operator", prefixes=("our",))  # A prefix matches whole segments.
CHECKOUT = Key("service", templates=("payment.captured",))
OTHER_CHECKOUT = Key("service", templates=("payout.sent",))
LONER = "loner"

# The tour's call of these is a trial, a repeat or a refusal, so these stories show that it waits.
WAITS_ELSEWHERE = {
    "/v1/templates/{template}/replay": "tests/ledger/templating/test_replays.py",
    "/v1/dead-letters/{id}/redrive": "tests/ledger/access/test_four_eyes.py",
    "/v1/payments/{id}/settle": "tests/features/payments/test_stripe.py",
    "/v1/refunds/{id}/settle": "tests/features/payments/test_stripe.py",  # It is the same function.
    "/v1/unrecorded-payments/{id}/adopt": "tests/features/payments/test_restores.py",
    "/v1/unrecorded-payments/{id}/dismiss": "tests/features/payments/test_restores.py",
}


class Tenant(Bookkeeper):
    def name(self, stem):
        return f"ours:{unique(stem)}"


class AccessChecker:
    """Has the least key that may make each of the tour's requests do so, and the others try."""

    def __init__(self, books, http, loner):
        self.http = http
        self.loner = loner
        self.faults = []
        self.reached = set()
        self.showed_something = set()
        ours = [Key(role) for role in ROLES] + [Key(role, OURS) for role in ROLES[:-1]]
        principals = dict.fromkeys([*ours, CHECKOUT], "staff")
        principals |= {STRANGER: "stranger", OTHER_CHECKOUT: "other_checkout"}
        self.secrets = {
            key: books.issue_key(name, **key._asdict(), may_force=True).secret
            for key, name in principals.items()
        }
        self.secrets[LONER] = loner.secret

    def call(self, method, path, body=None, at=None, key=None, status=200, needs=None, **query):
        route = (method, path)
        row = ROWS[route]._replace(role=needs) if needs else ROWS[route]
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        url = re.sub("{.*}", at or "", path)
        send = partial(self.send, method, url, query, content, key or unique())

        self.keep_out(route, row, send, "before")
        if route in WRITES:
            self.loner.try_first(route, body, partial(self.send, method, url, query, key=LONER))
        answer = self.let_in(route, row, send)
        assert answer.status_code == status, (route, answer.text)
        # Now the idempotency key has an answer to repeat, and the lists have more in them.
        if method == "POST":
            self.keep_out(route, row, send, "after")
        if row.templates == "yes" and send(CHECKOUT).status_code != status:
            self.faults.append(f"{method} {path} refuses {CHECKOUT}")

        self.reached.add(route)
        if shows_something(answer):
            self.showed_something.add(route)
        return answer.json() if "json" in answer.headers["content-type"] else None

    def let_in(self, route, row, send):
        if route not in WRITES or TREATMENTS[route][0] not in ("harmless", "approved"):
            return send(least(row))
        with self.loner.watching(route):
            answer = send(least(row))
            if row.role in ("reader", "service") and send(LONER).status_code != answer.status_code:
                self.faults.append(f"{' '.join(route)} refuses a person under four eyes")
        return answer

    def keep_out(self, route, row, send, moment):
        for key, is_right in others(row):
            if not is_right(answer := send(key)):
                told = f"{answer.status_code} {answer.text[:200]}"
                self.faults.append(f"{' '.join(route)}, {moment}, gives {key} {told}")

    def send(self, method, url, query, content, idempotency_key, key):
        headers = {"Idempotency-Key": idempotency_key}
        if key:
            headers["Authorization"] = f"Bearer {self.secrets[key]}"
        return self.http.request(method, url, params=query, content=content, headers=headers)


def least(row):
    if row.role == "none":
        return None
    if row.templates == "its-own":
        return CHECKOUT
    is_narrow = row.prefixes != "no" and row.role != "admin"
    return Key(row.role, OURS if is_narrow else ())


def others(row):
    """Each key that must not get the same, and what it must get."""
    if row.role == "none":
        return
    yield None, lambda answer: answer.status_code == 401
    for role in ROLES[: ROLES.index(row.role)]:
        yield Key(role), is_forbidden
    if row.prefixes == "no":
        yield Key("operator", OURS), is_forbidden
    if row.prefixes != "common":
        yield STRANGER, is_forbidden if row.prefixes in ("own", "no") else is_told_nothing
    if row.templates == "no":
        yield CHECKOUT, is_forbidden
    if row.templates in ("its-own", "mine"):
        yield OTHER_CHECKOUT, is_forbidden if row.templates == "its-own" else is_told_nothing


def is_forbidden(answer):
    """A batch refuses each item. The tour's batches end with one that is malformed."""
    if answer.status_code != 200 or "json" not in answer.headers["content-type"]:
        return answer.status_code == 403
    told = answer.json()
    if "unbooked" in told:
        return [item["code"] for item in told["unbooked"]] == ["forbidden", "invalid_request"]
    codes = [result.get("error", {}).get("code") for result in told.get("results", [])]
    return codes == ["forbidden", "invalid_request"]


def is_told_nothing(answer):
    if answer.status_code == 200:
        return not shows_something(answer)
    return answer.status_code in (403, 404)


def shows_something(answer):
    if "json" not in answer.headers["content-type"]:
        return len(answer.text.splitlines()) > 1
    told = answer.json()
    if answer.url.path == "/v1/events/missing":  # Whether an id is used, any writer can learn.
        return any(item["code"] for item in told["data"])
    if answer.url.path == "/v1/dead-letters":  # What it was refused is kept as its own letters.
        return any(item["principal"] == "staff" for item in told["data"])
    return "data" not in told or bool(told["data"] or told.get("totals"))


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *SERVER_FLAGS) as running:
        yield running


def test_every_route_has_a_row():
    assert set(ROWS) == {(route.method, route.path) for route in ROUTES}


def test_the_least_key_may_call_each_route_and_no_lesser_or_lone_one(books, serve, database):
    with Tenant(books.url) as tenant, httpx.Client(base_url=books.url, timeout=150) as http:
        loner = LoneOperator(books, database)
        checker = AccessChecker(books, http, loner)

        def start_worker():
            loner.has_worker = True
            serve(*database.flags, *WORKER_FLAGS)

        tour(checker.call, tenant, start_worker)

    assert not checker.faults, "\n".join(checker.faults)
    assert checker.reached == set(ROWS)
    assert not loner.faults, "\n".join(loner.faults)
    guarded = {route for route, (how, _) in TREATMENTS.items() if how in ("waits", "refused")}
    shown_here = {route for route in guarded if route[1] not in WAITS_ELSEWHERE}
    assert loner.stopped == shown_here
    bodies = {route: WRITES[route].body for route in shown_here if WRITES[route].body}
    assert loner.stopped_for_force == {
        route for route, body in bodies.items() if mark_of(body, "force") == "force"
    }
    # To be shown nothing proves little, unless there was something to show.
    hiding = {route for route, row in ROWS.items() if row.prefixes in ("filtered", "mine")}
    assert hiding <= checker.showed_something
    # Any key may download what it may read, and that is logged.
    changes = "changes WHERE subject::text NOT LIKE '%export.downloaded%'"
    for table in ("entries", changes, "refusals"):
        principals = {row[0] for row in database.on_each_shard(f"SELECT principal FROM {table}")}
        assert "staff" in principals
        assert not principals & {"stranger", "other_checkout"}
