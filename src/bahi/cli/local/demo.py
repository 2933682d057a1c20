"""The `bahi demo` command."""

import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from bahi.cli.arguments import UsageError
from bahi.client import Client

if TYPE_CHECKING:
    from bahi.demo import Story

_HOST = "127.0.0.1"
_SERVING = "Bahi is serving at "
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Any other setting could lead the demo to a real database, vault or topic.
_KEPT_SETTINGS = ("BAHI_PG_BIN", "BAHI_CONDA_MIRROR")


@dataclass(frozen=True)
class _Ledger:
    url: str
    admin_key: str
    data: Path
    server: subprocess.Popen[str]


def demo(
    *, port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8470
) -> None:
    """Run a throw-away ledger with a month of a marketplace's life in it, until Ctrl-C.

    Parameters
    ----------
    port
        The port to listen on. If it is taken, any free port is used.
    """
    from bahi.demo import play

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    with suppress(KeyboardInterrupt):
        _tell("Starting a throw-away ledger")
        with _throw_away_ledger(port) as ledger, Client(ledger.url, ledger.admin_key) as admin:
            story = play(admin, _tell)
            print(_welcome(ledger, admin.console_link(), story), flush=True)
            ledger.server.wait()
            raise UsageError("the demo's server has stopped")
    print("\nThe demo has stopped, and its data is removed.", file=sys.stderr)


def _welcome(ledger: _Ledger, link: str, story: "Story") -> str:
    restated = story.restated
    settings = [f"export BAHI_URL={ledger.url}", f"export BAHI_API_KEY={ledger.admin_key}"]
    activate = Path(sys.prefix, "bin", "activate")
    if not shutil.which("bahi") and activate.exists():  # As under `make demo`.
        settings.insert(0, f"source {shlex.quote(str(activate))}")
    setup = "\n    ".join(settings)
    return f"""
A marketplace's books are ready, from {story.first_day.day} {story.first_day:%B} to today. \
Open the console:

    {link}

Or, in another terminal:

    {setup}

    # Where does the ledger differ from the bank and the card provider?
    bahi cases list
    # Support wants to reverse a credit. You are the second pair of eyes.
    bahi proposals approve {story.proposal_id}
    # Sign in as a second admin, to approve what you propose.
    bahi console --api-key {story.finance_key}
    # An order went to the wrong shop. What did its correction change?
    bahi restatement {restated.account} --as-of {restated.as_of} \\
        --first-known-at {restated.first_known_at.isoformat()}
    # Prove every balance, the seal and {story.closed_through:%B}'s close from the raw rows.
    bahi verify --data {shlex.quote(str(ledger.data))}

None of this money is real. Ctrl-C stops the demo and removes its data."""


def _tell(doing: str) -> None:
    print(f"{doing}...", file=sys.stderr, flush=True)


def _stop(*_: object) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    """Ignore further signals, so that a second Ctrl-C cannot cut the clearing up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def _throw_away_ledger(port: int) -> Iterator[_Ledger]:
    admin_key = f"demo_{secrets.token_hex(16)}"
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_SETTINGS or not name.startswith("BAHI_")
    }
    with tempfile.TemporaryDirectory(prefix="bahi-demo-") as folder:
        command = [sys.executable, "-P", "-m", "bahi", "serve", "--sandbox", "--data", folder]
        command += ["--processes", "1"]
        command += ["--host", _HOST, "--port", str(port if _is_free(port) else 0)]
        command += ["--timezone", "Asia/Kolkata", "--log-level", "error"]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | {"BAHI_ADMIN_KEY": admin_key},
        ) as server:
            try:
                yield _Ledger(_announced_url(server), admin_key, Path(folder), server)
            finally:
                _ignore_signals()
                server.terminate()
                server.communicate()


def _announced_url(server: subprocess.Popen[str]) -> str:
    for line in server.stdout or ():
        if line.startswith(_SERVING):
            return line.removeprefix(_SERVING).strip()
    raise UsageError("the demo's server did not start")


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((_HOST, port)):
        return True
    return False
