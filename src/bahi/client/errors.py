"""The client's errors, with one class for each way in which a call can fail."""

from collections.abc import Mapping
from typing import Any, ClassVar


class BahiError(Exception):
    """Any failure of a call. Its `code` is stable, and its `detail` names the cause."""

    code: str = "unknown"

    def __init__(self, detail: str, *, key: str | None = None, index: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.key = key  # The idempotency key that the call used.
        self.index = index  # The item for which an atomic batch was refused.
        self.message = detail  # For people: the detail with its amounts in decimals.
        self.account: str | None = None  # The account that the refusal concerns.
        self.field: str | None = None  # The request's field, such as postings[1].amount.
        self.currency: str | None = None  # Of `amount` and `amounts`, which are in minor units.
        self.amount: int | None = None  # The figure that was refused.
        self.amounts: dict[str, int] = {}  # What it was judged against, such as `available`.

    _by_code: ClassVar[dict[str, type["BahiError"]]] = {}

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            cls.code = code
            BahiError._by_code[code] = cls


class Refused(BahiError):
    """The ledger judged the request and declined it. Nothing moved."""


class Unavailable(BahiError, code="unavailable"):
    """The ledger could not be reached, or could not write, until the deadline. Nothing moved."""


class Overloaded(Unavailable, code="overloaded"):
    """The ledger shed the request until the deadline. Nothing moved."""


class InternalError(Unavailable, code="internal_error"):
    """The server met a bug, and logged it. Nothing moved, and the call is not tried again."""


class OutcomeUnknown(BahiError, code="outcome_unknown"):
    """The money may have moved. Make the same call again with `key` to find out."""


class AwaitingApproval(BahiError, code="awaiting_approval"):
    """Nothing has moved yet. Make the same call again with `key` to learn the outcome."""

    def __init__(self, detail: str, *, key: str | None = None, index: int | None = None) -> None:
        super().__init__(detail, key=key, index=index)
        self.proposal_id = ""
        self.secret: str | None = None  # Of an API key, which works once it is approved.


class InvalidRequest(Refused, code="invalid_request"):
    """The request is malformed, or is past one of the API's limits."""


class Unauthenticated(Refused, code="unauthenticated"):
    """The API key is missing, unknown or revoked."""


class Forbidden(Refused, code="forbidden"):
    """The API key's role or rights do not allow this."""


class NotFound(Refused, code="not_found"):
    """There is nothing with that name or id."""


class TooLarge(Refused, code="too_large"):
    """The request's body, or its batch, is too big."""


class IdempotencyConflict(Refused, code="idempotency_conflict"):
    """The idempotency key has been used for a different request."""


class AccountExists(Refused, code="account_exists"):
    """An account of that name exists, with another definition."""


class CurrencyExists(Refused, code="currency_exists"):
    """A currency of that code exists, with another scale."""


class VersionConflict(Refused, code="version_conflict"):
    """An account, the chart or a proposal is not as the request expected it to be."""


class AlreadyReversed(Refused, code="already_reversed"):
    """The entry has been reversed, or the payout returned, already."""


class AlreadyRedriven(Refused, code="already_redriven"):
    """Another attempt at the refused request has posted."""


class HoldEnded(Refused, code="hold_ended"):
    """The hold or the authorisation has expired, or has been captured or voided."""


class PeriodClosed(Refused, code="period_closed"):
    """The entry would be effective in a period that is closed or closing."""


class CursorLost(Refused, code="cursor_lost"):
    """A restore has lost the cursor's place, so the reading must start again."""


class ManagedEntry(Refused, code="managed_entry"):
    """Only the payment, payout or the like that owns the entry or account may do this."""


class AlreadySent(Refused, code="already_sent"):
    """The gateway has collected the transfer, so it cannot be cancelled."""


class Rejected(Refused, code="rejected"):
    """The request's proposal was rejected."""


class AlreadyDecided(Refused, code="already_decided"):
    """The proposal, case or payment has been decided, or has changed, meanwhile."""


class ChecksFailed(Refused, code="checks_failed"):
    """The books fail a check that a close, a seal or an export needs."""


class Unbalanced(Refused, code="unbalanced"):
    """The postings do not sum to zero in each currency."""


class UnknownAccount(Refused, code="unknown_account"):
    """The request names an account that does not exist."""


class UnknownTemplate(Refused, code="unknown_template"):
    """The chart has no template for the event's type."""


class CurrencyMismatch(Refused, code="currency_mismatch"):
    """A posting's currency is not its account's."""


class InsufficientFunds(Refused, code="insufficient_funds"):
    """The entry would take an account below what it may hold."""


class LimitExceeded(Refused, code="limit_exceeded"):
    """The entry would pass an account's ceiling, or one of its limits."""


class AccountClosed(Refused, code="account_closed"):
    """An account in the entry is closed."""


class AccountFrozen(Refused, code="account_frozen"):
    """An account in the entry is frozen against that debit or credit."""


class AccountNotEmpty(Refused, code="account_not_empty"):
    """The account cannot be closed while it has a balance or an open hold."""


class ConditionFailed(Refused, code="condition_failed"):
    """A condition of the entry is not met, or the thing to change is in the wrong state."""


class ExceedsHold(Refused, code="exceeds_hold"):
    """The capture is for more than the hold or the authorisation has left."""


class ExceedsOriginal(Refused, code="exceeds_original"):
    """More would be returned than the original entry or payment has left."""


class NotAHold(Refused, code="not_a_hold"):
    """The entry to capture, adjust or void is not a hold."""


class NotReversible(Refused, code="not_reversible"):
    """An entry of this kind cannot be reversed."""


class NotRefundable(Refused, code="not_refundable"):
    """An entry of this kind cannot be refunded."""


class Declined(Refused, code="declined"):
    """The bank's fraud check has declined the transfer."""


class SpansShards(Refused, code="spans_shards"):
    """The request must be on one shard, but its accounts are on several."""


def awaiting(answer: Mapping[str, str], key: str | None) -> AwaitingApproval:
    """Return the error for an answer which says that the request waits for approval."""
    error = AwaitingApproval(f"{answer['proposal_id']} waits for a second principal", key=key)
    error.proposal_id, error.secret = answer["proposal_id"], answer.get("secret")
    return error


def error_for(
    code: str, detail: str, *, key: str | None = None, index: int | None = None
) -> BahiError:
    """Return the error for a code. One that a newer server has added is a plain `Refused`."""
    error = BahiError._by_code.get(code, Refused)(detail, key=key, index=index)
    error.code = code
    return error


def error_from(problem: Mapping[str, Any], key: str | None = None) -> BahiError:
    """Return the exception for a problem+json document, with all of its fields."""
    error = error_for(problem["code"], problem["detail"], key=key, index=problem.get("index"))
    error.message = problem.get("message", error.detail)
    error.account, error.field = problem.get("account"), problem.get("field")
    error.currency = problem.get("currency")
    error.amount = int(problem["amount"]) if "amount" in problem else None
    error.amounts = {name: int(amount) for name, amount in problem.get("amounts", {}).items()}
    return error
