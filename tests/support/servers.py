"""Real `bahi serve` processes."""

import os
import re
import signal
import subprocess
import sys
import time

from tests.support.folders import join_ledger

ADMIN_KEY = "a-key-for-tests"
BAHI = [sys.executable, "-m", "bahi"]


def environment(**extra):
    """The developer's own BAHI_ settings must not reach a test, but for the choice of binaries."""
    own = ("BAHI_", "PG", "OTEL_")
    kept = {k: v for k, v in os.environ.items() if k == "BAHI_PG_BIN" or not k.startswith(own)}
    return {**kept, **extra}


def eventually(check, seconds=30):
    """Wait for something to become true. The bound is for a hang, and no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


class Server:
    def __init__(self, folder, *flags, admin_key=ADMIN_KEY, command=BAHI, port=0, **variables):
        folder.mkdir(parents=True, exist_ok=True)
        self.data = folder / "data"
        self.url = None
        self.joins_ledger = True  # A new folder gets the vault and keys of its database's books.
        self._port = port
        self._output = folder / "serve.log"
        self._command = [*command, "serve", "--data", str(self.data), *flags]
        self._environment = environment(**variables)
        if admin_key:
            self._environment["BAHI_ADMIN_KEY"] = admin_key
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def launch(self):
        """A restart takes the same port, so that clients can go on."""
        port = self.url.rpartition(":")[2] if self.url else str(self._port)
        if self.joins_ledger:
            join_ledger(self.data, self._command)
        with self._output.open("a") as output:
            self._log_start = len(self.log)
            self.process = subprocess.Popen(
                [*self._command, "--port", port],
                stdout=output,
                stderr=output,
                env=self._environment,
            )

    def start(self):
        self.launch()
        return self.wait_until_serving()

    def wait_until_serving(self):
        def announcement():
            assert self.process.poll() is None, self.log[-5000:]
            return re.compile(r"Bahi is serving at (\S+)\n").search(self.log, self._log_start)

        # The first start on a machine may have to fetch PostgreSQL.
        self.url = eventually(announcement, seconds=600)[1]
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    @property
    def log(self):
        return self._output.read_text()


def run_bahi(*arguments, **variables):
    command = [*BAHI, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables))


def reason(*arguments, **variables):
    """The one line with which a command gives up."""
    done = run_bahi(*arguments, **{"BAHI_PORT": "0", **variables})
    assert done.returncode == 1
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert line.startswith("bahi: ")
    return line
