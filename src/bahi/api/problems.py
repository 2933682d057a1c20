"""Refusals and faults, as application/problem+json."""

from http import HTTPStatus
from typing import Annotated, Literal

from msgspec import Meta, Struct

from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.errors import Code, LedgerError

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


class Problem(Struct, omit_defaults=True):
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
    return Awaiting("awaiting_approval", waiting.proposal.id, waiting.secret)


class BatchRefused(LedgerError):
    def __init__(self, index: int, cause: LedgerError) -> None:
        super().__init__(cause.code, cause.detail)
        self.index = index


def problem_of(error: LedgerError) -> Problem:
    status = STATUS[error.code]
    index = error.index if isinstance(error, BatchRefused) else None
    return Problem(HTTPStatus(status).phrase, status, error.code, error.detail, index)
