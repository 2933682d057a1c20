"""Customers' money is covered only by cash, and never by another customer's debt."""

import pytest

from bahi.client.errors import Forbidden, NotFound
from tests.support.bookkeeper import transfer, unique
from tests.support.servers import ADMIN_KEY, run_bahi


class Firm:
    def __init__(self, books):
        self.books, self.customers, self.cash = books, unique("customers"), unique("cash")
        self.bank = books.open_account(f"{self.cash}:inr", "asset", "INR").name

    def customer(self, currency="INR", **options):
        name = f"{self.customers}:{unique()}"
        return self.books.open_account(name, "liability", currency, **options).name

    def covers(self, **moment):
        found = self.books.safeguarding(liabilities=[self.customers], cash=[self.cash], **moment)
        return {
            finding.currency: (finding.owed, finding.overdrawn, finding.cash, finding.surplus)
            for finding in found
        }


@pytest.fixture
def firm(books):
    return Firm(books)


def test_an_overdraft_leaves_the_others_short(books, firm):
    asha, ravi = firm.customer(), firm.customer()
    books.pay(firm.bank, asha, 1000, effective_at="2026-03-01T10:00:00Z")
    books.pay(ravi, firm.bank, 300, effective_at="2026-03-02T10:00:00Z")

    assert firm.covers(as_of="2026-03-01") == {"INR": (1000, 0, 1000, 0)}
    assert firm.covers() == {"INR": (1000, 300, 700, -300)}
    flags = ("--liabilities", firm.customers, "--cash", firm.cash)
    done = run_bahi("safeguarding", *flags, BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY)
    assert (done.returncode, done.stderr) == (1, "bahi: the cash falls short in INR\n")
    assert done.stdout.split()[-5:] == ["INR", "10.00", "7.00", "-3.00", "3.00"]


def test_cash_in_one_currency_covers_no_other(books, firm):
    books.pay(firm.bank, books.open("capital", "equity"), 5000)
    books.post(transfer(books.open("due", "asset", "USD"), firm.customer("USD"), 20, "USD"))
    assert firm.covers() == {"INR": (0, 0, 5000, 5000), "USD": (20, 0, 0, -20)}


def test_a_shared_account_is_judged_whole(books, firm):
    pool = firm.customer(shared=True)
    books.pay(firm.bank, pool, 100)
    for _ in range(8):
        books.pay(pool, firm.customer(), 10)
    assert firm.covers() == {"INR": (100, 0, 100, 0)}


def test_prefixes_that_overlap_count_an_account_once(books, firm):
    asha = firm.customer()
    books.pay(firm.bank, asha, 10)
    [cover] = books.safeguarding(liabilities=[firm.customers, asha], cash=[firm.cash, firm.bank])
    assert (cover.owed, cover.accounts_owed, cover.cash) == (10, 1, 10)


def test_a_prefix_that_is_wrong_or_out_of_reach_gives_no_report(books, firm):
    firm.customer()
    with pytest.raises(NotFound, match="no liability account under custmers"):
        books.safeguarding(liabilities=[firm.customers, "custmers"], cash=[firm.cash])
    narrow = books.acting_as("reader", prefixes=[firm.cash])
    with pytest.raises(Forbidden):
        narrow.safeguarding(liabilities=[firm.customers], cash=[firm.cash])
