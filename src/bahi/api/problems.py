"""Shows refusals and faults as application/problem+json."""

from http import HTTPStatus
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from bahi.api.views import Amount
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.errors import Code, LedgerError
from bahi.domain.money import exact
from bahi.ledger import Books

STATUS = {
    Code.AWAITING_APPROVAL: 202,
    Code.INVALID_REQUEST: 400,
    Code.UNAUTHENTICATED: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.IDEMPOTENCY_CONFLICT: 409,
    Code.ACCOUNT_EXISTS: 409,
    Code.CURRENCY_EXISTS: 409,
    Code.VERSION_CONFLICT: 409,
    Code.ALREADY_REVERSED: 409,
    Code.ALREADY_REDRIVEN: 409,
    Code.HOLD_ENDED: 409,
    Code.PERIOD_CLOSED: 409,
    Code.CURSOR_LOST: 409,
    Code.MANAGED_ENTRY: 409,
    Code.ALREADY_SENT: 409,
    Code.REJECTED: 409,
    Code.ALREADY_DECIDED: 409,
    Code.CHECKS_FAILED: 409,
    Code.TOO_LARGE: 413,
    Code.UNBALANCED: 422,
    Code.UNKNOWN_ACCOUNT: 422,
    Code.UNKNOWN_TEMPLATE: 422,
    Code.CURRENCY_MISMATCH: 422,
    Code.INSUFFICIENT_FUNDS: 422,
    Code.LIMIT_EXCEEDED: 422,
    Code.ACCOUNT_CLOSED: 422,
    Code.ACCOUNT_FROZEN: 422,
    Code.ACCOUNT_NOT_EMPTY: 422,
    Code.CONDITION_FAILED: 422,
    Code.EXCEEDS_HOLD: 422,
    Code.EXCEEDS_ORIGINAL: 422,
    Code.NOT_A_HOLD: 422,
    Code.NOT_REVERSIBLE: 422,
    Code.NOT_REFUNDABLE: 422,
    Code.SPANS_SHARDS: 422,
    Code.DECLINED: 422,
    Code.OVERLOADED: 429,
    Code.INTERNAL_ERROR: 500,
    Code.UNAVAILABLE: 503,
    Code.OUTCOME_UNKNOWN: 503,
}


class Explained(Struct, kw_only=True, omit_defaults=True):
    """The fields that any refusal has beside its code and its detail."""

    message: Annotated[str, Meta(description="The detail for people, with amounts in decimals")]
    account: Annotated[str | None, Meta(description="The account that it concerns")] = None
    field: Annotated[str | None, Meta(description="Such as postings[1].amount")] = None
    currency: Annotated[str | None, Meta(description="Of `amount` and `amounts`")] = None
    amount: Annotated[Amount | None, Meta(description="The figure that was refused")] = None
    amounts: Annotated[
        dict[str, Amount], Meta(description="What it was judged against, such as `available`")
    ] = {}


def explanation_of(books: Books, error: LedgerError) -> dict[str, Any]:
    """Return the fields of `Explained` for an error."""
    facts = error.facts
    return {
        "message": books.message_of(error),
        "account": facts.account,
        "field": facts.field,
        "currency": facts.currency,
        "amount": None if facts.amount is None else exact(facts.amount),
        "amounts": {name: exact(amount) for name, amount in facts.amounts.items()},
    }


class Problem(Explained):
    """A refusal or a fault."""

    title: str
    status: int
    code: Code
    detail: str
    index: int | None = None  # Of the item for which an atomic batch was refused.


class Awaiting(Struct, omit_defaults=True):
    """Nothing has moved. The same key gives the outcome once there is one."""

    status: Literal["awaiting_approval"]
    proposal_id: str
    secret: Annotated[str | None, Meta(description="Of a key, which works once approved")] = None


def awaiting_of(waiting: AwaitingApproval) -> Awaiting:
    """Return the answer to a request that has become a proposal."""
    return Awaiting("awaiting_approval", waiting.proposal.id, waiting.secret)


class BatchRefused(LedgerError):
    """An atomic batch was refused whole, because of the item at `index`."""

    def __init__(self, index: int, cause: LedgerError) -> None:
        super().__init__(cause.code, cause.detail, cause.facts)
        self.index = index


def problem_of(books: Books, error: LedgerError) -> Problem:
    """Return an error as the API shows it."""
    status = STATUS[error.code]
    index = error.index if isinstance(error, BatchRefused) else None
    title = HTTPStatus(status).phrase
    return Problem(title, status, error.code, error.detail, index, **explanation_of(books, error))
