"""An operator who sends a file, or rules on a case, cannot book money alone or be misled."""

import json
from functools import partial

import pytest

from bahi.client.errors import AwaitingApproval, Forbidden, Rejected
from tests.features.reconciliation.desk import BATCH, STRIPE, Desk, balances, booking, charge
from tests.support.bookkeeper import Bookkeeper, at_once
from tests.support.parties.visitors import Visitor
from tests.support.servers import run_bahi

pytestmark = [pytest.mark.long, pytest.mark.one_shard]

REPORT = "\n".join([STRIPE, *BATCH])
ARRIVAL = "Date,Amount,Narration\n2026-03-04,14.70,STRIPE PO_1"
UNBOOKED, BOOKED = [1500, 0, 0], [0, 1470, 30]


class Office(Desk):
    """Its admin sets things up. Then two operators and a program work under four eyes."""

    def __init__(self, books, folder, people):
        super().__init__(books, folder)
        self.ravi, self.meera, self.program, self.checker = people
        self.with_bank(schedule="irregular")
        self.capture("pay_1", 1000)
        self.capture("pay_2", 500)

    def cover(self, *matters):
        try:
            self.books.set_policy(matters)
        except AwaitingApproval as narrowing:
            self.approve(narrowing.proposal_id)

    def approve(self, proposal_id, by=None):
        return (by or self.checker).approve(proposal_id, self.books.proposal(proposal_id).hash)

    def sent_by(self, sender, text, source="psp"):
        file = sender.wait_for_file(sender.add_file(self.write(text), source).id)
        assert file.status == "done", file.error
        return file

    def pending(self):
        self.books.reconcile()
        return list(self.books.proposals("pending"))


@pytest.fixture(scope="module")
def people(server):
    admin = Bookkeeper(server.url)
    roles = {"ravi": "operator", "meera": "operator", "sftp": "service", "checker": "admin"}
    return [Bookkeeper(server.url, admin.issue_key(*who).secret) for who in roles.items()]


@pytest.fixture
def office(books, tmp_path, people):
    office = Office(books, tmp_path, people)
    yield office
    office.cover()
    for source in sorted(books.sources(), key=lambda source: source.kind == "bank"):
        books.remove_source(source.name)


def proposed(call, *arguments, **options):
    with pytest.raises(AwaitingApproval) as waiting:
        call(*arguments, **options)
    return waiting.value.proposal_id


@pytest.mark.parametrize(("named_by", "entries"), [("payout", 1), ("payment", 2)])
def test_an_operators_report_is_booked_once_another_has_seen_its_postings(
    office, books, named_by, entries
):
    booking(office, named_by, bank=None)
    office.cover("entries")
    file = office.sent_by(office.ravi, REPORT)
    [id] = file.proposals
    assert balances(office) == UNBOOKED
    assert [id in case.detail for case in office.cases(kind="not_booked")] == [True]

    seen = office.meera.proposal(id)
    after = {change.after.account: change.after.posted for change in seen.effect.balances}
    assert after == {office.receivable: 0, office.cash: 1470, office.fees: 30}
    asked = json.loads(json.loads(seen.request)["instruction"]["data"])
    assert (seen.principal, asked["files"], asked["entries"]) == ("ravi", [file.id], entries)
    with pytest.raises(Forbidden):
        office.approve(id, by=office.ravi)

    assert office.approve(id, by=office.meera).status == "approved"
    assert balances(office) == BOOKED
    assert (office.cases(kind="not_booked"), books.file(file.id).proposals) == ([], [])


def test_a_services_files_are_booked_at_once(office):
    booking(office)
    office.cover("entries")
    office.sent_by(office.program, REPORT)
    assert office.sent_by(office.program, ARRIVAL, "hdfc").proposals == []
    assert balances(office) == BOOKED


def test_a_file_from_before_the_policy_and_the_template_waits_too(office):
    office.with_provider(schedule="irregular")
    assert office.sent_by(office.ravi, REPORT).proposals == []
    office.cover("entries", "settings")
    office.approve(proposed(booking, office, bank=None))

    [waiting] = office.pending()
    assert (waiting.principal, balances(office)) == ("ravi", UNBOOKED)
    office.approve(waiting.id)
    assert balances(office) == BOOKED


def test_each_operator_whose_file_a_payout_rests_on_needs_another(office):
    booking(office)
    office.cover("entries")
    assert office.sent_by(office.meera, REPORT).proposals == []  # The bank has not shown it yet.
    [ravis] = office.sent_by(office.ravi, ARRIVAL, "hdfc").proposals
    [meeras] = [proposal.id for proposal in office.pending() if proposal.id != ravis]

    office.approve(meeras, by=office.ravi)
    assert balances(office) == UNBOOKED
    office.approve(ravis, by=office.meera)
    assert balances(office) == BOOKED


def test_an_operator_cannot_move_the_day_of_a_services_payout_alone(office):
    booking(office)
    office.cover("entries")
    office.sent_by(office.program, REPORT)
    later = office.sent_by(office.ravi, REPORT.replace("2026-03-04", "2026-03-05"))
    assert later.statements[0].new_lines == 0

    office.sent_by(office.program, ARRIVAL, "hdfc")
    assert [proposal.principal for proposal in office.pending()] == ["ravi"]
    assert balances(office) == UNBOOKED


def test_an_approval_is_of_the_figures_that_were_shown_and_a_rejection_stands(office, books):
    booking(office, bank=None)
    office.cover("entries")
    [first] = office.sent_by(office.ravi, REPORT).proposals
    more = "\n".join([STRIPE, charge("pay_9", 899_900_000, payout="po_1")])
    [second] = office.sent_by(office.ravi, more).proposals
    with pytest.raises(Rejected, match="has changed"):
        office.approve(first)

    office.meera.reject(second, "Stripe has no such payment")
    office.sent_by(office.program, ARRIVAL, "hdfc")  # News, at which payouts are tried again.
    assert (office.pending(), balances(office)) == ([], UNBOOKED)


def test_the_payout_of_an_operator_who_has_left_is_booked_from_a_new_copy(office, books):
    booking(office, bank=None)
    key = books.issue_key("leaver", "operator")
    office.cover("entries", "rulings")
    file = office.sent_by(Bookkeeper(books.url, key.secret), REPORT)
    books.revoke_key(key.id)
    with pytest.raises(Forbidden, match="withdraw the file, and have it sent again"):
        office.approve(*file.proposals)

    office.approve(proposed(office.meera.withdraw_file, file.id, "its sender has left"))
    office.sent_by(office.program, REPORT)
    assert (office.pending(), balances(office)) == ([], BOOKED)


def test_a_variance_from_an_operators_file_is_proposed(office, books):
    office.with_provider(variance={"account": office.fees, "up_to": 50})
    office.cover("entries")
    office.sent_by(office.program, "\n".join([STRIPE, charge("pay_1", 990)]))
    [id] = office.sent_by(office.ravi, "\n".join([STRIPE, charge("pay_2", 460)])).proposals
    assert books.posted(office.fees) == 10

    entry = books.entry(office.approve(id).entry_id)
    assert (entry.principal, entry.approver, books.posted(office.fees)) == ("ravi", "checker", 50)
    assert office.cases() == []


def test_what_steers_the_bookings_is_not_left_to_one_operator_by_a_narrow_policy(office, books):
    booking(office)
    file = office.sent_by(office.program, REPORT)
    office.sent_by(office.program, "Date,Amount,Narration\n2026-03-04,99.00,RENT", "hdfc")
    office.cover("entries")

    with pytest.raises(Forbidden, match="cover settings too"):
        office.with_bank(variance={"account": office.seller, "up_to": 10**9})
    items = [*books.recon_items(type="payout"), *books.recon_items(source="hdfc")]
    for decide in (
        partial(books.match, [item.id for item in items]),
        partial(books.withdraw_file, file.id),
    ):
        with pytest.raises(Forbidden, match="cover rulings too"):
            decide("it must be this")


def test_a_dismissal_that_no_longer_fits_its_case_is_declined(office, books):
    office.with_provider()
    office.sent_by(office.program, "\n".join([STRIPE, *BATCH, charge("pay_3", 80)]))
    [case] = office.cases(reference="pay_3")
    office.cover("rulings")
    dismiss = partial(office.ravi.dismiss_case, case.id, "test")
    first, second = proposed(dismiss, "a test"), proposed(dismiss, "a test, surely")

    assert office.approve(first).status == "approved"
    assert books.case(case.id).outcome == "dismissed"
    assert "no longer fits" in books.proposal(second).effect.refusal["detail"]
    declined = office.approve(second)
    assert (declined.status, declined.decided_by) == ("declined", "checker")
    assert f"{case.id} has been closed" in declined.why_not


def test_a_dismissal_is_declined_if_its_counterpart_came_while_matching_rested(office, books):
    office.with_provider()
    office.sent_by(office.program, "\n".join([STRIPE, *BATCH, charge("pay_3", 80)]))
    [case] = office.cases(reference="pay_3")
    office.cover("rulings")
    id = proposed(office.ravi.dismiss_case, case.id, "test", "a test")

    office.capture("pay_3", 70)
    assert office.approve(id).status == "declined"


def test_of_two_dismissals_that_are_approved_at_once_one_is_said_to_be_done(office, books):
    office.with_provider()
    office.sent_by(office.program, "\n".join([STRIPE, *BATCH, charge("pay_3", 80)]))
    [case] = office.cases(reference="pay_3")
    office.cover("rulings")
    ids = [proposed(office.ravi.dismiss_case, case.id, "test", f"try {n}") for n in range(4)]

    decided = at_once([partial(office.approve, id) for id in ids])
    assert sorted(proposal.status for proposal in decided) == ["approved", *["declined"] * 3]


def test_a_source_that_clashes_by_the_time_of_its_approval_is_declined(office, books):
    office.cover("settings")
    first, second = (
        proposed(books.set_source, name, "provider", office.receivable) for name in ("a", "b")
    )
    office.approve(first)
    assert "already reconciled" in office.approve(second).why_not


def test_at_the_command_line_the_sender_is_told_and_the_approver_is_shown(office, books):
    def bahi(person, *arguments):
        return run_bahi(*arguments, BAHI_URL=books.url, BAHI_API_KEY=person.api_key)

    booking(office, bank=None)
    office.cover("entries")
    sending = bahi(office.ravi, "recon", "add", office.write(REPORT))
    [waiting] = office.pending()
    assert (sending.returncode, waiting.id in sending.stdout) == (4, True)
    assert "0.00 -> 14.70" in bahi(office.meera, "proposals", "show", waiting.id).stdout


def test_in_the_console_the_approver_sees_the_file_and_the_postings(office, books):
    booking(office, bank=None)
    office.cover("entries")
    file = office.sent_by(office.ravi, REPORT)
    with Visitor(books.url) as meera:
        meera.sign_in(office.meera.api_key)
        page = meera.open("/console/approvals").follow("Booking a payout from a file")
        for fact in (f"ravi sent {file.id}", "4 Mar 2026", office.cash, "14.70"):
            assert fact in page.text
        page.submit("approve")
    assert balances(office) == BOOKED
