"""A ledger that can crash and be restored, beside a sandbox that keeps its own books."""

import shutil
import signal
from itertools import count

from tests.features.payments.shop import Shop
from tests.support.servers import Server, run_bahi


class Deployment:
    def __init__(self, cluster, folder):
        self.sandbox = cluster.sibling()
        self.database = cluster.sibling()
        self._folders = (folder / str(number) for number in count())
        self._folder = next(self._folders)
        self._backup = None
        self._start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop()

    def kill(self):
        self._server.stop(signal.SIGKILL)
        assert '"level":"error"' not in self._server.log

    def restart(self):
        self._server.start()

    def back_up(self):
        """Copy the database and the data folder of a server that has been killed."""
        folder = next(self._folders)
        shutil.copytree(self._server.data, folder / "data")
        self._backup = self.database.copy(), folder

    def restore(self):
        """Serve the last backup in place of a server that has been killed."""
        self.database, self._folder = self._backup
        self._backup = None
        self._start()

    def verify(self):
        return run_bahi("verify", "--data", self._server.data, "--database", self.database.url())

    def _start(self):
        sandbox = ("--sandbox", "--sandbox-database", self.sandbox.url())
        self._server = Server(self._folder, *self.database.flags, *sandbox).start()
        self.books = Shop(self._server.url, self.database, deadline_s=90)
