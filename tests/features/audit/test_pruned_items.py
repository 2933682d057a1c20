"""A clearing account's open items outlast the pruning of their postings."""

from datetime import timedelta

import pytest

from bahi.client.errors import Unavailable
from bahi.features.audit.pruning import pruner
from bahi.features.audit.pruning.archive_checks import check_archive
from bahi.ledger.setup.sites import Site, Sites
from tests.features.audit.damage import findings
from tests.support.databases import OWNER, SERVING
from tests.support.ledgers.old_books import day, use_small_partitions, wait_for_followers
from tests.support.ledgers.sealed import Evidence

SIZE = 20


def prune(books, evidence, payers):
    """Fill each shard's next partition, and prune it."""
    for payer in payers:
        for _ in range(SIZE):
            books.pay(payer, "fees", 1)
    evidence.seal()
    wait_for_followers(evidence.database)
    sites = Sites(Site("0", evidence.database.url(SERVING), evidence.database.url(OWNER)), None)

    async def run(auditor):
        for journal in await auditor.journals():
            assert (await pruner.prune(auditor, journal, sites, timedelta())).pruned

    evidence.audit(run)


def items(books, account):
    return [(item.reference, item.amount, item.since) for item in books.open_items(account)]


def test_items_that_cancel_stay_open_and_are_cleared_by_reference(books, server, database):
    use_small_partitions(database, SIZE, count=4)
    evidence = Evidence(database, server.data)
    payers = [books.open("bank", "asset", shard=shard.name) for shard in books.shards()]
    first, last = payers[0], payers[-1]
    books.open_account("fees", "revenue", "INR", shared=True)
    transit = books.open("transit", "asset", clearing=True, shared=True, clears_within=3600)
    later = books.open("later", "asset")
    for account in (transit, later):
        books.pay(account, first, 400, reference="in", effective_at=day(1))
        books.pay(last, account, 400, reference="out", effective_at=day(2))
        books.pay(account, first, 70, reference="done", effective_at=day(3))
        books.pay(last, account, 70, reference="done", effective_at=day(4))
    both = [("in", 400, day(1)), ("out", -400, day(2))]
    assert items(books, transit) == both

    prune(books, evidence, payers)
    overdue = [found.detail for found in findings(database, server.data) if found.level != "note"]
    assert [detail.split(" for ")[0] for detail in overdue] == [
        f"{transit} has had 4.00 INR open under 'in'",
        f"{transit} has had -4.00 INR open under 'out'",
    ]
    assert items(books, transit) == both

    # As on books that format version 1 pruned, nothing was kept for this account.
    files = {path: path.with_suffix(".away") for path in evidence.folder.glob("*/postings/*")}
    for path, away in files.items():
        path.rename(away)
    books.change_account(later, clearing=True)
    with pytest.raises(Unavailable):
        items(books, later)
    assert "may have more open items" in str(findings(database, server.data))
    for path, away in files.items():
        away.rename(path)
    assert items(books, later) == both

    books.pay(first, transit, 400, reference="in")
    books.pay(transit, first, 100, reference="out")
    prune(books, evidence, payers)
    assert items(books, transit) == [("out", -300, day(2))]
    assert evidence.audit(check_archive) == []

    database.on_each_shard("UPDATE pruned_items SET reference = 'x' WHERE reference = 'in'")
    assert "the open items kept for" in evidence.audit(check_archive)[0].detail
    database.on_each_shard("DELETE FROM itemised")
    assert (items(books, later), items(books, transit)) == (both, [("out", -300, day(2))])
    assert evidence.audit(check_archive) == []
