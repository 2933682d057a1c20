"""Keeps the sources. Each is a bank account or a provider, reconciled with one account of ours."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account, require_role
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, quoted
from bahi.domain.journal import SettingsRecord
from bahi.domain.money import Amount
from bahi.domain.templating.accounts import opening
from bahi.domain.templating.events import template_of
from bahi.features.reconciliation.formats.statements import StatementReading
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.read import chart
from bahi.workflow import requests, settings_records
from bahi.workflow.settings_records import StoredRecord

SET = "source.set"
MAX_SOURCES = 200

Kind = Literal["bank", "provider"]
Schedule = Literal["every_day", "weekdays", "irregular"]
Fees = Literal["at_settlement", "at_capture"]

# What a settlement's template may ask for.
PARAMETERS = ("amount", "fee", "tax", "net", "payment", "payout", "provider", "currency")

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}")
_FIXED = ("kind", "account", "since", "fees")  # What has been copied and read depends on them.


class Variance(Struct, frozen=True):
    account: str
    up_to: Amount


class Settings(Struct, frozen=True, kw_only=True):
    """It is journalled, so add fields with defaults, and never rename one."""

    kind: Kind
    account: str
    currency: str
    outside_account: str | None = None  # As its files name it.
    since: date | None = None
    schedule: Schedule = "weekdays"
    due_days: int = 3
    window_days: int = 30
    match_on_amount: bool | None = None  # None means yes at a bank, and no at a provider.
    variance: Variance | None = None
    owner: str | None = None
    case_hours: int = 48
    reading: StatementReading = StatementReading()
    # The rest are only for a provider.
    bank: str | None = None
    fees: Fees = "at_settlement"
    template: str | None = None
    settlement_kinds: tuple[str, ...] = ()

    @property
    def books_money(self) -> bool:
        """Return whether the ledger makes entries from the source's files."""
        return bool(self.template or self.variance)


class Source(Struct, frozen=True):
    """A source's name and settings. Its id is the number of the record that added it."""

    id: int
    name: str
    settings: Settings

    @property
    def is_bank(self) -> bool:
        """Return whether it is a bank account, and not a provider."""
        return self.settings.kind == "bank"

    @property
    def matches_on_amount(self) -> bool:
        """Return whether its items may be matched by amount and date alone."""
        return (
            self.is_bank if self.settings.match_on_amount is None else self.settings.match_on_amount
        )


Sources = Mapping[str, Source]


def check_reader(caller: Caller) -> None:
    """Require a key that reaches every account, since a statement can name any of them."""
    require_every_account(caller, "reconciliation")


def check_operator(caller: Caller, action: str) -> None:
    """Require an operator's key that reaches every account."""
    require_role(caller, "operator", action)
    check_reader(caller)


async def get_sources(books: Books) -> Sources:
    """Return the present sources by name, from their settings records."""
    return _folded(await settings_records.stored_after(books, [SET], 0))


async def list_sources(books: Books, caller: Caller, paging: Paging) -> Page[Source]:
    """Return a page of the sources, oldest first."""
    check_reader(caller)
    pager = Pager(books.id, paging, int, "recon sources")
    sources = await get_sources(books)
    later = [source for source in sources.values() if source.id > (pager.place or 0)]
    return pager.page(later, lambda source: source.id)


def named(sources: Sources, name: str) -> Source:
    """Return the source with this name, or refuse with the names that there are."""
    if name not in sources:
        known = f": there are {', '.join(sources)}" if sources else ""
        raise Refusal(Code.NOT_FOUND, f"there is no source {quoted(name)}{known}"[:1000])
    return sources[name]


def by_id(sources: Sources) -> dict[int, Source]:
    """Index the sources by their ids."""
    return {source.id: source for source in sources.values()}


def providers_of(sources: Sources, bank: Source) -> list[Source]:
    """Return the providers that pay into a bank account."""
    return [source for source in sources.values() if source.settings.bank == bank.name]


async def set_source(
    books: Books, caller: Caller, name: str, settings: Settings, key: str | None
) -> Source:
    """Add a source, or replace its settings. One that leads to entries may need approval."""
    check_operator(caller, "setting a source")
    if not _NAME.fullmatch(name):
        raise invalid("a source's name is up to 64 letters, digits and _ . @ -")
    sources = await get_sources(books)
    await _check_settings(books, sources, name, settings)
    record = settings_records.new("settings", SET, name, settings)
    paying_in = [source.settings for source in sources.values() if source.settings.bank == name]
    leads_to_entries = any(each.books_money for each in (settings, *paying_in))
    if leads_to_entries and not await settings_records.is_stored(books, caller, record, key):
        await requests.check_four_eyes(books, caller, unless="settings")
    await settings_records.store(books, caller, record, key)
    return named(await get_sources(books), name)


async def remove_source(books: Books, caller: Caller, name: str, key: str | None) -> Source:
    """Remove a source that no provider pays into, and return it as it was."""
    check_operator(caller, "removing a source")
    source = _removable(await get_sources(books), name)
    await settings_records.store(
        books, caller, settings_records.new("settings", SET, name, None), key
    )
    return source


async def check_fits(books: Books, record: SettingsRecord) -> None:
    """Refuse a proposed change of a source that would be refused if it were asked for now."""
    sources = await get_sources(books)
    if settings := msgspec.json.decode(record.data, type=Settings | None):
        await _check_settings(books, sources, record.id, settings)
    else:
        _removable(sources, record.id)


async def _check_settings(books: Books, sources: Sources, name: str, settings: Settings) -> None:
    if problem := _clash(sources, name, settings):
        raise invalid(problem)
    await _check_bookings(books, settings)


def _removable(sources: Sources, name: str) -> Source:
    source = named(sources, name)
    if providers := providers_of(sources, source):
        raise invalid(f"{providers[0].name} pays into {name}: change or remove that first")
    return source


def _folded(records: Iterable[StoredRecord]) -> Sources:
    sources: dict[str, Source] = {}
    for stored in records:
        name = stored.record.id
        settings = msgspec.json.decode(stored.record.data, type=Settings | None)
        if settings is None:
            sources.pop(name, None)
        elif not _clash(sources, name, settings):  # Two requests may have raced.
            first = sources[name].id if name in sources else stored.stamp.seq
            sources[name] = Source(first, name, settings)
    return sources


def _clash(sources: Sources, name: str, new: Settings) -> str | None:
    if old := sources.get(name):
        for field in _FIXED:
            if getattr(old.settings, field) != getattr(new, field):
                return f"the {field} of {name} cannot change: remove the source, and add it again"
    elif len(sources) >= MAX_SOURCES:
        return f"a ledger has at most {MAX_SOURCES} sources"
    for other in sources.values():
        if other.name != name and other.settings.account == new.account:
            return f"{new.account} is already reconciled, as {other.name}"
    if new.bank:
        bank = sources.get(new.bank)
        if not (bank and bank.is_bank and bank.settings.currency == new.currency):
            return f"{quoted(new.bank)} is not a bank source in {new.currency}"
    return None


async def _check_bookings(books: Books, settings: Settings) -> None:
    of_providers = settings.bank or settings.template or settings.settlement_kinds
    if settings.kind == "bank" and (of_providers or settings.fees == "at_capture"):
        raise invalid("bank, fees, template and settlement_kinds are for a provider")
    if settings.due_days > settings.window_days:
        raise invalid_field("due_days", "must not be more than window_days")
    if variance := settings.variance:
        if variance.account == settings.account:
            raise invalid("the variance account must be another than the source's")
        if await currency_of(books, variance.account) != settings.currency:
            detail = f"{variance.account} is not kept in {settings.currency}"
            raise Refusal(Code.CURRENCY_MISMATCH, detail)
    if settings.template:
        template = template_of(books.chart, settings.template)
        needed = template.parameters.keys() - template.defaults.keys()
        if template.does != "post" or not {"amount", "fee"} <= template.parameters.keys():
            raise invalid(f"{template.name} must post, and have the parameters amount and fee")
        if unknown := sorted(needed.difference(PARAMETERS)):
            raise invalid(f"a report has no {unknown[0]}: it gives {', '.join(PARAMETERS)}")


async def currency_of(books: Books, account: str) -> str:
    """Return an account's currency, even if the chart will open it only on its first use."""
    if buckets := await chart.find_buckets(books, account):
        return buckets[0].account.terms.currency
    if pattern := books.chart.pattern_for(account):
        return opening(pattern, account).currency or ""
    raise Refusal(Code.UNKNOWN_ACCOUNT, f"there is no account {account}", account=account)
