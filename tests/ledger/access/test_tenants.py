"""Two tenants' keys reach different prefixes. Neither can see or block the other's things."""

import json
from functools import partial

import pytest

from bahi.client.errors import Forbidden, HoldEnded, InsufficientFunds, NotFound
from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.routes.writes import marked


def template(name, payer, **fields):
    postings = [
        {"debit": payer, "amount": "{amount}"},
        {"credit": "shop:{tenant}:sales", "amount": "{amount}"},
    ]
    parameters = {"tenant": "name", "order": "text", "amount": "amount"}
    common = {"version": 1, "parameters": parameters, "reference": "{order}"}
    return {"name": name, **common, "postings": postings, **fields}


ACCOUNTS = [
    {"name": "shop:{tenant}:wallet", "type": "liability", "currency": "INR"},
    {"name": "shop:{tenant}:empty", "type": "liability", "currency": "INR", "no_overdraft": True},
    {"name": "shop:{tenant}:sales", "type": "revenue", "currency": "INR"},
]
TEMPLATES = [
    template("ordered", "shop:{tenant}:wallet", does="hold"),
    template("shipped", "shop:{tenant}:wallet", does="capture", hold="ordered"),
    {"name": "cancelled", "version": 1, "does": "void", "hold": "ordered"}
    | {"parameters": {"order": "text"}, "reference": "{order}"},
    {"name": "recalled", "version": 1, "does": "void", "hold": "ordered"}
    | {"parameters": {"tenant": "name", "order": "text"}, "reference": "{order}"},
]


class Tenant(Bookkeeper):
    def __init__(self, admin):
        self.id = unique("tenant")
        key = admin.issue_key(self.id, "service", prefixes=[f"shop:{self.id}"])
        super().__init__(admin.url, key.secret)

    def data(self, order):
        return {"tenant": self.id, "order": order, "amount": 500}


@pytest.fixture
def tenants(books):
    books.apply_chart({"accounts": ACCOUNTS, "templates": TEMPLATES})
    return Tenant(books), Tenant(books)


def test_an_event_finds_its_own_hold_though_another_tenants_has_the_same_reference(books, tenants):
    (ours, theirs), order = tenants, unique("order")
    other = theirs.book_event("ordered", theirs.data(order))
    with pytest.raises(NotFound, match="there is no hold"):
        ours.book_event("cancelled", {"order": order})

    endings = [("shipped", ours.data(order)), ("cancelled", {"order": order})]
    for sender in (ours, books):  # A key that reaches both tenants is not blocked either.
        for ending in endings:
            hold = sender.book_event("ordered", ours.data(order))
            assert sender.book_event(*ending).hold_id == hold.id
    hold = ours.book_event("ordered", ours.data(order))
    assert books.book_event(*endings[0]).hold_id == hold.id
    with pytest.raises(HoldEnded):  # A late cancellation means its sender's own hold.
        books.book_event("cancelled", {"order": order})

    recall = partial(books.acting_as("service").book_event, "recalled")
    hold = ours.book_event("ordered", ours.data(order))
    assert recall({"tenant": ours.id, "order": order}).hold_id == hold.id
    with pytest.raises(NotFound):
        recall({"tenant": "a_third", "order": order})
    assert books.entry(other.id).status == "pending"


def test_a_resent_event_shows_nothing_of_anothers_once_its_template_is_gone(books, tenants):
    (owner, stranger), order = tenants, unique("order")
    sold, refused = unique("sold"), unique("refused")
    own = [template(sold, "shop:{tenant}:wallet"), template(refused, "shop:{tenant}:empty")]
    books.apply_chart({"accounts": ACCOUNTS, "templates": [*TEMPLATES, *own]})
    events = {
        type: {"id": unique(), "type": type, "data": owner.data(order)} for type in (sold, refused)
    }
    entry_id = owner.send("/v1/events", events[sold], events[sold]["id"]).json()["id"]
    spend = partial(owner.book_event, refused, owner.data(order), id=events[refused]["id"])
    with pytest.raises(InsufficientFunds):
        spend()
    books.apply_chart({"accounts": ACCOUNTS, "templates": TEMPLATES})

    for event in events.values():
        message = {"position": "1", "text": json.dumps(event)}
        for path, body in [
            ("/v1/events", event),
            ("/v1/events?dry_run=true", event),
            ("/v1/events/batch", {"events": [event]}),
            ("/v1/events/batch", {"events": [event], "atomic": True}),
            ("/v1/events/ingest", {"source": "a test", "messages": [message]}),
        ]:
            told = stranger.send(path, body, event["id"]).text
            assert ("forbidden" in told, owner.id in told, entry_id in told) == (True, False, False)

    assert owner.send("/v1/events", events[sold], events[sold]["id"]).json()["id"] == entry_id
    with pytest.raises(InsufficientFunds):
        spend()


def test_a_resent_event_does_not_show_what_became_of_anothers_proposal(books, tenants):
    (owner, stranger), sold = tenants, unique("sold")
    checker = books.acting_as("admin")
    own = template(sold, "shop:{tenant}:wallet")
    books.apply_chart({"accounts": ACCOUNTS, "templates": [*TEMPLATES, own]})
    books.set_policy(["entries"])
    event = {"type": sold, "data": owner.data("order_1"), "id": unique()}
    checker.reject(books.send("/v1/events", event, event["id"]).json()["proposal_id"], "a secret")
    books.apply_chart({"accounts": ACCOUNTS, "templates": TEMPLATES})

    with pytest.raises(Forbidden):
        stranger.book_event(sold, event["data"], id=event["id"])
    narrowing = books.proposal(books.send("/v1/policy", {"covers": []}).json()["proposal_id"])
    checker.approve(narrowing.id, narrowing.hash)


def requests_naming(account, entry_id):
    """For each field that can name an account or an entry, a request in which only it does."""
    ours, other, third = (f"ours:{name}" for name in "abc")
    entry = wire(ours, other, 5)
    fx = {"base_account": ours, "quote_account": other, "rate": "84"}
    money = {"amount": 5, "currency": "INR"}
    run = {"prefix": "ours:sellers", "clearing": ours, "bank": other, "suspense": third}
    entries = {
        ("NewPosting", "account"): wire(ours, account, 5),
        ("NewEntry", "expected_versions"): entry | {"expected_versions": {account: 0}},
        ("NewEntry", "corrects"): entry | {"corrects": entry_id, "reason": "short"},
        ("NewCondition", "account"): entry | {"conditions": [{"account": account, "min": 0}]},
        ("NewDraw", "from"): {"draw": {"from": [account], "amount": 5, "to": ours}},
        ("NewDraw", "to"): {"draw": {"from": [ours], "amount": 5, "to": account}},
        ("NewShare", "account"): {
            "postings": entry["postings"][:1],
            "split": [{"account": account}],
        },
    }
    for field in ("base_account", "quote_account", "rounding_account"):
        entries["NewConversion", field] = entry | {"fx": fx | {field: account}}
    requests = {field: ("/v1/entries", body) for field, body in entries.items()}

    steps = {"Capture": "post", "Void": "void", "Reversal": "reverse", "Refund": "refund"}
    for shape, operation in (steps | {"Amendment": "adjust"}).items():
        item = {"operation": operation, "entry_id": entry_id, "idempotency_key": unique()}
        item |= {"reason": "a test"} | ({"amount": 1} if operation == "adjust" else {})
        requests[f"{shape}Item", "entry_id"] = ("/v1/entries/batch", {"entries": [item]})
    for field in run:
        requests["RunOptions", field] = (
            "/v1/payout-runs",
            run | {"currency": "INR", field: account},
        )
    for field in ("from", "to"):
        requests["NewTransfer", field] = (
            "/v1/transfers",
            {"from": ours, "to": other, field: account} | money,
        )
    return requests | {
        ("NewAccount", "name"): ("/v1/accounts", {"name": account}),
        ("NewClosure", "to"): (f"/v1/accounts/{ours}/close", {"to": account}),
        ("NewMonitor", "account"): (
            "/v1/monitors",
            {"account": account, "direction": "below", "threshold": 0},
        ),
        ("NewPayment", "to"): ("/v1/payments", {"to": account, "payment_method": "pm_ok"} | money),
    }


def test_no_field_lets_a_key_name_what_it_does_not_reach(books):
    narrow = books.acting_as("operator", prefixes=["ours"])
    theirs = books.wallet()
    strangers = requests_naming(theirs, books.reserve(books.bank, theirs, 5).id)
    assert set(strangers) == marked("reach")

    def forbidden(requests):
        return {
            field for field, sent in requests.items() if '"forbidden"' in narrow.send(*sent).text
        }

    assert forbidden(strangers) == set(strangers)
    assert forbidden(requests_naming("ours:unopened", "je_" + "0" * 29)) == set()
