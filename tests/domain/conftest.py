"""The stories here run in process, on `decide`.

With `--shards`, they run on a real server instead, where each account of a story may be on another
shard, and where every rule must give the same answer.
"""

import pytest

from tests.support.ledgers.in_process import InProcessBooks
from tests.support.ledgers.noon import server  # noqa: F401


@pytest.fixture
def books(request):
    if request.config.getoption("shards") > 1:
        return request.getfixturevalue("books")
    return InProcessBooks()
