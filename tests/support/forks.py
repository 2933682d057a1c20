"""The `bahi` command as a real process, forked from one that has already imported it.

Python takes half a second to import Bahi, and the tests start it some thousands of times.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from multiprocessing.connection import wait

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "bahi.cli.main",
        "bahi.server.startup",
        "bahi.features.audit.packs.pack_writer",
        "uvloop",
        "stripe",
        "pytest",
        "tests.support.warm_up",
    ]
)
# Starting a process polls all the others, and two threads must not both read an exit status.
_POLLING = threading.Lock()


class Fork:
    """As much of `subprocess.Popen` as the tests use. Output is appended to files."""

    def __init__(self, arguments, environment, stdout, stderr):
        self.args = arguments
        self._process = _FORKS.Process(target=_run, args=(arguments, environment, stdout, stderr))
        with _POLLING:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _POLLING:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(arguments, environment, stdout, stderr):
    from bahi.cli.main import main

    for path, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    sys.modules.pop("pytest", None)  # Cyclopts would take this for a unit test, and warn.
    sys.argv = ["bahi", *arguments]
    main()
