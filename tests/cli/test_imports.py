"""Help and client commands start quickly, because they do not load the server."""

import subprocess
import sys


def test_the_command_line_loads_no_ledger_and_no_database_driver():
    program = "import sys, bahi.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "bahi.cli.commands" in loaded
    assert not loaded & {"asyncpg", "granian", "bahi.api", "bahi.ledger", "bahi.storage"}
