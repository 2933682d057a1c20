"""An approver is told in words what each kind of proposal would do."""

import pytest

from bahi.client.errors import AwaitingApproval
from tests.support.bookkeeper import wire

EVERYTHING = ["entries", "limits", "reopenings", "settings"]


def test_each_kind_of_proposal_says_what_it_would_do(new_books, visitor_as):
    books, wallet = new_books, new_books.wallet(1000)
    checker = visitor_as(books.acting_as("admin"))
    books.send("/v1/recon-sources", {"name": "hdfc", "kind": "bank", "account": books.bank})
    books.send("/v1/periods/close", {"through": "2021-12-31"})
    books.set_policy(EVERYTHING)

    def shown(method, path, body):
        answer = books.http.request(method, path, json=body, headers={"Idempotency-Key": path})
        return checker.open(f"/console/approvals/{answer.json()['proposal_id']}")

    key = shown("POST", "/v1/keys", {"principal": "eve", "role": "operator", "may_force": True})
    assert "For eve Role Operator Reaches Every account May force Yes" in key.text

    policy = shown("POST", "/v1/policy", {"covers": ["entries", "limits"]})
    assert "Would no longer need one reopenings, settings" in policy.text

    limits = shown("PATCH", f"/v1/accounts/{wallet}", {"overdraft_limit": 500_000})
    assert limits.rows("Limits") == ["Now None None None", "Afterwards 5,000.00 None None"]

    sharing = shown("PATCH", f"/v1/accounts/{books.bank}", {"shared": True, "clearing": False})
    assert "Shared Yes, for good" in sharing.text
    assert "A clearing account No" in sharing.text

    reopening = shown("POST", "/v1/periods/reopen", {"from": "2021-12-01", "reason": "late"})
    assert "First day to open 1 Dec 2021" in reopening.text

    shown("POST", "/v1/entries", wire(wallet, books.bank, 5, mode="pending"))
    removal = shown("DELETE", "/v1/recon-sources/hdfc", {})
    assert "Concerns hdfc" in removal.text
    assert checker.open("/console/approvals").texts("//tbody//a") == [
        "A new API key",
        "Changing the policy",
        "Changing an account's terms",
        "Changing an account's terms",
        "Reopening a period",
        "A hold",
        "Removing a source of statements",
    ]

    checklist = checker.open("/console/periods/checklist", through="2022-01-31")
    assert checklist.follow(removal.path.rpartition("/")[2]).path == removal.path
    assert "already closed" in checker.open(checklist.path, through="2021-11-30").text


def test_a_rejection_is_listed_behind_a_page_of_others(new_books, visitor_as):
    books, wallet = new_books, new_books.wallet()
    checker = visitor_as(books.acting_as("admin"))
    books.set_policy(["entries"])
    for amount in range(1, 53):
        with pytest.raises(AwaitingApproval) as waiting:
            books.deposit(wallet, amount)
    checker.open(f"/console/approvals/{waiting.value.proposal_id}").submit("reject", reason="no")

    [row] = checker.open("/console/approvals", status="rejected").rows("Proposals")
    assert row.endswith("0.52 INR")


def test_a_proposal_that_would_now_be_refused_says_why(new_books, visitor_as):
    books, wallet = new_books, new_books.wallet(1250)
    checker, till = visitor_as(books.acting_as("admin")), books.acting_as("service")
    books.set_policy(["entries"])
    proposal_id = books.send("/v1/entries", wire(wallet, books.bank, 1250)).json()["proposal_id"]
    till.pay(wallet, books.bank, 1000)

    page = checker.open(f"/console/approvals/{proposal_id}")
    assert "the books would refuse it" in page.text
    assert "2.50 INR" in page.text
