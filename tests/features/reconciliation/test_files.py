"""Files as they come: twice, overlapping, out of order, incomplete, or during a crash."""

import signal

import pytest

from bahi.client import errors
from tests.features.reconciliation.desk import STRIPE, Desk, charge, march, mt940
from tests.support.bookkeeper import Bookkeeper, at_once
from tests.support.servers import eventually

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


def flaws(desk):
    return [
        (case.kind, case.day, case.amount) for case in desk.cases() if case.scope == "statements"
    ]


def test_overlapping_files_count_each_line_once(desk):
    desk.with_bank()
    lines = [(2, 100, "A"), (3, 25, "FEE"), (3, 25, "FEE"), (4, 300, "C")]
    first, second = desk.statement(*lines[:2]), desk.statement(*lines[1:])
    whole = desk.statement(*reversed(lines))

    assert [file.statements[0].new_lines for file in (first, second, whole)] == [2, 2, 0]
    assert sum(item.amount for item in desk.books.recon_items()) == 450


def test_the_same_file_sent_at_once_is_one_file(desk):
    path = desk.with_bank().write(mt940(2, 0, [(100, "A")]))
    sent = at_once([lambda: desk.books.add_file(path)] * 5)
    assert len({file.id for file in sent}) == [file.is_repeat for file in sent].count(False) == 1


def test_the_same_statement_in_another_format_adds_nothing(desk):
    desk.with_bank().send(mt940(2, 1000, [(100, "NEFT ACME")]))
    file = desk.send("Date,Particulars,Amount,Balance\n2026-03-02,Acme Ltd,1.00,11.00", "hdfc")
    assert (file.statements[0].lines, file.statements[0].new_lines) == (1, 0)


def test_a_missing_day_is_a_case_until_it_comes_and_a_weekend_is_none(desk):
    desk.with_bank().receive("thursday", 50, day=5)
    for day, opening in ((4, 0), (6, 50), (9, 50)):
        desk.send(mt940(day, opening))
    assert [(case.kind, case.day, case.amount) for case in desk.cases()] == [
        ("missing_day", march(5), 50)
    ]

    desk.send(mt940(5, 0, [(50, "A")]))
    assert desk.cases() == []
    desk.with_bank(schedule="every_day")
    [weekend] = desk.cases()
    assert weekend.detail == "no statement covers 2026-03-07 to 2026-03-08"
    desk.books.dismiss_case(weekend.id, "holiday", "the bank was closed")
    desk.send(mt940(10, 50))
    assert desk.cases() == []


def test_balances_that_do_not_add_up_or_follow_on_are_cases(desk):
    desk.with_bank().send(mt940(2, 0, [(100, "A")], closing=101))
    desk.send(mt940(3, 90))
    assert flaws(desk) == [("totals_differ", march(2), 1), ("balance_gap", march(3), -11)]


def test_a_dismissed_day_does_not_hide_a_gap_that_comes_to_light_later(desk):
    desk.with_bank().send(mt940(2, 0))
    wrong = desk.send(mt940(4, 0))
    [holiday] = desk.cases()
    desk.books.dismiss_case(holiday.id, "holiday", "the bank was closed")

    desk.books.withdraw_file(wrong.id, "the bank has corrected it")
    corrected = desk.send(mt940(4, 70))
    assert flaws(desk) == [("missing_day", march(3), 70)]
    desk.books.withdraw_file(corrected.id, "it is wrong too")
    desk.send(mt940(6, 0))
    assert [case.detail for case in desk.cases()] == [
        "no statement covers 2026-03-03 to 2026-03-05"
    ]


def test_balances_must_follow_on_across_a_table_that_has_none(desk):
    desk.with_bank().send(mt940(2, 100))
    desk.send(mt940(4, 150))
    desk.statement((3, 30, "A"))
    assert flaws(desk) == [("balance_gap", march(4), 20)]

    desk.statement((3, 30, "A"), (3, 20, "B"))
    assert flaws(desk) == []


def test_a_longer_table_that_tells_a_line_differently_is_a_case(desk):
    desk.with_bank().send(mt940(3, 0, [(100, "NEFT ACME")]))
    desk.statement((2, 5, "A"), (3, 100, "Acme Ltd"), (4, 7, "B"))
    assert flaws(desk) == [("balance_gap", march(3), -100)]


def test_the_pages_of_a_day_keep_their_equal_lines_and_a_lost_page_shows(desk):
    pages = [mt940(2, opening, [(100, "SAME")]) for opening in (0, 100, 200)]
    desk.with_bank().send(pages[0] + pages[1])
    assert (len(desk.states("line")), flaws(desk)) == (2, [])

    desk.send(mt940(2, 300, [(7, "LAST")]))
    assert flaws(desk) == [("balance_gap", march(2), 100)]
    desk.send(pages[2])
    assert (len(desk.states("line")), flaws(desk)) == (4, [])


def test_a_file_that_cannot_be_read_changes_nothing_and_names_its_line(desk):
    desk.with_provider()
    rows = [charge(f"pay_{n}", 100) for n in range(6000)]
    file = desk.send("\n".join([STRIPE, *rows, charge("bad", 100).replace("1.00", "1.0O", 1)]))

    assert (file.status, file.error) == ("failed", "row 6002: gross '1.0O' is not an amount")
    assert (desk.states("line"), desk.cases()) == ([], [])


def test_a_doubtful_date_is_asked_about_and_a_source_remembers_the_answer(desk):
    table = "Booked;Sum\n02/03/2026;1,50"
    reading = {"column": ["date=Booked", "amount=Sum"]}
    assert (
        "--dates day-first for 2026-03-02" in desk.with_bank().send(table, "hdfc", **reading).error
    )

    [statement] = (
        desk.with_bank(reading={"dates": "day-first"}).send(table, "hdfc", **reading).statements
    )
    assert (statement.first_day, statement.net) == (march(2), 150)


def test_a_statement_finds_its_source_by_its_account_and_is_never_guessed(desk):
    other = desk.books.open("cash", "asset")
    both = mt940(2, 0, [(1, "A")], "111") + mt940(2, 0, [(2, "B")], "222")
    assert "give the source hdfc its outside account" in desk.with_bank().send(both).error
    desk.books.set_source("axis", "bank", other)
    assert "could be of hdfc or axis" in desk.send(both).error

    desk.with_bank(outside_account="111")
    desk.books.set_source("axis", "bank", other, outside_account="222")
    file = desk.send(both + mt940(2, 0, [(3, "C")], "333"))
    assert [(statement.source, statement.net) for statement in file.statements] == [
        ("hdfc", 1),
        ("axis", 2),
    ]
    assert file.skipped == 1
    assert "'444' in INR fits no bank" in desk.send(mt940(2, 0, account="444"), "hdfc").error


def test_a_wrong_file_is_withdrawn_with_all_that_came_of_it(desk):
    desk.with_provider().capture("pay_1", 100)
    wrong = desk.report(charge("pay_1", 100, payout="po_1"), charge("pay_2", 5, payout="po_1"))
    later = desk.report(charge("pay_2", 5, payout="po_1"), charge("pay_3", 9, payout="po_1"))
    with pytest.raises(errors.InvalidRequest, match=f"{later.id} came later"):
        desk.books.withdraw_file(wrong.id, "another merchant's")

    desk.books.withdraw_file(later.id, "another merchant's")
    assert [item.amount for item in desk.books.recon_items(type="payout")] == [105]
    assert desk.books.withdraw_file(wrong.id, "another merchant's").status == "withdrawn"
    assert [(item.type, item.state) for item in desk.books.recon_items()] == [
        ("posting", "not_yet_due")
    ]
    assert desk.cases() == []


def test_a_withdrawn_report_takes_its_payout_from_the_lines_that_came_before_it(desk):
    def payouts():
        return [(item.batch, item.amount) for item in desk.books.recon_items(type="payout")]

    desk.with_provider().report(charge("pay_1", 100), charge("pay_2", 5))
    wrong = desk.report(charge("pay_1", 100, payout="po_1"))
    again = desk.report(charge("pay_1", 100, payout="po_1"), charge("pay_2", 5))
    with pytest.raises(errors.InvalidRequest, match=f"{again.id} came later"):
        desk.books.withdraw_file(wrong.id, "a wrong export")
    for file in (again, wrong):
        desk.books.withdraw_file(file.id, "a wrong export")
    assert payouts() == []

    desk.report(charge("pay_1", 100, payout="po_2"), charge("pay_2", 5, payout="po_2"))
    assert payouts() == [("po_2", 105)]


def test_a_quiet_day_is_still_covered_when_the_first_file_that_had_it_is_withdrawn(desk):
    first = desk.with_bank().send(mt940(3, 0))
    desk.send(mt940(2, 0) + mt940(3, 0) + mt940(4, 0))
    desk.books.withdraw_file(first.id, "sent by mistake")
    assert desk.cases() == []


def test_a_source_s_settings_are_checked(desk):
    books = desk.with_bank().books
    refused = {
        "already reconciled, as hdfc": ("other", "bank", desk.cash, {}),
        "account of hdfc cannot change": ("hdfc", "bank", desk.fees, {}),
        "'axis' is not a bank source": ("psp", "provider", desk.receivable, {"bank": "axis"}),
        "are for a provider": ("hdfc", "bank", desk.cash, {"settlement_kinds": ["x"]}),
        "no account nowhere": ("other", "bank", "nowhere", {}),
        "no template 'x'": ("psp", "provider", desk.receivable, {"template": "x"}),
        "a source's name": ("../up", "bank", desk.fees, {}),
    }
    for cause, (*source, settings) in refused.items():
        with pytest.raises(errors.Refused, match=cause):
            books.set_source(*source, **settings)


def test_a_worker_that_is_killed_in_a_file_is_followed_by_one_that_takes_it_once(
    serve, new_database, tmp_path
):
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    desk = Desk(books, tmp_path).with_provider()
    desk.capture("pay_7", 100)
    rows = [charge(f"pay_{n}", 0 if n != 7 else 100) for n in range(40_000)]
    file = books.add_file(desk.write("\n".join([STRIPE, *rows])))

    worker = serve(*new_database.flags, "--role", "worker")
    copying = "SELECT FROM pg_stat_progress_copy WHERE datname = $1 AND tuples_processed > 0"
    eventually(lambda: new_database.query(copying, new_database.name))
    worker.stop(signal.SIGKILL)
    assert (books.file(file.id).status, list(books.recon_items(type="line"))) == ("reading", [])

    worker.start()
    assert books.wait_for_file(file.id).states == {"matched": 1, "settlement": 39_999}
    assert new_database.query("SELECT FROM recon_chunks") == []
