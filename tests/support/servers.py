"""Real `bahi serve` processes."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.support.folders import join_ledger
from tests.support.forks import Fork

ADMIN_KEY = "a-key-for-tests"
BAHI = [sys.executable, "-m", "bahi"]
PROCESSES = "TEST_PROCESSES"  # Set by `--processes`. No test depends on the machine's cores.


def environment(**extra):
    """The developer's own BAHI_ settings must not reach a test, but for the choice of binaries."""
    own = ("BAHI_", "PG", "OTEL_")
    kept = {k: v for k, v in os.environ.items() if k == "BAHI_PG_BIN" or not k.startswith(own)}
    return {**kept, "BAHI_PROCESSES": os.environ.get(PROCESSES, "1"), **extra}


def eventually(check, seconds=30):
    """Wait for something to become true. The bound is for a hang, and no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


def has_ended(process):
    """A zombie counts once its threads have gone too, and with them its sockets."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


class Server:
    def __init__(self, folder, *flags, admin_key=ADMIN_KEY, command=None, port=0, **variables):
        """With a `command`, or variables that Python reads as it starts, it is not forked."""
        folder.mkdir(parents=True, exist_ok=True)
        self.data = folder / "data"
        self.url = None
        self.joins_ledger = True  # A new folder gets the vault and keys of its database's books.
        self._port = port
        self._output = folder / "serve.log"
        self._command = command or (None if _can_fork(variables) else BAHI)
        self._arguments = ["serve", "--data", *map(str, (self.data, *flags))]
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
            join_ledger(self.data, self._arguments)
        arguments = [*self._arguments, "--port", port]
        with self._output.open("a") as output:
            self._log_start = len(self.log)
            if self._command:
                self.process = subprocess.Popen(
                    [*self._command, *arguments],
                    stdout=output,
                    stderr=output,
                    env=self._environment,
                )
            else:
                self.process = Fork(arguments, self._environment, self._output, self._output)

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
        is_one = self._environment["BAHI_PROCESSES"] == "1" and "--processes" not in self._arguments
        children = [] if is_one else self.children().values()  # To look costs a walk of /proc.
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            eventually(lambda: all(map(has_ended, children)))

    def children(self):
        """The processes of a server that has several, by names such as `writer-0`."""
        found = {}
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.Error):
                    if (words := child.cmdline())[-3:-2] == ["bahi.server.processes"]:
                        found["-".join(words[-2:])] = child
        return found

    def kill_child(self, name):
        """Kill one of the server's processes, and return once it has gone."""
        child = eventually(lambda: self.children().get(name))
        child.kill()
        eventually(lambda: has_ended(child))

    def signal_all(self, number):
        for child in self.children().values():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)
        self.process.send_signal(number)

    @property
    def log(self):
        return self._output.read_text()


def run_bahi(*arguments, **variables):
    arguments, given = [*map(str, arguments)], environment(**variables)
    if not _can_fork(variables):
        return subprocess.run([*BAHI, *arguments], capture_output=True, text=True, env=given)
    with TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Fork(arguments, given, *outputs)
        try:
            status = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, outputs))


def _can_fork(variables):
    return not any(name.startswith(("PYTHON", "LD_", "LC_", "LANG", "TZ")) for name in variables)


def reason(*arguments, **variables):
    """The one line with which a command gives up."""
    done = run_bahi(*arguments, **{"BAHI_PORT": "0", **variables})
    assert done.returncode == 1
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert line.startswith("bahi: ")
    return line
