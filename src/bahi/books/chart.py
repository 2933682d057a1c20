"""Reading the chart: accounts and their changes, currencies, and declared metadata keys."""

from bahi.books import records
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller, require_accounts
from bahi.domain.accounts import Account
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Change, MetadataKey
from bahi.domain.money import Currency
from bahi.storage import queries

SQL = queries.load("bahi.books", "accounts")


def no_such_account(name: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"there is no account {name}")


async def get_account(books: Books, caller: Caller, name: str) -> Account:
    require_accounts(caller, [name])
    rows = await books.lookups.fetch(*queries.bind(SQL["named"], name=name))
    if not rows:
        raise no_such_account(name)
    return records.account_of(rows[0])


async def list_accounts(
    books: Books, caller: Caller, prefix: str | None, paging: Paging
) -> Page[Account]:
    pager = Pager(books.id, paging, str, "accounts", prefix)
    statement = queries.bind(
        SQL["list"],
        prefix=prefix,
        reach=caller.prefixes,
        after=pager.place or "",
        limit=pager.rows_to_fetch,
    )
    accounts = [records.account_of(row) for row in await books.reports.fetch(*statement)]
    return pager.page(accounts, lambda account: account.terms.name)


async def list_changes(books: Books, caller: Caller, name: str, paging: Paging) -> Page[Change]:
    pager = Pager(books.id, paging, int, "changes", name)
    account = await get_account(books, caller, name)
    statement = queries.bind(
        SQL["changes"], account_id=account.id, after=pager.place or 0, limit=pager.rows_to_fetch
    )
    changes = [records.change_of(row) for row in await books.lookups.fetch(*statement)]
    return pager.page(changes, lambda change: change.stamp.seq)


async def get_currency(books: Books, code: str) -> Currency:
    rows = await books.lookups.fetch(*queries.bind(SQL["currency"], code=code))
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no currency {code}")
    return Currency(*rows[0])


async def list_currencies(books: Books, paging: Paging) -> Page[Currency]:
    pager = Pager(books.id, paging, str, "currencies")
    statement = queries.bind(SQL["currencies"], after=pager.place or "", limit=pager.rows_to_fetch)
    currencies = [Currency(*row) for row in await books.lookups.fetch(*statement)]
    return pager.page(currencies, lambda currency: currency.code)


async def list_metadata_keys(books: Books, paging: Paging) -> Page[MetadataKey]:
    pager = Pager(books.id, paging, str, "metadata_keys")
    statement = queries.bind(
        SQL["metadata_keys"], after=pager.place or "", limit=pager.rows_to_fetch
    )
    keys = [MetadataKey(*row) for row in await books.lookups.fetch(*statement)]
    return pager.page(keys, lambda key: key.name)
