"""A close lists, and signs, the work of its period that is not booked."""

import json

import pytest

from bahi.client.events import Message
from bahi.client.imports import controls_of
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import Server

pytestmark = pytest.mark.one_shard

MARCH_END = "2025-03-31"


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--sandbox") as running:
        yield running


def listed(books, check, through=MARCH_END):
    return [found.detail for found in books.checklist(through).findings if found.check == check]


def test_a_dead_letter_belongs_to_its_event_s_day_or_else_to_the_day_it_came(books, database):
    events = [
        {"id": "late", "type": "unknown", "effective_at": "2025-03-31T23:00:00Z"},
        {"id": "april", "type": "unknown", "effective_at": "2025-04-01T00:00:00Z"},
    ]
    texts = [*map(json.dumps, events), "not JSON"]
    messages = [Message(str(position), text) for position, text in enumerate(texts)]
    late, _, unread = books.ingest("a file", messages).unbooked
    assert listed(books, "ingest") == [f"dead letters that are open: 1, such as {late.dead_letter}"]

    database.execute("UPDATE dead_letters SET created_at = '2025-03-30'")
    books.dismiss_dead_letter(late.dead_letter, "a test event")
    assert listed(books, "ingest") == [
        f"dead letters that are open: 1, such as {unread.dead_letter}"
    ]


def test_an_import_is_listed_until_its_last_window_is_applied(books):
    loan = books.open("loan", "asset")
    window = [{"account": loan, "amount": 60, "currency": "INR", "as_of": "2025-01-01T00:00:00Z"}]
    declared = books.declare_import("balances", "old", [controls_of(window)])
    assert listed(books, "imports") == [f"imports that are not finished: 1, such as {declared.id}"]
    books.apply_window(declared.id, 1, window)
    assert listed(books, "imports") == []


def test_stuck_payments_and_refunds_of_the_period_are_signed_with_its_close(books, database):
    with Shop(books.url, database) as shop:
        [provider] = shop.providers()
        shop.set_provider(provider.name, provider.kind, provider.accounts, available_after=3600)
        seller = shop.open("seller")
        refunded = shop.sell(shop.open("seller"), method="pm_refund_pending")
        refund = shop.refund_payment(refunded.id, 2000)
        shop.refund_gets_stuck(refund)
        captured = shop.sell(seller)
        shop.change_account(seller, status="closed")
        database.query("UPDATE payments SET available_at = now() WHERE id = $1", captured.id)
        shop.payment_gets_stuck(captured)
    assert listed(books, "payments") == []

    for table in ("payments", "refunds"):
        database.execute(f"UPDATE {table} SET created_at = '2025-03-30'")
    assert {
        f"payments: payments that are stuck: 1, such as {captured.id}",
        f"payments: refunds that are stuck: 1, such as {refund.id}",
    } <= set(books.close_period(MARCH_END).close.document.warnings)


def test_a_statement_that_is_not_matched_yet_is_listed(serve, new_database):
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)  # So nothing reads it.
    books.send("/v1/recon-sources", {"name": "hdfc", "kind": "bank", "account": books.bank})
    statement = b"date,amount\n2025-03-02,-5.90\n"
    sent = books.send("/v1/statement-files?name=march.csv&source=hdfc", statement).json()

    assert f"{sent['id']} is not matched yet" in listed(books, "reconciliation")[0]
