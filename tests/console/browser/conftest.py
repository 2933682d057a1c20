"""The demo's ledger in Chromium. Screenshots are left in build/screenshots, to be looked at."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from bahi.demo import play
from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import Server

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--sandbox", "--timezone", "Asia/Kolkata")
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def books(server):
    with Bookkeeper(server.url, deadline_s=60) as admin:
        admin.staff = {role: admin.acting_as(role) for role in ("reader", "service", "operator")}
        admin.story = play(admin, print)
        admin.set_policy(["entries", "reversals", "rulings"])
        yield admin
    assert '"level":"error"' not in server.log


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def window(browser, books):
    """Opens one that is signed in. No page may break its policy, or load from elsewhere."""
    contexts, complaints = [], []

    def note_request(request):
        if not request.url.startswith(f"{books.url}/console"):
            complaints.append(request.url)

    def note_message(message):
        if message.type == "error" and "the server responded with" not in message.text:
            complaints.append(message.text)

    def opened(bookkeeper=books, width=1280, **options):
        context = browser.new_context(viewport={"width": width, "height": 800}, **options)
        contexts.append(context)
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("request", note_request)
        page.on("console", note_message)
        page.on("pageerror", complaints.append)
        page.goto(bookkeeper.console_link())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert complaints == []
