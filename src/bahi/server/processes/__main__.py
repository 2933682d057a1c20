"""The entry point of a supervisor's child: `python -m bahi.server.processes ROLE INDEX`."""

import ctypes
import os
import signal
import socket
import sys

_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Take the role that the command line names. Standard input leads to the supervisor."""
    # If the supervisor has died before this, the child finds its link closed instead.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    role, index = sys.argv[1:]
    # A service manager signals every process at once, but the supervisor stops each in its turn.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if role == "writer":  # It must outlast the fronts.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    supervisor = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    os.dup2(sys.stdout.fileno(), sys.stdin.fileno())  # The null device.

    import uvloop

    from bahi.server.processes.roles import run_child

    uvloop.run(run_child(role, int(index), supervisor))  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
