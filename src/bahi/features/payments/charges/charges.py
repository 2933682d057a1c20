"""Carries out callers' requests to make a payment, and to capture or cancel it."""

from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import LEDGER, Caller, require_accounts
from bahi.domain.accounts import parse_name
from bahi.domain.commands import OpenAccount, encode_command
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, quoted, with_amounts
from bahi.features.payments import records
from bahi.features.payments.charges import payment_steps
from bahi.features.payments.providers import events, providers, sandbox_accounts
from bahi.features.payments.providers.providers import SANDBOX, Accounts, Providers, Setting
from bahi.features.payments.records import Payment
from bahi.features.payments.recovery import sightings
from bahi.features.payments.recovery.sightings import Likeness
from bahi.ledger import Books
from bahi.ledger.rows import derived_id, fetch, record_of, write, write_for
from bahi.workflow import bookings, requests, steps
from bahi.workflow.requests import Answer, Asked, Claim

PENDING_PREFIX = "pending"

_ADOPTED_TERMS = ("amount", "currency", "payee")


class NewPayment(Asked, frozen=True, tag="payment.requested"):
    """A request to charge a payment method."""

    amount: int
    currency: str
    payee: str
    fee: int
    payment_method: str
    is_manual: bool = False
    provider: str | None = None
    customer: str | None = None
    reference: str | None = None


class CapturePayment(Asked, frozen=True, tag="payment.capture_requested"):
    """A request to capture an authorised payment, by default in full."""

    payment_id: str
    amount: int | None = None
    fee: int | None = None


class CancelPayment(Asked, frozen=True, tag="payment.cancel_requested"):
    """A request to release an authorised payment."""

    payment_id: str


class Plan(Struct, frozen=True):
    """The provider and the accounts of a payment. An adoption stores it."""

    provider: str
    accounts: Accounts
    pending: str | None
    available_after: int


async def create(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: NewPayment
) -> Answer[Payment]:
    """Make a payment once for this key, and take it as far as it will go now."""
    require_accounts(caller, [asked.payee])
    derived = derived_id(books, "pay", key or "")
    terms = sightings.terms_of(books, encode_command(asked).hex())
    prepared: tuple[str, Plan] | None = None

    async def check() -> tuple[str, Plan]:
        nonlocal prepared
        if prepared is None:
            name, setting = _chosen(await providers.settings(books), asked)
            await events.catch_up_or_refuse(books, adapters, name)
            plan = await plan_at(books, name, setting, asked)
            prepared = await _first_id(books, name, key, derived, asked, terms), plan
        return prepared

    async def carry_out(claim: Claim) -> Payment:
        id = claim.id
        if not await fetch(books, records.SQL["payment"], id=id):
            first_id, plan = await check()
            if first_id != derived:
                id = first_id
            await add(books, id, asked, plan, terms=terms, by=caller.principal)
        return await _drive_and_read(books, adapters, id)

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=derived,
        account=asked.payee,
        check=check,
        carry_out=carry_out,
        shape=Payment,
    )


async def add(
    books: Books, id: str, asked: NewPayment, plan: Plan, *, terms: str | None, by: str
) -> None:
    """Store a payment for its saga to take up, unless there is one with this id."""
    await write_for(
        books,
        id,
        payment_steps.SQL["add_payment"],
        **(asdict(asked) | asdict(plan) | asdict(plan.accounts)),
        id=id,
        intent=None if asked.is_manual else "capture",
        terms=terms,
        by=by,
    )


async def _first_id(
    books: Books, provider: str, key: str | None, id: str, asked: NewPayment, terms: str
) -> str:
    """Return the id that a request had before any restore. Refuse it if that is in doubt."""
    if seen := await sightings.find(books, provider, id):
        if seen.terms != terms:
            raise sightings.conflict(key, seen.provider_id)
    else:
        likeness = Likeness(provider, asked.currency, asked.amount, asked.payment_method)
        alike = await sightings.lookalikes(books, id, likeness)
        if alike.in_doubt:
            raise sightings.in_doubt(key, alike.in_doubt[0])
        id = alike.own or id
    for row in await fetch(books, records.SQL["payment"], id=id):  # An operator has adopted it.
        is_alike = all(row[name] == getattr(asked, name) for name in _ADOPTED_TERMS)
        if not is_alike or row["terms"] not in (None, terms):
            raise sightings.conflict(key, row["provider_id"] or id)
    return id


async def end(
    books: Books,
    adapters: Providers,
    caller: Caller,
    key: str | None,
    asked: CapturePayment | CancelPayment,
) -> Answer[Payment]:
    """Capture or cancel a payment. If it is not authorised yet, that happens once it is."""
    payment = await records.get_payment(books, caller, asked.payment_id)

    async def check() -> None:
        if not _is_done_already(payment, asked):
            _ending(payment, asked, "")

    async def carry_out(claim: Claim) -> Payment:
        while True:
            row = await records.payment_row(books, LEDGER, claim.id)
            if row["intent_request"] == claim.request_id:
                return await _drive_and_read(books, adapters, claim.id)
            current = record_of(row, Payment)
            if _is_done_already(current, asked):
                ours = {"intent": _intent_of(asked), "request_id": claim.request_id}
                await write(books, payment_steps.SQL["own_ending"], id=claim.id, **ours)
            else:
                ending = _ending(current, asked, claim.request_id)
                await steps.redirect(books, "payments", row, ending)

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=payment.id,
        account=payment.payee,
        check=check,
        carry_out=carry_out,
        shape=Payment,
    )


def _intent_of(asked: CapturePayment | CancelPayment) -> str:
    return "capture" if isinstance(asked, CapturePayment) else "cancel"


def _is_done_already(payment: Payment, asked: CapturePayment | CancelPayment) -> bool:
    """Return True if the provider has done just this, and a restore may have lost the request."""
    if payment.intent:
        return False
    if isinstance(asked, CancelPayment):
        return payment.state == "cancelled" or (payment.step == "void" and not payment.failure)
    return (
        (payment.state == "captured" or payment.step == "book")
        and payment.capture_amount == (asked.amount or payment.amount)
        and asked.fee in (None, payment.capture_fee)
    )


def _ending(payment: Payment, asked: CapturePayment | CancelPayment, request_id: str) -> steps.Next:
    if payment.intent or payment.step not in ("hold", "authorize", "check"):
        fate = payment.state if payment.step in (None, "ripen", "release") else "being ended"
        raise Refusal(Code.HOLD_ENDED, f"{payment.id} is already {fate}")
    intent = _intent_of(asked)
    changes: dict[str, object] = {"intent": intent, "intent_request": request_id}
    if payment.step == "check":
        changes["step"] = intent
    if isinstance(asked, CapturePayment):
        amount = asked.amount or payment.amount
        fee = payment_steps.fee_on(payment, amount) if asked.fee is None else asked.fee
        if fee > amount:
            raise invalid_field("fee", "must not be more than amount")
        if fee > payment.fee or amount - fee > payment.amount - payment.fee:
            raise with_amounts(
                Code.EXCEEDS_HOLD,
                "{payment} has {limit} authorised for {account}, and a fee of {fee}",
                payment.currency,
                account=payment.payee,
                amount=amount - fee,
                limit=payment.amount - payment.fee,
                fee=payment.fee,
                payment=payment.id,
            )
        changes |= {"capture_amount": amount, "capture_fee": fee}
    return steps.Next(f"a caller asked to {intent} it", changes)


async def _drive_and_read(books: Books, adapters: Providers, id: str) -> Payment:
    await requests.drive(books, payment_steps.saga(adapters), id)
    return await records.get_payment(books, LEDGER, id)


async def plan_at(books: Books, name: str, setting: Setting, asked: NewPayment) -> Plan:
    """Choose a payment's accounts at a provider, and open its pending account if it needs one."""
    payee = await bookings.terms_of(books, asked.payee, asked.currency)
    accounts = setting.accounts.get(asked.currency)
    if accounts is None:
        own = await sandbox_accounts.opened(books, asked.currency)
        accounts = Accounts(own.receivable, own.fees, own.suspense)
    if asked.payee in (accounts.receivable, accounts.suspense):
        raise invalid_field("to", f"must not be {asked.payee}, which is the provider's")
    pending = None
    if setting.available_after:
        pending = parse_name(f"{PENDING_PREFIX}:{payee.name}", "the name of its pending account")
        account = OpenAccount(pending, payee.type, payee.currency, payee.owner)
        await bookings.open_missing(books, [account])
        await bookings.terms_of(books, pending, asked.currency)
    return Plan(name, accounts, pending, setting.available_after)


def _chosen(settings: dict[str, Setting], asked: NewPayment) -> tuple[str, Setting]:
    if not settings:
        raise invalid("this ledger has no provider: set one, or serve it with --sandbox")
    if asked.provider and asked.provider not in settings:
        raise invalid(f"there is no provider {quoted(asked.provider)}")
    fit = [
        (name, setting)
        for name, setting in settings.items()
        if asked.provider in (None, name)
        and (name == SANDBOX or asked.currency in setting.accounts)
    ]
    if not fit:
        raise invalid(f"{asked.provider or 'every provider'} lacks accounts in {asked.currency}")
    in_use = [(name, setting) for name, setting in fit if not setting.is_retired]
    if not in_use:
        raise invalid(f"{fit[0][0]} is retired, and takes no new payments")
    if len(in_use) > 1:
        raise invalid_field("provider", f"must name one of {', '.join(name for name, _ in in_use)}")
    return in_use[0]
