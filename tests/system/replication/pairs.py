"""A primary with a synchronous standby, and clients for the times when it is away."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.bookkeeper import Bookkeeper, at_once, codes
from tests.support.faults.proxy import Proxy
from tests.support.ledgers import nodes
from tests.support.ledgers.nodes import Node

WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


class Pair:
    """A primary, and a standby whose link can go silent."""

    def __init__(self, stack, folder):
        self.primary = stack.enter_context(Node(folder / "primary")).found()
        self.link = stack.enter_context(Proxy(self.primary.port))
        self.standby = stack.enter_context(Node(folder / "standby"))
        self.standby.follow(self.primary, through_port=self.link.port)
        self.primary.replicate_synchronously()
        self.flags = [*nodes.flags(self.standby.port, self.primary.port), "--require-standby"]

    @contextmanager
    def waits_cancelled(self):
        """As an operator, or a time-out in some tool, might."""
        is_over = False

        def cancel():
            while not is_over:
                self.primary.database.query(f"SELECT pg_cancel_backend(pid) FROM ({WAITING}) AS _")

        with ThreadPoolExecutor(1) as thread:
            cancelling = thread.submit(cancel)
            try:
                yield
            finally:
                is_over = True
        cancelling.result()

    def fail_over(self):
        """The old primary comes back as the standby, without what it alone had."""
        self.primary.kill()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        self.standby.follow(self.primary)
        self.primary.replicate_synchronously()


def outcome(call):
    return codes(at_once([call]))[0]


def patient(books):
    return Bookkeeper(books.url, deadline_s=60)
