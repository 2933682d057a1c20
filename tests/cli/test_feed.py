"""The feed and webhooks from a terminal, and the examples in their pages."""

import json
import subprocess

import pytest

from tests.support.manual import examples, run
from tests.support.parties.receivers import Receiver
from tests.support.servers import BAHI, Server, environment, eventually, reason

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = [*database.flags, "--allow-private-webhooks"]
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


def test_the_pages_examples_print_each_entry_once(books, one_owner, access, tmp_path):
    wallet = books.wallet()
    script = f"cd {tmp_path}; {examples('docs/guides/feed.md', 'sh')[0]}"
    run("bash", "-ec", script, **access)
    top_up = books.deposit(wallet, 124_950)

    [line] = run("bash", "-ec", script, **access).splitlines()

    assert line.split()[2:] == [
        "entry.posted",
        top_up.id,
        f"{books.bank}=1,249.50",
        f"{wallet}=-1,249.50",
    ]
    printed = run("python", "-c", examples("docs/guides/feed.md", "python")[0], **access)
    assert printed.split().count(top_up.id) == 1


def test_a_follower_prints_events_as_they_come_until_it_is_stopped(books, access):
    command = [*BAHI, "feed", "--follow", "--from", "now"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment(**access)
    ) as follower:
        try:
            eventually(lambda: books.metric("bahi_long_polls") == 1)
            wallet = books.wallet()
            assert follower.stdout.readline().split()[2:] == ["account.opened", wallet, "open"]
        finally:
            follower.terminate()


def test_a_cursor_file_that_is_no_cursor_is_left_alone(access, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("buy milk ☕")
    assert "after must be" in reason("feed", "--cursor-file", notes, **access)
    assert notes.read_text() == "buy milk ☕"


def test_an_admin_mends_a_webhook_that_points_at_the_wrong_place(books, bahi):
    with Receiver(404) as wrong, Receiver() as right:
        id = json.loads(bahi("webhooks", "add", wrong.url, "--type", "account.*", "--json"))["id"]
        books.wallet()
        eventually(
            lambda: bahi("webhooks", "log", id, "--state", "pending").rstrip().endswith("404")
        )

        bahi("webhooks", "pause", id)
        assert "paused: asked by admin" in bahi("webhooks", "list")
        bahi("webhooks", "change", id, "--endpoint", right.url, "--all-events")
        secret = json.loads(bahi("webhooks", "rotate", id, "--json"))["secret"]
        bahi("webhooks", "resume", id)
        bahi("webhooks", "replay", id)

        assert right.wait_for(1)[0].is_signed_with(secret)
        assert "Events all Status active" in " ".join(bahi("webhooks", "show", id).split())
        bahi("webhooks", "delete", id)
        assert list(books.webhooks()) == []
