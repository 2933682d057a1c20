"""Foresees where history would overdraw an account. The server sees only one window at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence

from bahi.client.imports import KnownAccount
from bahi.domain.errors import quoted
from bahi.domain.money import format_amount
from bahi.features.imports.sources.cells import Currencies, signed
from bahi.features.imports.sources.source import LookUp
from bahi.features.imports.sources.staging import Fields, Problem


class Forecast:
    """The running balances of the accounts that may not be overdrawn."""

    def __init__(self, look_up: LookUp, currencies: Currencies) -> None:
        self._look_up = look_up
        self._currencies = currencies
        self._change: Counter[str] = Counter()
        self._named: set[str] = set()

    def overdrafts(self, entries: Sequence[tuple[int, Fields]]) -> Iterator[Problem]:
        """Yield each account's first overdraft, given the new entries in order with their rows."""
        names = {leg["account"] for _, entry in entries for leg in entry["postings"]}
        accounts = self._look_up(sorted(names))
        for row, entry in entries:
            net: Counter[str] = Counter()
            for leg in entry["postings"]:
                net[leg["account"]] += leg["amount"]
            for name, amount in net.items():
                if name in accounts and (short := self._shortfall(accounts[name], amount)):
                    yield Problem(row, self._cause(entry, accounts[name], short))

    def _shortfall(self, account: KnownAccount, amount: int) -> int:
        if account.available is None or account.name in self._named:
            return 0
        change = signed(amount, account.normal)
        self._change[account.name] += change
        left = account.available + self._change[account.name]
        if left >= 0 or change >= 0:
            return 0
        self._named.add(account.name)
        return -left

    def _cause(self, entry: Fields, account: KnownAccount, short: int) -> str:
        amount = format_amount(short, self._currencies[account.currency].scale, grouped=True)
        return (
            f"entry {quoted(entry['id'])} would leave {account.name} short by {amount} "
            f"{account.currency}: import its opening balance first, or give --force if it was so"
        )
