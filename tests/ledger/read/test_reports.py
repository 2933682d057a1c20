"""Totals, the trial balance, and both as spreadsheets."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from bahi.client import errors
from tests.support.bookkeeper import legs, transfer, unique


def table(chunks, **dialect):
    return list(csv.reader(io.StringIO("".join(chunks), newline=""), **dialect))


@pytest.fixture
def shop(new_books):
    books = new_books
    for name, type in (
        ("bank", "asset"),
        ("seller:in:1", "liability"),
        ("seller:in:2", "liability"),
    ):
        books.open_account(name, type, "INR")
    books.open_account("seller:us:3", "liability", "USD")
    books.open_account("bank:us", "asset", "USD")
    books.post(
        legs({"bank": 7000, "seller:in:1": -3000, "seller:in:2": -4000}),
        effective_at="2026-02-10T00:00:00Z",
    )
    books.pay("seller:in:1", "bank", 1000, effective_at="2026-03-10T00:00:00Z")
    books.post(transfer("bank:us", "seller:us:3", 500, "USD"), effective_at="2026-03-11T00:00:00Z")
    return books


def test_the_trial_balance_of_a_month_by_prefix(shop):
    march = shop.trial_balance(start="2026-03-01", as_of="2026-03-31")

    assert [
        (r.currency, r.prefix, r.opening, r.debits, r.credits, r.closing) for r in march.rows
    ] == [
        ("INR", "bank", 7000, 0, 1000, 6000),
        ("INR", "seller", 7000, 1000, 0, 6000),
        ("USD", "bank", 0, 500, 0, 500),
        ("USD", "seller", 0, 0, 500, 500),
    ]
    totals = [
        (total.currency, total.opening, total.debits, total.credits, total.closing)
        for total in march.totals
    ]
    assert totals == [("INR", 0, 1000, 1000, 0), ("USD", 0, 500, 500, 0)]
    assert [row.prefix for row in shop.trial_balance("seller").rows] == ["seller:in", "seller:us"]
    assert [row.closing for row in shop.trial_balance("seller:in").rows] == [2000, 4000]


def test_the_trial_balances_pages_show_one_moment(shop):
    def page(**query):
        return shop.http.get("/v1/reports/trial-balance", params={"depth": 9, **query}).json()

    first = page(limit=2)
    shop.pay("bank", "seller:in:2", 999)
    rest = page(after=first["next"])

    assert [row["closing"] for row in first["data"] + rest["data"]] == [6000, 2000, 4000, 500, 500]
    assert rest["totals"] == first["totals"]


def test_all_that_we_owe_sellers(shop):
    shop.reserve("seller:in:2", "bank", 250)
    owed = [
        (total.currency, total.accounts, total.posted, total.pending_debits)
        for total in shop.totals("seller")
    ]

    assert owed == [("INR", 2, 6000, 250), ("USD", 1, 500, 0)]
    assert [total.posted for total in shop.totals("seller", as_of="2999-01-01")] == [6000, 500]
    assert [total.posted for total in shop.totals("seller", as_of="2026-02-28")] == [7000, 0]
    assert shop.totals("sell") == []
    misspelt = shop.http.get(
        "/v1/reports/totals", params={"prefix": "seller", "asof": "2026-02-28"}
    )
    assert (misspelt.status_code, "asof" in misspelt.text) == (400, True)


def test_the_trial_balance_as_csv(shop):
    assert table(shop.trial_balance_csv(start="2026-03-01")) == [
        ["prefix", "type", "currency", "normal", "opening", "debits", "credits", "closing"],
        ["bank", "asset", "INR", "debit", "70.00", "0.00", "10.00", "60.00"],
        ["seller", "liability", "INR", "credit", "70.00", "10.00", "0.00", "60.00"],
        ["bank", "asset", "USD", "debit", "0.00", "5.00", "0.00", "5.00"],
        ["seller", "liability", "USD", "credit", "0.00", "0.00", "5.00", "5.00"],
        ["", "total", "INR", "debit", "0.00", "10.00", "10.00", "0.00"],
        ["", "total", "USD", "debit", "0.00", "5.00", "5.00", "0.00"],
    ]


def test_several_balances_and_totals_never_show_half_an_entry(books):
    prefix = unique("pair")
    a, b = (books.open_account(f"{prefix}:{letter}", "liability", "INR").name for letter in "ab")
    books.deposit(a, 1000)

    with ThreadPoolExecutor(1) as mover:
        moving = mover.submit(lambda: [books.pay(a, b, 1) for _ in range(150)])
        while not moving.done():
            assert sum(balance.posted for balance in books.balances([a, b])) == 1000
            assert books.totals(prefix)[0].posted == 1000
    assert books.posted(b) == 150
    with pytest.raises(errors.NotFound, match="nobody"):
        books.balances([a, "nobody"])


@pytest.mark.parametrize(("currency", "shown"), [("JPY", "500"), ("USD", "5.00"), ("KWD", "0.500")])
def test_a_statement_is_exported_in_its_currencys_decimals(books, currency, shown):
    cash, owner = books.open("cash", "asset", currency), books.open("owner", "asset", currency)
    books.post(transfer(cash, owner, 500, currency))

    header, _, line, closing = table(books.statement_csv(owner))
    row = dict(zip(header, line, strict=True))
    assert (row["debit"], row["credit"], row["balance"]) == ("", shown, f"-{shown}")
    assert closing[header.index("balance")] == f"-{shown}"


def test_an_export_has_every_line_however_many_pages_they_fill(books):
    wallet = books.wallet()
    books.post_batch([{"postings": transfer(books.bank, wallet, 100)}] * 2500)

    header, *rows = table(books.statement_csv(wallet, order="desc"))
    balances = [row[header.index("balance")] for row in rows]
    assert balances == [f"{units}.00" for units in (2500, *range(2500, -1, -1))]
    with pytest.raises(errors.NotFound):
        table(books.statement_csv("nobody"))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_users_text_never_becomes_a_formula(books, delimiter):
    name = books.open_account(f"@{unique()}", "liability", "INR").name
    for text in ("=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "a;=1;b", "a\n=1", 'a;"=1'):
        books.deposit(name, 1, kind=text, reference=text, metadata={"note": text})

    for export in (books.statement_csv(name), books.trial_balance_csv(name)):
        cells = [cell for row in table(export, delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.strip().startswith(("=", "+", "@", "-1+"))] == []
