"""Each recipe runs by itself, prints what the page shows, and moves nothing a second time."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.checkout import ROOT
from tests.support.manual import run
from tests.support.servers import ADMIN_KEY

pytestmark = [pytest.mark.one_shard, pytest.mark.long]

OPENING, *RECIPES = (ROOT / "docs/guides/recipes.md").read_text().split("\n## ")


def blocks(text, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def follow(recipe, url):
    access = {"BAHI_URL": url, "BAHI_API_KEY": ADMIN_KEY}
    if python := blocks(recipe, "python"):
        return run("python", "-c", blocks(OPENING, "python") + python, **access)
    # The page shows what the last command prints.
    *earlier, last = blocks(recipe, "sh").splitlines()
    run("bash", "-ec", "\n".join(earlier), **access)
    return run("bash", "-ec", last, **access)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition("\n")[0])
def test_a_recipe_prints_what_it_shows(serve, new_database, recipe):
    midday = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"  # Midnight would reset a daily limit.
    url = serve(*new_database.flags, "--timezone", midday).url
    assert follow(recipe, url) == blocks(recipe, "text")

    with Bookkeeper(url) as books:
        booked = list(books.entries())
        follow(recipe, url)
        assert list(books.entries()) == booked
    new_database.audit()
