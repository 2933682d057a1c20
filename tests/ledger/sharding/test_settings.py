"""Settings that do not describe the ledger are refused, and change nothing."""

import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.regions import site, write_shard_file
from tests.support.servers import ADMIN_KEY, eventually, reason, run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.long]

SCHEMAS = "SELECT array_agg(nspname ORDER BY nspname) FROM pg_namespace WHERE nspname ~ '^bahi'"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[shards]]\nname = north", "is not a shard file"),
        (
            '[[shards]]\nname = "north"\nurl = "x"',
            "shard file: Object contains unknown field `url`",
        ),
        ('[[shards]]\nname = "a"\n[[shards]]\nname = "a"', "two shards one name"),
        ('[[shards]]\nname = "a b"', "a shard's name is"),
        ("shards = []", "1 to 64 shards"),
    ],
)
def test_a_wrong_shard_file_is_explained(tmp_path, text, cause):
    (tmp_path / "shards.toml").write_text(text)
    assert cause in reason("serve", "--data", tmp_path, "--shard-file", tmp_path / "shards.toml")


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("south=south north=north west=west", "must begin with that ledger's first shard"),
        ("north=south south=north west=west", "must begin with that ledger's first shard"),
        ("north=empty south=south west=west", "the database of shard south holds a shard of one"),
        ("north=north south=west west=south", "gives shard south a database that does not hold it"),
        ("north=north suoth=south west=west", "gives it no other: that lists north, suoth, west"),
    ],
)
def test_a_muddled_shard_file_starts_no_second_ledger(
    server, regions, new_database, tmp_path, layout, cause
):
    databases = {**regions.databases, "empty": new_database}
    before = [database.value(SCHEMAS) for database in databases.values()]
    pairs = [pair.split("=") for pair in layout.split()]
    sites = [site(name, databases[place]) for name, place in pairs]
    flags = write_shard_file(tmp_path / "shards.toml", sites)

    assert cause in reason("serve", "--data", tmp_path, *flags)
    assert [database.value(SCHEMAS) for database in databases.values()] == before


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("north", "shard south is not in the first database: name its own in --shard-file"),
        ("south", "the first database has no ledger, but --database holds a shard of one"),
    ],
)
def test_one_database_of_several_is_not_served_alone(server, regions, tmp_path, region, cause):
    flags = regions.databases[region].flags[:4]
    assert cause in reason("serve", "--data", tmp_path, *flags)


def test_no_shard_is_added_by_a_slip(server, regions, serve, cluster, tmp_path):
    own = cluster.sibling(shards=1)
    books = Bookkeeper(serve(*own.flags).url)
    sites = [site("0", own), site("east", regions.databases["north"])]
    flags = write_shard_file(tmp_path / "shards.toml", sites)

    assert "lists no shard eats" in reason("shards", "add", "eats", *flags)
    assert "holds a shard of another ledger" in reason("shards", "add", "east", *flags)
    assert [shard.name for shard in books.shards()] == ["0"]


def test_a_server_that_cannot_find_a_new_shard_is_not_ready(serve, cluster, tmp_path):
    old, new = cluster.sibling(shards=1), cluster.sibling()
    flags = write_shard_file(tmp_path / "shards.toml", [site("0", old), site("east", new)])
    untold, told = Bookkeeper(serve(*old.flags).url), Bookkeeper(serve(*flags).url)

    assert run_bahi("shards", "add", *flags).returncode == 0

    eventually(lambda: untold.http.get("/readyz").status_code == 503)
    assert "cannot find the shard east" in untold.http.get("/readyz").json()["detail"]
    assert told.http.get("/readyz").status_code == 200


def test_the_command_line_and_errors_name_the_shard(books, regions):
    wallet = books.wallet(shard="west")
    shown = run_bahi("accounts", "show", wallet, BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY).stdout
    assert ["Shard", "west"] in [line.split() for line in shown.splitlines()]
    with regions.down("west"), pytest.raises(errors.Unavailable, match="database of shard west"):
        books.balance(wallet)


def test_a_command_never_seals_a_shard_of_another_ledger(server, regions, serve, cluster, tmp_path):
    other = cluster.sibling(shards=3)
    Bookkeeper(serve(*other.flags, "--role", "api").url).wallet(100, shard="1")
    sites = [site(*place) for place in {**regions.databases, "south": other}.items()]
    flags = write_shard_file(tmp_path / "shards.toml", sites)

    done = run_bahi("seal", "--data", server.data, *flags)

    assert done.returncode == 1
    assert "shard south holds another ledger" in done.stderr
    assert not (server.data / "vault/shard-1").exists()
