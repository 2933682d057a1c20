"""A server and a command use only the folder, the vault and the database of one ledger."""

import asyncio
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from bahi.cli.remote import Remote
from bahi.client import errors
from bahi.features.audit import signing_keys
from bahi.server.address import Address, announced, find_server
from bahi.storage.vault.vault import Folder
from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import Database
from tests.support.servers import ADMIN_KEY, Server, eventually, reason, run_bahi

pytestmark = [pytest.mark.one_shard, pytest.mark.empty_database, pytest.mark.long]

API = ("--role", "api")


def copy_of(data, folder, *parts):
    for part in parts:
        copy = shutil.copytree if (data / part).is_dir() else shutil.copy
        copy(data / part, folder / part)
    return folder


def alone(folder, *flags):
    """A server that has only what is in its own folder."""
    server = Server(folder, *flags, *API)
    server.joins_ledger = False
    return server


def is_empty(database):
    return database.value("SELECT to_regnamespace('bahi') IS NULL")


@pytest.fixture(scope="module")
def sealed(server):
    """The data folder of books that have a seal."""
    with Bookkeeper(server.url) as books:
        books.wallet(100)
        books.seal()
    return server.data


@pytest.fixture(scope="module")
def trial(cluster, tmp_path_factory):
    """Other books, never sealed, whose server saved an admin key and has stopped."""
    database = cluster.sibling()
    folder = tmp_path_factory.mktemp("trial")
    with Server(folder, *database.flags, *API, "--sandbox", admin_key=None) as server:
        server.database = database
    return server


def test_a_copy_of_a_live_folder_has_books_of_its_own(serve, tmp_path):
    original = serve(*API, admin_key=None)
    key = (original.data / "admin.key").read_text().strip()
    books = Bookkeeper(original.url, key)
    wallet = books.wallet(100)
    books.seal()
    embedded = Database.at(run_bahi("db", "url", "--data", original.data).stdout)
    embedded.execute("CHECKPOINT")
    copy = Server(tmp_path, *API, admin_key=None)
    subprocess.run(["cp", "-a", original.data, copy.data], check=True)
    post = ("post", f"{books.bank}=5", f"{wallet}=-5", "--data", copy.data)

    assert "no server runs" in reason(*post)
    with copy:
        done = run_bahi(*post)
        assert done.returncode == 0, done.stderr
        assert (books.posted(wallet), Bookkeeper(copy.url, key).posted(wallet)) == (100, 600)
    assert Path(embedded.host, ".s.PGSQL.5432.lock").exists()

    shutil.rmtree(copy.data / "postgres")
    assert "Restore that folder from a backup" in reason("serve", "--data", copy.data)
    assert not (copy.data / "postgres").exists()


def test_a_command_does_nothing_on_another_server_at_its_own_servers_address(server, tmp_path):
    (tmp_path / "admin.key").write_text(ADMIN_KEY)

    async def run():
        async with announced(tmp_path, Address(server.url, "another-run")):
            client = Remote(data=tmp_path).client
            with pytest.raises(errors.Unavailable, match="not the server that runs on that"):
                client.issue_key("intruder", "admin")
        with pytest.raises(errors.Unavailable, match="no longer runs"):
            client.issue_key("intruder", "admin")

    asyncio.run(run())
    assert "intruder" not in [key.principal for key in Bookkeeper(server.url).api_keys()]


def test_a_server_takes_a_command_that_names_another_server_of_its_own_folder(server):
    """As in two containers on one volume, where each server has the same address."""

    async def run():
        neighbour = Address(server.url, "a-neighbours-run")
        (server.data / "server.json").unlink()
        async with announced(server.data, neighbour):
            return Remote(data=server.data, api_key=ADMIN_KEY).client.ledger()

    assert asyncio.run(run()).role == "admin"


def test_commands_go_to_the_next_server_on_a_folder_once_the_first_has_gone(tmp_path):
    first, second = Address("http://127.0.0.1:1", "a"), Address("http://127.0.0.1:2", "b")

    async def run():
        leaving = announced(tmp_path, first)
        await leaving.__aenter__()
        async with announced(tmp_path, second):
            assert find_server(tmp_path) == first
            await leaving.__aexit__(None, None, None)
            await asyncio.to_thread(eventually, lambda: find_server(tmp_path) == second)

    asyncio.run(run())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("parts", "sign"),
    [
        (["ledger.id"], "belongs to ledger"),
        (["admin.key"], "the admin.key of other books"),
        (["keys"], "the signing key of other books"),
    ],
)
def test_a_sandboxs_folder_founds_no_live_ledger(trial, new_database, tmp_path, parts, sign):
    data = copy_of(trial.data, tmp_path, *parts)
    assert sign in reason("serve", "--data", data, *new_database.flags)
    assert is_empty(new_database)


def test_a_folder_of_other_books_is_refused_with_or_without_its_mark(
    trial, sealed, database, tmp_path
):
    live = [*database.flags, "--vault", sealed / "vault"]
    assert "a --data of its own" in reason("serve", "--data", trial.data, *live)
    assert "a --data of its own" in reason("verify", "--data", trial.data, *live)
    assert "a --data of its own" in reason("shards", "add", "--data", trial.data, *database.flags)

    unmarked = copy_of(trial.data, tmp_path, "admin.key")
    assert "the admin.key of other books" in reason("serve", "--data", unmarked, *live)


def test_a_vault_of_other_books_is_known_by_its_seals(trial, sealed, new_database, tmp_path):
    vault = copy_of(sealed, tmp_path, "vault") / "vault"
    (vault / "ledger.json").unlink()
    before = Folder(vault).names("")
    flags = ["--data", trial.data, *trial.database.flags, "--vault", vault]

    for command in (["serve"], ["audit", "rotate-key"]):
        assert f"the vault {vault} belongs to ledger" in reason(*command, *flags)
    assert "belongs to ledger" in reason("serve", "--data", tmp_path, *new_database.flags)
    assert (Folder(vault).names(""), is_empty(new_database)) == (before, True)


def test_only_a_server_founds_a_ledger(new_database, tmp_path):
    for command in (["shards", "add"], ["seal"]):
        assert "has no ledger" in reason(*command, "--data", tmp_path, *new_database.flags)
    assert is_empty(new_database)


def test_sealed_books_need_their_vault_and_their_present_key(sealed, database, tmp_path):
    second = alone(tmp_path, *database.flags, "--vault", str(sealed / "vault"))
    own_vault = ["serve", "--data", second.data, *database.flags]
    shared_vault = [*own_vault, "--vault", sealed / "vault"]
    assert "these books have seal 1 of shard 0, but the vault" in reason(*own_vault)
    assert not (second.data / "vault").exists()

    copy_of(sealed, second.data, "keys")
    stale = copy_of(sealed, tmp_path, "vault") / "vault"
    assert run_bahi("audit", "rotate-key", "--data", sealed, *database.flags).returncode == 0
    rotated = signing_keys.signer(sealed, Folder(sealed / "vault")).key
    assert f"signed with the key {rotated[:16]}" in reason(*own_vault, "--vault", stale)
    assert f"copy keys/{rotated}.pem" in reason(*shared_vault)

    copy_of(sealed, second.data, f"keys/{rotated}.pem")
    with second, Bookkeeper(second.url) as books:
        books.wallet(5)
        assert books.seal()
    assert run_bahi("verify", "--data", sealed, *database.flags).returncode == 0


def test_books_whose_vault_is_lost_can_be_served_without_seals(sealed, database, tmp_path):
    with alone(tmp_path, *database.flags, "--without-seals") as server:
        books = Bookkeeper(server.url)
        assert books.posted(books.wallet(5)) == 5
        with pytest.raises(errors.BahiError, match="lacks it"):
            books.seal()
    assert not (server.data / "vault").exists()


def test_of_two_folders_on_one_empty_database_only_one_makes_a_key(new_database, tmp_path):
    servers = [alone(tmp_path / name, *new_database.flags) for name in "ab"]
    with ExitStack() as stack:
        for server in servers:
            server.launch()
            stack.callback(server.stop)
        [loser] = eventually(lambda: [each for each in servers if each.process.poll()], seconds=120)
        [winner] = [each.wait_until_serving() for each in servers if each is not loser]
    assert [path.name for path in loser.data.iterdir()] == ["serve.lock"]

    # Nothing is sealed, so an operator who has lost the first folder can give its key up.
    advice = re.search(r"start once with (--lost-key \w+)", loser.log)[1].split()
    keyless = ["--data", loser.data, *new_database.flags, "--vault", winner.data / "vault"]
    assert reason("serve", *keyless).endswith(f"a new, empty --vault and {' '.join(advice)}")
    with alone(loser.data.parent, *new_database.flags, *advice) as successor:
        assert Bookkeeper(successor.url).ledger().role == "admin"
    flags = ["--data", winner.data, *new_database.flags]
    assert "which the vault" in reason("serve", *flags, *advice)
    assert "which the vault" in reason("seal", *flags)


def test_only_a_first_start_needs_its_vault_to_answer(trial, tmp_path):
    flags = [*trial.database.flags, *API, "--vault", "s3://locked/books"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        storage = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }
        assert "cannot use the vault" in reason("serve", "--data", tmp_path, *flags, **storage)
        with Server(trial.data.parent, *flags, **storage) as server:
            assert "vault_unavailable" in server.log
