"""API keys: who may do what, and to which accounts."""

import json
from functools import partial

import httpx
import pytest

from bahi.client import Condition, Draw, errors
from tests.support.bookkeeper import Bookkeeper, at_once, codes, unique
from tests.support.servers import ADMIN_KEY, eventually

ROLES = ["reader", "service", "operator", "admin"]


def test_only_health_and_the_openapi_document_are_open(books):
    paths = books.http.get("/openapi.json").json()["paths"]
    del paths["/v1/providers/{id}/webhook"]  # A signature takes the place of its key.
    for path, operations in paths.items():
        for method in operations:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": ADMIN_KEY}):
                status = books.http.send(httpx.Request(method, books.url + path, headers=headers))
                assert status.status_code == (200 if path in ("/healthz", "/readyz") else 401)
    assert httpx.get(f"{books.url}/openapi.json").status_code == 200


@pytest.mark.parametrize("role", ROLES)
def test_each_role_may_do_what_those_below_it_may(books, role):
    user, wallet = books.acting_as(role), books.wallet(funds=100)
    sale, mistake = books.deposit(wallet, 1), books.deposit(wallet, 1)
    hold = books.reserve(wallet, books.bank, 1)
    refused = unique()
    at_once([partial(books.pay, wallet, books.bank, 500, idempotency_key=refused)])
    books.deposit(wallet, 500)
    needs = {
        "reader": [partial(user.balance, wallet), partial(user.entry, sale.id), user.trial_balance],
        "service": [
            user.wallet,
            partial(user.pay, books.bank, wallet, 1),
            partial(user.capture, hold.id),
            partial(user.refund, sale.id),
            partial(user.change_account, wallet, metadata={"tier": 2}),
        ],
        "operator": [
            partial(user.reverse, mistake.id, "mistake"),
            partial(user.pay, books.bank, wallet, 1, corrects=sale.id, reason="short"),
            partial(user.redrive, refused, "paid out"),
            partial(user.change_account, wallet, status="open"),
            partial(user.change_account, wallet, ceiling=None, metadata={}),
        ],
        "admin": [
            partial(user.issue_key, "someone", "reader"),
            user.api_keys,
            partial(user.register_currency, "POINTS", 0),
            partial(user.declare_metadata_key, "order"),
        ],
    }
    for needed, calls in needs.items():
        allowed = ROLES.index(role) >= ROLES.index(needed)
        assert set(codes(at_once(calls))) == {"ok" if allowed else "forbidden"}, needed


def test_a_key_with_prefixes_neither_moves_nor_sees_other_accounts(books):
    own = unique("tenant")
    tenant = books.acting_as("operator", prefixes=[own])
    a, b = (tenant.open_account(f"{own}:{letter}", "liability", "INR").name for letter in "ab")
    lookalike = books.open_account(f"{own}x:a", "liability", "INR").name
    inside, across = tenant.pay(a, b, 5), books.pay(a, lookalike, 7, idempotency_key=own)
    hold = books.reserve(a, lookalike, 1)
    extension = books.adjust_hold(hold.id, expires_at=None)
    at_once([partial(books.pay, books.wallet(), lookalike, 1)])

    attempts = [
        partial(tenant.open_account, f"{own}y", "asset", "INR"),
        partial(tenant.pay, a, lookalike, 1),
        partial(tenant.pay, a, lookalike, 7, idempotency_key=own),
        partial(tenant.pay, a, b, 1, conditions=[Condition(lookalike, min=0)]),
        partial(tenant.post, draw=Draw([lookalike], 1, to=a)),
        partial(tenant.reverse, across.id, "x"),
        partial(tenant.void, hold.id),
        partial(tenant.entry, across.id),
        partial(tenant.entry, extension.id),
        partial(tenant.balance, lookalike),
        partial(tenant.balances, [a, lookalike]),
        partial(tenant.statement, lookalike),
        partial(tenant.account, "nobody"),
    ]
    assert set(codes(at_once(attempts))) == {"forbidden"}
    assert list(tenant.entries()) == [inside]
    assert list(tenant.open_holds(a)) == list(tenant.refusals()) == []
    assert [account.name for account in tenant.accounts()] == [a, b]
    assert [row.prefix for row in tenant.trial_balance().rows] == [own]
    assert tenant.totals()[0].accounts == 2


def test_a_revoked_key_stops_working_on_every_server(books, serve, database):
    key = books.issue_key("leaver", "service")
    elsewhere = Bookkeeper(serve(*database.flags).url, key.secret)
    assert elsewhere.ledger().principal == "leaver"

    assert books.revoke_key(key.id).revoked_by == "admin"
    with pytest.raises(errors.Unauthenticated):
        elsewhere.ledger()


def test_a_secret_is_in_no_table_listing_or_log(books, server, database):
    secret = books.issue_key("billing", "service").secret
    Bookkeeper(server.url, secret).wallet()

    assert secret not in str(database.query("SELECT t::text FROM api_keys t"))
    assert all(key.secret is None for key in books.api_keys())
    assert secret not in server.log
    assert ADMIN_KEY not in server.log


def test_no_key_can_pass_for_the_ledger_or_widen_itself(books):
    with pytest.raises(errors.InvalidRequest):
        books.issue_key("bahi", "service")
    with pytest.raises(errors.InvalidRequest):
        books.issue_key("someone", "admin", prefixes=["tenant"])


def test_each_request_is_logged_with_its_id_and_counted(books, server):
    answer = books.http.get("/v1/accounts/nobody", headers={"X-Request-Id": "trace-17"})
    assert answer.headers["X-Request-Id"] == "trace-17"
    assert (
        books.http.get("/healthz", headers={"X-Request-Id": 'a"b'}).headers["X-Request-Id"] != 'a"b'
    )

    [line] = eventually(lambda: [line for line in server.log.splitlines() if "trace-17" in line])
    logged = json.loads(line)
    assert (logged["status"], logged["code"], logged["principal"]) == (404, "not_found", "admin")
    metrics = books.http.get("/metrics").text
    assert 'bahi_http_request_seconds_count{route="get_account",status="404"}' in metrics
    assert "bahi_journal_records_total" in metrics
