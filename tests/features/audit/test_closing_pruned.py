"""An export and a close give the same figures when the postings have left for the archive."""

import pytest

from bahi.client.errors import Unavailable
from tests.support.ledgers.old_books import OldBooks, day, dice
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
