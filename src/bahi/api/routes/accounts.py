"""Accounts"""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from bahi.api import feature, views, writes
from bahi.api.bodies.account_bodies import AccountChange, NewAccount
from bahi.api.decoding import Label, Name, PageQuery, shaped
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import Account, Terms, parse_name
from bahi.domain.commands import Command, Submission
from bahi.domain.decide import Decision
from bahi.domain.errors import Refusal
from bahi.domain.journal import Change
from bahi.ledger import Books, Page, precheck, submit
from bahi.ledger.read import chart

routes = Routes()


class AccountItem(NewAccount, kw_only=True):
    """An account to open in a batch."""

    idempotency_key: Label | None = None


class AccountBatch(writes.Batch, kw_only=True):
    """Accounts to open together."""

    accounts: list[Annotated[Any, Meta(extra={"one_of": [AccountItem]})]]


class AccountResults(Struct):
    """The outcome of each item, in the batch's order."""

    results: list[Annotated[Any, Meta(extra={"one_of": [views.Account, writes.ItemRefused]})]]


class AccountsQuery(PageQuery, kw_only=True):
    """The filters of the list of accounts."""

    prefix: Name | None = None
    clearing: Annotated[bool, Meta(description="Only clearing accounts")] = False


class AccountRecord(Struct):
    """A change to an account, and the terms in which it left the account."""

    type: str
    created_at: datetime
    principal: str
    account: views.Terms


@routes.add("POST", "/v1/accounts")
async def open_account(call: Call, body: NewAccount) -> views.Account:
    """Open an account. Opening it again with the same definition changes nothing."""
    return await _carry_out(call, _command(call.books, body))


@routes.add("POST", "/v1/accounts/batch", max_body_mib=8)
async def open_accounts(call: Call, body: AccountBatch) -> AccountResults:
    """Open up to 5,000 accounts. A bad item fails alone, unless the batch is atomic."""
    parse = partial(_item, call.books)
    submission, malformed = await writes.parse_items(call, body.accounts, parse, atomic=body.atomic)
    results = writes.results_of(call, await _submit(call, submission), malformed)
    return AccountResults([_result(call.books, result) for result in results])


@routes.add("GET", "/v1/accounts")
async def list_accounts(call: Call, query: AccountsQuery) -> Page[views.Account]:
    """List accounts by name."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    page = await chart.list_accounts(
        call.books, call.caller, prefix, query.paging, clearing=query.clearing
    )
    return views.page_of(page, partial(views.account_of, call.books))


@routes.add("GET", "/v1/accounts/{name}")
async def get_account(call: Call, name: str) -> views.Account:
    """Read an account."""
    return views.account_of(call.books, await chart.get_account(call.books, call.caller, name))


@routes.add("PATCH", "/v1/accounts/{name}")
async def change_account(call: Call, name: str, body: AccountChange) -> views.Account:
    """Freeze, close or reopen an account, or change its rules or metadata."""
    return await _carry_out(call, body.command(name))


@routes.add("GET", "/v1/accounts/{name}/changes")
async def list_changes(call: Call, name: str, query: PageQuery) -> Page[AccountRecord]:
    """List who opened and changed an account, and how each left it."""
    page = await chart.list_changes(call.books, call.caller, name, query.paging)
    return views.page_of(page, _record)


async def _carry_out(call: Call, command: Command) -> views.Account:
    decision = await _submit(call, writes.alone(call, command))
    return views.account_of(call.books, writes.result_of(call, decision, Account))


async def _submit(call: Call, submission: Submission) -> Decision:
    rules = partial(feature.check_rules, call.services.features)
    return await submit(call.books, await precheck(call.books, submission, rules))


def _command(books: Books, body: NewAccount) -> Command:
    if body.shard is not None:
        books.shard_named(body.shard)
    return body.command()


def _item(books: Books, item: object) -> tuple[Command, str | None]:
    body = shaped(item, AccountItem)
    return _command(books, body), body.idempotency_key


def _result(books: Books, result: object) -> views.Account | writes.ItemRefused:
    if isinstance(result, Refusal):
        return writes.refused_item(books, result)
    assert isinstance(result, Account)
    return views.account_of(books, result)


def _record(change: Change) -> AccountRecord:
    assert isinstance(change.subject, Terms)
    stamp, terms = change.stamp, views.terms_of(change.subject)
    return AccountRecord(change.type, stamp.created_at, stamp.principal, terms)
