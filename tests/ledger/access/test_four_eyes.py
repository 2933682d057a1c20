"""Once the policy is on, no operator moves money or loosens a rule alone."""

import asyncio
import json
import subprocess
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from types import SimpleNamespace
from unittest.mock import AsyncMock
from zoneinfo import ZoneInfo

import pytest

from bahi.client.errors import (
    AlreadyDecided,
    AlreadyReversed,
    AwaitingApproval,
    Forbidden,
    IdempotencyConflict,
    InsufficientFunds,
    InvalidRequest,
    NotFound,
    Rejected,
    Unauthenticated,
    Unbalanced,
    VersionConflict,
)
from bahi.client.events import Message
from bahi.domain import effects
from bahi.domain.access import four_eyes
from bahi.domain.access.callers import Caller
from bahi.domain.commands import OpenAccount, Post, Submission, make_request
from bahi.domain.decide import Verdict, decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Proposal
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart
from bahi.features.imports.items import Opening, equity_account
from bahi.ledger.write import submissions
from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs, transfer, unique, wire
from tests.support.charts import event, example_chart, order, with_commission
from tests.support.servers import BAHI, environment, run_bahi

EVERYTHING = ["entries", "reversals", "forced", "limits", "templates", "reopenings"]


@pytest.fixture(scope="module")
def staff(server):
    first = Bookkeeper(server.url)
    with pytest.raises(InvalidRequest, match="a second principal first"):
        first.set_policy(EVERYTHING)

    def hire(principal, role, **rights):
        return Bookkeeper(server.url, first.issue_key(principal, role, **rights).secret)

    staff = SimpleNamespace(
        maker=hire("maker", "operator", may_force=True),
        makers_other_key=hire("maker", "operator"),
        checker=hire("checker", "operator"),
        narrow=hire("narrow", "operator", prefixes=["elsewhere"]),
        makers_narrow_key=hire("maker", "operator", prefixes=["elsewhere"]),
        second_admin=hire("second_admin", "admin"),
        service=hire("checkout", "service"),
    )
    first.apply_chart(example_chart("marketplace"))
    first.set_policy(EVERYTHING)
    return staff


@pytest.fixture
def wallet(staff, books):
    """With 1,000 in it. A service's entries need nobody's approval."""
    return staff.service.wallet(1000)


def proposed(call):
    with pytest.raises(AwaitingApproval) as waiting:
        call()
    return waiting.value.proposal_id


def approve(approver, proposal_id):
    return approver.approve(proposal_id, approver.proposal(proposal_id).hash)


def test_a_manual_entry_waits_and_then_posts_once_under_both_names(staff, books, wallet):
    payee, key = books.wallet(), unique()
    pay = partial(staff.maker.pay, wallet, payee, 300, idempotency_key=key)
    id = proposed(pay)
    assert proposed(pay) == id
    with pytest.raises(IdempotencyConflict):
        staff.service.pay(wallet, payee, 301, idempotency_key=key)
    assert books.posted(payee) == 0
    assert id in [proposal.id for proposal in books.proposals("pending", principal="maker")]

    seen = staff.checker.proposal(id)
    changes = {
        balance.after.account: (balance.before.posted, balance.after.posted)
        for balance in seen.effect.balances
    }
    assert changes == {wallet: (1000, 700), payee: (0, 300)}
    assert seen.hash == sha256(f"{id}\nmaker\n{seen.request}".encode()).hexdigest()

    approvers = [staff.checker, staff.second_admin] * 4
    decided = at_once([partial(approver.approve, id, seen.hash) for approver in approvers])
    entry = pay()
    assert {(outcome.status, outcome.entry_id) for outcome in decided} == {("approved", entry.id)}
    assert (entry.principal, entry.approver) == ("maker", decided[0].decided_by)
    assert [entry.id for entry in books.entries(idempotency_key=key)] == [entry.id]
    assert books.posted(payee) == 300
    assert id not in [proposal.id for proposal in books.proposals("pending")]


def test_over_http_it_is_202_until_it_is_decided(staff, books, wallet):
    body, key = wire(wallet, books.bank, 5), unique()
    waiting = staff.maker.send("/v1/entries", body, key)
    assert (waiting.status_code, waiting.json()["status"]) == (202, "awaiting_approval")

    approve(staff.checker, waiting.json()["proposal_id"])
    again = staff.maker.send("/v1/entries", body, key)
    assert (again.status_code, again.headers["Idempotent-Replayed"]) == (200, "true")


def test_nobody_approves_their_own_or_what_they_have_not_read(staff, books, wallet):
    id = proposed(lambda: staff.maker.pay(wallet, books.bank, 5))
    hash = books.proposal(id).hash
    others = [staff.maker, staff.makers_other_key, staff.service, staff.narrow]
    refusals = codes(at_once([partial(finding.approve, id, hash) for finding in others]))
    assert refusals == ["forbidden"] * 4

    another = books.proposal(proposed(lambda: staff.maker.pay(wallet, books.bank, 6)))
    with pytest.raises(VersionConflict):
        staff.checker.approve(id, another.hash)
    assert books.posted(wallet) == 1000


def test_approval_goes_by_the_balance_of_that_moment_and_runs_once(staff, books, wallet):
    pay = partial(staff.maker.pay, wallet, books.bank, 800, idempotency_key=unique())
    id = proposed(pay)
    staff.service.pay(wallet, books.bank, 500)
    assert books.proposal(id).effect.refusal["code"] == "insufficient_funds"
    declined = approve(staff.checker, id)
    assert (declined.status, declined.decided_by) == ("declined", "checker")

    staff.service.deposit(wallet, 500)
    assert approve(staff.second_admin, id) == declined
    with pytest.raises(InsufficientFunds):
        pay()
    assert [action.principal for action in books.actions(id, action="proposal.declined")] == [
        "checker"
    ]
    assert books.posted(wallet) == 1000


def test_a_declined_proposal_is_redriven_once_by_the_key_that_was_sent(staff, books, wallet):
    key = unique()
    id = proposed(lambda: staff.maker.pay(wallet, books.bank, 800, idempotency_key=key))
    with pytest.raises(NotFound):
        staff.maker.redrive(key, "it is not decided")
    staff.service.pay(wallet, books.bank, 500)
    assert approve(staff.checker, id).status == "declined"

    staff.service.deposit(wallet, 2000)
    names = (key, f"bahi:decision:{id}")
    attempts = [proposed(partial(staff.maker.redrive, name, "it has the money")) for name in names]
    first, second = (approve(staff.checker, attempt) for attempt in attempts)
    assert (first.status, second.status, books.posted(wallet)) == ("approved", "declined", 1700)
    [refused] = books.refusals(idempotency_key=key)
    assert (refused.code, refused.redriven_as) == ("insufficient_funds", first.entry_id)
    assert [entry.id for entry in books.entries(idempotency_key=key)] == [first.entry_id]


def test_a_dead_letter_whose_redrive_was_declined_can_be_redriven_again(new_books):
    books, customer = new_books, unique()
    checker, service = books.acting_as("admin"), books.acting_as("service")
    sent = event("wallet.withdrawn", {"customer": customer, "amount": 100})
    [unbooked] = service.ingest("a test", [Message("1", json.dumps(sent))]).unbooked
    books.apply_chart(example_chart("wallet"))
    books.set_policy(["entries"])
    redrive = partial(books.redrive_dead_letter, unbooked.dead_letter, "the chart has it now")
    assert approve(checker, proposed(redrive)).status == "declined"

    topped_up = event("wallet.topped_up", {"customer": customer, "amount": 500})
    assert service.ingest("a test", [Message("2", json.dumps(topped_up))]).booked == 1
    approved = approve(checker, proposed(redrive))
    assert (approved.status, redrive().entry_id) == ("approved", approved.entry_id)


def test_a_rejection_is_final(staff, books, wallet):
    pay = partial(staff.maker.pay, wallet, books.bank, 5, idempotency_key=unique())
    id = proposed(pay)
    rejected = staff.checker.reject(id, "no ticket")
    assert (rejected.status, rejected.decided_by) == ("rejected", "checker")

    for again in (pay, lambda: approve(staff.second_admin, id)):
        with pytest.raises(Rejected, match="no ticket"):
            again()
    assert books.posted(wallet) == 1000


def test_of_an_approval_and_a_rejection_at_once_only_one_happens(staff, books, wallet):
    payee, statuses = books.wallet(), []
    for _ in range(10):
        id = proposed(lambda: staff.maker.pay(wallet, payee, 1))
        race = [
            partial(staff.checker.approve, id, books.proposal(id).hash),
            partial(staff.second_admin.reject, id, "no"),
        ]
        assert codes(at_once(race)) in (["ok", "already_decided"], ["rejected", "ok"])
        statuses.append(books.proposal(id).status)
    assert books.posted(payee) == statuses.count("approved")


def test_every_way_in_which_an_operator_moves_money_waits(staff, books, wallet):
    maker, bank, refused = staff.maker, books.bank, unique()
    paid, hold = staff.service.pay(wallet, bank, 100), staff.service.reserve(wallet, bank, 100)
    with pytest.raises(InsufficientFunds):
        staff.service.pay(wallet, bank, 5000, idempotency_key=refused)

    attempts = [
        lambda: maker.pay(wallet, bank, 5000, force=True),
        lambda: maker.pay(wallet, bank, 1, corrects=paid.id, reason="short"),
        lambda: maker.reserve(wallet, bank, 1),
        lambda: maker.capture(hold.id),
        lambda: maker.void(hold.id),
        lambda: maker.refund(paid.id),
        lambda: maker.reverse(paid.id, "a mistake"),
        lambda: maker.redrive(refused, "it was paid", force=True),
        lambda: maker.post_batch([{"postings": transfer(wallet, bank, 1)}])[0],
        lambda: maker.book_event("payment.captured", order("a")),
    ]
    assert codes(at_once(attempts)) == ["awaiting_approval"] * 10
    books.owner = unique("owner")
    with pytest.raises(Forbidden, match="cannot be in an atomic batch"):
        maker.post_batch([{"postings": transfer(books.open("a"), books.open("b"), 1)}], atomic=True)
    assert (books.posted(wallet), books.available(wallet)) == (900, 800)


def test_a_batch_sent_again_gives_the_outcome_of_each_of_its_proposals(staff, books, wallet):
    items = [
        {"postings": transfer(wallet, books.bank, amount), "idempotency_key": unique()}
        for amount in (1, 20, 300)
    ]
    first, second, third = (result.proposal_id for result in staff.maker.post_batch(items))
    entry_id = approve(staff.checker, first).entry_id
    staff.checker.reject(third, "no")

    posted, waiting, rejected = staff.maker.post_batch(items)
    assert (posted.id, waiting.proposal_id, rejected.code) == (entry_id, second, "rejected")
    assert books.posted(wallet) == 999
    missing = books.missing_events([item["idempotency_key"] for item in items])
    assert [event.code for event in missing] == ["awaiting_approval", "rejected"]


def test_a_batch_that_has_posted_is_not_told_that_nothing_happened(monkeypatch):
    request = make_request(Post(()), Caller("maker", "operator"), "key")
    waiting = four_eyes.AwaitingApproval(
        Proposal("pr_1", request.caller, "{}", request.fingerprint)
    )
    answers = [[Verdict("an entry"), Verdict(waiting, replayed=True)], Fault(Code.UNAVAILABLE, "")]
    monkeypatch.setattr(submissions, "_hand_over", AsyncMock(side_effect=answers))

    async def told():
        written = effects.track()
        with pytest.raises(Fault) as fault:
            await submissions.submit(SimpleNamespace(chart=Chart()), Submission((request,) * 2))
        return written.account_for(fault.value)

    assert asyncio.run(told()).code == "outcome_unknown"


def test_an_atomic_batch_does_not_say_that_an_approved_item_still_waits(staff, books, one_owner):
    payer, payee = books.open("a"), books.open("b")
    items = [{"postings": transfer(payer, payee, 5), "idempotency_key": unique()}]
    [waiting] = staff.maker.post_batch(items)
    approve(staff.checker, waiting.proposal_id)
    with pytest.raises(IdempotencyConflict, match=waiting.proposal_id):
        staff.maker.post_batch(items, atomic=True)
    assert books.posted(payee) == 5


def test_a_narrow_key_does_not_see_what_its_principal_proposed_with_a_wide_one(
    staff, books, wallet
):
    narrow = staff.makers_narrow_key
    wide = proposed(lambda: staff.maker.pay(wallet, books.bank, 5))
    with pytest.raises(NotFound):
        narrow.proposal(wide)

    name = books.open_account(f"elsewhere:{unique()}", "liability", "INR").name
    own = proposed(lambda: narrow.change_account(name, ceiling=5))
    assert [proposal.id for proposal in narrow.proposals("pending")] == [narrow.proposal(own).id]


def test_an_operator_cannot_open_an_account_on_other_rules_than_the_charts(new_books):
    new_books.apply_chart(example_chart("wallet"))
    service = Bookkeeper(new_books.url, new_books.issue_key("app", "service").secret)
    new_books.issue_key("ravi", "admin")
    new_books.set_policy(["limits"])

    for rules in ({"overdraft_limit": 500}, {"no_overdraft": False}, {"ceiling": 10**9}):
        with pytest.raises(Forbidden, match="other rules than the chart's"):
            new_books.open_account("wallet:7", **rules)
    assert new_books.open_account("wallet:7", no_overdraft=True).overdraft_limit == 0
    assert service.open_account("wallet:8", overdraft_limit=500).overdraft_limit == 500


def test_a_policy_that_comes_on_during_an_import_leaves_its_keys_free():
    now, operator = datetime.now(UTC), Caller("maker", "operator")
    draft = Draft(0, 0, now, ZoneInfo("UTC"), policy=("entries",))
    draft.currencies["INR"] = Currency("INR", 2)
    opening = Opening("bank", 500, "INR", now)
    accounts = [OpenAccount("bank", "asset", "INR"), equity_account("INR")]
    decide(draft, Submission(tuple(make_request(account, operator, None) for account in accounts)))
    window = Submission((make_request(opening.post, operator, opening.key),))

    assert decide(draft, window)[0].result.code == "forbidden"
    draft.policy = ()
    assert [posting.amount for posting in decide(draft, window)[0].result.postings] == [500, -500]


def test_what_could_never_pass_is_refused_and_not_proposed(staff, books, wallet):
    with pytest.raises(Unbalanced):
        staff.maker.post(legs({wallet: 5, books.bank: -4}))
    paid = staff.service.pay(wallet, books.bank, 100)
    approve(staff.checker, proposed(lambda: staff.maker.reverse(paid.id, "a mistake")))
    with pytest.raises(AlreadyReversed):
        staff.maker.reverse(paid.id, "a mistake")


def test_a_limit_waits_but_a_freeze_does_not(staff, books, wallet):
    assert staff.maker.change_account(wallet, status="frozen").status == "frozen"
    id = proposed(lambda: staff.maker.change_account(wallet, overdraft_limit=500))
    assert books.proposal(id).effect.account.overdraft_limit == 500
    assert books.available(wallet) == 1000

    approve(staff.checker, id)
    assert books.available(wallet) == 1500
    with pytest.raises(AlreadyDecided):
        staff.second_admin.reject(id, "too late")


def test_the_approver_of_a_limit_sees_what_would_be_available(staff, books, wallet):
    staff.service.reserve(wallet, books.bank, 300)
    id = proposed(lambda: staff.maker.change_account(wallet, overdraft_limit=500))
    [change] = books.proposal(id).effect.balances
    assert (change.before.available, change.after.available) == (700, 1200)

    approve(staff.checker, id)
    assert books.balance(wallet) == change.after


def test_a_template_its_corrections_and_a_reopening_wait(staff, books):
    seller = unique()
    staff.service.book_event("payment.captured", order(seller), effective_at="2026-03-02T10:00:00Z")
    mended = with_commission(example_chart("marketplace"), "6%", 2)
    id = proposed(lambda: staff.maker.apply_chart(mended))
    assert [difference.name for difference in books.proposal(id).effect.differences] == [
        "payment.captured"
    ]
    approve(staff.checker, id)

    def replay():
        march = {"start": "2026-03-01", "end": "2026-03-31"}
        return next(staff.maker.replay("payment.captured", **march, post={"reason": "6%"}))

    [waiting] = replay().proposals
    approve(staff.checker, waiting)
    assert (replay().proposals, books.posted(f"seller_payable:{seller}")) == ([], 117_453)

    staff.maker.begin_closing("2026-03-31")
    id = proposed(lambda: staff.maker.reopen_period("2026-03-01", "a late file"))
    assert books.periods().closing_through.month == 3
    approve(staff.checker, id)
    assert books.periods().closing_through.month == 2


def test_a_new_key_works_only_once_another_admin_has_approved_it(staff, books):
    with pytest.raises(AwaitingApproval) as waiting:
        books.issue_key("newcomer", "operator")
    id, newcomer = waiting.value.proposal_id, Bookkeeper(books.url, waiting.value.secret)
    with pytest.raises(Unauthenticated):
        newcomer.ledger()
    with pytest.raises(Forbidden):
        approve(staff.checker, id)

    assert waiting.value.secret not in repr(approve(staff.second_admin, id))
    assert newcomer.ledger().principal == "newcomer"


def test_narrowing_the_policy_needs_four_eyes_and_widening_it_does_not(staff, books, wallet):
    approve(staff.second_admin, proposed(lambda: books.set_policy(["forced"])))
    staff.maker.pay(wallet, books.bank, 5)
    proposed(lambda: staff.maker.pay(wallet, books.bank, 5, force=True))

    books.set_policy(EVERYTHING)
    proposed(lambda: staff.maker.pay(wallet, books.bank, 5))


def test_the_log_has_what_operators_did_and_nothing_that_services_did(staff, books, wallet):
    ticket = unique("TICKET")
    paid = staff.service.pay(wallet, books.bank, 100, reference=ticket)
    id = proposed(lambda: staff.maker.reverse(paid.id, f"see {ticket}", reason_code="duplicate"))
    reversal = books.entry(approve(staff.checker, id).entry_id)
    monitor = staff.checker.add_monitor(wallet, "below", 10)

    found = [
        (action.action, action.principal, action.approver, action.subject)
        for action in books.actions(ticket.lower())
    ]
    assert found == [
        ("reversal", "maker", "checker", reversal.id),
        ("proposal.made", "maker", None, id),
    ]
    assert reversal.reason_code == "duplicate"
    latest = list(books.actions(principal="checker", start=paid.created_at))
    assert [proposal.subject for proposal in latest] == [monitor.id, reversal.id]
    assert "for checker as operator" in " ".join(
        action.subject for action in books.actions(action="key")
    )
    with pytest.raises(Forbidden):
        list(staff.narrow.actions())


def test_at_the_command_line_the_approver_sees_the_effect_first(staff, books, wallet):
    def bahi(person, *arguments):
        return run_bahi(*arguments, BAHI_URL=books.url, BAHI_API_KEY=person.api_key)

    posting = bahi(staff.maker, "post", f"{wallet}=2.50", f"{books.bank}=-2.50")
    assert posting.returncode == 4
    id = posting.stderr.split()[1]
    assert "10.00 -> 7.50" in bahi(staff.checker, "proposals", "show", id).stdout

    approval = ["proposals", "approve", id, "--hash", books.proposal(id).hash, "--json"]
    assert json.loads(bahi(staff.checker, *approval).stdout)[0]["status"] == "approved"
    assert books.posted(wallet) == 750


def test_an_approval_is_shown_even_if_the_next_one_fails(staff, books, wallet):
    ids = [
        proposed(partial(operator.deposit, wallet, 1)) for operator in (staff.maker, staff.checker)
    ]
    done = subprocess.run(
        [*BAHI, "proposals", "approve", *ids],
        input="y",
        capture_output=True,
        text=True,
        env=environment(BAHI_URL=books.url, BAHI_API_KEY=staff.checker.api_key),
    )
    assert "another must approve" in done.stderr
    assert books.proposal(ids[0]).entry_id in done.stdout


def test_an_admin_who_is_left_alone_gets_a_second_from_the_server(new_books, new_database, serve):
    leaver = new_books.issue_key("leaver", "admin")
    new_books.set_policy(EVERYTHING)
    new_books.revoke_key(leaver.id)
    with pytest.raises(AwaitingApproval) as waiting:
        new_books.set_policy([])
    proposal = new_books.proposal(waiting.value.proposal_id)

    for secret in (leaver.secret, "a-second-key", "a-second-key"):
        serve(*new_database.flags, "--role", "api", admin_key=secret)
    with pytest.raises(Unauthenticated):
        Bookkeeper(new_books.url, leaver.secret).policy()
    Bookkeeper(new_books.url, "a-second-key").approve(proposal.id, proposal.hash)
    assert new_books.policy().covers == []
    [admitted] = new_books.actions(action="key.admitted")
    assert admitted.principal.startswith("admin-")


def test_lifting_a_freeze_waits_but_tightening_one_does_not(staff, books):
    account = books.wallet()
    change = partial(staff.maker.change_account, account)
    change(status="debits_frozen")
    proposed(lambda: change(status="credits_frozen"))
    change(status="frozen")
    assert change(status="closed").status == "closed"

    approve(staff.checker, proposed(lambda: change(status="open")))
    assert books.account(account).status == "open"


def test_making_an_account_shared_waits(staff, books):
    account = books.open("fees")
    id = proposed(lambda: staff.maker.change_account(account, shared=True))
    assert (books.proposal(id).effect.account.shared, books.account(account).shared) == (
        True,
        False,
    )
    approve(staff.checker, id)
    assert books.account(account).shared


def test_a_proposal_is_approved_only_while_its_maker_could_still_ask_for_it(new_books):
    books = new_books
    checker, wallet, bank = books.acting_as("admin"), books.wallet(), books.bank
    stolen = books.issue_key("asha", "operator", may_force=True)
    lesser = books.issue_key("asha", "operator")
    books.issue_key("asha", "service")
    books.set_policy(EVERYTHING)
    thief = Bookkeeper(books.url, stolen.secret)
    forced = proposed(lambda: thief.pay(wallet, bank, 900, force=True))
    first, second = (proposed(partial(thief.pay, bank, wallet, amount)) for amount in (1, 20))

    books.revoke_key(stolen.id)
    assert books.proposal(forced).effect.refusal["code"] == "forbidden"
    with pytest.raises(Forbidden, match="asha no longer has a key"):
        approve(checker, forced)
    approved = approve(checker, first)

    books.revoke_key(lesser.id)
    approve(checker, proposed(lambda: books.issue_key("asha", "operator")))
    with pytest.raises(Forbidden, match="asha no longer has a key"):
        approve(checker, second)
    assert approve(checker, first) == approved
    assert checker.reject(second, "her key was stolen").status == "rejected"
    assert books.posted(wallet) == 1
