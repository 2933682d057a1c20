"""Carries out the commands that change accounts, currencies and metadata keys."""

from msgspec import UNSET
from msgspec.structs import replace

from bahi.domain.accounts import (
    OWN_PREFIX,
    Account,
    Counters,
    Terms,
    combined,
    is_under,
    posted_balance,
)
from bahi.domain.commands import (
    ChangeAccount,
    DeclareMetadataKey,
    OpenAccount,
    RegisterCurrency,
    Request,
)
from bahi.domain.draft import Draft
from bahi.domain.entries.limits import drop_unused_tallies
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, not_now, with_amounts
from bahi.domain.journal import Change, MetadataKey
from bahi.domain.money import Currency
from bahi.domain.sharding.reserves import in_transit, without_reserves

MAX_METADATA_KEYS = 20


def open_account(draft: Draft, request: Request, command: OpenAccount) -> Change:
    """Open an account, or confirm that it is already open on the same terms."""
    terms, stamp = terms_for(draft, command), draft.stamp(request)
    if existing := draft.accounts.get(terms.name):
        _check_same(existing.terms, terms)
        return Change(stamp, "account.confirmed", existing.terms)
    add_account(draft, terms, draft.shard, command.metadata)
    return Change(stamp, "account.opened", terms)


def terms_for(draft: Draft, command: OpenAccount) -> Terms:
    """Return the terms on which a command would open its account, or refuse them."""
    if command.type is None or command.currency is None:
        raise invalid(
            f"{command.name} is not in the chart, so it needs a type and a currency",
            account=command.name,
        )
    if is_under(command.name, OWN_PREFIX):
        raise invalid(f"names under {OWN_PREFIX} are the ledger's own")
    if command.currency not in draft.currencies:
        raise invalid_field(
            "currency", f"{command.currency} is neither in ISO 4217 nor registered with this ledger"
        )
    terms = Terms(
        name=command.name,
        type=command.type,
        currency=command.currency,
        owner=command.owner or command.name,
        shared=command.shared,
        clearing=command.clearing,
        fx=command.fx,
        overdraft_limit=overdraft_limit_of(command, current=None),
        ceiling=command.ceiling,
        limits=command.limits,
        clears_within=command.clears_within,
    )
    _check_shared(terms)
    return terms


def add_account(draft: Draft, terms: Terms, shard: int, metadata: str | None = None) -> None:
    """Add an account with no balance to the draft."""
    draft.last_account_id += 1
    draft.accounts[terms.name] = Account(
        draft.last_account_id, shard, draft.seq + 1, terms, metadata, draft.recorded_at
    )
    draft.counters[terms.name] = Counters()


def change_account(draft: Draft, request: Request, command: ChangeAccount) -> Change:
    """Change an account's status, rules or metadata. Only an empty one can be closed."""
    account = draft.accounts.get(command.name)
    if account is None or account.shard != draft.shard:
        raise Refusal(Code.NOT_FOUND, f"there is no account {command.name}", account=command.name)
    old = account.terms
    if old.shared and command.shared is False:
        raise invalid(
            f"{old.name} is shared, and stays so: its history has no running balance",
            account=old.name,
        )
    terms = replace(
        old,
        status=command.status or old.status,
        shared=command.shared or old.shared,
        clearing=old.clearing if command.clearing is None else command.clearing,
        fx=old.fx if command.fx is None else command.fx,
        overdraft_limit=overdraft_limit_of(command, current=old.overdraft_limit),
        ceiling=old.ceiling if command.ceiling is UNSET else command.ceiling,
        limits=old.limits if command.limits is None else command.limits,
        clears_within=old.clears_within
        if command.clears_within is UNSET
        else command.clears_within,
        quarantined=old.quarantined if command.quarantined is None else command.quarantined,
        managed_by=old.managed_by if command.managed_by is UNSET else command.managed_by,
    )
    _check_shared(terms)
    if command.status == "closed" and old.shared and draft.shards > 1:
        _check_buckets_empty(draft, request, old)
    elif command.status == "closed":
        _check_empty(draft, terms, draft.counters[terms.name])
    if _bounds_credits(terms) and not _bounds_credits(old):
        _check_no_credit_reserved(draft, terms.name)

    metadata = command.metadata or account.metadata
    draft.counters[terms.name] = drop_unused_tallies(terms, draft.counters[terms.name])
    draft.accounts[terms.name] = replace(account, terms=terms, metadata=metadata)
    return Change(draft.stamp(request), "account.changed", terms)


def register_currency(draft: Draft, request: Request, command: RegisterCurrency) -> Change:
    """Register a currency, or confirm that it already has this scale."""
    currency = Currency(command.code, command.scale)
    existing = draft.currencies.get(currency.code)
    if existing == currency:
        return Change(draft.stamp(request), "currency.confirmed", currency)
    if existing:
        raise Refusal(Code.CURRENCY_EXISTS, f"{existing.code} has the scale {existing.scale}")
    draft.currencies[currency.code] = currency
    return Change(draft.stamp(request), "currency.registered", currency)


def declare_metadata_key(draft: Draft, request: Request, command: DeclareMetadataKey) -> Change:
    """Make a metadata key searchable, or confirm that it already is."""
    key = MetadataKey(command.name)
    if key.name in draft.metadata_keys:
        return Change(draft.stamp(request), "metadata_key.confirmed", key)
    if len(draft.metadata_keys) >= MAX_METADATA_KEYS:
        raise invalid(f"a ledger has at most {MAX_METADATA_KEYS} declared metadata keys")
    draft.metadata_keys[key.name] = key
    return Change(draft.stamp(request), "metadata_key.declared", key)


def overdraft_limit_of(command: OpenAccount | ChangeAccount, current: int | None) -> int | None:
    """Return the overdraft limit that a command leaves. None means no limit."""
    if command.overdraft_limit is not None:
        if command.no_overdraft is False:
            raise invalid_field(
                "overdraft_limit", "implies no_overdraft, which this request turns off"
            )
        return command.overdraft_limit
    if command.no_overdraft is None:
        return current
    return 0 if command.no_overdraft else None


def _check_shared(terms: Terms) -> None:
    has_rules = terms.overdraft_limit is not None or terms.ceiling is not None or terms.limits
    if terms.shared and has_rules:
        raise invalid(
            f"{terms.name} cannot be shared and have a rule on its balance or a limit",
            account=terms.name,
        )


def _check_same(existing: Terms, wanted: Terms) -> None:
    for field in Terms.__struct_fields__:
        is_state = field in ("status", "quarantined", "managed_by")
        if not is_state and getattr(existing, field) != getattr(wanted, field):
            raise Refusal(
                Code.ACCOUNT_EXISTS,
                f"{existing.name} exists with {_other(field)}",
                account=existing.name,
            )


def _other(field: str) -> str:
    if field in ("type", "currency", "owner"):
        return f"another {field}"
    return f"another value of {field}; to alter that, change the account"


def _check_buckets_empty(draft: Draft, request: Request, terms: Terms) -> None:
    others = request.routing.other_buckets if request.routing else None
    if others:
        _check_empty(draft, terms, combined([draft.counters[terms.name], others]))
    if not others or terms.status not in ("frozen", "closed"):
        raise not_now(f"{terms.name} changed while it was being closed")


def _check_empty(draft: Draft, terms: Terms, counters: Counters) -> None:
    if balance := posted_balance(terms, counters):
        raise with_amounts(
            Code.ACCOUNT_NOT_EMPTY,
            "{account} has a balance of {amount}",
            terms.currency,
            account=terms.name,
            amount=balance,
        )
    held = without_reserves(terms.name, counters, draft.reserves.values())
    if held.pending_debits or held.pending_credits:
        raise Refusal(Code.ACCOUNT_NOT_EMPTY, f"{terms.name} has an open hold", account=terms.name)
    if held != counters:
        raise in_transit(terms.name)


def _bounds_credits(terms: Terms) -> bool:
    return terms.ceiling is not None or any(limit.direction == "credit" for limit in terms.limits)


def _check_no_credit_reserved(draft: Draft, name: str) -> None:
    """Make a new rule wait for credits that were reserved because the account had no such rule."""
    counters = draft.counters[name]
    held = without_reserves(name, counters, draft.reserves.values())
    if held.pending_credits != counters.pending_credits:
        raise in_transit(name)
