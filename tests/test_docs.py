"""The examples in the README and the manual run, and print what they say."""

import os
import re
import subprocess
import sys
from pathlib import Path

from bahi.api.problems import STATUS
from tests.support.servers import ADMIN_KEY, environment

ROOT = Path(__file__).parent.parent


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(*command, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = environment(PATH=path, **variables)
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_books_an_order_with_no_settings_but_the_folder(serve):
    data = str(serve(admin_key=None).data)
    script = examples("README.md", "sh")[1].replace("source .venv/bin/activate", "")
    for _ in range(2):
        assert run("bash", "-ec", script, BAHI_DATA=data).endswith(examples("README.md", "text")[0])


def test_the_command_lines_examples_run(new_books):
    script = examples("docs/cli.md", "sh")[0]
    run("bash", "-ec", script, BAHI_URL=new_books.url, BAHI_API_KEY=ADMIN_KEY)
    assert new_books.available("wallet:7") == 80_000


def test_the_clients_example_posts_once_however_often_it_runs(new_books):
    script = examples("docs/client.md", "python")[0]
    for _ in range(2):
        output = run("python", "-c", script, BAHI_URL=new_books.url, BAHI_API_KEY=ADMIN_KEY)
        assert output == "336000\n"


def test_the_manual_lists_every_error_code():
    manual = (ROOT / "docs/api.md").read_text()
    assert [code for code in STATUS if f"`{code}`" not in manual] == []
