"""The marketplace: its chart, its shops, and who works on its books."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from random import Random

from bahi.client import Client, Leg
from bahi.client.payments import ProviderAccounts

BANK = "bank:current"
RECEIVABLE = "card_receivable"
COMMISSION = "revenue:commission"


@dataclass(frozen=True)
class Shop:
    """A seller on the marketplace. Its popularity is its weight among the orders."""

    name: str
    sells: str
    usual_rupees: int
    popularity: int

    @property
    def id(self) -> str:
        """The shop's name as a segment of an account's name."""
        return self.name.lower().replace(" ", "_")

    @property
    def account(self) -> str:
        """The account of what the shop is owed."""
        return f"shop:{self.id}"

    def price(self, chance: Random) -> int:
        """Return a random price in paise. It ends in 9 rupees, as prices do."""
        tens = chance.randint(self.usual_rupees // 30, self.usual_rupees // 6)
        return (tens * 10 + 9) * 100


SHOPS = (
    Shop("Indigo Loom", "handwoven cloth", 2400, 8),
    Shop("Monsoon Teas", "tea", 700, 10),
    Shop("Brass Lantern", "lamps", 3800, 3),
    Shop("Clay Kiln", "pottery", 1300, 6),
    Shop("Pepper Coast", "spices", 500, 9),
    Shop("Teak and Cane", "furniture", 9500, 2),
    Shop("Paper Kite", "stationery", 450, 6),
    Shop("Silver Fern", "jewellery", 4200, 4),
    Shop("Hill Honey", "honey and preserves", 800, 5),
    Shop("Second Chapter", "used books", 600, 5),
)
NEW_SHOP = Shop("Jute Works", "bags", 1500, 0)  # It sells before anyone has opened its account.


@dataclass(frozen=True)
class Staff:
    """A client for each principal, so that the journal shows who did what."""

    checkout: Client
    finance: Client
    support: Client
    finance_key: str


@contextmanager
def staff_clients(admin: Client) -> Iterator[Staff]:
    """Issue a key for each member of staff, and yield their clients."""
    finance_key = str(admin.issue_key("finance", "admin").secret)
    with (
        Client(admin.url, admin.issue_key("checkout", "service").secret) as checkout,
        Client(admin.url, finance_key) as finance,
        Client(admin.url, admin.issue_key("support", "operator").secret) as support,
    ):
        yield Staff(checkout, finance, support, finance_key)


def open_books(finance: Client) -> None:
    """Apply the chart, open the accounts, and set up the sandbox's provider."""
    finance.apply_chart(tomllib.loads(files("bahi.demo").joinpath("chart.toml").read_text()))
    for shop in SHOPS:
        finance.open_account(shop.account, metadata={"name": shop.name, "sells": shop.sells})
    for name in (BANK, RECEIVABLE, COMMISSION, "payouts_in_transit", "suspense"):
        finance.open_account(name)
    accounts = ProviderAccounts(receivable=RECEIVABLE, fees=COMMISSION, suspense="suspense")
    finance.set_provider("sandbox", "sandbox", {"INR": accounts})


def legs(debit: str, credit: str, amount: int) -> list[Leg]:
    """Return the postings that debit one account and credit another with an amount of paise."""
    return [Leg(debit, amount, "INR"), Leg(credit, -amount, "INR")]
