"""Bahi as a user gets it: installed outside the checkout, perhaps with no PostgreSQL."""

import asyncio
import shutil
import socket
import subprocess
import sys

import pytest

from bahi.storage.embedded.binaries import fetch_binaries
from bahi.storage.postgres.connections import SUPPORTED_VERSIONS, StartupError
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.ledgers.demo import check_its_link, started
from tests.support.manual import examples
from tests.support.servers import BAHI, Server, environment

CHECKOUT = ROOT

pytestmark = pytest.mark.timeout(900)  # Downloads take as long as the network does.


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that these tests see changes that are not yet in one."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(CHECKOUT / "src", folder / "src")
    names = ("pyproject.toml", "README.md", "LICENSE", "Makefile", "requirements.txt", ".gitignore")
    for name in names:
        shutil.copy(CHECKOUT / name, folder)
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", *settings, "commit", "--no-gpg-sign", "--no-verify", "-m", "Release", cwd=folder)
    return folder


def install_and_serve(requirement, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/pip", "install", requirement, cwd=folder)
    bahi = folder / "venv/bin/bahi"
    with Server(folder, command=[bahi], admin_key=None) as server:
        key = (server.data / "admin.key").read_text().strip()
        wallet = Bookkeeper(server.url, key).wallet(124_950)
        shown = run("env", f"BAHI_DATA={server.data}", bahi, "balance", wallet, cwd=folder)
    assert "1249.50" in shown.replace(",", "")
    assert server.process.returncode == 0


@pytest.fixture(autouse=True)
def _away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_the_readmes_commands_in_a_fresh_clone(repository, tmp_path):
    commands, first_entry = examples("README.md", "sh")
    serving, testing, demo = (line.partition("#")[0].strip() for line in commands.splitlines())
    assert testing in (CHECKOUT / ".ci/run").read_text().splitlines()
    run("git", "clone", repository, clone := tmp_path / "clone", cwd=tmp_path)

    def with_flags(make):
        """In place of `bahi COMMAND FLAGS`, so that it can be given a port and a folder."""
        return ["bash", "-c", f'cd "$0" && exec {make} ARGS="${{*:2}}"', clone]

    with Server(tmp_path, command=with_flags(serving), admin_key=None) as server:
        shown = run("env", f"BAHI_DATA={server.data}", "bash", "-ec", first_entry, cwd=clone)
    assert shown.endswith(examples("README.md", "text")[0])
    with started(tmp_path, command=with_flags(demo)) as running:
        check_its_link(running.wait_for("Ctrl-C"))


def test_from_a_wheel(repository, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", repository, cwd=tmp_path)
    [wheel] = tmp_path.glob("bahi-*.whl")
    install_and_serve(wheel, tmp_path)
    with started(tmp_path, command=[tmp_path / "venv/bin/bahi"]) as demo:
        check_its_link(demo.wait_for("Ctrl-C"))


def test_from_a_git_url(repository, tmp_path):
    install_and_serve(f"git+{repository.as_uri()}", tmp_path)


def test_postgresql_is_fetched_once_and_serves(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    newest = SUPPORTED_VERSIONS[-1]
    binaries = asyncio.run(fetch_binaries(newest))
    monkeypatch.setenv("BAHI_CONDA_MIRROR", (tmp_path / "offline").as_uri())
    assert asyncio.run(fetch_binaries(newest)) == binaries

    with Server(tmp_path, command=["env", f"BAHI_PG_BIN={binaries}", *BAHI]) as server:
        books = Bookkeeper(server.url)
        assert books.posted(books.wallet(100)) == 100
    assert (server.data / "postgres/PG_VERSION").read_text() == f"{newest}\n"


def test_a_fetch_that_fails_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("BAHI_CONDA_MIRROR", f"http://127.0.0.1:{deaf.getsockname()[1]}/mirror")
        with pytest.raises(StartupError, match="install it, set BAHI_PG_BIN"):
            asyncio.run(fetch_binaries(SUPPORTED_VERSIONS[-1]))
