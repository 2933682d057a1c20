"""Reconciliation from a terminal, and the examples in its pages."""

import json
import re
import subprocess

import pytest

from tests.features.reconciliation.desk import STRIPE, charge, mt940
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY, BAHI, environment, eventually, reason, run_bahi

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


def rows(table):
    """Cases are numbered as they are found, which a server does in its own time."""
    return sorted(re.sub(r"case_\d+", "", line).split() for line in table.splitlines())


def test_the_manual_s_day_leaves_three_cases_and_one_is_resolved(new_books):
    page, access = (
        "docs/guides/reconciliation.md",
        {"BAHI_URL": new_books.url, "BAHI_API_KEY": ADMIN_KEY},
    )
    day, resolving = examples(page, "sh")
    before, heading, cases = run("bash", "-ec", day, **access).rpartition("Case    Source")
    assert rows(heading + cases) == rows(examples(page, "text")[0])
    assert "It is on the bank's statement." in before
    assert re.search(r"Balance of psp_receivable:stripe +300.00", before)

    [case] = new_books.cases(source="hdfc")
    assert "resolved" in run("bash", "-ec", resolving.replace("case_4", case.id), **access)
    assert [new_books.posted(name) for name in ("bank", "provider_fees")] == [165_551, 3499 + 5900]


def test_a_file_is_inspected_with_no_server(tmp_path):
    page = "docs/reference/statement-files.md"
    assert rows(run("bash", "-ec", examples(page, "sh")[0])) == rows(examples(page, "text")[0])

    (path := tmp_path / "day").write_text(mt940(2, 100, [(-30, "rent")], closing=75))
    done = run_bahi("recon", "inspect", path, "--json")
    figures = {"opening": 100, "closing": 75, "lines": 1, "net": -30}
    assert json.loads(done.stdout) == {
        "statements": [{"account": "5020001", "currency": "INR", **figures}]
    }
    assert (done.returncode, "but the closing balance is 0.75" in done.stderr) == (0, True)
    assert "No such file" in reason("recon", "inspect", tmp_path / "lost")


def test_an_operator_works_a_doubtful_line_by_hand(desk, bahi):
    bahi("recon", "sources", "set", "hdfc", "--kind", "bank", "--account", desk.cash)
    assert "from asha" in bahi("recon", "sources", "set", "hdfc", "--owner", "asha")
    desk.receive("rent_a", 500)
    desk.receive("rent_b", 500)
    assert "1 ambiguous" in bahi("recon", "add", desk.write(mt940(2, 0, [(500, "RENT")])))

    [case] = desk.cases()
    bahi("cases", "assign", case.id, "ravi", "--due-in", "3d")
    assert re.search(
        "ravi.*asked the tenant", bahi("cases", "note", case.id, "asked the tenant"), re.S
    )
    ids = {item.reference: item.id for item in desk.books.case(case.id).items}
    matched = bahi("recon", "match", ids[None], ids["rent_b"], "--reason", "it was b", "--json")
    assert desk.breaks() == [("missing_outside", "rent_a", -500)]

    [left] = desk.cases()
    bahi("cases", "dismiss", left.id, "--reason-code", "test", "--reason", "never due")
    bahi("recon", "unmatch", json.loads(matched)[0]["match"], "--reason", "it was not")
    assert "dismissed" in bahi("recon", "items", "--source", "hdfc", "--state", "dismissed")
    assert re.search(r"hdfc +2026-03-02 +1 ", bahi("recon", "status"))


def test_a_watched_folder_takes_each_file_and_sets_aside_what_it_cannot_read(desk, access):
    desk.with_bank().with_provider()
    desk.capture("pay_1", 1000)
    folder = desk.folder / "inbox"
    (folder / "psp").mkdir(parents=True)
    command = [*BAHI, "recon", "watch", folder]
    with subprocess.Popen(command, env=environment(**access), stdout=subprocess.DEVNULL) as watcher:
        try:
            (folder / "psp/report.csv").write_text(f"{STRIPE}\n{charge('pay_1', 1000)}")
            (folder / "cut.sta").write_text(mt940(2, 0).partition(":62F:")[0])
            (folder / "next.sta.part").write_text(":20:")
            for day, shelved in ((2, "day.sta"), (3, "day-2.sta")):
                (folder / "day.sta").write_text(mt940(day, 0))
                eventually((folder / "done" / shelved).exists, 60)
            eventually((folder / "done/psp/report.csv").exists)
        finally:
            watcher.terminate()

    assert "cut short" in (folder / "failed/cut.sta.cause.txt").read_text()
    assert (folder / "next.sta.part").exists()
    assert (desk.states("line", "psp"), desk.cases()) == (["matched"], [])
