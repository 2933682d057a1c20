"""Open items that a release's pruning netted come back from the archive."""

from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.old_books import day, use_small_partitions, wait_for_followers
from tests.support.servers import Server, eventually


def test_a_server_reads_back_the_items_that_were_netted(release, cluster, tmp_path):
    database = cluster.sibling(shards=1)
    with release.server(tmp_path, *database.flags) as old, Bookkeeper(old.url) as books:
        use_small_partitions(database, size=8, count=1)
        transit = books.open("transit", "asset", clearing=True, clears_within=3600)
        books.pay(transit, books.bank, 400, reference="in", effective_at=day(1))
        books.pay(books.bank, transit, 400, reference="out", effective_at=day(2))
        for _ in range(4):
            books.wallet(1)
        books.seal()
        wait_for_followers(database)
        release.bahi("archive", "prune", "--hot-days", 0, "--data", old.data, *database.flags)
        assert list(books.open_items(transit)) == []

    with Server(tmp_path, *database.flags) as new, Bookkeeper(new.url) as books:
        eventually(lambda: "4.00 INR open under 'in'" in str(books.checks().findings))
        found = [(item.reference, item.amount, item.since) for item in books.open_items(transit)]
        assert found == [("in", 400, day(1)), ("out", -400, day(2))]
