"""The releases of Bahi, and a way to run each one's own code."""

import io
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.checkout import ROOT
from tests.support.servers import ADMIN_KEY, BAHI, Server, environment

CHECKOUT = ROOT

# A new release is one more line here, and its migrations' lines in migrations.sha256.
RELEASES = {
    "format-1": "66622d37d9610501bfecc3c271abcaf6d6235741",
}


class MissingRelease(Exception):
    pass


@dataclass(frozen=True)
class Release:
    """A release's code in a folder of its own. It runs on the libraries that are installed."""

    source: Path

    def server(self, folder, *flags):
        """The release's `bahi serve`, which runs inside a `with` block."""
        return Server(folder, *flags, PYTHONPATH=str(self.source))

    def bahi(self, *arguments):
        """Run one of the release's commands, which must succeed, and return what it printed."""
        return self._run([*BAHI, *arguments])

    def python(self, url, *arguments):
        """Run Python on the release's code, and return what it printed.

        In that process, `bahi.client.Client()` is an admin of the server at `url`.
        """
        return self._run([sys.executable, "-P", *arguments], BAHI_URL=url, BAHI_API_KEY=ADMIN_KEY)

    def _run(self, command, **variables):
        done = subprocess.run(
            [str(word) for word in command],
            env=environment(PYTHONPATH=str(self.source), **variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def install(commit, folder, repository=CHECKOUT):
    """Take a commit's code from the repository's history, and put it in the folder."""
    archive = subprocess.run(
        ["git", "-C", repository, "archive", commit, "src"], capture_output=True
    )
    if archive.returncode != 0:
        raise MissingRelease(
            f"the release {commit[:7]} is not in this clone's history, so it cannot be tested. "
            f"If the clone is shallow, run `git fetch --unshallow`. "
            f"Git said: {os.fsdecode(archive.stderr).strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        files.extractall(folder)

    release = Release(folder / "src")
    # If today's package were found first, every test would compare it with itself.
    imported = release.python("", "-c", "import bahi; print(bahi.__file__)")
    assert Path(imported.strip()).is_relative_to(folder)
    return release
