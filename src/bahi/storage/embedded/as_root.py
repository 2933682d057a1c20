"""Running PostgreSQL when Bahi runs as root, which PostgreSQL refuses to be."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from bahi.storage.postgres.connections import StartupError

_NOBODY = 65534


@cache
def unprivileged(data: Path) -> list[str]:
    """Return the prefix that runs a command without root's identity, in this data folder."""
    if os.geteuid() != 0:
        return []
    # Both ways still reach a data folder under /root, which an ordinary user could not.
    in_namespace = ["unshare", "--user", "--map-user=1", "--map-group=1"]
    as_nobody = [
        *("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"),
        *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override"),
        "--ambient-caps=+dac_override",
    ]
    for prefix in (in_namespace, as_nobody):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([*prefix, "test", "-w", data], capture_output=True, check=True)
            return prefix
    raise StartupError(
        "PostgreSQL will not run as root, and neither unshare nor setpriv works here: "
        "run as an ordinary user, or pass --database"
    )


def hand_over(folder: Path) -> None:
    """Give a folder to the user that PostgreSQL will run as, which can change between starts."""
    if prefix := unprivileged(folder.parent):
        owner, other = (_NOBODY, 0) if prefix[0] == "setpriv" else (0, _NOBODY)
        if folder.stat().st_uid == other:
            for path in (*folder.rglob("*"), folder):
                os.chown(path, owner, owner, follow_symlinks=False)
