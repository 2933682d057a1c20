"""Refusals and faults, as gRPC statuses."""

from grpc import StatusCode

from bahi.api.problems import STATUS
from bahi.domain.errors import Code

# By way of HTTP's, so that a new code needs no line here.
_BY_HTTP_STATUS = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    413: StatusCode.RESOURCE_EXHAUSTED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
}
_BY_CODE = {
    Code.UNBALANCED: StatusCode.INVALID_ARGUMENT,
    Code.IDEMPOTENCY_CONFLICT: StatusCode.ALREADY_EXISTS,
    Code.VERSION_CONFLICT: StatusCode.ABORTED,
    Code.OUTCOME_UNKNOWN: StatusCode.UNKNOWN,
}


def status_of(code: Code) -> StatusCode:
    return _BY_CODE.get(code) or _BY_HTTP_STATUS.get(STATUS[code], StatusCode.FAILED_PRECONDITION)
