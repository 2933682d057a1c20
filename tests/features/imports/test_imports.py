"""Accounts, opening balances and history, brought in from another system's files."""

from datetime import UTC, date, datetime

import pytest

from bahi.client import errors
from tests.features.imports.old_system import OldSystem
from tests.support.bookkeeper import unique

MARCH = "--as-of 2024-03-31"
TRANSFERS = "entry,date,debit account,credit account,amount"


@pytest.fixture
def old(tmp_path, books):
    return OldSystem(tmp_path, books)


def test_accounts_open_once_and_a_changed_one_is_named(books, old):
    wallet, sales, total = unique("wallet"), unique("sales"), unique("other")
    header = "Account;Type;Currency;No Overdraft;Ceiling;Metadata.Tier;Colour"
    rows = [f"{wallet};Liability;inr;yes;1.000,50;gold;red", f"{sales};Income;USD;no;;;"]
    said = old.bahi(f"import accounts {old.file(header, *rows, f'{total};asset;INR;;;Total')}")
    assert "3 accounts imported" in said
    assert "not read: colour" in said
    opened = books.account(wallet)
    assert (opened.no_overdraft, opened.ceiling, opened.metadata) == (
        True,
        100050,
        {"tier": "gold"},
    )
    assert books.account(sales).type == "revenue"

    again = old.bahi(f"import accounts {old.file(header, *reversed(rows))}")
    assert "0 accounts imported, 2 already in the books" in again

    new = unique("new")
    changed = [rows[0].replace("gold", "tin"), rows[1].replace("USD", "EUR"), f"{new};asset;INR"]
    said = old.bahi(f"import accounts {old.file(header, *changed)}", status=1)
    assert f"row 2: account_exists: {wallet} exists with other metadata" in said
    assert f"row 3: account_exists: {sales} exists with another currency" in said
    with pytest.raises(errors.NotFound):
        books.account(new)


def test_opening_balances_stand_against_migration_equity_in_each_currency(books, old):
    bank, wallet = books.open("bank", "asset", "KWD"), books.open("wallet", currency="KWD")
    yen = books.open("till", "asset", "JPY")
    file = old.file(
        "account,balance", f"{bank},10.5", f"{wallet},10.500", f"{yen},700", "Total,721"
    )

    before = list(books.imports())
    assert "3 balances would be imported" in old.bahi(f"import balances {file} {MARCH} --dry-run")
    assert books.posted(bank) == 0
    assert list(books.imports()) == before

    assert "KWD 10.500 10.500" in old.bahi(f"import balances {file} {MARCH}")
    assert [books.posted(account, as_of="2024-03-31") for account in (bank, wallet, yen)] == [
        10500,
        10500,
        700,
    ]
    assert books.posted(bank, as_of="2024-03-31T23:59:59Z") == 0
    assert (books.posted("migration_equity:KWD"), books.posted("migration_equity:JPY")) == (0, 700)
    assert books.account("migration_equity:JPY").shared


def test_every_way_to_show_a_side_gives_the_same_balances(books, old):
    bank, wallet = books.bank, books.wallet()
    spellings = [
        (old.file("account,debit,credit", f"{bank},5,", f"{wallet},,7"), ""),
        (old.file("account,balance", f"{bank},5 Dr", f"{wallet},7 Cr"), ""),
        (old.file("account,balance,Dr/Cr", f"{bank},5,D", f"{wallet},7,C"), ""),
        (old.file("account,balance", f"{bank},5", f"{wallet},(7)"), "--positive debit"),
        (
            old.file("account,balance", f"{bank},-500", f"{wallet},700"),
            "--positive credit --units minor",
        ),
        (old.workbook(["account", "debit", "balance"], [wallet, 99, 7], [bank, 99, 5]), ""),
    ]
    answers = [
        old.bahi(f"import balances {file} {MARCH} {more} --json") for file, more in spellings
    ]
    assert [(answer["new"], answer["present"]) for answer in answers] == [(2, 0)] + [(0, 2)] * 5
    assert (books.posted(bank), books.posted(wallet)) == (500, 700)


def test_balances_that_are_likely_misread_are_not_posted(books, old):
    payable = books.open("payable")
    signed = old.file("account,balance", f"{books.bank},5", f"{payable},-5")
    assert "--positive debit" in old.bahi(f"import balances {signed} {MARCH}", status=1)
    turnover = old.file("account,opening,debit,credit,closing", f"{payable},1,2,3,2")
    assert "--column balance=" in old.bahi(f"import balances {turnover} {MARCH}", status=1)
    journal = old.file("entry,date,account,debit,credit", f"1,2026-03-01,{payable},,40")
    assert "is history" in old.bahi(f"import balances {journal} {MARCH}", status=1)
    assert books.posted(payable) == 0


def test_a_minus_in_the_credit_column_is_not_taken_for_a_debit_unasked(books, old):
    payable = books.open("payable")
    file = old.file("account,debit,credit", f"{books.bank},5,", f"{payable},,-5")
    for more in ("", "--positive debit"):
        refusal = old.bahi(f"import balances {file} {MARCH} {more}", status=1)
        assert "1 of the 1 amounts in the column credit are negative" in refusal
    old.bahi(f"import balances {file} {MARCH} --positive normal")
    assert books.posted(payable) == -500


def test_where_only_credits_are_marked_a_bare_balance_is_not_taken_for_one(books, old):
    owed, owing = books.open("owed"), books.open("owing")
    file = old.file("account,balance", f"{owed},7 Cr", f"{owing},2")
    assert "--positive debit" in old.bahi(f"import balances {file} {MARCH}", status=1)
    old.bahi(f"import balances {file} {MARCH} --positive debit")
    assert (books.posted(owed), books.posted(owing)) == (700, -200)


def test_an_account_has_one_opening_balance_even_if_it_is_zero(books, old):
    empty, full = books.wallet(), books.wallet()
    first = old.file("account,balance", f"{empty},0", f"{full},5")
    old.bahi(f"import balances {first} {MARCH}")
    assert list(books.entries(account=empty)) == []
    assert "2 already in the books" in old.bahi(f"import balances {first} {MARCH}")

    swapped = old.file("account,balance", f"{empty},5", f"{full},0")
    for line in (f"{swapped} {MARCH}", f"{first} --as-of 2024-04-30"):
        said = old.bahi(f"import balances {line}", status=1)
        assert f"row 2: idempotency_conflict: {empty} already has another opening" in said
        assert f"{full} already has another opening balance: as of 2024-03-31 23:59:59" in said
    assert (books.posted(empty), books.posted(full)) == (0, 500)


def test_nothing_is_counted_in_both_an_opening_balance_and_history(books, old):
    bank, wallet, other, id = books.bank, books.wallet(), books.wallet(), unique()
    old.bahi(f"import balances {old.file('account,balance', f'{wallet},5')} {MARCH}")
    early = old.file(TRANSFERS, f"{id},2024-03-31 18:00,{bank},{wallet},5")
    assert "counts it already" in old.bahi(f"import history {early}", status=1)

    later = old.file(TRANSFERS, f"{id},2024-04-01,{bank},{wallet},2", f"{id},,{bank},{other},3")
    old.bahi(f"import history {later}")
    late = old.file("account,balance", f"{other},3")
    assert "a second time" in old.bahi(f"import balances {late} --as-of 2024-04-01", status=1)
    old.bahi(f"import balances {late} {MARCH}")
    assert (books.posted(wallet), books.posted(other)) == (700, 600)


def test_history_keeps_its_dates_and_comes_in_once_however_it_is_saved(books, old):
    bank, wallet, a, b, c = books.bank, books.wallet(), unique(), unique(), unique()
    newest_first = old.file(
        "entry,date,account,debit,credit,memo",
        f"{b},2021-02-13,{wallet},200.25,,Rent",
        f"{a},2021-02-01,{bank},1234.50,,",
        f"{b},2021-02-13,{bank},0,200.25,Rent",
        f"{a},2021-02-01,{wallet},,1234.50,",
    )
    assert "2 entries imported" in old.bahi(f"import history {newest_first}")
    assert books.posted(wallet, as_of="2021-02-12") == 123450
    [rent] = books.entries(reference=b)
    assert rent.effective_at == datetime(2021, 2, 13, tzinfo=UTC)
    assert (rent.source, rent.metadata) == ({"type": "import", "id": b}, {"description": "Rent"})
    assert rent.idempotency_key == f"bahi:import:entry:{b}"

    european = old.file(
        "Journal",
        "ID;Date;Debit account;Credit account;Amount;Description",
        f"{a};01.02.2021;{bank};{wallet};1.234,50",
        f"{b};13.02.2021;{wallet};{bank};200,25;Rent",
    )
    assert "0 entries imported, 2 already" in old.bahi(f"import history {european}")
    postings = [{"account": wallet, "amount": -123450}, {"account": bank, "amount": 123450}]
    lines = old.json_lines({"id": a, "effective_at": "2021-02-01T00:00:00Z", "postings": postings})
    assert "0 entries imported, 1 already" in old.bahi(f"import history {lines} --units minor")
    overlapping = old.workbook(
        TRANSFERS.split(","),
        [c, date(2021, 3, 1), bank, wallet, 0.1],
        [a, date(2021, 2, 1), bank, wallet, 1234.5],
    )
    assert "1 entry imported, 1 already" in old.bahi(f"import history {overlapping}")
    assert books.posted(wallet) == 103435


def test_changed_history_is_named_and_nothing_of_its_file_is_posted(books, old):
    bank, wallet, a, b = books.bank, books.wallet(), unique(), unique()
    rows = [f"{id},2021-02-01,{bank},{wallet},5" for id in (a, b, "0042")]
    old.bahi(f"import history {old.file(TRANSFERS, *rows)}")
    changed = old.file(
        TRANSFERS,
        f"{a},2021-02-01,{bank},{wallet},6",
        f"{b},2021-02-02,{bank},{wallet},5",
        f"42,2021-02-01,{bank},{wallet},5",
        f"{unique()},2021-02-01,{bank},{wallet},5",
    )
    answer = old.bahi(f"import history {changed} --json", status=1)
    assert [
        (problem["row"], problem["cause"].partition(", with ")[2]) for problem in answer["problems"]
    ] == [
        (2, "other postings"),
        (3, "another date"),
        (4, "another reference"),
    ]
    assert books.posted(wallet) == 1500


def test_every_fault_in_a_file_is_listed_before_anything_is_posted(books, old):
    bank, wallet, frozen = books.bank, books.wallet(), books.wallet()
    books.change_account(frozen, status="frozen")

    def pair(id, day="2021-02-01", to=wallet, amounts=(5, -5), currency=""):
        return [
            f"{id},{day},{amount},{n},{currency}"
            for amount, n in zip((bank, to), amounts, strict=True)
        ]

    faults = {
        "amount 'NaN' is not an amount": pair("nan", amounts=("NaN", -5)),
        "debits exceed its credits by 0.01 INR": pair("uneven", amounts=(5.01, -5)),
        "has no postings": pair("empty", amounts=(0, 0)),
        "each of its postings 2 times": pair("pasted") * 2,
        "has no date": pair("undated", day=""),
        "ahead of the ledger's clock": pair("future", day="2999-01-01"),
        "there is no account nobody": pair("stranger", to="nobody"),
        "is kept in INR, not in USD": pair("dollars", currency="USD"),
        "is frozen": pair("cold", to=frozen),
        "gives this entry another date": [pair("torn")[0], pair("torn", day="2021-02-02")[1]],
        "rounded by a spreadsheet": pair("1.23457E+15")[:1],
    }
    rows = [row for rows in faults.values() for row in rows]
    file = old.file("entry,date,account,amount,currency", *pair(unique()), *rows)
    problems = old.bahi(f"import history {file} --json", status=1)["problems"]
    for fault, problem in zip(faults, problems, strict=True):
        assert fault in problem["cause"]
    assert books.posted(wallet) == 0


def test_history_that_was_overdrawn_on_the_way_needs_force(books, old):
    bank, wallet, payable = books.bank, books.wallet(funds=100), books.open("payable")
    spend, other = unique(), unique()
    file = old.file(
        TRANSFERS,
        f"{unique()},2021-02-02,{bank},{wallet},9",
        f"{spend},2021-02-01,{wallet},{bank},4",
        f"{other},2021-02-03,{bank},{payable},1",
    )
    said = old.bahi(f"import history {file}", status=1)
    assert f"row 3: entry '{spend}' would leave {wallet} short by 3.00 INR" in said
    assert books.posted(wallet) == 100

    old.bahi(f"import history {file} --force")
    assert books.posted(wallet) == 600
    assert [next(books.entries(reference=id)).forced for id in (spend, other)] == [True, False]
    assert books.account(wallet).no_overdraft
    assert "3 already in the books" in old.bahi(f"import history {file}")


@pytest.mark.parametrize("mend", ["the account", "the row", "by force", "by hand"])
def test_a_refused_entry_comes_in_once_after_it_is_mended(books, old, mend):
    bank, small, large, id = books.bank, books.wallet(ceiling=500), books.wallet(), unique()
    fits = f"{unique()},2021-02-01,{bank},{small},1"
    file = old.file(TRANSFERS, f"{id},2021-02-01,{bank},{small},9", fits)
    assert "1 entry imported, 1 refused" in old.bahi(f"import history {file}", status=1)
    assert "row 2: limit_exceeded" in old.bahi(f"import history {file}", status=1)
    assert next(books.imports()).status == "partly_refused"

    if mend == "the account":
        books.change_account(small, ceiling=None)
    elif mend == "the row":
        file = old.file(TRANSFERS, f"{id},2021-02-01,{bank},{large},9", fits)
    elif mend == "by hand":
        books.redrive(f"bahi:import:entry:{id}", "it did happen", force=True)
    old.bahi(f"import history {file} {'--force' * (mend == 'by force')}")

    assert "2 already in the books" in old.bahi(f"import history {file}")
    with pytest.raises(errors.AlreadyRedriven):
        books.redrive(f"bahi:import:entry:{id}", "once more", force=True)
    assert books.posted(small) + books.posted(large) == 1000
    assert next(books.imports()).status == "complete"


def test_amounts_of_36_digits_come_in_exactly(books, old):
    bank, owed, huge = books.bank, books.open("owed"), 10**36 - 1
    file = old.file(TRANSFERS, f"{unique()},2021-02-01,{bank},{owed},{huge}")
    answer = old.bahi(f"import history {file} --units minor --json")
    assert books.posted(owed) == huge
    [window] = books.import_windows(answer["id"])
    assert window.totals[0].debits == huge
    assert window.checksum in old.bahi(f"import windows {answer['id']}")


def test_history_opens_the_accounts_that_the_chart_declares(new_books, tmp_path):
    pattern = {"name": "wallet:{id}", "type": "liability", "currency": "INR", "no_overdraft": True}
    new_books.apply_chart({"accounts": [pattern]})
    old = OldSystem(tmp_path, new_books)
    file = old.file(f"{TRANSFERS},currency", "T-1,2021-02-01,wallet:1,wallet:2,5,INR")
    assert "1 entry imported" in old.bahi(f"import history {file} --force")
    assert (new_books.posted("wallet:1"), new_books.posted("wallet:2")) == (-500, 500)
