import pytest

from tests.features.reconciliation.desk import Desk


@pytest.fixture
def desk(books, tmp_path):
    yield Desk(books, tmp_path)
    for source in sorted(books.sources(), key=lambda source: source.kind == "bank"):
        books.remove_source(source.name)
