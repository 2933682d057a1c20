"""Work on every account gives the same results in tiny chunks, and goes on where it was stopped."""

import csv
import json
import sys
from functools import partial

import pytest

from bahi.client.errors import (
    ChecksFailed,
    IdempotencyConflict,
    InvalidRequest,
    OutcomeUnknown,
    Unavailable,
)
from bahi.client.payouts import SentPayout
from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.support.ledgers.sealed import Evidence
from tests.support.parties.visitors import Visitor
from tests.support.servers import ADMIN_KEY, eventually

pytestmark = pytest.mark.long

DAY = "2024-03-31"
CUT_SHORT = (Unavailable, OutcomeUnknown)  # The second, if the client has had a 202 by then.
DEPOSITS = {f"deposit:{number:02}": 10_000 * number for number in range(1, 12)}

# Each watched function notes its calls in a file. A file that is named for a call steers that call.
IN_TINY_CHUNKS = """
import asyncio, datetime, os, pathlib, pkgutil, sys
import bahi.cli.main
from bahi.domain.errors import Code, Fault

def change(name, value):
    module, _, attribute = name.rpartition(".")
    module = pkgutil.resolve_name("bahi." + module)
    setattr(module, attribute, value(getattr(module, attribute)))

for name in '''
    features.audit.closes.signing.ACCOUNTS_AT_ONCE
    features.audit.closes.raw_balances.POSTINGS_AT_ONCE
    features.audit.closes.raw_balances.IDS_AT_ONCE
    features.audit.seals.chain_checks.LINKS_AT_ONCE
    features.accounting.gl_summaries.RECORDS_AT_ONCE
    features.banking.end_of_day.state.ACCOUNTS_AT_ONCE
    features.banking.end_of_day.run_steps._DEPOSITS_SUMMED_AT_ONCE
    features.payments.payouts.payout_plans.SELLERS_AT_ONCE
    features.payments.payouts.payout_plans._BATCHES_A_PAGE
'''.split():
    change(name, lambda _: 2)
change("features.audit.checks.seals._MOST_SEALS_A_STEP", lambda _: 0)
change("console.pages.periods._WAIT_SECONDS", lambda _: 1)

folder = pathlib.Path(os.environ["STEERING"])

def action_in(order):
    try:
        return order.read_text()
    except FileNotFoundError:
        return None

def watched(sound):
    async def call(*arguments, **options):
        with (calls := folder / sound.__name__).open("a") as file:
            file.write(".")
        order = folder / f"{sound.__name__}-{calls.stat().st_size}"
        while action := action_in(order):
            if action == "crash":
                os._exit(1)
            if action == "fail":
                raise Fault(Code.UNAVAILABLE, "the database is away")
            await asyncio.sleep(0.02)
        return await sound(*arguments, **options)
    return call

change("features.audit.closes.raw_balances.compare", watched)
change("features.audit.seals.seal_checks.check_seal", watched)
change("features.accounting.gl_summaries._stretch", watched)
bahi.cli.main.main()
"""


class Steering:
    def __init__(self, folder):
        self.folder = folder

    def calls(self, function):
        path = self.folder / function
        return path.stat().st_size if path.exists() else 0

    def on_call(self, function, number, action):
        """It counts from the calls so far. Removing the file lets a call that waits go on."""
        order = self.folder / f"{function}-{self.calls(function) + number}"
        order.write_text(action)
        return order


@pytest.fixture
def steering(tmp_path):
    return Steering(tmp_path)


@pytest.fixture
def open_branch(serve, new_database, steering):
    def opened(*flags):
        command = [sys.executable, "-c", IN_TINY_CHUNKS]
        flags = (*new_database.flags, *IN_MUMBAI, *flags)
        flags += ("--processes", 1)  # No child would have the changes.
        server = serve(*flags, command=command, STEERING=str(steering.folder))
        branch = Branch(server.url, new_database).open_bank(example_bank(DAY))
        branch.server, branch.evidence = server, Evidence(new_database, server.data)
        for name, amount in DEPOSITS.items():
            branch.open_account(name)
            branch.pay_in(name, amount, DAY)
        return branch

    return opened


def column(chunks, name):
    rows = csv.DictReader("".join(chunks).splitlines())
    return {row["account"]: int(row[name].replace(".", "")) for row in rows}


def test_a_close_goes_on_from_its_last_seal_and_its_last_balance(open_branch, steering):
    branch = open_branch("--role", "api")
    for name in ("a_dollar", "z_dollar"):
        branch.open_account(name, "asset", "USD")
        branch.evidence.seal()
    branch.pay_in("deposit:01", 5, "2024-04-01")
    branch.evidence.seal()
    seals, accounts = len(list(branch.seals())), list(branch.accounts())

    steering.on_call("check_seal", 3, "fail")
    with pytest.raises(CUT_SHORT):
        branch.close_period(DAY)
    steering.on_call("compare", 4, "crash")
    with pytest.raises(OutcomeUnknown):
        branch.close_period(DAY)
    assert steering.calls("check_seal") == seals + 1

    branch.server.process.wait()
    branch.server.start()
    branch.database.execute("UPDATE long_requests SET renewed_at = now() - interval '1 minute'")
    manifest = branch.close_period(DAY).close.document
    assert steering.calls("compare") == (len(accounts) + 1) // 2 + 1

    [file] = branch.evidence.folder.glob(f"closes/{manifest.id}/*.jsonl")
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    in_order = sorted((account.currency, account.name) for account in accounts)
    assert [(line["currency"], line["account"]) for line in lines] == in_order
    balances = {line["account"]: int(line["balance"]) for line in lines if line["balance"] != "0"}
    assert balances == DEPOSITS | {"cash": sum(DEPOSITS.values())}
    assert branch.evidence.bahi("periods", "verify", DAY).returncode == 0
    eventually(lambda: not list((branch.server.data / "closing").iterdir()))


@pytest.mark.one_shard
def test_the_database_cannot_tell_a_close_to_skip_a_seal(open_branch, steering):
    branch = open_branch("--role", "api")
    branch.evidence.seal()
    branch.pay_in("deposit:01", 5, DAY)
    branch.evidence.seal()
    steering.on_call("check_seal", 2, "fail")
    with pytest.raises(CUT_SHORT):
        branch.close_period(DAY)
    [[position]] = branch.database.query("SELECT encode(position, 'hex') FROM long_requests")
    branch.close_period(DAY)
    assert steering.calls("check_seal") == 3

    branch.reopen_period(DAY, "to put the old position back")
    branch.database.execute(f"UPDATE long_requests SET position = decode('{position}', 'hex')")
    branch.close_period(DAY)
    assert steering.calls("check_seal") == 3 + 2


def test_another_server_shows_a_closes_progress_and_then_its_refusal(open_branch, steering, serve):
    branch = open_branch("--role", "api")
    other = Branch(serve(*branch.database.flags, "--role", "api").url, branch.database)
    paused = steering.on_call("compare", 2, "wait")
    begun = branch.send("/v1/periods/close?wait=0", {"through": DAY})
    assert (begun.status_code, begun.json()["status"]) == (202, "in_progress")
    eventually(lambda: steering.calls("compare") == 2)
    branch.database.execute_on_each_shard("""
        SET session_replication_role = replica;
        UPDATE accounts SET credits = credits + 1 WHERE name = 'deposit:11'
    """)

    def go_on_once_it_shows(progress):
        if (progress.run, progress.step, progress.done) == shown:
            paused.unlink(missing_ok=True)

    shown = (begun.json()["run"], "checking balances", 2)
    with pytest.raises(ChecksFailed, match="the balance of deposit:11 does not follow"):
        other.close_period(DAY, report=go_on_once_it_shows)
    other.pay_in("deposit:01", 5, DAY)  # The period is open again.


@pytest.mark.one_shard
def test_the_console_shows_a_long_checklist_and_a_long_close_until_they_end(open_branch, steering):
    branch = open_branch("--role", "api")
    branch.evidence.seal()
    with Visitor(branch.url) as visitor:
        visitor.sign_in(ADMIN_KEY)
        paused = steering.on_call("check_seal", 1, "wait")
        screen = visitor.open("/console/periods/checklist", through=DAY)
        assert "The checklist is running" in screen.text
        paused.unlink()
        while refresh := screen.tree.xpath("//meta[@http-equiv='refresh']/@content"):
            screen = visitor.open(refresh[0].partition("url=")[2])

        paused = steering.on_call("compare", 1, "wait")
        screen = screen.submit("close")
        assert "The period is closing" in screen.text
        paused.unlink()
        while "The period is closing" in screen.text:
            screen = screen.submit("close")
    assert [str(close.through) for close in branch.closes()] == [DAY]


def test_an_export_goes_on_in_its_own_snapshot(open_branch, steering):
    branch = open_branch("--role", "api")
    branch.pay_in("deposit:01", 5, "2024-04-01")
    stretches = sum((shard.records + 1) // 2 for shard in branch.checks().shards)
    steering.on_call("_stretch", stretches - 1, "fail")
    with pytest.raises(CUT_SHORT):
        branch.export_to_gl(DAY)
    branch.pay_in("deposit:02", 70, DAY)

    [total] = branch.export_to_gl(DAY).totals
    assert (total.postings, total.debits) == (2 * len(DEPOSITS), sum(DEPOSITS.values()))
    assert steering.calls("_stretch") == stretches + 1
    lines = branch.export_to_gl("2024-04-01").lines
    assert {(line.late, line.debits) for line in lines if line.debits} == {(True, 70), (False, 5)}


def test_a_days_end_and_a_payout_run_pass_over_accounts_that_are_not_theirs(
    open_branch, monkeypatch
):
    branch = open_branch()
    for number in range(7):
        branch.open_account(f"deposit-box:{number}", "asset", "USD")
    roles = {role: f"payout_{role}" for role in ("clearing", "bank", "suspense")}
    for name in roles.values():
        branch.open_account(name, "asset", "INR")

    branch.end_days(DAY)
    night = branch.wait_for_end_of_day(DAY)
    totals, interest = night.products["savings"], sum(DEPOSITS.values()) // 10_000
    assert (night.findings, totals.interest_accrued, totals.interest_paid) == ([], *[interest] * 2)
    assert totals.accounts == totals.accounts_paid == totals.statements == len(DEPOSITS)

    owed = {name: branch.posted(name) for name in DEPOSITS}
    previewed = branch.preview_payout_run("deposit", "INR", idempotency_key="friday")
    assert {payout.account: payout.amount for payout in previewed} == owed
    run = branch.start_payout_run("deposit", "INR", idempotency_key="friday", **roles)
    run = branch.wait_for_payout_run(run.id)
    assert (run.examined, run.paid, run.total) == (7 + len(owed), len(owed), sum(owed.values()))
    assert column(branch.payouts_csv(run.id), "amount") == owed

    del owed["deposit:04"]
    owed["deposit:09"] -= 1
    sent = [SentPayout(name, amount) for name, amount in owed.items()]
    monkeypatch.setattr("bahi.client.payouts._LINES_AT_ONCE", 4)
    hold = partial(branch.start_payout_run, "deposit", "INR", idempotency_key="friday", **roles)
    with pytest.raises(InvalidRequest, match="deposit:01 more than once"):
        hold(sent=[*sent, sent[0]])
    assert hold(sent=sent).id == hold(sent=reversed(sent)).id == run.id
    with pytest.raises(IdempotencyConflict, match="another file"):
        hold(sent=sent[1:])
    run = branch.wait_for_payout_run(run.id)
    assert (run.paid, run.skipped, run.total) == (len(owed), 1, sum(owed.values()))
    assert column(branch.payouts_csv(run.id), "amount") == owed
    assert branch.evidence.bahi("verify").returncode == 0
