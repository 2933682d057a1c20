"""Each example chart's script runs on a new ledger, and prints what it says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.charts import EXAMPLES
from tests.support.servers import ADMIN_KEY, environment

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


@pytest.mark.parametrize("name", ["marketplace", "wallet", "bank"])
def test_the_example_prints_its_output(new_books, name):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = environment(
        PATH=path, BAHI_URL=new_books.url, BAHI_API_KEY=ADMIN_KEY, PYTHONUNBUFFERED="1"
    )
    printed = subprocess.check_output(
        [EXAMPLES / name / "run.sh"], env=settings, stderr=subprocess.STDOUT, text=True
    )
    expected = (EXAMPLES / name / "output.txt").read_text()
    assert [line.rstrip() for line in printed.splitlines()] == expected.splitlines()
