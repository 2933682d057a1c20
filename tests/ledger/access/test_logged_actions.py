"""Every seal, export and rotation that someone asks for is in the log of actions.

A new route or command fails here until it says how it is logged.
"""

import inspect

import pytest

from bahi.cli.main import app
from bahi.server.features import ROUTES
from tests.support.ledgers.sealed import Evidence
from tests.support.parties.visitors import Visitor
from tests.support.servers import ADMIN_KEY

pytestmark = pytest.mark.one_shard

# The commands that go to the database themselves, each with the action that it logs first.
LOGGED_COMMANDS = {
    "seal": "seal.requested",
    "audit export": "export.requested",
    "audit rotate-key": "rotation.requested",
    "archive prune": "pruning.requested",
    "rebuild": "books.rebuilt",
    "audit record-loss": "loss.recorded",
}
COMMANDS_THAT_ONLY_READ = {"verify", "periods verify", "archive status", "audit key"}

# Routes that write, and have no `noted=`. Those that must have an idempotency key move money.
JOURNAL_THEIR_OWN_RECORDS = """
    accounts accounts/batch accounts/{name} accounts/{name}/close entries/batch currencies
    metadata-keys chart templates/{template}/replay events events/batch events/ingest
    imports/{id}/windows periods/begin-closing periods/close periods/reopen clock policy keys
    proposals/{id}/approve proposals/{id}/reject providers bank payments/{id}/settle
    refunds/{id}/settle unrecorded-payments/{id}/adopt unrecorded-payments/{id}/dismiss
    recon-sources recon-sources/{id} statement-files/{id}/withdraw matches matches/{id}/undo
    cases/{id}/dismiss seals gl-exports
"""
ARE_NO_ACT_ON_THE_BOOKS = """
    events/missing imports/lookup imports/check consumer-offsets console-links reconciliation/run
    providers/{id}/webhook rails/{id}/statuses rails/{id}/settlements rails/{id}/inward
    payout-files
"""


def local_commands(group, words=()):
    for name in group:
        if not name.startswith("-"):
            command = group[name]
            function = command.default_command
            if function and "local" in inspect.signature(function).parameters:
                yield " ".join((*words, name))
            yield from local_commands(command, (*words, name))


def test_each_local_command_is_logged_or_only_reads():
    assert set(local_commands(app)) == {*LOGGED_COMMANDS, *COMMANDS_THAT_ONLY_READ}


def test_each_route_that_writes_says_how_it_is_logged():
    unnoted = {
        route.path.removeprefix("/v1/")
        for route in ROUTES
        if route.key == "optional" and not route.noted and "/sandbox/" not in route.path
    }
    assert unnoted == {*JOURNAL_THEIR_OWN_RECORDS.split(), *ARE_NO_ACT_ON_THE_BOOKS.split()}


def test_only_files_that_are_not_of_the_books_go_unlogged():
    unlogged = [route.path for route in ROUTES if route.document_type and not route.is_export]
    assert [path for path in unlogged if not path.startswith("/v1/sandbox/")] == ["/metrics"]


def test_local_commands_are_logged_under_the_system_s_user(books, server, database, tmp_path):
    """The story of a loss is in test_losses.py."""
    books.wallet(100)
    evidence = Evidence(database, server.data)
    arguments = {
        "audit export": [tmp_path / "pack", "--to", "2025-12-31"],
        "archive prune": database.flags[2:4],
    }
    for command in LOGGED_COMMANDS.keys() - {"audit record-loss"}:
        books.wallet(1)
        done = evidence.bahi(*command.split(), *arguments.get(command, []))
        assert done.returncode == 0, done.stderr
        assert next(books.actions(action=LOGGED_COMMANDS[command])).principal.startswith("local:")


def test_downloads_are_logged_for_any_key_and_from_the_console(books):
    wallet = books.wallet(100)
    reader, stranger = books.acting_as("reader"), books.acting_as("reader", prefixes=["other"])
    path = f"/v1/accounts/{wallet}/postings"
    assert reader.http.get(path).status_code == 200
    assert reader.http.head(f"{path}?format=csv").status_code == 200
    assert stranger.http.get(f"{path}?format=csv").status_code == 403
    assert list(books.actions(text=path)) == []

    assert "1.00" in reader.http.get(f"{path}?format=csv").text
    [logged] = books.actions(text=path)
    assert (logged.action, logged.subject) == ("export.downloaded", f"{path}?format=csv")
    assert logged.principal.startswith("reader")
    assert "export.downloaded" not in books.http.get("/v1/feed?limit=1000").text

    with Visitor(books.url) as visitor:
        visitor.sign_in(ADMIN_KEY)
        assert wallet in visitor.get("/console/trial-balance.csv?depth=2").text
    assert next(books.actions()).subject.startswith("/v1/reports/trial-balance?")

    books.acting_as("service").export_to_gl("2025-12-31")
    logged = next(books.actions())
    assert logged.subject == "general-ledger export 1, through 2025-12-31"
    assert logged.principal.startswith("service")
