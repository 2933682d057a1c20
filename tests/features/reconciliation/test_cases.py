"""What an operator does with a case."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from bahi.client import errors
from tests.features.reconciliation.desk import Desk, charge
from tests.support.bookkeeper import Bookkeeper, at_once, codes, legs
from tests.support.servers import eventually

pytestmark = pytest.mark.long


@pytest.fixture
def case(desk):
    """The provider took 500 that the ledger has not heard of."""
    desk.with_provider(owner="finance").report(charge("pay_1", 500))
    [found] = desk.cases()
    return found


def actions(books, case):
    return [step.action for step in books.case(case.id).history]


def test_a_case_has_an_owner_a_due_time_notes_and_a_history(books, case):
    assert (case.owner, case.due_at - case.opened_at) == ("finance", timedelta(hours=48))
    books.assign_case(case.id, "treasury")
    for _ in range(2):
        books.send(f"/v1/cases/{case.id}/notes", {"text": "asked the provider"}, key="once")
    other = books.send(f"/v1/cases/{case.id}/notes", {"text": "something else"}, key="once")

    history = [(step.principal, step.action, step.text) for step in books.case(case.id).history]
    assert history == [
        ("bahi", "opened", None),
        ("admin", "assigned", "treasury"),
        ("admin", "noted", "asked the provider"),
    ]
    assert other.json()["code"] == "idempotency_conflict"
    assert [case.id for case in books.cases(owner="treasury")] == [case.id]
    assert list(books.cases(owner="finance")) == list(books.cases("overdue")) == []


def test_an_overdue_case_raises_a_metric_and_one_event_and_shows_at_the_close(books, case):
    books.assign_case(case.id, due_at=datetime.now(UTC) - timedelta(hours=1))

    def events():
        return [
            event.data
            for event in books.events(types=["case.overdue"])
            if event.data["id"] == case.id
        ]

    [event] = eventually(events)
    assert (event["class"], event["amount"], event["owner"]) == (
        "missing_in_ledger",
        500,
        "finance",
    )
    assert books.metric("bahi_overdue_cases", source="psp") == 1
    assert [case.id for case in books.cases("overdue")] == [case.id]
    warnings = [
        finding.detail
        for finding in books.checklist("2026-03-31").findings
        if finding.level == "warning"
    ]
    assert warnings == [
        "psp has open cases up to 2026-03-31: 1",
        "no statement of psp reaches 2026-03-31",
    ]


def test_a_case_is_resolved_by_one_entry_however_many_try(desk, books, case):
    resolve = partial(books.resolve_case, case.id, desk.seller, "lost_event", "never arrived")
    outcomes = at_once([partial(resolve, idempotency_key=f"{case.id}-{n}") for n in range(6)])
    assert sorted(codes(outcomes)) == ["already_decided"] * 5 + ["ok"]

    closed = resolve(idempotency_key=f"{case.id}-{codes(outcomes).index('ok')}")
    entry = books.entry(closed.entry_id)
    assert (closed.outcome, closed.reason_code) == ("resolved", "lost_event")
    assert (entry.reference, entry.metadata) == ("pay_1", {"case": case.id})
    assert actions(books, case) == ["opened", "adjusted", "resolved"]
    assert desk.uncleared() == [("pay_1", 500, "at_provider")]


def test_an_adjustment_is_linked_to_the_entry_that_it_mends(desk, books):
    wrong = desk.with_provider().capture("pay_1", 500)
    lost = desk.capture("pay_2", 70)
    desk.report(charge("pay_1", 400))
    differs, missing = desk.cases()

    shared = legs({desk.seller: 90, desk.fees: 10})
    first = books.resolve_case(differs.id, shared, "wrong_amount", "captured less")
    second = books.resolve_case(missing.id, desk.seller, "never_captured", "it was declined")

    assert [books.entry(case.entry_id).corrects for case in (first, second)] == [wrong.id, lost.id]
    assert (desk.cases(), desk.uncleared()) == ([], [("pay_1", 400, "at_provider")])


def test_a_refused_adjustment_moves_nothing_and_another_may_follow(desk, books, case):
    with pytest.raises(errors.UnknownAccount):
        books.resolve_case(case.id, "nobody", "lost_event", "a typo")
    with pytest.raises(errors.Unbalanced):
        books.resolve_case(case.id, legs({desk.seller: -499}), "lost_event", "one short")
    with pytest.raises(errors.InvalidRequest, match="name only the other side"):
        books.resolve_case(case.id, desk.receivable, "lost_event", "itself")
    assert books.posted(desk.receivable) == 0
    assert books.resolve_case(case.id, desk.seller, "lost_event", "now").status == "closed"


def test_a_dismissed_case_stays_closed_until_its_item_is_brought_back(desk, books, case):
    assert books.dismiss_case(case.id, "test_payment", "the provider's own").outcome == "dismissed"
    desk.report(charge("pay_1", 500), charge("free", 0))
    assert desk.cases() == []
    with pytest.raises(errors.AlreadyDecided):
        books.resolve_case(case.id, desk.seller, "lost_event", "too late")

    [line] = books.recon_items(state="dismissed")
    books.unmatch(line.match, "it was real")
    assert desk.breaks() == [("missing_in_ledger", "pay_1", 500)]


def test_a_match_by_hand_must_balance_and_one_that_is_undone_is_not_made_again(desk, books, case):
    desk.capture("order_9", 500)
    desk.capture("order_8", 499)
    books.reconcile()
    ids = {item.reference: item.id for item in books.recon_items()}
    with pytest.raises(errors.Unbalanced, match="1 more than the postings"):
        books.match([ids["pay_1"], ids["order_8"]], "near enough")
    body = {"items": [ids["pay_1"], ids["order_9"]], "reason": "another name"}
    answers = [books.send("/v1/matches", body, key=case.id) for _ in range(2)]
    assert [answer.json()["items"][0]["rule"] for answer in answers] == ["hand", "hand"]
    assert actions(books, case) == ["opened", "matched_by_hand", "matched"]
    with pytest.raises(errors.AlreadyDecided):
        books.match(body["items"], "twice")

    desk.capture("pay_2", 7)
    desk.report(charge("pay_2", 7))
    automatic = next(item.match for item in books.recon_items() if item.reference == "pay_2")
    assert [item.state for item in books.unmatch(automatic, "two customers")] == ["ambiguous"] * 2
    desk.report(charge("pay_3", 8))
    assert ("ambiguous", "pay_2", 0) in desk.breaks()


def test_only_an_operator_who_reaches_every_account_works_cases(desk, books, case):
    service, narrow = (
        books.acting_as("service"),
        books.acting_as("operator", prefixes=[desk.seller]),
    )
    for client in (service, narrow):
        attempts = [
            partial(client.resolve_case, case.id, desk.seller, "code", "why"),
            partial(client.dismiss_case, case.id, "code", "why"),
            partial(client.note_case, case.id, "why"),
            partial(client.assign_case, case.id, "me"),
            partial(client.match, ["item_1", "item_2"], "why"),
            partial(client.unmatch, "ledger_1", "why"),
            partial(client.withdraw_file, "file_1", "why"),
            partial(client.set_source, "other", "bank", desk.cash),
            partial(client.remove_source, "psp"),
        ]
        assert set(codes(at_once(attempts))) == {"forbidden"}
    reads = [narrow.cases, narrow.recon_items, narrow.files, narrow.sources, narrow.standings]
    reads += [partial(read, "psp") for read in (narrow.clearing, narrow.trace, narrow.source)]
    reads += [partial(narrow.case, case.id), partial(narrow.file, "file_1")]
    assert set(codes(at_once(reads))) == {"forbidden"}
    with pytest.raises(errors.Forbidden):
        books.acting_as("reader").add_file(desk.write("date,amount\n" * 100_000))


def test_under_four_eyes_an_adjustment_or_a_manual_decision_waits_for_a_second(new_books, tmp_path):
    books, desk = new_books, Desk(new_books, tmp_path).with_provider()
    checker, program = books.acting_as("admin"), books.acting_as("service")
    desk.report(*(charge(f"pay_{n}", n * 100) for n in (1, 2, 3, 4)))
    approved, rejected, overtaken, dismissed = desk.cases()
    books.set_policy(["entries", "rulings"])

    def proposal(action, *arguments):
        with pytest.raises(errors.AwaitingApproval) as waiting:
            action(*arguments, "lost_event", "it never arrived")
        return books.proposal(waiting.value.proposal_id)

    first, second, third = (
        proposal(books.resolve_case, case.id, desk.seller)
        for case in (approved, rejected, overtaken)
    )
    fourth = proposal(books.dismiss_case, dismissed.id)
    assert (len(desk.cases()), books.posted(desk.receivable)) == (4, 0)
    with pytest.raises(errors.AlreadyDecided, match="under way"):
        checker.resolve_case(approved.id, desk.seller, "lost_event", "as well")

    for proposal in (first, fourth):
        checker.approve(proposal.id, proposal.hash)
    checker.reject(second.id, "ask the provider first")
    late = legs({desk.receivable: 300, desk.seller: -300})
    program.post(late, reference="pay_3", effective_at="2026-03-02T10:00:00Z")

    assert [case.id for case in desk.cases()] == [rejected.id]
    assert books.proposal(third.id).status == "rejected"
    assert books.posted(desk.receivable) == 400
    assert actions(books, rejected) == ["opened", "proposed", "refused"]
    for case in (approved, dismissed):
        assert any(
            step.approver and step.principal == "admin" for step in books.case(case.id).history
        )


def test_items_stay_apart_after_one_of_them_is_parted_from_another(desk, books):
    desk.with_provider().capture("pay_1", 500)
    books.reconcile()
    desk.report(charge("pay_1", 500))
    [line] = books.recon_items(type="line")
    books.unmatch(line.match, "another customer")
    desk.capture("order_9", 500)
    books.reconcile()
    *_, other = books.recon_items(type="posting")
    books.unmatch(books.match([line.id, other.id], "this one")[0].match, "nor this one")
    assert desk.states("line") == ["ambiguous"]


def test_a_dismissed_difference_that_is_brought_back_can_be_resolved(desk, books, case):
    desk.capture("pay_1", 400)
    books.dismiss_case(desk.cases()[0].id, "small", "not worth it")
    for item in list(books.recon_items(state="dismissed")):
        books.unmatch(item.match, "it is worth it")
    assert books.resolve_case(desk.cases()[0].id, desk.seller, "short", "why").status == "closed"


def test_an_adjustment_cannot_be_dated_before_its_source_s_start(desk, books):
    desk.with_provider(since="2026-03-01").report(charge("pay_1", 500))
    [case] = desk.cases()
    with pytest.raises(errors.InvalidRequest, match="2026-03-01"):
        books.resolve_case(case.id, desk.seller, "lost", "why", effective_at="2026-02-27T10:00:00Z")
    assert books.posted(desk.receivable) == 0


@pytest.mark.parametrize(("late", "left"), [(500, []), (400, [("amount_differs", "pay_1", 100)])])
def test_a_case_is_not_resolved_past_a_counterpart_that_matching_has_yet_to_see(
    serve, new_database, tmp_path, late, left
):
    server = serve(*new_database.flags)
    desk = Desk(Bookkeeper(server.url), tmp_path).with_provider()
    desk.report(charge("pay_1", 500))
    [case] = desk.cases()
    desk.books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    server.stop()  # So nothing matches by itself.

    desk.capture("pay_1", late)
    with pytest.raises(errors.AlreadyDecided):
        desk.books.resolve_case(case.id, desk.seller, "lost_event", "it never arrived")
    assert (desk.books.posted(desk.receivable), desk.breaks()) == (late, left)


def test_a_case_that_is_adjusted_on_its_own_day_is_resolved_too(desk, books, case):
    at = "2026-03-02T12:00:00Z"
    closed = books.resolve_case(case.id, desk.seller, "lost_event", "why", effective_at=at)
    assert (closed.outcome, closed.reason_code) == ("resolved", "lost_event")


@pytest.mark.parametrize("written_off", [True, False])
def test_a_line_that_comes_after_its_posting_was_given_up_is_no_duplicate(desk, books, written_off):
    desk.with_provider().capture("pay_1", 500)
    desk.report(charge("free", 0))
    [case] = desk.cases()
    if written_off:
        books.resolve_case(case.id, desk.seller, "never_captured", "no sign of it")
    else:
        books.dismiss_case(case.id, "test_payment", "no sign of it")

    desk.report(charge("pay_1", 500))
    assert desk.breaks() == [("missing_in_ledger", "pay_1", 500)]
