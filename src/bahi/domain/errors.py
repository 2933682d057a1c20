"""Defines refusals and faults, their stable codes, and the facts that go with them."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace


class Code(StrEnum):
    """The stable name of a refusal or a fault, for programs."""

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


class Facts(Struct, frozen=True, omit_defaults=True):
    """The fields that say what a refusal concerns. They are stored, so never rename one."""

    account: str | None = None
    field: str | None = None  # Of the request, as a path such as postings[1].amount.
    currency: str | None = None
    amount: int | None = None  # The figure that was refused, in minor units.
    amounts: dict[str, int] = {}  # The figures that it was judged against, such as `available`.
    wording: str | None = None  # The message, with a placeholder for each figure.

    @property
    def figures(self) -> dict[str, int]:
        """Return every amount by the name of its placeholder."""
        return self.amounts if self.amount is None else {"amount": self.amount, **self.amounts}


NO_FACTS = Facts()


class LedgerError(Exception):
    """An error with a stable code and facts for programs, and a detail that names the cause."""

    def __init__(
        self,
        code: Code,
        detail: str,
        facts: Facts = NO_FACTS,
        *,
        account: str | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.facts = replace(facts, account=account, field=field) if account or field else facts


class Refusal(LedgerError):
    """The ledger judged the request and declined it. Nothing moved."""


class Quarantined(Refusal):
    """The account is unavailable until an operator has acted, so it is no use to wait."""


class Fault(LedgerError):
    """The ledger gave no verdict. The same request may be sent again."""


def invalid(detail: str, *, account: str | None = None, field: str | None = None) -> Refusal:
    """Return the refusal of a request that can never succeed as it is written."""
    return Refusal(Code.INVALID_REQUEST, detail, account=account, field=field)


def invalid_field(field: str, complaint: str) -> Refusal:
    """Return the refusal of one value, in a message that begins with the value's name.

    A name of several words, such as "the id in the path", describes a value and names no field.
    """
    return invalid(f"{field} {complaint}", field=None if " " in field else field)


def with_amounts(code: Code, wording: str, currency: str, /, **values: int | str) -> Refusal:
    """Return a refusal that has amounts, each of which is an integer among the values.

    The wording is a constant with a placeholder for each value that it shows. The values named
    `account`, `field` and `amount` become the facts of those names.
    """
    figures = {name: value for name, value in values.items() if isinstance(value, int)}
    texts = {name: value for name, value in values.items() if isinstance(value, str)}
    placeholders = {name: f"{{{name}}}" for name in figures}
    facts = Facts(
        account=texts.get("account"),
        field=texts.get("field"),
        currency=currency,
        amount=figures.pop("amount", None),
        amounts=figures,
        wording=wording.format(**placeholders, **{name: _escaped(texts[name]) for name in texts}),
    )
    return Refusal(code, f"{wording.format_map(values)} {units(currency)}", facts)


def prefixed(prefix: str, refusal: Refusal, code: Code | None = None) -> Refusal:
    """Return the refusal with some context before its message, and optionally another code."""
    facts = refusal.facts
    if facts.wording:
        facts = replace(facts, wording=_escaped(prefix) + facts.wording)
    return Refusal(code or refusal.code, prefix + refusal.detail, facts)


def not_now(cause: str) -> Refusal:
    """Return the refusal of a request that must wait for something which will soon be over."""
    return Refusal(Code.UNAVAILABLE, f"{cause}; nothing happened")


def units(currency: str) -> str:
    """Return the words that end a detail which has amounts."""
    return f"(minor units of {currency})"


def quoted(text: object) -> str:
    """Echo a caller's value in a message, cut short and with control characters escaped."""
    shown = repr(text)
    return shown if len(shown) <= 80 else shown[:77] + "..."


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
