"""PgBouncer drops the session settings on which Bahi's guarantees rest, so Bahi refuses it."""

import socket

import pytest

from tests.support.databases import OWNER, SERVING
from tests.support.ledgers import nodes
from tests.support.servers import eventually, reason

pytestmark = pytest.mark.empty_database

# What an operator would list, one error after another, to get past the first refusal.
SETTINGS = (
    "client_min_messages,synchronous_commit,default_transaction_isolation,"
    "idle_in_transaction_session_timeout,jit"
)


@pytest.mark.parametrize("ignored", ["", SETTINGS])
def test_a_pooler_is_refused_at_start(daemon, new_database, tmp_path, ignored):
    port, users, settings = nodes.free_port(), tmp_path / "users", tmp_path / "pgbouncer.ini"
    users.write_text(f'"{OWNER}" ""\n"{SERVING}" ""\n')
    settings.write_text(
        f"[databases]\nbahi = host={new_database.host} port={new_database.port} "
        f"dbname={new_database.name}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {users}\npool_mode = transaction\n"
        f"ignore_startup_parameters = {ignored}\n"
    )
    daemon("pgbouncer", "pgbouncer", settings)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens)
    line = reason("serve", "--data", tmp_path, *nodes.flags(port))

    assert "--database goes through a pooler such as PgBouncer" in line
    assert new_database.value("SELECT to_regnamespace('bahi')") is None
