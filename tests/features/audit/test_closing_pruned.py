"""An export and a close give the same figures when the postings have left for the archive."""

from functools import partial

import pytest

from bahi.client.errors import Unavailable
from bahi.features.audit.pruning.archive_checks import check_archive
from tests.support.ledgers.old_books import OldBooks, day, dice
from tests.support.ledgers.sealed import Evidence
from tests.support.servers import run_bahi


@pytest.fixture(scope="module")
def old(server, database):
    """Its first days were closed before the pruning, and nothing was exported."""
    with OldBooks(server, database, size=120 if database.shards == 1 else 50, count=2) as books:
        books.make_history(dice())
        books.close_period(day(2).date())
        books.trial = books.trial_balance(as_of=day(30).date()).totals
        books.seal()
        books.prune()
        assert all(books.pruned())
        yield books


def test_an_export_reads_what_was_pruned_first_and_skips_no_missing_file(old):
    file = min(old.vault.glob("shard-0/postings/*.parquet"))
    away = file.rename(file.with_suffix(".away"))
    with pytest.raises(Unavailable, match="is missing"):
        old.export_to_gl(day(7).date())
    away.rename(file)

    assert {line.day for line in old.export_to_gl(day(7).date()).lines} == {
        day(number).date() for number in range(8)
    }
    [total], [trial] = old.export_to_gl(day(30).date()).totals, old.trial
    assert (total.debits_to_date, total.credits_to_date) == (trial.debits, trial.credits)


def test_a_close_is_verified_as_far_as_the_checkpoints_allow(old):
    [total], [trial] = old.close_period(day(30).date()).close.document.totals, old.trial
    assert (total.debits, total.credits) == (trial.debits, trial.credits)
    done = run_bahi("periods", "verify", day(2).date(), *old.flags)
    assert done.returncode == 0
    assert "were not recomputed" in done.stdout


@pytest.mark.one_shard
def test_the_archives_sums_are_kept_from_one_close_to_the_next(serve, new_database):
    server = serve(*new_database.flags)
    books, evidence = OldBooks(server, new_database, 60, 2), Evidence(new_database, server.data)
    check = partial(evidence.audit, partial(check_archive, kept_in=server.data / "closing"))
    sales = dice()
    for number, pruned in ((1, 60), (2, 120)):  # The second pruning ends the first seal.
        books.sell(sales, 70, [number])
        books.seal()
        books.prune()
        assert books.pruned() == [pruned]
        books.close_period(day(number).date())

    server.stop()
    (server.data / "closing/archive-0/sums.duckdb").write_text("damaged")
    assert check() == []
    with evidence.spoiling("checkpoints", "UPDATE checkpoints SET debits = debits + 1"):
        assert "differs from its lines in the archive" in check()[0].detail
    assert check() == []
    min(books.vault.glob("shard-0/postings/*.parquet")).unlink()
    assert check() == []
    assert "is missing" in evidence.audit(check_archive)[0].detail
