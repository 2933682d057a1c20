"""Works out whom a payout run pays: by the sellers' balances, or by the file sent to the bank.

A run that is repeated after a restore may find other balances than it paid. An operator previews
it, and holds it to the bank's file if they differ.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from itertools import chain

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.money import Amount
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import derived_id, fetch
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "payouts")

SELLERS_AT_ONCE = 500
MAX_SENT_PAYOUTS = 50_000
_BATCHES_A_PAGE = 200

# By each status of an account that refuses even a forced debit.
_REMEDIES = {"closed": "reopen", "frozen": "unfreeze", "debits_frozen": "unfreeze"}


class Sellers(Struct, frozen=True):
    """The accounts that a run may pay."""

    prefix: str
    currency: str
    minimum: int
    own: Collection[str | None]  # The run's clearing, bank and suspense, which it never pays.

    def include(self, account: Row) -> bool:
        """Return True if the account is one of these sellers."""
        is_seller = account["is_seller"] and account["name"] not in self.own
        return bool(is_seller and account["currency"] == self.currency)

    def owed(self, accounts: Sequence[Row]) -> list[Row]:
        """Return those that are to be paid. A debt stays, and nets against later sales."""
        return [row for row in accounts if self.include(row) and row["available"] >= self.minimum]


class SentPayout(Struct, frozen=True):
    """A line of the file that the bank was sent."""

    account: str
    amount: int
    id: str | None = None


class PreviewedPayout(Struct, frozen=True):
    """What a run would pay to one seller, if it started now."""

    id: str
    run_id: str
    account: str
    currency: str
    amount: Amount


def run_id_of(books: Books, key: str) -> str:
    """Return the id that a run under this idempotency key has, after a restore too."""
    return derived_id(books, "run", key)


def payout_id_of(books: Books, run_id: str, account: str) -> str:
    """Return the id of a run's payout to an account."""
    return derived_id(books, "pyo", run_id, account)


async def next_accounts(books: Books, prefix: str, after: str) -> list[Row]:
    """Return the next batch of accounts under a prefix, from all shards, by name."""
    found = await _on_each_shard(books, "after", prefix, after=after, limit=SELLERS_AT_ONCE)
    return sorted(found, key=lambda row: row["name"])[:SELLERS_AT_ONCE]


def columns(
    books: Books,
    run_id: str,
    accounts: Sequence[Row],
    *,
    amounts: Mapping[str, int] | None = None,
    reasons: Mapping[str, str] | None = None,
) -> dict[str, object]:
    """Return the parameters that store a payout for each account. One with a reason is skipped.

    `amounts` are those of the bank's file. Without them, each account is paid what is available.
    """
    return {
        "is_sent": amounts is not None,
        "ids": [payout_id_of(books, run_id, row["name"]) for row in accounts],
        "accounts": [row["name"] for row in accounts],
        "amounts": [str(amounts[row["name"]] if amounts else row["available"]) for row in accounts],
        "floors": [str(row["floor"]) for row in accounts],
        "closings": [str(row["posted"]) for row in accounts],
        "seqs": [row["last_seq"] for row in accounts],
        "reasons": [(reasons or {}).get(row["name"]) for row in accounts],
    }


async def preview(
    books: Books, caller: Caller, key: str, sellers: Sellers, paging: Paging
) -> Page[PreviewedPayout]:
    """List what a run under this key would pay at present. Nothing is stored."""
    require_accounts(caller, [sellers.prefix])
    run_id = run_id_of(books, key)
    if await fetch(books, SQL["run"], id=run_id):
        detail = f"{quoted(key)} has made the run {run_id} already: list that run's payouts"
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, detail)
    pager = Pager(books.id, paging, str, "payout preview", key, sellers)
    owed: list[Row] = []
    after = pager.place or ""
    for _ in range(_BATCHES_A_PAGE):
        accounts = await next_accounts(books, sellers.prefix, after)
        owed += sellers.owed(accounts)
        if not accounts or len(owed) >= pager.rows_to_fetch:
            break
        after = accounts[-1]["name"]
    payouts = [
        PreviewedPayout(
            payout_id_of(books, run_id, row["name"]),
            run_id,
            row["name"],
            row["currency"],
            row["available"],
        )
        for row in owed
    ]
    if accounts and len(payouts) < pager.rows_to_fetch:  # Few are owed, and more are to be read.
        return Page(payouts, pager.cursor(after))
    return pager.page(payouts, lambda payout: payout.account)


def columns_as_sent(
    books: Books, run_id: str, accounts: Sequence[Row], amounts: Mapping[str, int]
) -> dict[str, object]:
    """Return the parameters that store some lines of a bank's file as payouts to be booked."""
    reasons = dict.fromkeys(amounts, "it is in the bank's file, and is not booked yet")
    return columns(books, run_id, accounts, amounts=amounts, reasons=reasons)


def checksum_of(sent: Sequence[SentPayout]) -> int:
    """Return the sum of some lines' hashes, which is the same in any order and any parts."""
    lines = (msgspec.json.encode((payout.account, payout.amount)) for payout in sent)
    return sum(int.from_bytes(sha256(line).digest()) for line in lines)


def digest_of(checksum: int) -> str:
    """Return the digest of the bank's file that has this checksum."""
    return f"{checksum:x}"


async def accounts_named(books: Books, prefix: str, names: Collection[str]) -> list[Row]:
    """Return these accounts, from all shards."""
    return await _on_each_shard(books, "named", prefix, names=list(names))


async def accounts_sent_to(
    books: Books, run_id: str, sellers: Sellers, sent: Sequence[SentPayout]
) -> list[Row]:
    """Return the accounts that a bank's file pays. Refuse a file that cannot be this run's."""
    names = Counter(payout.account for payout in sent)
    found = await accounts_named(books, sellers.prefix, names)
    accounts = {row["name"]: row for row in found if sellers.include(row)}
    rows = await fetch(books, SQL["booked"], run_id=run_id, names=list(names))
    booked = {row["account"]: row["amount"] for row in rows}
    for payout in sent:
        if names[payout.account] > 1:
            raise invalid(
                f"sent has {payout.account} more than once", account=payout.account, field="sent"
            )
        if payout.account not in accounts:
            raise invalid(
                f"{payout.account} is no seller in {sellers.currency} under this prefix",
                account=payout.account,
            )
        if payout.id not in (None, payout_id_of(books, run_id, payout.account)):
            raise invalid(f"{quoted(payout.id or '')} is of another run: use that run's key")
        status = accounts[payout.account]["status"]
        if status in _REMEDIES and payout.amount > booked.get(payout.account, 0):
            # Not `account_frozen`, which is final and would use up the run's key.
            remedy = f"{_REMEDIES[status]} it, and give the file again"
            raise invalid(
                f"the bank has paid {payout.account}, which is {status}: {remedy}",
                account=payout.account,
            )
    return list(accounts.values())


async def _on_each_shard(books: Books, choice: str, prefix: str, **bounds: object) -> list[Row]:
    sql = SQL["owed"] + SQL[choice]
    asked = [
        shard.history.query(sql, shard=shard.number, prefix=prefix, **bounds)
        for shard in books.shards
    ]
    return list(chain.from_iterable(await asyncio.gather(*asked)))
