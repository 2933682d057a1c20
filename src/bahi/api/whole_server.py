"""What a route asks of the whole server, and not only of the process that runs the route."""

import prometheus_client

from bahi.domain.clocks import Reading
from bahi.ledger.clock import CLOCK


class WholeServer:
    """A server that is one process. One of several processes overrides each method."""

    async def metrics(self) -> bytes:
        """Return the server's metrics, as Prometheus reads them."""
        return prometheus_client.generate_latest()

    async def accept_clock(self, reading: Reading) -> None:
        """Believe the clock from this reading on, since an operator has vouched for it."""
        CLOCK.accept(reading)
