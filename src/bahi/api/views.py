"""Shows accounts, balances and entries in the API's shapes."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar, cast

from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from msgspec.structs import asdict, replace

from bahi.domain import accounts, journal, money
from bahi.domain.accounts import AccountType, Side, Status
from bahi.domain.entries import legs, ownership
from bahi.domain.journal import Conversion, EntryState, EntryType, HoldStatus
from bahi.ledger import Books, Page
from bahi.ledger.read.balances import Balance

Item = TypeVar("Item")
Shown = TypeVar("Shown")

Amount = Annotated[int | str, Meta(description="Minor units: a string if beyond 2^53 - 1 in size")]
Json = Annotated[Raw, Meta(extra_json_schema={"type": ["object", "null"]})]

EntryStatus = Literal["pending", "posted", "voided", "expired", "in_transit"]

_NULL = Raw(b"null")


amount = money.exact


def shown(value: Item) -> Item:
    """Return a feature's own record, with a string for each amount that JavaScript would round."""
    made: Any = value
    match value:
        case int():
            made = amount(value)
        case Struct():
            made = replace(value, **shown(asdict(value)))
        case dict():
            made = {name: shown(part) for name, part in value.items()}
        case list():
            made = [shown(part) for part in value]
    return cast(Item, made)


def optional_amount(value: int | None) -> int | str | None:
    """Return an amount for JSON, if there is one."""
    return None if value is None else amount(value)


def values_of(values: Mapping[str, int | str]) -> dict[str, int | str]:
    """Return a template's values, with each amount fit for JSON."""
    return {
        name: amount(value) if isinstance(value, int) else value for name, value in values.items()
    }


def document(text: str | None) -> Raw:
    """Return stored JSON so that it is encoded as it is."""
    return _NULL if text is None else Raw(text)


def page_of(page: Page[Item], view: Callable[[Item], Shown]) -> Page[Shown]:
    """Return a page with each of its items as `view` shows it."""
    return Page([view(item) for item in page.data], page.next)


class Limit(Struct):
    """A limit on how much may move one way through an account, or how often."""

    direction: Side
    per: Literal["transaction", "day", "month"]
    kind: str | None
    max_amount: Amount | None
    max_count: int | None


class Terms(Struct):
    """An account's definition and rules."""

    name: str
    type: AccountType
    currency: str
    normal: Side
    status: Status
    owner: str
    shared: bool
    clearing: bool
    fx: bool
    no_overdraft: bool
    overdraft_limit: Amount | None
    ceiling: Amount | None
    limits: list[Limit]
    clears_within: int | None
    quarantined: bool
    managed_by: Annotated[str | None, Meta(description="What alone may post to it")]


class Account(Terms):
    """An account, without its balance."""

    gl_code: Annotated[str | None, Meta(description="From the chart")]
    shard: str
    metadata: Json
    created_at: datetime


def terms_of(terms: accounts.Terms) -> Terms:
    """Return an account's terms as the API shows them."""
    return Terms(
        name=terms.name,
        type=terms.type,
        currency=terms.currency,
        normal=terms.normal,
        status=terms.status,
        owner=terms.owner,
        shared=terms.shared,
        clearing=terms.clearing,
        fx=terms.fx,
        no_overdraft=terms.overdraft_limit is not None,
        overdraft_limit=optional_amount(terms.overdraft_limit),
        ceiling=optional_amount(terms.ceiling),
        limits=[
            Limit(
                limit.direction,
                limit.per,
                limit.kind,
                optional_amount(limit.max_amount),
                limit.max_count,
            )
            for limit in terms.limits
        ],
        clears_within=terms.clears_within,
        quarantined=terms.quarantined,
        managed_by=terms.managed_by,
    )


def account_of(books: Books, account: accounts.Account) -> Account:
    """Return an account as the API shows it."""
    terms = asdict(terms_of(account.terms))
    pattern = books.chart.pattern_for(account.terms.name)
    return Account(
        **terms,
        gl_code=pattern.gl_code if pattern else None,
        shard=books.shards[account.shard].name,
        metadata=document(account.metadata),
        created_at=account.created_at,
    )


class Leg(Struct, gc=False):
    """An amount on an account. Debits are positive."""

    account: str
    amount: Amount
    currency: str


class Posting(Leg, gc=False):
    """`version` and `balance_after` are the account's, and null if shared or in transit."""

    version: int | None
    balance_after: Amount | None


class TemplateUse(Struct):
    """The template and the parameters from which an entry was made."""

    name: str
    version: int
    parameters: dict[str, int | str]
    deferred_from: Annotated[
        datetime | UnsetType, Meta(description="The event's own time, if its period was closed")
    ] = UNSET


class Entry(Struct, gc=False):
    """The fields after `postings` appear only where they apply."""

    id: str | None  # None only in a dry run.
    type: EntryType
    status: EntryStatus
    effective_at: datetime
    created_at: datetime
    principal: str
    idempotency_key: str | None
    kind: str | None
    reference: str | None
    source: Json
    metadata: Json
    postings: Annotated[list[Posting], Meta(description="For a hold, what it first reserved")]

    reason: str | UnsetType = UNSET
    reason_code: str | UnsetType = UNSET
    approver: str | UnsetType = UNSET
    managed_by: Annotated[
        str | UnsetType,
        Meta(description="The payment, payout or the like that alone may act on it"),
    ] = UNSET
    template: TemplateUse | UnsetType = UNSET
    reverses: str | UnsetType = UNSET
    reversed_by: str | UnsetType = UNSET
    corrects: str | UnsetType = UNSET
    refunds: str | UnsetType = UNSET
    refunded: list[Leg] | UnsetType = UNSET
    fx: Conversion | UnsetType = UNSET
    forced: bool | UnsetType = UNSET
    shortfalls: list[Leg] | UnsetType = UNSET
    redrives: str | UnsetType = UNSET
    redrive_reason: str | UnsetType = UNSET
    # Of a hold.
    expires_at: datetime | UnsetType | None = UNSET
    remaining: list[Leg] | UnsetType = UNSET
    captured: list[Leg] | UnsetType = UNSET
    ended_by: str | UnsetType = UNSET
    # Of its later steps.
    hold_id: str | UnsetType = UNSET
    reserved: list[Posting] | UnsetType = UNSET
    released: list[Posting] | UnsetType = UNSET
    ends_hold: bool | UnsetType = UNSET
    # Of a dry run.
    balances: list[Balance] | UnsetType = UNSET


_STATUS: dict[EntryType, HoldStatus] = {
    "hold": "pending",
    "amendment": "pending",
    "void": "voided",
    "expiry": "expired",
}


def status_of(entry: journal.Entry) -> EntryStatus:
    """Return the status that an entry had when it was made."""
    if entry.in_transit:
        return "in_transit"
    return entry.ending or _STATUS.get(entry.type, "posted")


def entry_of(entry: journal.Entry) -> Entry:
    """Return an entry as it was when it was made, since a replay must give the first answer."""
    stamp = entry.stamp
    view = Entry(
        entry.id,
        entry.type,
        status_of(entry),
        entry.effective_at,
        stamp.created_at,
        stamp.principal,
        stamp.key,
        entry.kind,
        entry.reference,
        document(entry.source),
        document(entry.metadata),
        _postings(entry.reserved if entry.type == "hold" else entry.postings),
        reason=entry.reason or UNSET,
        reason_code=entry.reason_code or UNSET,
        approver=stamp.approver or UNSET,
        managed_by=ownership.owner_of(entry) or UNSET,
        fx=entry.fx or UNSET,
        redrives=entry.redrives or UNSET,
        redrive_reason=entry.redrive_reason or UNSET,
    )
    if use := entry.template:
        parameters = values_of(use.parameters)
        view.template = TemplateUse(use.name, use.version, parameters, use.deferred_from or UNSET)
    if entry.forced:
        view.forced, view.shortfalls = True, legs_of(entry.shortfalls)
    if entry.type != "entry":
        _add_links(view, entry)
    return view


def state_of(state: EntryState) -> Entry:
    """Return an entry with what later entries have made of it."""
    view = entry_of(state.entry)
    view.reversed_by = state.reversed_by or UNSET
    view.refunded = legs_of(legs.mirrored(state.refunded)) or UNSET
    if hold := state.hold:
        view.status = "in_transit" if state.entry.in_transit else hold.status
        view.expires_at = hold.expires_at
        view.remaining, view.captured = legs_of(hold.pending), legs_of(hold.captured)
        view.ended_by = hold.ended_by or UNSET
    return view


def legs_of(shown: Iterable[legs.Leg]) -> list[Leg]:
    """Return legs as the API shows them."""
    return [Leg(leg.account, amount(leg.amount), leg.currency) for leg in shown]


def _add_links(view: Entry, entry: journal.Entry) -> None:
    target_id = entry.target_id or UNSET
    match entry.type:
        case "adjustment":
            view.corrects = target_id
        case "reversal":
            view.reverses = target_id
        case "refund":
            view.refunds = target_id
        case "hold":
            view.expires_at = entry.expires_at
            view.remaining = legs_of(legs.merged(journal.legs_of(entry.reserved)))
            view.captured = []
        case _:
            view.hold_id, view.ends_hold = target_id, entry.ending is not None
            view.reserved, view.released = _postings(entry.reserved), _postings(entry.released)
            if entry.type == "amendment":
                view.expires_at = entry.expires_at


def _postings(lines: Iterable[journal.Line]) -> list[Posting]:
    return [
        Posting(
            line.account,
            amount(line.amount),
            line.currency,
            None if line.balance_after is None else line.version,
            optional_amount(line.balance_after),
        )
        for line in lines
    ]
