"""Every way in which the ledger says no."""

from enum import StrEnum


class Code(StrEnum):
    INVALID_REQUEST = "invalid_request"
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    TOO_LARGE = "too_large"

    IDEMPOTENCY_CONFLICT = "idempotency_conflict"
    ACCOUNT_EXISTS = "account_exists"
    CURRENCY_EXISTS = "currency_exists"
    VERSION_CONFLICT = "version_conflict"
    ALREADY_REVERSED = "already_reversed"
    ALREADY_REDRIVEN = "already_redriven"
    HOLD_ENDED = "hold_ended"
    PERIOD_CLOSED = "period_closed"
    CURSOR_LOST = "cursor_lost"
    MANAGED_ENTRY = "managed_entry"
    ALREADY_SENT = "already_sent"

    AWAITING_APPROVAL = "awaiting_approval"
    REJECTED = "rejected"
    ALREADY_DECIDED = "already_decided"
    CHECKS_FAILED = "checks_failed"

    UNBALANCED = "unbalanced"
    UNKNOWN_ACCOUNT = "unknown_account"
    UNKNOWN_TEMPLATE = "unknown_template"
    CURRENCY_MISMATCH = "currency_mismatch"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    LIMIT_EXCEEDED = "limit_exceeded"
    ACCOUNT_CLOSED = "account_closed"
    ACCOUNT_FROZEN = "account_frozen"
    ACCOUNT_NOT_EMPTY = "account_not_empty"
    CONDITION_FAILED = "condition_failed"
    EXCEEDS_HOLD = "exceeds_hold"
    EXCEEDS_ORIGINAL = "exceeds_original"
    NOT_A_HOLD = "not_a_hold"
    NOT_REVERSIBLE = "not_reversible"
    NOT_REFUNDABLE = "not_refundable"
    SPANS_SHARDS = "spans_shards"
    DECLINED = "declined"

    OVERLOADED = "overloaded"
    UNAVAILABLE = "unavailable"
    OUTCOME_UNKNOWN = "outcome_unknown"
    INTERNAL_ERROR = "internal_error"


# These depend on the state of the moment, so they use up their key: a delayed copy of a declined
# spend must not post after a top-up.
FINAL = frozenset(
    {
        Code.ACCOUNT_EXISTS,
        Code.CURRENCY_EXISTS,
        Code.VERSION_CONFLICT,
        Code.ALREADY_REVERSED,
        Code.ALREADY_REDRIVEN,
        Code.HOLD_ENDED,
        Code.PERIOD_CLOSED,
        Code.INSUFFICIENT_FUNDS,
        Code.LIMIT_EXCEEDED,
        Code.ACCOUNT_CLOSED,
        Code.ACCOUNT_FROZEN,
        Code.ACCOUNT_NOT_EMPTY,
        Code.CONDITION_FAILED,
        Code.EXCEEDS_HOLD,
        Code.EXCEEDS_ORIGINAL,
        Code.DECLINED,
    }
)


class LedgerError(Exception):
    """A stable code for programs, and a detail that names the cause for people."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail


class Refusal(LedgerError):
    """The ledger judged the request and declined it. Nothing moved."""


class Quarantined(Refusal):
    """Unavailable until an operator has acted, so it is no use to wait."""


class Fault(LedgerError):
    """The ledger gave no verdict. The same request may be sent again."""


def invalid(detail: str) -> Refusal:
    return Refusal(Code.INVALID_REQUEST, detail)


def not_now(cause: str) -> Refusal:
    """No verdict on the request: something else is under way, and will soon be over."""
    return Refusal(Code.UNAVAILABLE, f"{cause}; nothing happened")


def units(currency: str) -> str:
    """What ends any message that has amounts."""
    return f"(minor units of {currency})"


def quoted(text: object) -> str:
    """Echo a caller's value in a message, cut short and with control characters escaped."""
    shown = repr(text)
    return shown if len(shown) <= 80 else shown[:77] + "..."
