"""The gRPC server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bahi.books.ledger import Ledger


@asynccontextmanager
async def serving_grpc(ledger: Ledger, host: str, port: int) -> AsyncIterator[str]:
    """Yield the address on which it listens."""
    raise NotImplementedError
    yield ""
