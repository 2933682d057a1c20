"""Shows refusals and faults as gRPC statuses."""

from google.rpc.error_details_pb2 import ErrorInfo, LocalizedMessage
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from bahi.api.problems import STATUS
from bahi.domain.errors import Code, LedgerError
from bahi.ledger import Books

_MAX_TEXT_BYTES = 600  # Encoded, all the texts must fit the 8 KiB of trailers that clients take.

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
    """Return the gRPC status for a code."""
    return _BY_CODE.get(code) or _BY_HTTP_STATUS.get(STATUS[code], StatusCode.FAILED_PRECONDITION)


def text_of(error: LedgerError) -> str:
    """Return the status's message."""
    return _shortened(f"{error.code}: {error.detail}")


def details_of(books: Books, error: LedgerError) -> bytes:
    """Return the error's facts and its message for people, as a `google.rpc.Status`."""
    facts = error.facts
    fields = {"account": facts.account, "field": facts.field, "currency": facts.currency}
    metadata = {name: _shortened(text) for name, text in fields.items() if text}
    metadata |= {name: str(amount) for name, amount in facts.figures.items()}
    status = Status(code=status_of(error.code).value[0], message=text_of(error))
    status.details.add().Pack(ErrorInfo(reason=error.code.name, domain="bahi", metadata=metadata))
    message = _shortened(books.message_of(error))
    status.details.add().Pack(LocalizedMessage(locale="en", message=message))
    return bytes(status.SerializeToString())


def _shortened(text: str) -> str:
    return text.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
