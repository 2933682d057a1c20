"""The manual's examples run and print what they say, its lists are whole, and its links lead on."""

import ast
import json
import re

import pytest

from bahi.api.problems import STATUS
from bahi.client import Leg
from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY

pytestmark = pytest.mark.one_shard

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each relative link, as a file and an anchor."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def follow(serve, new_database, tmp_path):
    """Runs a script as a reader would, in a folder of their own, beside a new ledger."""
    server = serve(*new_database.flags, admin_key=None)
    (home := tmp_path / ".local/share").mkdir(parents=True)
    (home / "bahi").symlink_to(server.data)
    key = (server.data / "admin.key").read_text().strip()
    settings = {
        "HOME": str(tmp_path),
        "BAHI_DATA": str(server.data),
        "BAHI_DATABASE": new_database.flags[1],
        "BAHI_API_KEY": key,
        "no_proxy": "127.0.0.1",
    }

    def printed(script):
        script = script.replace("http://127.0.0.1:8470", server.url)
        return run("bash", "-ec", script, cwd=tmp_path, **settings)

    with Bookkeeper(server.url, key) as printed.books:
        yield printed


def test_the_readme_books_an_order_with_no_settings_but_the_folder(serve):
    data = str(serve(admin_key=None).data)
    script = examples("README.md", "sh")[1].replace("source .venv/bin/activate", "")
    for _ in range(2):
        assert run("bash", "-ec", script, BAHI_DATA=data).endswith(examples("README.md", "text")[0])


@pytest.mark.long
def test_the_command_lines_examples_run(new_books):
    script = examples("docs/reference/cli.md", "sh")[0]
    run("bash", "-ec", script, BAHI_URL=new_books.url, BAHI_API_KEY=ADMIN_KEY)
    assert new_books.available("wallet:7") == 80_000


def test_the_clients_example_posts_once_however_often_it_runs(new_books):
    script = examples("docs/start/python-client.md", "python")[0]
    for _ in range(2):
        output = run("python", "-c", script, BAHI_URL=new_books.url, BAHI_API_KEY=ADMIN_KEY)
        assert output == "336000\n"


def test_the_first_integration_prints_the_same_however_often_it_runs(follow, tmp_path):
    page = "docs/start/first-integration.md"
    (tmp_path / "checkout.py").write_text(examples(page, "python")[0])
    *setting_up, looking = examples(page, "sh")
    checkout = f"BAHI_URL={follow.books.url} python checkout.py\n"
    printed = follow("".join([*setting_up, checkout, checkout, looking]))
    assert examples(page, "text")[0] * 2 in printed
    assert json.loads(printed.splitlines()[-1])["posted"] == 72_000


def test_the_apis_example_posts_to_the_readmes_accounts(follow):
    follow(examples("README.md", "sh")[1].replace("source .venv/bin/activate", ""))
    entry = json.loads(follow(examples("docs/reference/api.md", "sh")[0]))
    assert (entry["status"], follow.books.posted("commission_revenue")) == ("posted", 2 * 12_495)


def test_the_apis_example_of_an_error_is_what_the_server_says(new_books):
    new_books.open_account("bank", "asset", "INR")
    new_books.open_account("wallet:42", "liability", "INR", no_overdraft=True)
    new_books.post([Leg("bank", 1000, "INR"), Leg("wallet:42", -1000, "INR")])
    spend = [
        {"account": "wallet:42", "amount": 1250, "currency": "INR"},
        {"account": "bank", "amount": -1250, "currency": "INR"},
    ]
    key = {"Idempotency-Key": "spend_1"}
    answer = new_books.http.post("/v1/entries", json={"postings": spend}, headers=key)
    assert answer.json() == json.loads(examples("docs/reference/api.md", "json")[0])


def test_the_charts_example_books_an_event_from_a_command_and_one_over_http(follow, tmp_path):
    (tmp_path / "chart.toml").write_text(examples("docs/concepts/templates.md", "toml")[0])
    (tmp_path / "event.json").write_text(examples("docs/guides/ingest.md", "json")[0])
    follow(examples("docs/concepts/templates.md", "sh")[0])
    entry = json.loads(follow(examples("docs/guides/ingest.md", "sh")[0]))
    assert entry.get("reference") == "pay_9Zk4", entry
    assert follow.books.posted("seller_payable:4471") == 2 * 112_455


@pytest.mark.long
@pytest.mark.timeout(600)  # It starts some twenty commands, one after another.
def test_a_month_is_exported_closed_and_sealed_as_the_manual_says(follow, tmp_path):
    follow("""
        bahi accounts open bank asset INR
        bahi accounts open wallets:7 liability INR
        bahi accounts open sellers:4471 liability INR
        bahi post bank=1249.50 wallets:7=-1000 sellers:4471=-249.50 \
            --effective-at 2026-03-02T09:00:00Z
    """)
    exporting, safeguarding = examples("docs/guides/general-ledger.md", "sh")
    follow(exporting)
    assert "1249.50" in (tmp_path / "gl.csv").read_text()
    assert "1,249.50" in follow(safeguarding)

    assert "reopened" in follow(examples("docs/concepts/periods.md", "sh")[0])
    assert "1249.50" in (tmp_path / "march.csv").read_text()

    follow(examples("docs/operating/seals.md", "sh")[0])
    assert (tmp_path / "year/pack.json").is_file()


def test_the_manual_lists_every_route(books):
    paths = books.http.get("/openapi.json").json()["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    table = prose(ROOT / "docs/reference/api.md").split("\n## ")[1]
    assert set(re.findall(r"`([A-Z]+ /[^`]*)`", table)) == {*served, "GET /openapi.json"}


def test_the_manual_lists_every_error_code():
    manual = (ROOT / "docs/reference/api.md").read_text()
    assert [code for code in STATUS if f"`{code}`" not in manual] == []


def test_every_test_that_holds_a_guarantee_exists():
    named = re.findall(r"`([^`]+)::([^`]+)`", prose(ROOT / "docs/concepts/guarantees.md"))
    assert named
    for file, name in named:
        module = ast.parse((ROOT / file).read_text())
        assert name in [node.name for node in module.body if isinstance(node, ast.FunctionDef)], (
            file
        )


def test_every_link_leads_to_a_file_and_its_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    assert set(PAGES) - {file for file, _ in links(INDEX)} == {README, INDEX}
