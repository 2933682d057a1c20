"""A product team says what happened, and the chart decides which accounts move."""

import random
from fractions import Fraction

import pytest

from bahi.client.errors import (
    Forbidden,
    HoldEnded,
    IdempotencyConflict,
    InsufficientFunds,
    InvalidRequest,
    NotFound,
    Unbalanced,
    UnknownAccount,
    UnknownTemplate,
)
from tests.support.bookkeeper import Bookkeeper, at_once, codes, unique
from tests.support.charts import event, example_chart, moved, order

POCKET = {"name": "pocket:{who}:{code}", "type": "liability", "currency": "{code}"}
DEPOSIT = {"name": "deposit:{n}", "type": "liability", "currency": "INR", "no_overdraft": True}
SPLIT = {
    "name": "bill.split",
    "version": 1,
    "other_data": "ignore",
    "parameters": {"code": "currency", "amount": "amount", "part": "share"},
    "postings": [
        {"debit": "pocket:payer:{code}", "amount": "{amount}"},
        {"credit": "pocket:nearest:{code}", "amount": "{amount}", "share": "{part}"},
        {"credit": "pocket:down:{code}", "amount": "{amount}", "share": "1/7", "round": "down"},
        {"credit": "pocket:up:{code}", "amount": "{amount}", "share": "2.5%", "round": "up"},
        {"credit": "pocket:rest:{code}", "amount": "remainder"},
    ],
}
SIGNED = SPLIT | {
    "name": "bill.signed",
    "parameters": SPLIT["parameters"] | {"amount": "signed_amount"},
}
EXCHANGE = {
    "name": "money.exchanged",
    "version": 1,
    "parameters": {"sold": "currency", "bought": "currency", "paid": "amount", "got": "amount"},
    "postings": [
        {"debit": "pocket:customer:{sold}", "amount": "{paid}"},
        {"credit": "pocket:desk_in:{sold}", "amount": "remainder"},
        {"debit": "pocket:desk_out:{bought}", "amount": "remainder"},
        {"credit": "pocket:payee:{bought}", "amount": "{got}"},
    ],
}


@pytest.fixture(scope="module", autouse=True)
def _chart(server):
    chart = example_chart("marketplace", "wallet")
    chart["accounts"] += [POCKET, DEPOSIT | {"opens_on_first_use": False}]
    chart["templates"] += [SPLIT, SIGNED, EXCHANGE]
    Bookkeeper(server.url).apply_chart(chart)


def top_up(customer, amount):
    return event("wallet.topped_up", {"customer": customer, "amount": amount})


def ride(customer):
    return {"ride": unique("ride"), "customer": customer, "driver": unique()}


def test_an_order_opens_its_sellers_account_and_keeps_how_it_was_booked(books):
    seller = unique()
    entry = books.book_event("payment.captured", order(seller), metadata={"channel": "web"})

    payable = f"seller_payable:{seller}"
    assert moved(entry) == {
        "psp_receivable:psp_a": 124_950,
        payable: -112_455,
        "commission_revenue": -12_495,
    }
    assert (entry.kind, entry.reference) == ("payment.captured", "pay_1")
    assert (entry.template.version, entry.template.parameters) == (1, order(seller))
    assert list(books.entries(template="payment.captured", account=payable)) == [entry]
    account = books.account(payable)
    assert (account.type, account.owner, account.gl_code) == (
        "liability",
        f"seller:{seller}",
        "2100",
    )


def test_an_event_posts_once_however_its_numbers_are_spelled(books):
    id = unique()
    first = books.book_event("payment.captured", order(4471), id=id)

    assert books.book_event("payment.captured", order("4471", "124950"), id=id) == first
    [again] = books.book_events([event("payment.captured", order(4471), id=id)])
    assert again.id == first.id
    with pytest.raises(IdempotencyConflict):
        books.book_event("payment.captured", order(4471, 124_951), id=id)


def test_shares_are_exact_and_the_remainder_takes_what_rounding_leaves(books):
    dice = random.Random(6)
    amounts = [5, 15, 25, 10**36 - 1, *(dice.randrange(4, 10**12) for _ in range(60))]
    bills = [
        {"code": "KWD", "amount": str(amount), "part": "10%", "note": [1]} for amount in amounts
    ]
    results = books.book_events([event("bill.split", bill) for bill in bills])

    for amount, result in zip(amounts, results, strict=True):
        shares = {
            "nearest": round(Fraction(amount, 10)),
            "down": amount // 7,
            "up": -(-amount // 40),
        }
        shares |= {"rest": amount - sum(shares.values()), "payer": -amount}
        entry = books.entry(result.id)
        assert moved(entry) == {f"pocket:{who}:KWD": -size for who, size in shares.items() if size}
        assert "note" not in entry.template.parameters


def test_a_negative_signed_amount_undoes_the_same_positive_one_exactly(books):
    charged, returned = (
        moved(books.book_event("bill.signed", {"code": "INR", "amount": amount, "part": "10%"}))
        for amount in (1005, -1005)
    )
    assert charged["pocket:payer:INR"] == 1005
    assert returned == {account: -amount for account, amount in charged.items()}


def test_each_remainder_balances_its_own_postings_when_two_currencies_are_the_same(books):
    data = {"sold": "INR", "bought": "INR", "paid": 100, "got": 98}
    assert moved(books.book_event("money.exchanged", data)) == {
        "pocket:customer:INR": 100,
        "pocket:desk_in:INR": -100,
        "pocket:desk_out:INR": 98,
        "pocket:payee:INR": -98,
    }


@pytest.mark.parametrize(
    ("type", "data", "error", "cause"),
    [
        ("payment.lost", {}, UnknownTemplate, "payment.lost"),
        ("payment.captured", order("a:b"), InvalidRequest, "seller goes into an account's name"),
        ("payment.captured", order("a", -5), InvalidRequest, "must not be negative"),
        ("payment.captured", order("a", 12.5), InvalidRequest, "whole number of minor units"),
        ("payment.captured", order("a", True), InvalidRequest, "whole number of minor units"),
        ("payment.captured", order("a", 0), InvalidRequest, "every posting comes to 0"),
        ("payment.captured", order(None), InvalidRequest, "needs the parameter seller"),
        ("payment.captured", order("a", tip=5), InvalidRequest, "has no parameter 'tip'"),
        ("payment.captured", order("a" * 200), InvalidRequest, "longer than 200 bytes"),
        ("bill.split", {"code": "INR", "amount": 100, "part": "99%"}, Unbalanced, "leave -16"),
    ],
)
def test_an_event_that_does_not_fit_its_template_keeps_its_id(books, type, data, error, cause):
    id = unique()
    with pytest.raises(error, match=cause):
        books.book_event(type, data, id=id)
    assert books.book_event("payment.captured", order("a"), id=id).status == "posted"


def test_an_account_has_its_patterns_rules_however_it_is_opened(books):
    by_event, by_entry, by_hand = (unique() for _ in range(3))
    with pytest.raises(InsufficientFunds):
        books.book_event("wallet.withdrawn", {"customer": by_event, "amount": 1})
    books.deposit(f"wallet:{by_entry}", 100)
    books.open_account(f"wallet:{by_hand}", "liability", "INR", metadata={"tier": 1})

    for customer in (by_event, by_entry, by_hand):
        account = books.account(f"wallet:{customer}")
        assert (account.no_overdraft, account.ceiling) == (True, 20_000_000)
    with pytest.raises(InvalidRequest, match="the chart makes wallet:x of type liability in INR"):
        books.open_account("wallet:x", "asset", "INR")
    with pytest.raises(InvalidRequest, match="needs a type and a currency"):
        books.open_account("uncharted")


def test_some_accounts_open_only_on_purpose(books):
    name = f"deposit:{unique()}"
    with pytest.raises(UnknownAccount):
        books.deposit(name, 100)
    assert books.open_account(name).no_overdraft
    books.deposit(name, 100)


def test_first_uses_at_once_open_one_account(books):
    customer = unique()
    data = {"customer": customer, "amount": 10}
    assert codes(at_once([lambda: books.book_event("wallet.topped_up", data)] * 20)) == ["ok"] * 20
    assert books.posted(f"wallet:{customer}") == 200


def test_a_dry_run_or_a_forbidden_entry_opens_nothing(books):
    seller = unique()
    trial = books.dry_run().book_event("payment.captured", order(seller))
    assert moved(trial)[f"seller_payable:{seller}"] == -112_455
    for caller in (
        books.acting_as("reader"),
        books.acting_as("service", prefixes=["seller_payable"]),
    ):
        with pytest.raises(Forbidden):
            caller.book_event("payment.captured", order(seller))

    with pytest.raises(NotFound):
        books.account(f"seller_payable:{seller}")


def test_a_key_that_is_limited_to_templates_writes_nothing_else(books):
    checkout = books.acting_as("service", templates=["payment.captured"])
    seller = unique()
    entry = checkout.book_event("payment.captured", order(seller))

    attempts = [
        lambda: checkout.book_event("payment.refunded", order(seller)),
        lambda: checkout.book_event("payment.lost", {}),
        lambda: checkout.pay("bank", f"seller_payable:{seller}", 5),
        lambda: checkout.refund(entry.id),
        lambda: checkout.open_account("wallet:mine"),
    ]
    assert codes(at_once(attempts)) == ["forbidden"] * 5
    assert checkout.posted(f"seller_payable:{seller}") == 112_455
    with pytest.raises(InvalidRequest, match="has the role service"):
        books.acting_as("admin", templates=["payment.captured"])


def test_a_ride_is_held_and_then_captured_by_its_reference(books):
    customer = unique()
    trip, wallet = ride(customer), f"wallet:{customer}"
    books.book_events([top_up(customer, 500_000)])
    with pytest.raises(NotFound, match="no hold of"):
        books.book_event("ride.completed", trip | {"fare": 164_000})

    hold = books.book_event("ride.started", trip | {"estimate": 200_000})
    assert books.available(wallet) == 300_000
    capture = books.book_event("ride.completed", trip | {"fare": 164_000}, id=trip["ride"])
    assert (capture.hold_id, moved(capture)["ride_fees"]) == (hold.id, -32_800)
    assert books.available(wallet) == 336_000

    assert books.book_event("ride.completed", trip | {"fare": 164_000}, id=trip["ride"]) == capture
    with pytest.raises(HoldEnded):
        books.book_event("ride.cancelled", {"ride": trip["ride"]})


def test_a_batch_applies_in_order_even_where_one_event_ends_anothers_hold(books):
    customer = unique()
    first, second = ride(customer), ride(customer)
    results = books.book_events(
        [
            top_up(customer, 1000),
            event("ride.started", first | {"estimate": 1000}),
            event("ride.started", second | {"estimate": 1000}),
            {"id": unique(), "type": "ride.started", "date": {}},
            event("ride.cancelled", {"ride": first["ride"]}),
            event("ride.started", first | {"estimate": 800}),
            event("ride.completed", first | {"fare": 500}),
        ]
    )
    assert codes(results) == ["ok", "ok", "insufficient_funds", "invalid_request", "ok", "ok", "ok"]
    assert books.available(f"wallet:{customer}") == 500


def test_of_two_open_holds_with_one_reference_neither_is_guessed(books):
    customer = unique()
    trip = ride(customer)
    started = [event("ride.started", trip | {"estimate": 100}) for _ in range(2)]
    books.book_events([top_up(customer, 1000), *started])
    with pytest.raises(InvalidRequest, match="2 holds of"):
        books.book_event("ride.completed", trip | {"fare": 100})


def test_an_atomic_batch_of_events_posts_all_or_none(books):
    customer = unique()
    spend = event("wallet.withdrawn", {"customer": customer, "amount": 101})
    with pytest.raises(InsufficientFunds) as refusal:
        books.book_events([top_up(customer, 100), spend], atomic=True)
    assert (refusal.value.index, books.posted(f"wallet:{customer}")) == (1, 0)
