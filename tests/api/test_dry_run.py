"""A dry run writes nothing, whichever method, route or command asks for it.

Methods and routes are found by introspection, so that new ones are covered as they are added.
"""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import httpx
import pytest

from bahi.client import Client, errors
from bahi.client.transfers import Order
from bahi.server.features import ROUTES
from tests.support.bookkeeper import transfer
from tests.support.charts import example_chart
from tests.support.servers import Server

pytestmark = pytest.mark.one_shard

WRITING_ROUTES = [route for route in ROUTES if route.method != "GET"]
EXAMPLES = {
    str: "x",
    int: 1,
    bool: False,
    date: date(2026, 1, 1),
    datetime: datetime(2026, 1, 1, tzinfo=UTC),
    Path: Path(__file__),
    Order: Order("payer", "payee", 1, "INR"),
    Sequence: [],
    Mapping: {},
}


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """It has no workers, so only a request can change a table."""
    flags = [*database.flags, "--role", "api", "--sandbox"]
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture
def sent(monkeypatch):
    """Every request that leaves this process."""
    requests, send = [], httpx.Client.send

    def note_and_send(client, request, **options):
        requests.append(request)
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", note_and_send)
    return requests


@contextmanager
def nothing_written(database, but=()):
    every_table = """
        SELECT oid::regclass::text,
            query_to_xml(format('SELECT t::text FROM %s t', oid::regclass), true, false, '')::text
        FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text LIKE 'bahi%'
    """
    before = dict(database.query(every_table))
    assert "accounts" in before
    yield
    changed = {table for table, rows in database.query(every_table) if rows != before.get(table)}
    assert [table for table in changed if table.rpartition(".")[2] not in but] == []


def example_of(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)[0]
    if get_origin(hint) in (Union, UnionType):
        return example_of(get_args(hint)[0])
    return EXAMPLES[get_origin(hint) or hint]


def call_with_examples(method):
    hints = get_type_hints(method)
    arguments = {
        name: example_of(hints[name])
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
    }
    with suppress(errors.BahiError):
        if isinstance(answer := method(**arguments), Iterator):
            next(answer, None)


def has_a_dry_run(route):
    return "dry_run" in getattr(route.query, "__struct_fields__", ())


def test_no_method_of_a_dry_run_client_writes(books, database, sent):
    public = {name for name in dir(Client) if not name.startswith("_")} - {"close", "dry_run"}
    assert {"post", "add_file", "issue_key", "settle_sandbox"} <= public

    def call(names):
        for name in sorted(names):
            sent.clear()
            call_with_examples(getattr(books.dry_run(), name))
            assert sent, name
            for request in sent:
                assert request.method == "GET" or request.url.params.get("dry_run") == "true", name

    downloads = {name for name in public if name.endswith("_csv")}
    # To read a period's checklist runs the scheduled checks, which keep their place in these.
    with nothing_written(database, but={"followers", "recounts", "long_requests"}):
        call(public - downloads)
    # A dry run is no way to keep a download out of the log of actions.
    with nothing_written(database, but={"head", "changes"}):
        call(downloads)
    assert next(books.actions()).action == "export.downloaded"


def test_a_file_is_uploaded_by_the_real_client_alone(books, tmp_path):
    books.set_source("bank", "bank", books.bank)
    statement = tmp_path / "statement.csv"
    statement.write_text("Date,Reference,Amount\n2026-01-31,rent,-450.00\n")

    with pytest.raises(errors.InvalidRequest, match="dry_run"):
        books.dry_run().add_file(statement, "bank")
    assert list(books.files()) == []
    assert not books.add_file(statement, "bank").is_repeat


def test_a_route_that_has_no_dry_run_refuses_the_flag(books):
    for route in WRITING_ROUTES:
        if not has_a_dry_run(route):
            path = re.sub("{.*}", "x", route.path)
            answer = books.http.request(route.method, path, params={"dry_run": True}, json={})
            assert answer.status_code == 400, route.path
            assert "dry_run" in answer.json()["detail"], route.path


def test_a_route_that_has_a_dry_run_succeeds_and_writes_nothing(books, bahi, database, tmp_path):
    books.apply_chart(example_chart("wallet"))
    wallet = books.wallet()
    with pytest.raises(errors.InsufficientFunds):
        books.pay(wallet, books.bank, 10, idempotency_key="early")
    deposit, hold = books.deposit(wallet, 100), books.reserve(wallet, books.bank, 30)
    books.deposit(wallet, 100)
    postings, trial = transfer(books.bank, wallet, 5), books.dry_run()
    trials = {
        "/v1/entries": lambda: trial.post(postings),
        "/v1/entries/batch": lambda: trial.post_batch([{"postings": postings}]),
        "/v1/entries/{id}/post": lambda: trial.capture(hold.id),
        "/v1/entries/{id}/void": lambda: trial.void(hold.id),
        "/v1/entries/{id}/adjust": lambda: trial.adjust_hold(hold.id, amount=20),
        "/v1/entries/{id}/reverse": lambda: trial.reverse(deposit.id, "It bounced"),
        "/v1/entries/{id}/refund": lambda: trial.refund(deposit.id),
        "/v1/refusals/redrive": lambda: trial.redrive("early", "It has funds now"),
        "/v1/chart": lambda: trial.apply_chart(example_chart("marketplace")),
        # Its accounts would be opened on first use.
        "/v1/events": lambda: trial.book_event("wallet.topped_up", {"customer": "a", "amount": 5}),
    }
    assert set(trials) == {route.path for route in WRITING_ROUTES if has_a_dry_run(route)}
    accounts = tmp_path / "accounts.csv"
    accounts.write_text("name,type,currency\npetty_cash,asset,INR\n")

    with nothing_written(database):
        for try_out in trials.values():
            try_out()
        with pytest.raises(errors.InsufficientFunds):  # A real refusal would be stored.
            trial.post(transfer(wallet, books.bank, 1000))
        # Every other command's --dry-run is a dry-run client's call.
        assert "Dry run" in bahi("import", "accounts", accounts, "--dry-run")
