"""Two tenants' keys reach different prefixes. Neither can see or block the other's events."""

import json
from functools import partial

import pytest

from bahi.client.errors import Forbidden, InsufficientFunds, NotFound
from tests.support.bookkeeper import Bookkeeper, unique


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
