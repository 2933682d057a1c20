"""A small disk of a test's own, which can be filled."""

import errno
import os
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory


@cache
def can_mount():
    """Return whether this user may mount a file system, which takes root."""
    with (
        suppress(OSError, subprocess.CalledProcessError),
        TemporaryDirectory() as folder,
        small_disk(folder, megabytes=1),
    ):
        return True
    return False


@contextmanager
def small_disk(folder, megabytes):
    options = f"size={megabytes}m,mode=755"
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True, capture_output=True
    )
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    """Take all the free space of a disk that `small_disk` mounted, for as long as the block."""
    assert os.path.ismount(disk)
    ballast = disk / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        yield
    finally:
        ballast.unlink()
