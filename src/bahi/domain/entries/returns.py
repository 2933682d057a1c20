"""Sends money back. A reversal says that an entry was a mistake; a refund is a new event."""

from msgspec.structs import replace

from bahi.domain.commands import Refund, Request, Reverse
from bahi.domain.draft import Draft
from bahi.domain.entries import conversions, ownership, periods, rules
from bahi.domain.entries.bookings import book
from bahi.domain.entries.follow_ups import follow_up_entry, target_state
from bahi.domain.entries.legs import Leg, Legs, excess, merged, mirrored, sign_of, size_on
from bahi.domain.errors import Code, Refusal, invalid, with_amounts
from bahi.domain.journal import Entry, EntryState, legs_of
from bahi.domain.money import allocate


def reverse(draft: Draft, request: Request, command: Reverse) -> Entry:
    """Book the mirror image of an entry, once."""
    effective_at = rules.effective_time(command.effective_at, draft.now)
    state = target_state(draft, command.entry_id)
    original = state.entry
    _check_reversible(draft, state)
    legs = mirrored(legs_of(original.postings))
    effective_at = periods.dated(draft, request, command, effective_at)
    booking = book(draft, effective_at, original.kind, post=legs, force=command.force)

    reversal = follow_up_entry(draft, request, command, "reversal", effective_at, booking)
    draft.targets[original.id] = replace(state, reversed_by=reversal.id)
    if original.type == "refund" and original.target_id:
        sale = draft.targets[original.target_id]
        draft.targets[original.target_id] = replace(sale, refunded=excess(sale.refunded, legs))
    return reversal


def refund(draft: Draft, request: Request, command: Refund) -> Entry:
    """Return some or all of an entry. Its refunds together never exceed it."""
    effective_at = rules.effective_time(command.effective_at, draft.now)
    state = target_state(draft, command.entry_id)
    original = state.entry
    if original.type == "hold":
        detail = f"{original.id} posted nothing: void the hold, or refund its capture"
        raise Refusal(Code.NOT_REFUNDABLE, detail)
    if original.type not in ("entry", "adjustment", "capture"):
        raise Refusal(
            Code.NOT_REFUNDABLE,
            f"{original.id} is of type {original.type}: only entries, adjustments and captures "
            f"can be refunded",
        )
    _check_may_go_back(original, Code.NOT_REFUNDABLE)
    _check_not_reversed(state)
    legs = _refund_legs(draft, command, state)
    effective_at = periods.dated(draft, request, command, effective_at)
    booking = book(draft, effective_at, original.kind, post=legs, force=command.force)

    draft.targets[original.id] = replace(state, refunded=merged(state.refunded + mirrored(legs)))
    return follow_up_entry(draft, request, command, "refund", effective_at, booking)


def check_whole(state: EntryState) -> None:
    """Refuse to correct an entry by its template once any of its money has gone back."""
    _check_not_reversed(state)
    if state.refunded:
        raise Refusal(Code.EXCEEDS_ORIGINAL, f"{state.entry.id} has refunds: adjust it by hand")


def _check_not_reversed(state: EntryState) -> None:
    if state.reversed_by:
        raise Refusal(
            Code.ALREADY_REVERSED, f"{state.entry.id} was reversed by {state.reversed_by}"
        )


def _check_may_go_back(entry: Entry, code: Code) -> None:
    """Refuse to return a bank's entry for a rail or interest, even to its owner."""
    kind = entry.kind or ""
    if kind.startswith(("transfer.", "interest.")) and ownership.owner_of(entry):
        raise Refusal(
            code,
            f"{entry.id} is the bank's own {kind}: only POST /v1/transfers/{{id}}/cancel or its "
            f"network's reports change a transfer, and only a true-up changes interest",
        )


def _check_reversible(draft: Draft, state: EntryState) -> None:
    entry = state.entry
    if not entry.postings:
        raise Refusal(
            Code.NOT_REVERSIBLE,
            f"{entry.id} posted nothing: void the hold, or reverse its capture",
        )
    _check_may_go_back(entry, Code.NOT_REVERSIBLE)
    _check_not_reversed(state)
    if entry.type == "reversal" and draft.targets[entry.target_id or ""].entry.type == "refund":
        # That would be a refund which no total counts.
        raise Refusal(Code.NOT_REVERSIBLE, f"{entry.id} reverses a refund: make a new refund")
    if state.refunded:
        raise Refusal(
            Code.EXCEEDS_ORIGINAL,
            f"{entry.id} has refunds, so its reversal would return more than it moved: "
            f"reverse the refunds first",
        )


def _refund_legs(draft: Draft, command: Refund, state: EntryState) -> Legs:
    original = state.entry
    whole = mirrored(merged(legs_of(original.postings)))
    left = excess(whole, mirrored(state.refunded))
    if not left:
        raise Refusal(Code.EXCEEDS_ORIGINAL, f"{original.id} is already refunded in full")
    if command.amount is not None:
        return _pro_rata(command.amount, whole, left, original)
    if not command.legs:
        return left
    rules.check_balanced(command.legs)
    rules.check_accounts(draft, command.legs)
    if over := excess(command.legs, left):
        leg = over[0]
        raise with_amounts(
            Code.EXCEEDS_ORIGINAL,
            "{entry} has {limit} left to {side} to {account}",
            leg.currency,
            account=leg.account,
            amount=size_on(command.legs, leg.account, sign_of(leg)),
            limit=size_on(left, leg.account, sign_of(leg)),
            entry=original.id,
            side="debit" if leg.amount > 0 else "credit",
        )
    if excess(left, command.legs) and (fx := conversions.conversion_in(draft, original)):
        conversions.check_rate(fx, whole, mirrored(state.refunded), command.legs)
    return command.legs


def _pro_rata(amount: int, whole: Legs, left: Legs, original: Entry) -> Legs:
    """Share a refund by what is left of each leg, so that the last refund empties them all."""
    fx = original.fx
    if not fx and len({leg.currency for leg in left}) > 1:
        raise invalid(f"{original.id} is in several currencies: give postings, not an amount")
    currency = conversions.base_currency(fx, whole) if fx else left[0].currency
    refundable = conversions.debits_in(left, currency)
    if amount > refundable:
        raise with_amounts(
            Code.EXCEEDS_ORIGINAL,
            "{entry} has {limit} left to refund, not {amount}",
            currency,
            amount=amount,
            limit=refundable,
            entry=original.id,
        )
    legs = [leg for leg in left if leg.currency == currency]
    debits = allocate(amount, [max(leg.amount, 0) for leg in legs])
    credits = allocate(amount, [max(-leg.amount, 0) for leg in legs])
    part = tuple(
        Leg(leg.account, debit - credit, currency)
        for leg, debit, credit in zip(legs, debits, credits, strict=True)
        if debit or credit
    )
    return part + conversions.other_currencies(fx, whole, left, part) if fx else part
