"""Helps async code to use the vault, whose calls block and may fail."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ParamSpec, TypeVar

import structlog

from bahi.domain.errors import Code, Fault
from bahi.features.audit.signing_keys import EvidenceError

log = structlog.get_logger()

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")


@contextmanager
def vault_faults() -> Iterator[None]:
    """Turn an unreadable vault or false evidence into the fault that an API caller gets."""
    try:
        yield
    except EvidenceError as error:
        raise Fault(Code.UNAVAILABLE, str(error)) from None
    except OSError as error:
        log.warning("vault_error", cause=str(error))
        raise Fault(Code.UNAVAILABLE, "the vault cannot be used: see the server's log") from None


async def in_thread(
    work: Callable[Arguments, Outcome], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Outcome:
    """Run blocking work in a thread.

    If cancelled, still wait for it, so that no file is closed under its writer.
    """
    running = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        while not running.done():
            with suppress(Exception, asyncio.CancelledError):
                await asyncio.shield(running)
        raise
