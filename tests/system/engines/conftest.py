import shutil
import subprocess
from contextlib import ExitStack

import pytest

from bahi.storage.embedded.as_root import hand_over, unprivileged
from tests.support.ledgers.nodes import kill_tree
from tests.support.servers import environment


@pytest.fixture
def daemon(tmp_path):
    """Start a program in a folder of its own, as an ordinary user. It is killed afterwards."""

    def start(name, program, *arguments):
        found = shutil.which(program)
        assert found, f"these tests need {program} on the PATH"
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        hand_over(folder)
        with (tmp_path / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [*unprivileged(tmp_path), found, *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=environment(),
            )
        stack.callback(process.wait)
        stack.callback(lambda: process.poll() is None and kill_tree(process.pid))
        return process

    with ExitStack() as stack:
        yield start
