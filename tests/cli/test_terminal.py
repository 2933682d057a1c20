"""Users' text must not steer the terminal of whoever reads it."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bahi.cli import output
from tests.support.servers import BAHI, environment

pytestmark = [pytest.mark.one_shard, pytest.mark.long]

# It clears the screen in two ways, sets the window's title and overwrites its own line.
HOSTILE = "paid\x1b[2J\x9b2J\x1b]0;hello\x07\rक्\u200dष"
OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@pytest.fixture
def wallet(books):
    wallet = books.wallet()
    books.deposit(wallet, 5, kind=HOSTILE, reference=HOSTILE, metadata={"note": HOSTILE})
    return wallet


def printed(access, *arguments, to=subprocess.PIPE):
    done = subprocess.run([*BAHI, *arguments], stdout=to, env=environment(**access), check=True)
    return done.stdout and done.stdout.decode().replace("\r\n", "\n")


def posting_in(text):
    _, row, _ = csv.DictReader(io.StringIO(text, newline=""))
    return row


def test_a_csv_is_exact_in_a_file_and_escaped_in_a_pipe(access, wallet, tmp_path):
    with (saved := tmp_path / "statement.csv").open("wb") as file:
        printed(access, "statement", wallet, "--csv", to=file)
    assert posting_in(saved.read_bytes().decode())["reference"] == HOSTILE

    piped = printed(access, "statement", wallet, "--csv")
    assert not OBEYED.search(piped)
    assert json.loads(f'"{posting_in(piped)["reference"]}"') == HOSTILE
    assert json.loads(posting_in(piped)["metadata"]) == {"note": HOSTILE}


def test_json_is_safe_and_exact(access, wallet):
    text = printed(access, "statement", wallet, "--json")
    assert not OBEYED.search(text)
    assert json.loads(text)["lines"][0]["reference"] == HOSTILE


def test_tables_and_other_documents_are_safe(access, books, wallet):
    books.set_source("psp", "provider", wallet)
    books.reconcile()
    for command in (["statement", wallet], ["recon", "clearing", "psp", "--csv"]):
        text = printed(access, *command)
        assert "paid" in text
        assert not OBEYED.search(text)


def test_a_line_end_that_is_split_between_chunks_stays_one():
    program = f"from {output.__name__} import *; print_document(['a\\r', '\\nb\\r', 'c\\r'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout == b"a\r\nb\\u000dc\\u000d"


def test_no_command_writes_a_document_past_the_escaping():
    writers = {
        path.name
        for path in Path(output.__file__).parent.rglob("*.py")
        if re.search(r"stdout(\.buffer)?\.write", path.read_text())
    }
    assert writers <= {"output.py", "periods.py"}  # A close's balances have no users' text.
