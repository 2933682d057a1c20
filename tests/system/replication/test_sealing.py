"""A failover must never take away a sealed record."""

from contextlib import ExitStack

import pytest

from bahi.client.errors import BahiError
from bahi.domain.errors import Fault
from bahi.features.audit.seals import sealer
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.sealed import Evidence
from tests.support.servers import reason
from tests.system.replication.pairs import Pair


@pytest.mark.own_shards
def test_nothing_is_sealed_that_the_standby_lacks(tmp_path, serve, monkeypatch):
    monkeypatch.setattr(sealer, "_STANDBY_SECONDS", 5)
    with ExitStack() as stack:
        pair = Pair(stack, tmp_path)
        server = serve(*pair.flags)
        books, primary = Bookkeeper(server.url), pair.primary.database
        evidence = Evidence(primary, server.data, replica=pair.standby.database)
        wallet = books.wallet(100)
        assert evidence.seal()

        evidence = Evidence(primary, server.data)
        pair.link.is_silent = True
        with pair.waits_cancelled(), pytest.raises(BahiError):
            books.deposit(wallet, 5)
        assert primary.value("SELECT count(*) FROM entries") == 2
        with pytest.raises(Fault, match="the standby lacks the latest commit"):
            evidence.seal()

        pair.standby.kill()
        pair.link.is_silent = False
        pair.standby.start()
        pair.primary.replicate_synchronously()
        assert evidence.seal()
        assert evidence.findings() == []

        pair.primary.set("synchronous_standby_names", "")
        assert "no synchronous standby" in reason("seal", *evidence.flags, "--require-standby")
