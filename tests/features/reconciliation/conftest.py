import pytest

from tests.features.reconciliation.desk import Desk


@pytest.fixture
def desk(books, tmp_path):
    yield Desk(books, tmp_path)
    for source in sorted(books.sources(), key=lambda source: source.kind == "bank"):
        books.remove_source(source.name)


@pytest.fixture
def market(desk):
    """A desk with a bank, a provider that pays into it, and two captured payments."""
    desk.with_bank(schedule="irregular").with_provider(bank="hdfc", schedule="irregular")
    desk.capture("pay_1", 1000)
    desk.capture("pay_2", 500)
    return desk
