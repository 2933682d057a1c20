"""The command line, as a person at a terminal uses it."""

import json
import shlex

import pytest

from tests.support.bookkeeper import wire
from tests.support.servers import ADMIN_KEY, run_bahi


@pytest.fixture
def bahi(server):
    def run(line, status=0):
        done = run_bahi(*shlex.split(line), BAHI_URL=server.url, BAHI_API_KEY=ADMIN_KEY)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in line else done.stdout + done.stderr

    return run


def words(text):
    return " ".join(text.split())


def test_amounts_are_typed_and_shown_in_their_currencys_decimals(books, bahi):
    names = []
    for currency, typed in (("JPY", "500"), ("USD", "5"), ("KWD", "0.5")):
        cash, owner = books.open("a", "asset", currency), books.open("b", "equity", currency)
        bahi(f"post {cash}={typed} {owner}=-{typed}")
        names.append(cash)

    shown = [line.split()[-1] for line in bahi(f"balance {' '.join(names)}").splitlines()[1:]]
    assert shown == ["500", "5.00", "0.500"]
    assert [line["posted"] for line in bahi(f"balance {' '.join(names)} --json")] == [500] * 3


@pytest.mark.parametrize(("typed", "cause"), [("1.005", "decimal places"), ("1,249", "no commas")])
def test_an_amount_is_never_rounded_or_guessed(books, bahi, typed, cause):
    assert cause in bahi(f"post {books.bank}={typed} {books.wallet()}=-{typed}", status=1)


def test_an_operator_corrects_a_mistake_and_redrives_a_refusal(books, bahi):
    wallet, bank = books.wallet(), books.bank
    entry = bahi(f"post {bank}=1000 {wallet}=-1000 --reference '[red]\x1b[2J' --json")
    assert "insufficient_funds" in bahi(f"post {wallet}=1500 {bank}=-1500 --key atm-1", status=1)
    assert "atm-1" in bahi("refusals list")
    assert f"Left short {wallet} 500.00" in words(
        bahi("refusals redrive atm-1 --reason paid --force")
    )
    assert wallet in bahi("shortfalls")
    bahi(f"reverse {entry['id']} --reason 'wrong wallet' --force")

    assert "Reversed by" in bahi(f"entries show {entry['id']}")
    statement = bahi(f"statement {wallet}")
    assert "[red]\\x1b[2J" in statement
    assert words(statement).endswith("Closing -1,500.00")
    assert bahi(f"statement {wallet} --csv").splitlines()[-1].endswith(",-1500.00,")


def test_a_hold_from_start_to_refund(books, bahi):
    wallet, shop = books.wallet(funds=10_000), books.wallet()
    hold = bahi(f"holds create {wallet}=40 {shop}=-40 --expires-at never --json")["id"]
    bahi(f"holds adjust {hold} 60")
    capture = bahi(f"holds capture {hold} 25.50 --keep-rest --json")["id"]
    assert words(bahi(f"holds list {wallet}")).endswith("never 34.50")
    bahi(f"holds void {hold}")
    assert "nothing was stored" in bahi(f"refund {capture} --dry-run")
    bahi(f"refund {capture} 0.50")

    assert (books.available(wallet), books.posted(shop)) == (7500, 2500)
    assert len(bahi(f"entries list --linked-to {hold} --json")) == 3


def test_rules_are_set_and_shown(books, bahi):
    bahi("accounts open card liability INR --overdraft-limit 50 --limit debit/day/atm=3x")
    bahi("accounts change card --ceiling 900 --limit debit/day=20 --limit debit/day=2x")
    history = words(bahi("accounts history card"))

    assert "overdraft up to 50.00; atm debits up to 3 times a day" in history
    assert "50.00; ceiling 900.00; debits up to 20.00 and 2 times a day" in history
    bahi("accounts change card --overdraft --ceiling none --limit none --status frozen")
    assert words(bahi("accounts list card")).endswith("card liability INR frozen")


def test_draws_splits_and_conversions(books, bahi):
    bonus, cash, a, b = (
        books.wallet(funds=30),
        books.wallet(funds=1000),
        books.wallet(),
        books.wallet(),
    )
    bahi(f"post --draw {bonus},{cash}=1 --split {a}=2 --split {b} --condition '{cash}>=9'")
    assert [books.posted(name) for name in (bonus, cash, a, b)] == [0, 930, 67, 33]

    dollars, base = books.open("usd", "asset", "USD"), books.open("fx", "equity", "USD", fx=True)
    bahi(f"post {dollars}=1 --fx {base}/{books.open('fx', 'equity', fx=True)}=84.00 --split {b}")
    assert words(bahi("fx-positions")) == "Currency Position INR -84.00 USD 1.00"


def test_reports_of_the_past(books, bahi):
    wallet = books.wallet()
    known = books.deposit(wallet, 2**60, effective_at="2026-03-01T00:00:00Z").created_at.isoformat()
    books.deposit(wallet, 1, effective_at="2026-03-02T00:00:00Z")

    assert bahi(f"totals {wallet} --known-at {known} --json")[0]["posted"] == str(2**60)
    assert "11,529,215,046,068,469.76" in bahi(f"trial-balance {wallet} --as-of 2026-03-01")
    restated = bahi(f"restatement {wallet} --as-of 2026-03-31 --first-known-at {known} --json")
    assert [line["amount"] for line in restated["lines"]] == [-1]


def test_a_batch_file_posts_once_and_reports_each_item(books, bahi, tmp_path):
    wallet, file = books.wallet(), tmp_path / "batch.json"
    items = [wire(books.bank, wallet, 5, idempotency_key="file-1"), wire(wallet, books.bank, 9)]
    file.write_text(json.dumps(items), "utf-8-sig")
    assert "item 1 has no idempotency_key" in bahi(f"entries batch {file}", status=1)

    items[1]["idempotency_key"] = "file-2"
    file.write_text(json.dumps(items))
    for _ in range(2):
        assert "1 insufficient_funds" in words(bahi(f"entries batch {file}", status=1))
    assert books.posted(wallet) == 5


def test_a_key_is_issued_used_and_revoked(server, bahi):
    key = bahi("keys issue auditor reader --prefix wallet --json")
    assert "auditor, as reader" in bahi(f"status --api-key {key['secret']}")
    bahi(f"keys revoke {key['id']}")
    assert "unauthenticated" in bahi(f"status --api-key {key['secret']}", status=1)


def test_the_saved_key_goes_only_to_its_own_server(server, tmp_path):
    (tmp_path / "admin.key").write_text(ADMIN_KEY)
    assert "no server runs" in run_bahi("status", "--data", tmp_path).stderr
    assert "BAHI_API_KEY" in run_bahi("status", "--data", tmp_path, "--url", server.url).stderr
