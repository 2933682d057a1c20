"""Defines the bodies of import requests, and turns them into items."""

import asyncio
from hashlib import sha256
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from bahi.api.bodies.account_bodies import NewAccount
from bahi.api.bodies.movement_bodies import Force, NewEntry, Postings
from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Instant,
    Json,
    Label,
    Name,
    Strict,
    described,
    shaped,
)
from bahi.domain.accounts import parse_name
from bahi.domain.errors import Refusal, invalid
from bahi.domain.money import parse_amount, parse_currency
from bahi.domain.text import parse_text
from bahi.domain.times import parse_instant
from bahi.features.imports.items import (
    MAX_ID_BYTES,
    MAX_WINDOW_ITEMS,
    MAX_WINDOWS,
    Item,
    Kind,
    Opening,
    PastEntry,
    Total,
    control_totals,
)
from bahi.features.imports.register import Controls
from bahi.ledger import Books

MAX_LOOKUP_NAMES = 5000

_ITEMS_BETWEEN_PAUSES = 100
_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


class OpeningBalance(Strict):
    account: Name
    amount: Annotated[Amount, Meta(description="A debit balance is positive. It may be 0")]
    currency: CurrencyCode
    as_of: Instant

    def item(self) -> Opening:
        """Validate the body, and return its item."""
        return Opening(
            parse_name(self.account, "account"),
            parse_amount(self.amount, "amount"),
            parse_currency(self.currency, "currency"),
            parse_instant(self.as_of, "as_of"),
        )


class HistoricEntry(Strict):
    id: Annotated[str, described("In the old system", minLength=1, maxLength=MAX_ID_BYTES)]
    effective_at: Instant
    postings: Postings
    kind: Label | None = None
    reference: Annotated[Label | None, Meta(description="Default: the id")] = None
    metadata: Json | None = None

    def item(self) -> PastEntry:
        """Validate the body, and return its item."""
        id = parse_text(self.id, "id", MAX_ID_BYTES)
        entry = NewEntry(
            postings=self.postings,
            effective_at=self.effective_at,
            kind=self.kind,
            reference=self.reference or id,
            source={"type": "import", "id": id},
            metadata=self.metadata,
        )
        return PastEntry(id, entry.command())


Items = Annotated[
    list[Annotated[Any, Meta(extra={"one_of": [NewAccount, OpeningBalance, HistoricEntry]})]],
    Meta(min_length=1, max_length=MAX_WINDOW_ITEMS),
]
Sum = Annotated[
    Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern="^[0-9]{1,42}$")],
    Meta(description="Minor units"),
]


class NewTotal(Strict):
    currency: CurrencyCode
    debits: Sum
    credits: Sum

    def parsed(self) -> Total:
        """Validate the body, and return its total."""
        return Total(parse_currency(self.currency, "currency"), int(self.debits), int(self.credits))


class NewControls(Strict):
    checksum: Annotated[
        str,
        Meta(
            description="SHA-256 of its items, as UTF-8 JSON with sorted keys and no spaces",
            pattern="^[0-9a-f]{64}$",
        ),
    ]
    items: Annotated[int, Meta(ge=1, le=MAX_WINDOW_ITEMS)]
    totals: list[NewTotal] = []

    def parsed(self) -> Controls:
        """Return the controls, with their totals in the order of their currencies."""
        totals = sorted((total.parsed() for total in self.totals), key=attrgetter("currency"))
        return Controls(self.checksum, self.items, totals)


class NewImport(Strict):
    kind: Kind
    name: Annotated[Label, Meta(description="Such as the file's")]
    windows: Annotated[list[NewControls], Meta(min_length=1, max_length=MAX_WINDOWS)]


class WindowItems(Strict):
    number: Annotated[int, Meta(ge=1, le=MAX_WINDOWS)]
    items: Items
    force: Force = False


class ItemsToCheck(Strict):
    kind: Kind
    items: Items
    force: Force = False


class AccountNames(Strict):
    names: Annotated[list[Name], Meta(max_length=MAX_LOOKUP_NAMES)]


async def parse_items(books: Books, kind: Kind, bodies: list[object]) -> list[Item | Refusal]:
    """Return each body's item, or the refusal that says what is wrong with it."""
    items: list[Item | Refusal] = []
    for body in bodies:
        if items and not len(items) % _ITEMS_BETWEEN_PAUSES:
            await asyncio.sleep(0)  # Single requests go on meanwhile.
        try:
            items.append(_item(books, kind, body))
        except Refusal as refusal:
            items.append(refusal.with_traceback(None))
    return items


def _item(books: Books, kind: Kind, body: object) -> Item:
    if kind == "balances":
        return shaped(body, OpeningBalance).item()
    if kind == "history":
        return shaped(body, HistoricEntry).item()
    account = shaped(body, NewAccount)
    if account.shard is not None:
        books.shard_named(account.shard)
    return account.command()


def verified(declared: Controls, bodies: list[object], parsed: list[Item | Refusal]) -> list[Item]:
    """Return a window's items, if all are well formed and it is the window that was declared."""
    items = []
    for index, item in enumerate(parsed):
        if isinstance(item, Refusal):
            field = ".".join(filter(None, [f"items[{index}]", item.facts.field]))
            raise invalid(f"items[{index}]: {item.detail}", field=field)
        items.append(item)
    amounts = [(item.currency, item.amount) for item in items if isinstance(item, Opening)]
    amounts += [
        (leg.currency, leg.amount)
        for item in items
        if isinstance(item, PastEntry)
        for leg in item.post.legs
    ]
    found = Controls(sha256(_canonical(bodies)).hexdigest(), len(items), control_totals(amounts))
    for field in Controls.__struct_fields__:
        if getattr(found, field) != getattr(declared, field):
            raise invalid(f"the window differs in its {field} from what the import declared")
    return items
