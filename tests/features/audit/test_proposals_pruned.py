"""What became of a proposal can still be read when its entry has left for the archive."""

from functools import partial

import pytest

from bahi.client.errors import AlreadyDecided, AwaitingApproval
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.old_books import OldBooks


def test_an_approval_outlasts_the_pruning_of_its_entry(server, database):
    with OldBooks(server, database, size=30, count=1) as books:
        checker = Bookkeeper(server.url, books.issue_key("checker", "admin").secret)
        books.set_policy(["reversals"])
        reverse = partial(
            books.reverse, books.pay("cash", "fees", 100).id, "Sent twice", idempotency_key="undo"
        )
        with pytest.raises(AwaitingApproval) as waiting:
            reverse()
        id = waiting.value.proposal_id
        approved = checker.approve(id, checker.proposal(id).hash)
        for _ in range(30):
            books.pay("cash", "fees", 1)
        books.seal()
        books.prune()
        assert database.on_each_shard("SELECT FROM entries WHERE type = 'reversal'") == []

        assert books.proposal(id) == approved
        assert list(books.proposals("approved")) == [approved]
        assert checker.approve(id, approved.hash) == approved
        assert reverse().id == approved.entry_id
        with pytest.raises(AlreadyDecided):
            checker.reject(id, "too late")
        assert books.posted("fees") == 30
