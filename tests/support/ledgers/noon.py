"""A server for stories about daily limits, which must not run into the next day."""

from datetime import UTC, datetime

import pytest

from tests.support.servers import Server


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """Serve a ledger in whose time zone it is about noon."""
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
    with Server(tmp_path_factory.mktemp("noon"), *database.flags, "--timezone", zone) as running:
        yield running
