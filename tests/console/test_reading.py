"""What the pages say is what the books say."""

import csv
from datetime import date

import pytest

from bahi.client import Leg
from tests.support.bookkeeper import Bookkeeper, legs, transfer, unique
from tests.support.servers import Server, eventually

MARKUP = '<script>alert("x")</script><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = (*database.flags, "--timezone", "Asia/Kolkata")
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


def test_amounts_have_their_currencys_decimals_and_times_the_ledgers_zone(books, console):
    books.register_currency("ETH", 18)
    amounts = {"JPY": 1500, "KWD": 1500, "ETH": 10**30 + 1}
    postings = [
        leg
        for code, amount in amounts.items()
        for leg in transfer(*(books.open("it", currency=code) for _ in "12"), amount, code)
    ]
    entry = books.post(postings, effective_at="2026-03-31T18:30:05Z")

    page = console.open(f"/console/entries/{entry.id}")
    assert [row for row in page.rows("Postings") if row.startswith("Total")] == [
        "Total in JPY 1,500 1,500",
        "Total in KWD 1.500 1.500",
        "Total in ETH 1,000,000,000,000.000000000000000001 1,000,000,000,000.000000000000000001",
    ]
    assert "Effective 1 Apr 2026, 00:00:05" in page.text


def test_the_tree_totals_each_branch_and_pages_through_a_large_one(books, console):
    root = unique("chart")
    names = [root, f"{root}:a", f"{root}:a-b", f"{root}:a:x", f"{root}:a:y", f"{root}:aA"]
    many = [f"{root}:many:{n:02}" for n in range(60)]
    books.open_accounts(
        [{"name": name, "type": "liability", "currency": "INR"} for name in names + many]
    )
    books.open_account(f"{root}:a:usd", "asset", "USD", shared=True)
    books.open_account(f"{root}:pool", "liability", "INR", shared=True)
    for amount, name in enumerate([*names, *many[:2]], 1):
        books.post(legs({books.bank: amount * 100 + 1, name: -amount * 100, f"{root}:pool": -1}))

    assert console.open("/console/accounts", prefix=root).rows("The chart of accounts") == [
        "a Liability 2.00 INR",
        "a-b Liability 3.00 INR",
        "a Liability Asset 2 1 9.00 INR 0.00 USD",
        "usd Asset 0.00 USD",
        "x Liability 4.00 INR",
        "y Liability 5.00 INR",
        "aA Liability 6.00 INR",
        "many Liability 60 15.00 INR",
        "pool Liability 0.08 INR",
    ]
    first = console.open("/console/accounts", prefix=root).follow("many")
    rows = [
        row
        for page in (first, first.follow("Next page"))
        for row in page.rows("The chart of accounts")
    ]
    assert [row.split()[0] for row in rows] == [f"{n:02}" for n in range(60)]


def test_an_account_as_of_one_day_as_known_on_another(books, console):
    wallet = books.wallet()
    first = books.deposit(wallet, 100_000, effective_at="2026-03-10T06:30:00Z", reference="=1+1")
    books.pay(wallet, books.bank, 30_000, effective_at="2026-03-20T06:30:00Z")
    books.deposit(wallet, 5, effective_at="2026-04-02T06:30:00Z")
    books.reserve(wallet, books.bank, 20_000, reference="hotel")
    path = f"/console/accounts/{wallet}"

    now = console.open(path)
    assert now.card("Balance").startswith("Balance 700.05 INR Available 500.05 INR")
    [hold] = now.rows("Open holds")
    assert "hotel" in hold
    assert hold.endswith("200.00 debit")

    march = console.open(path, as_of="2026-03-31", known_at="", **{"from": ""})
    assert march.card("Balance").startswith("Balance then 700.00 INR")
    # 1,000.00 for the first ten of the days to the month's end, and then seven tenths of it.
    assert march.tree.xpath("//path[@class='line']/@d") == ["M0 200H0V0H465V60H1000V60H1000"]

    as_known = console.open(path, as_of="2026-03-31", known_at=first.created_at.isoformat())
    assert as_known.card("Balance").startswith("Balance then 1,000.00 INR")
    [link] = as_known.tree.xpath("//a[@download]/@href")
    rows = list(csv.DictReader(console.get(link).text.splitlines()))
    assert [(row["reference"], row["balance"]) for row in rows[1:]] == [
        ("'=1+1", "1000.00"),
        ("", "1000.00"),
    ]


def test_a_busy_accounts_balance_is_drawn_from_samples(books, console):
    wallet = books.wallet()
    days = [f"2026-0{1 + n // 300}-15T00:00:00Z" for n in range(600)]
    items = [{"postings": transfer(books.bank, wallet, 1), "effective_at": at} for at in days]
    books.post_batch(items)

    page = console.open(f"/console/accounts/{wallet}", as_of="2026-03-17")
    [path] = page.tree.xpath("//path[@class='line']/@d")
    heights = [step.partition("V")[2] for step in path.split("H")[1:-1]]
    assert heights == ["100"] * 31 + ["0"] * 30


def test_an_entry_shows_its_refunds_its_reversal_and_its_seal(books, console):
    wallet = books.wallet()
    sale, mistake = books.deposit(wallet, 1000), books.deposit(wallet, 77)
    books.refund(sale.id, amount=250)
    books.reverse(mistake.id, reason="typed twice")
    assert "It will be in the next" in console.open(f"/console/entries/{sale.id}").text
    books.seal()

    page = console.open(f"/console/entries/{sale.id}")
    assert page.rows("Refunded so far")[-1] == "Total in INR 2.50 2.50"
    assert console.get(page.tree.xpath("//a[@download]/@href")[0]).json() == books.proof(sale.id)

    undone = console.open(f"/console/entries/{mistake.id}")
    assert undone.texts("//h1") == ["Entry Posted Reversed"]
    assert "Reason typed twice" in undone.follow("Reversal").text


def test_one_box_finds_an_account_an_entry_a_key_or_a_reference(books, console):
    wallet, key, refused, order = books.wallet(), unique(), unique(), unique("order 7/")
    entry = books.deposit(wallet, 100, idempotency_key=key, reference=order)
    books.deposit(wallet, 100, reference=order)
    books.send("/v1/entries/" + entry.id + "/refund", {"amount": 101}, refused)

    def found(text):
        return console.open("/console/search", q=text)

    assert found(f" {wallet} ").path == f"/console/accounts/{wallet}"
    assert found(entry.id).path == found(key).path == f"/console/entries/{entry.id}"
    assert len(found(order).rows("Entries")) == 2
    assert "with this key was refused" in found(refused).text
    for nothing in ("je_0", "case_99999999999999999999", "%", "';--", "नमस्ते", MARKUP):
        assert "Nothing that your key can see" in found(nothing).text
    assert found("x" * 256).status == found("\0").status == 400


def test_the_trial_balance_drills_down_to_an_account_on_the_same_day(books, console):
    root = unique("sellers")
    seller = books.open_account(f"{root}:north:4471", "liability", "INR").name
    books.deposit(seller, 123_456, effective_at="2025-05-05T00:00:00Z")
    books.deposit(seller, 1)

    top = console.open("/console/trial-balance", as_of="2025-05-31")
    assert top.texts("//h2[starts-with(., 'INR')]") == ["INR In balance"]
    branch = console.open("/console/trial-balance", as_of="2025-05-31", prefix=root)
    assert branch.rows("Trial balance in INR")[0] == (
        f"{root}:north Liability 0.00 0.00 1,234.56 1,234.56 Cr"
    )
    account = branch.follow(f"{root}:north").follow(seller)
    assert account.card("Balance").startswith("Balance then 1,234.56 INR")


def test_a_back_dated_entry_leads_to_what_it_restated(books, console):
    wallet = books.wallet()
    books.deposit(wallet, 500, effective_at="2024-02-01T00:00:00Z")
    late = books.deposit(wallet, 70, effective_at="2024-02-10T00:00:00Z", kind="late")

    everywhere = console.open(f"/console/entries/{late.id}").follow("It restates the past")
    [row] = everywhere.rows("Entries")
    assert row.endswith("0.70 INR")
    moments = dict(everywhere.response.url.params)
    rows = console.open("/console/restatements", account=wallet, **moments).rows("Restatement")
    assert (rows[0], rows[-1]) == ("As it was first known 5.00", "As it is known now 5.70")


def test_users_text_stays_text(books, console):
    wallet = books.wallet(metadata={MARKUP: MARKUP})
    words = {"kind": MARKUP, "reference": MARKUP, "metadata": {"note": MARKUP}}
    entry = books.deposit(wallet, 5, idempotency_key=MARKUP, **words)
    books.reverse(entry.id, reason=MARKUP)

    pages = [
        console.open("/console"),
        console.open(f"/console/accounts/{wallet}"),
        console.open(f"/console/entries/{entry.id}"),
        console.open("/console/entries", kind=MARKUP),
        console.open("/console/trial-balance", as_of=f'">{MARKUP}'),
    ]
    for page in pages:
        assert "<script>" in page.text
        assert page.tree.xpath("//main//script | //main//img") == []


def test_a_key_with_prefixes_sees_nothing_of_other_accounts(books, visitor_as):
    own, other = books.wallet(), books.wallet()
    secret = unique("secret")
    theirs = books.deposit(other, 987_654_321, reference=secret)
    books.deposit(own, 5)
    console = visitor_as(books.acting_as("operator", prefixes=[own]))

    assert console.open(f"/console/accounts/{own}").status == 200
    for path in (f"accounts/{other}", f"accounts/{other}/statement.csv", f"entries/{theirs.id}"):
        assert console.open(f"/console/{path}").status == 403
    pages = [
        console.open(f"/console{path}") for path in ("", "/accounts", "/entries", "/trial-balance")
    ]
    pages += [console.open("/console/search", q=text) for text in (secret, other, theirs.id)]
    for page in pages:
        assert page.status == 200
        assert "9,876,543.21" not in page.text
        assert f"/console/accounts/{other}" not in page.links


def test_a_new_ledger_says_what_to_do_next(new_books, visitor_as):
    console = visitor_as(new_books)
    overview = console.open("/console")
    assert "Nothing is posted yet" in overview.text
    for link in overview.tree.xpath("//header/nav/a/@href")[1:]:
        page = console.open(link)
        assert (page.status, len(page.texts("//*[@class='empty']"))) == (200, 1), link


def test_the_overview_shows_a_fault_in_the_books(serve, new_database, visitor_as):
    with Bookkeeper(serve(*new_database.flags).url) as books:
        in_transit = books.open("in_transit", clearing=True)
        books.post([Leg(books.bank, 4200, "INR"), Leg(in_transit, -4200, "INR")])
        console = visitor_as(books)
        page = console.open("/console")
        assert page.card("The books").startswith("The books In balance")
        assert page.card("Money in transit") == f"Money in transit {in_transit} 42.00 INR"
        assert " in the last hour" in page.card("Posting rate")
        assert not page.card("Posting rate").endswith(" 0 entries in the last hour.")

        new_database.execute_on_each_shard(
            f"UPDATE accounts SET debits = 1 WHERE name = '{books.bank}'"
        )
        books.deposit(in_transit, 1)
        eventually(lambda: "fault" in console.open("/console").card("The books"), 90)
        assert books.bank in console.open("/console").texts("//ul[@class='findings']")[0]


def test_a_date_that_is_not_one_is_explained(books, console):
    page = console.open(f"/console/accounts/{books.bank}", as_of=str(date(2026, 2, 28)) + "x")
    assert (page.status, page.alert[:25]) == (400, "as_of must be a date, or ")
