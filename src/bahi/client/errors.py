"""One class for each way in which a call can fail."""

from collections.abc import Mapping
from typing import Any, ClassVar


class BahiError(Exception):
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


class InvalidRequest(Refused, code="invalid_request"): ...


class Unauthenticated(Refused, code="unauthenticated"): ...


class Forbidden(Refused, code="forbidden"): ...


class NotFound(Refused, code="not_found"): ...


class TooLarge(Refused, code="too_large"): ...


class IdempotencyConflict(Refused, code="idempotency_conflict"): ...


class AccountExists(Refused, code="account_exists"): ...


class CurrencyExists(Refused, code="currency_exists"): ...


class VersionConflict(Refused, code="version_conflict"): ...


class AlreadyReversed(Refused, code="already_reversed"): ...


class AlreadyRedriven(Refused, code="already_redriven"): ...


class HoldEnded(Refused, code="hold_ended"): ...


class PeriodClosed(Refused, code="period_closed"): ...


class CursorLost(Refused, code="cursor_lost"): ...


class ManagedEntry(Refused, code="managed_entry"): ...


class AlreadySent(Refused, code="already_sent"): ...


class Rejected(Refused, code="rejected"): ...


class AlreadyDecided(Refused, code="already_decided"): ...


class ChecksFailed(Refused, code="checks_failed"): ...


class Unbalanced(Refused, code="unbalanced"): ...


class UnknownAccount(Refused, code="unknown_account"): ...


class UnknownTemplate(Refused, code="unknown_template"): ...


class CurrencyMismatch(Refused, code="currency_mismatch"): ...


class InsufficientFunds(Refused, code="insufficient_funds"): ...


class LimitExceeded(Refused, code="limit_exceeded"): ...


class AccountClosed(Refused, code="account_closed"): ...


class AccountFrozen(Refused, code="account_frozen"): ...


class AccountNotEmpty(Refused, code="account_not_empty"): ...


class ConditionFailed(Refused, code="condition_failed"): ...


class ExceedsHold(Refused, code="exceeds_hold"): ...


class ExceedsOriginal(Refused, code="exceeds_original"): ...


class NotAHold(Refused, code="not_a_hold"): ...


class NotReversible(Refused, code="not_reversible"): ...


class NotRefundable(Refused, code="not_refundable"): ...


class Declined(Refused, code="declined"): ...


class SpansShards(Refused, code="spans_shards"): ...


def awaiting(answer: Mapping[str, str], key: str | None) -> AwaitingApproval:
    error = AwaitingApproval(f"{answer['proposal_id']} waits for a second principal", key=key)
    error.proposal_id, error.secret = answer["proposal_id"], answer.get("secret")
    return error


def error_for(
    code: str, detail: str, *, key: str | None = None, index: int | None = None
) -> BahiError:
    """A code that a later server has added is a plain `Refused`."""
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
