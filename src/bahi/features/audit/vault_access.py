"""What a caller of the API is told when evidence cannot be read or believed."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from bahi.domain.errors import Code, Fault
from bahi.features.audit.signing_keys import EvidenceError

log = structlog.get_logger()


@contextmanager
def vault_faults() -> Iterator[None]:
    try:
        yield
    except EvidenceError as error:
        raise Fault(Code.UNAVAILABLE, str(error)) from None
    except OSError as error:
        log.warning("vault_error", cause=str(error))
        raise Fault(Code.UNAVAILABLE, "the vault cannot be used: see the server's log") from None
