"""Our balances beside the old system's, in the weeks when both are written to."""

import pytest

from tests.features.imports.old_system import OldSystem
from tests.support.bookkeeper import unique
from tests.support.checkout import ROOT
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY

pytestmark = pytest.mark.one_shard


@pytest.fixture
def old(tmp_path, books):
    return OldSystem(tmp_path, books.acting_as("reader"))


def test_each_kind_of_difference_is_found_and_added_up(books, old):
    firm = "@" + unique("firm")  # A name that the trial balance escapes for spreadsheets.
    for name, funds in {"same": 500, "more": 700, "ours": 100, "idle": 0, "euro": 0}.items():
        books.open_account(f"{firm}:{name}", "liability", "INR")
        if funds:
            books.deposit(f"{firm}:{name}", funds)
    file = old.file(
        "account,currency,balance",
        f"{firm}:same,INR,5",
        f"{firm}:more,INR,6.99",
        f"{firm}:theirs,INR,3 Cr",
        f"{firm}:closed,,0.00",
        f"{firm}:vague,,1.5",
        f"{firm}:euro,EUR,0",
        "elsewhere,INR,1",
    )
    answer = old.bahi(f"compare {file} --prefix {firm} --json", status=1)
    assert [list(difference.values()) for difference in answer["differences"]] == [
        [f"{firm}:euro", "other_currency", 7, "INR", 0, None],
        [f"{firm}:more", "differs", 3, "INR", 700, 699],
        [f"{firm}:ours", "not_in_file", None, "INR", 100, None],
        [f"{firm}:theirs", "not_in_ledger", 4, "INR", None, -300],
        [f"{firm}:vague", "not_in_ledger", 6, None, None, None],
    ]
    [total] = answer["totals"]
    assert (total["our_credits"], total["their_credits"]) == (1300, 1499)

    said = old.bahi(f"compare {file} --prefix {firm} --limit 2", status=1)
    assert f"{firm}:more 3 differs INR 7.00 6.99 0.01" in said
    assert "2 accounts are at 0 on one side" in said
    assert "1 account agrees; 5 differ." in said


def test_yesterdays_file_is_compared_with_yesterdays_balances(books, old):
    wallet = books.wallet()
    books.deposit(wallet, 500, effective_at="2024-03-31T23:59:59Z")
    books.deposit(wallet, 200)
    file = old.workbook(["Account", "Debit", "Credit"], [wallet, None, 5], ["Total", 0, 5])
    assert "0 differ" in old.bahi(f"compare {file} --prefix {wallet} --as-of 2024-03-31")
    assert "1 differs" in old.bahi(f"compare {file} --prefix {wallet}", status=1)


def test_a_file_with_bad_rows_never_passes_for_agreement(books, old):
    wallet, other = books.wallet(), books.wallet()
    file = old.file("account,balance", f"{wallet},0", f"{wallet},0", f"{other},#N/A")
    said = old.bahi(f"compare {file}", status=1)
    assert "row 3: row 2 has the same account" in said
    assert "row 4: balance '#N/A' is not an amount" in said
    assert "no account to compare" in old.bahi(f"compare {file} --prefix mistyped", status=1)


def test_a_key_with_prefixes_compares_only_what_it_reaches(books, tmp_path):
    mine, hidden = books.wallet(funds=500), books.wallet(funds=700)
    old = OldSystem(tmp_path, books.acting_as("reader", prefixes=[mine]))
    said = old.bahi(f"compare {old.file('account,balance', f'{mine},5')}")
    assert "1 account agrees; 0 differ." in said
    assert hidden not in said


@pytest.mark.long
def test_the_manuals_example_moves_in_once_however_often_it_runs(new_books, tmp_path):
    page = ROOT / "docs/guides/moving-in.md"
    script = f'cd "$FOLDER"\n{examples(page, "sh")[0]}'
    variables = {"BAHI_URL": new_books.url, "BAHI_API_KEY": ADMIN_KEY, "FOLDER": str(tmp_path)}
    for _ in range(2):
        assert run("bash", "-ec", script, **variables).endswith(examples(page, "text")[0])
    assert len(list(new_books.entries())) == 3
