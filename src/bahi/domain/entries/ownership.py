"""Protects the entries that belong to a payment, a payout, a bank transfer or an interest run.

Each of those keeps a record beside the journal, and the two must agree. So only its owner may
capture, void, adjust, reverse or refund such a *managed* entry. The rule goes by the entry alone:
whatever the ledger posts in its own name is managed, unless `_is_correctable` lists it. So it holds
for entries that are already stored, and for features that are not written yet.
"""

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Amend, Capture, FollowUp, Post, Request, Void
from bahi.domain.draft import Draft
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Entry
from bahi.domain.text import RESERVED_KEY_PREFIX

INTEREST = "interest"  # It owns interest's accruals and payments, and a product's `payable`.

_RECONCILIATION = ("settlement", "variance")

# What to do instead, by the prefix of the owner's id.
_REMEDIES = {
    "pay": "refund the payment with POST /v1/payments/{owner}/refunds",
    "rf": "only the provider's word changes a refund, so see GET /v1/refunds/{owner}",
    "pyo": "report that the payout came back with POST /v1/payouts/{owner}/return",
    "run": "report each payout that came back with POST /v1/payouts/{{id}}/return",
    "tr": "call the transfer off with POST /v1/transfers/{owner}/cancel",
}
_REMEDY_FOR_A_PAYMENTS_HOLD = "use POST /v1/payments/{owner}/capture or /v1/payments/{owner}/cancel"
_LAST_RESORT = "an operator can post an adjustment that `corrects` it"


def owner_of(entry: Entry) -> str | None:
    """Return the id of what manages an entry, or None if anyone with the role may correct it."""
    return _owner(entry.stamp.principal, entry.stamp.key, entry.kind)


def objection_to(draft: Draft, request: Request, step: FollowUp) -> Refusal | None:
    """Return the refusal of a step on a managed entry, unless the ledger itself takes that step."""
    state = draft.targets.get(step.entry_id)
    owner = owner_of(state.entry) if state else None
    if owner is None or _owner(request.caller.principal, request.key, None):
        return None
    noun = owner.partition("_")[0]
    remedy = _REMEDIES.get(noun, _LAST_RESORT)
    if noun == "pay" and isinstance(step, Capture | Amend | Void):
        remedy = _REMEDY_FOR_A_PAYMENTS_HOLD
    detail = f"{step.entry_id} is managed by {owner}: {remedy.format(owner=owner)}"
    return Refusal(Code.MANAGED_ENTRY, detail)


def check_accounts(draft: Draft, request: Request, post: Post, legs: Legs) -> None:
    """Refuse a hand posting to a managed account, unless it corrects an earlier one."""
    for leg in legs:
        manager = draft.accounts[leg.account].terms.managed_by
        if not manager or manager == _owner(request.caller.principal, request.key, post.kind):
            continue
        corrected = draft.targets[post.corrects].entry if post.corrects else None
        if corrected and leg.account in corrected.accounts and not owner_of(corrected):
            continue
        detail = (
            f"{leg.account} is managed by the bank's {manager}, which is paid at the end of the "
            f"day and by POST /v1/accounts/{{name}}/close"
        )
        # A schedule or a payment needs a final refusal, or it would try again for ever.
        is_own_work = request.caller.principal == LEDGER.principal
        raise Refusal(
            Code.CONDITION_FAILED if is_own_work else Code.MANAGED_ENTRY,
            detail,
            account=leg.account,
        )


def _owner(principal: str, key: str | None, kind: str | None) -> str | None:
    """Return the owner in one of the ledger's own keys, which read `bahi:OWNER:ACT`."""
    if principal != LEDGER.principal or not key or not key.startswith(RESERVED_KEY_PREFIX):
        return None
    subject = key.removeprefix(RESERVED_KEY_PREFIX).partition(":")[0]
    if _is_correctable(subject, kind):
        return None
    return INTEREST if kind in ("interest.accrued", "interest.paid") else subject


def _is_correctable(subject: str, kind: str | None) -> bool:
    """Return whether no record and no outside party relies on such an entry standing."""
    is_transfer_within_the_bank = subject.startswith("tr_") and kind == "transfer"
    is_fee = subject == "night" and kind == "fee.charged"
    is_scheduled = subject.startswith("sch_")
    return is_transfer_within_the_bank or is_fee or is_scheduled or subject in _RECONCILIATION
