"""A close checks the books, and leaves signed balances that need no trust in the database."""

import csv
import hashlib
import json
import signal
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import count

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from bahi.client.errors import AwaitingApproval, ChecksFailed, NotFound, OutcomeUnknown, Unavailable
from tests.support.bookkeeper import Bookkeeper, at_once, codes, unique
from tests.support.databases import SERVING
from tests.support.servers import ADMIN_KEY, Server, eventually, run_bahi

_YEARS = count(2001)


class Year:
    """One that no test has closed."""

    def __init__(self):
        year = next(_YEARS)
        self.first, self.last = date(year, 1, 1), date(year, 12, 31)
        self.during, self.after = f"{year}-12-31T23:59:59.999999Z", f"{year + 1}-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """With no background work, so that only a close comes upon the faults that are planted."""
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--role", "api") as running:
        yield running


@pytest.fixture
def books(server, database):
    with Bookkeeper(server.url) as bookkeeper:
        yield bookkeeper
    database.audit()


@pytest.fixture
def year():
    return Year()


@pytest.fixture
def vault(server):
    return server.data / "vault"


@pytest.fixture
def verify(server, database):
    where = ("--data", server.data, "--database", database.url(SERVING))
    return lambda *arguments: run_bahi("periods", "verify", *arguments, *where)


def signed_balances(books, id):
    rows = csv.DictReader("".join(books.closing_balances_csv(id)).splitlines())
    return {row["account"]: row["balance"] for row in rows}


@contextmanager
def tampered(database, sql):
    """As a superuser, past the guards. `{}` is a sign, so that it can be undone."""
    change = f"SET session_replication_role = replica; {sql}"
    database.execute_on_each_shard(change.format("+"))
    try:
        yield
    finally:
        database.execute_on_each_shard(change.format("-"))


def drifted(database, account):
    return tampered(
        database, f"UPDATE accounts SET credits = credits {{}} 5 WHERE name = '{account}'"
    )


@contextmanager
def replaced(path, content):
    kept = path.rename(path.with_name(".kept"))
    path.write_bytes(content)
    try:
        yield
    finally:
        path.unlink()
        kept.rename(path)


def test_a_close_signs_every_balance_as_anyone_can_check(books, year, vault):
    wallet, idle = books.wallet(), books.open("-idle")
    books.deposit(wallet, 10**20, effective_at=year.during)
    books.deposit(wallet, 7, effective_at=year.after)
    operator = books.acting_as("operator")
    close = operator.close_period(year.last).close

    folder = vault / "closes" / close.document.id
    signed = json.loads((folder / "manifest.json").read_text())
    canonical = json.dumps(signed["document"], sort_keys=True, separators=(",", ":")).encode()
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(close.key))
    key.verify(bytes.fromhex(signed["signature"]), canonical)
    [event] = [
        event for event in books.events(types=["period.signed"]) if event.data["id"] == folder.name
    ]
    assert event.data["digest"] == hashlib.sha256(canonical).hexdigest()

    content = (folder / f"{close.document.balances_sha256}.jsonl").read_bytes()
    assert hashlib.sha256(content).hexdigest() == signed["document"]["balances_sha256"]
    balances = {line["account"]: line["balance"] for line in map(json.loads, content.splitlines())}
    assert (balances[wallet], balances[idle]) == (str(10**20), "0")
    assert balances.keys() == {account.name for account in books.accounts()}
    assert signed_balances(books, year.last)[f"'{idle}"] == "0.00"

    [total], [trial] = close.document.totals, books.trial_balance(as_of=year.last).totals
    assert (total.debits, total.credits) == (trial.debits, trial.credits)
    assert close.document.closed_by.startswith("operator")


def test_closes_that_race_each_other_and_entries_sign_one_true_balance(books, year, verify):
    payers, payee = [books.wallet(100) for _ in range(20)], books.wallet()
    racing = [partial(books.pay, payer, payee, 100, effective_at=year.during) for payer in payers]
    close = partial(books.close_period, year.last)
    *payments, first, second = at_once([*racing, close, close])

    assert first == second
    assert signed_balances(books, year.last)[payee] == f"{codes(payments).count('ok')}.00"
    assert verify(year.last).returncode == 0


def test_a_close_after_a_reopening_is_a_new_one_and_the_old_is_kept(books, year, verify):
    wallet, key = books.wallet(), unique()
    books.deposit(wallet, 100, effective_at=year.during)
    first = books.close_period(year.last, idempotency_key=key)
    books.reopen_period(year.last, "a late file")
    books.deposit(wallet, 50, effective_at=year.during)

    assert books.close_period(year.last, idempotency_key=key) == first
    assert books.periods().closed_through < year.last
    ids = [books.close_period(year.last).close.document.id, first.close.document.id]
    assert [(close.id, close.reopened) for close in books.closes()][:2] == [
        (ids[0], False),
        (ids[1], True),
    ]
    assert [signed_balances(books, id)[wallet] for id in ids] == ["1.50", "1.00"]
    assert "agreed with its books until it was reopened" in verify(ids[1]).stdout

    page = books.http.get("/v1/closes", params={"limit": 1}).json()
    assert (
        books.http.get("/v1/closes", params={"after": page["next"]}).json()["data"][0]["id"]
        == ids[1]
    )


def test_failed_checks_refuse_the_close_and_leave_the_period_open(books, database, year):
    wallet, before, key = books.open("wallet"), books.periods(), unique()
    books.deposit(wallet, 100, effective_at=year.during)
    with drifted(database, wallet):
        assert not books.checklist(year.last).ready
        with pytest.raises(ChecksFailed, match=r"fail these checks: .*currencies"):
            books.close_period(year.last, idempotency_key=key)
        assert books.periods() == before
    assert books.close_period(year.last, idempotency_key=key).closed_through == year.last


def cut_short(books, vault, day):
    """The period is fenced, and then its balances cannot be stored."""
    (vault / "closes").mkdir(parents=True, exist_ok=True)
    with replaced(vault / "closes", b""), pytest.raises(OutcomeUnknown, match="had begun"):
        books.close_period(day)
    assert books.periods().closed_through == day


def test_a_close_that_was_cut_short_is_finished_by_sending_it_again(books, server, year, vault):
    cut_short(books.acting_as("operator"), vault, year.last)
    assert year.last not in [close.through for close in books.closes()]
    server.stop(signal.SIGKILL)
    server.start()
    assert books.close_period(year.last).close.document.closed_by.startswith("operator")
    assert next(books.closes()).through == year.last


def test_a_manifest_that_missed_the_journal_is_adopted(books, database, year, vault):
    broken = "ADD CONSTRAINT broken CHECK (key NOT LIKE 'bahi:close:%') NOT VALID"
    database.execute_on_each_shard(f"ALTER TABLE changes {broken}")
    assert codes(at_once([partial(books.close_period, year.last)])) == ["outcome_unknown"]
    database.execute_on_each_shard("ALTER TABLE changes DROP CONSTRAINT broken")

    [stored] = vault.glob(f"closes/pc_{year.last:%Y%m%d}_*/manifest.json")
    signature = json.loads(stored.read_text())["signature"]
    assert books.close_period(year.last).close == books.signed_close(year.last)
    assert books.signed_close(year.last).signature == signature


def test_checks_that_fail_behind_the_fence_take_it_back(books, database, year, vault):
    wallet = books.open("wallet")
    books.deposit(wallet, 100, effective_at=year.during)
    books.close_period(year.first)
    before = books.begin_closing(year.last)
    cut_short(books, vault, year.last)
    with drifted(database, wallet), pytest.raises(ChecksFailed):
        books.close_period(year.last)
    assert books.periods() == before


def test_a_warning_is_shown_beforehand_and_signed(books, year):
    transit = books.open("transit", "asset", clearing=True, clears_within=1)
    books.pay(transit, books.bank, 10, reference="payout_1", effective_at=year.during)

    def warned():
        return [
            finding for finding in books.checklist(year.last).findings if transit in finding.detail
        ]

    [warning] = eventually(warned)
    assert (warning.level, warning.check) == ("warning", "clearing")
    [signed] = books.close_period(year.last).close.document.warnings
    assert "open under 'payout_1'" in signed


def test_an_undecided_proposal_is_a_warning_and_a_close_needs_no_second_principal(new_books):
    new_books.acting_as("admin")
    new_books.set_policy(["entries", "reopenings"])
    with pytest.raises(AwaitingApproval):
        new_books.wallet(funds=5)
    [warning] = new_books.close_period("2020-03-31").close.document.warnings
    assert warning.startswith("proposals: pr_")


def test_verifying_finds_a_changed_posting_file_manifest_or_key(
    books, database, year, vault, verify, tmp_path
):
    wallet = books.open("wallet")
    books.deposit(wallet, 100, effective_at=year.during)
    manifest = books.close_period(year.last).close.document
    folder = vault / "closes" / manifest.id

    def fault(*flags):
        done = verify(manifest.id, *flags)
        assert done.returncode == 1
        return done.stdout

    posting = f"""UPDATE postings SET amount = amount {{}} 1
        WHERE account_id = (SELECT id FROM accounts WHERE name = '{wallet}')"""
    with tampered(database, posting):
        assert f"{wallet} was signed as liability with debits of 0 and credits of 100" in fault()

    balances = folder / f"{manifest.balances_sha256}.jsonl"
    with replaced(balances, balances.read_bytes().replace(b'"100"', b'"900"')):
        assert "is not the file that was signed" in fault()
        with pytest.raises(Unavailable):
            signed_balances(books, manifest.id)

    signed = folder / "manifest.json"
    with replaced(signed, signed.read_bytes().replace(b'"closed_by": "', b'"closed_by": "x')):
        assert "signature does not match" in fault()

    stranger = Ed25519PrivateKey.generate().public_key()
    pem = tmp_path / "other.pem"
    pem.write_bytes(stranger.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    assert "not one of those that signed" in fault("--public-key", pem)
    assert "bahi: cannot read" in verify(manifest.id, "--public-key", tmp_path / "none").stderr


def test_verifying_finds_an_entry_that_was_moved_into_the_period(books, database, year, verify):
    books.close_period(year.last)
    key = unique()
    books.deposit(books.wallet(), 1, effective_at=year.after, idempotency_key=key)
    moved = (
        f"UPDATE entries SET effective_at = effective_at - '{{}}1 s'::interval WHERE key = '{key}'"
    )
    with tampered(database, moved):
        assert "is effective in the period, and came after its close" in verify(year.last).stdout


def test_the_days_before_a_reopening_are_still_watched(books, database, year, verify):
    books.close_period(year.last)
    books.reopen_period(year.last, "a late file")
    key = unique()
    books.deposit(books.wallet(), 1, effective_at=year.during, idempotency_key=key)
    assert verify(year.last).returncode == 0
    moved = (
        f"UPDATE entries SET effective_at = effective_at - '{{}}24 h'::interval WHERE key = '{key}'"
    )
    with tampered(database, moved):
        assert "is effective in the period, and came after its close" in verify(year.last).stdout


def test_the_full_check_covers_every_close(books, server, database, year, vault):
    older = books.close_period(year.first).close.document.id
    books.close_period(year.last)
    with replaced(vault / "closes" / older / "manifest.json", b"{}"):
        done = run_bahi("verify", "--json", "--data", server.data, "--database", database.url())
    [fault] = [
        finding for finding in json.loads(done.stdout)["findings"] if finding["level"] == "fault"
    ]
    assert (done.returncode, fault["check"]) == (1, "closes")
    assert older in fault["detail"]


def test_reading_a_close_needs_every_account_and_the_checklist_an_operator(books, year):
    done = run_bahi("periods", "close", year.last, BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY)
    reader, narrow = books.acting_as("reader"), books.acting_as("operator", prefixes=["a"])
    assert reader.signed_close(year.last).digest in done.stdout
    with pytest.raises(NotFound):
        reader.signed_close("../keys")
    attempts = [
        partial(reader.checklist, year.last),
        partial(narrow.checklist, year.last),
        partial(narrow.signed_close, year.last),
        partial(signed_balances, narrow, year.last),
        narrow.closes,
    ]
    assert codes(at_once(attempts)) == ["forbidden"] * 5


def test_checked_counters_that_have_drifted_since_are_not_signed(serve, new_database):
    """The two errors cancel, and no new record leads the checks to either account."""
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    books.owner = "shop"
    wallet = books.wallet()
    books.deposit(wallet, 500, effective_at="2025-01-01T00:00:00Z")
    assert books.checklist("2025-12-31").ready
    new_database.execute_on_each_shard(f"""
        SET session_replication_role = replica;
        UPDATE accounts SET credits = credits + 100 WHERE name = '{wallet}';
        UPDATE accounts SET debits = debits + 100 WHERE name = '{books.bank}'
    """)
    with pytest.raises(ChecksFailed, match="does not follow from the postings"):
        books.close_period("2025-12-31")
    books.deposit(books.wallet(), 1, effective_at="2025-06-01T00:00:00Z")  # The period is open.
