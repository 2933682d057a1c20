"""Who gets in, and what keeps other sites out."""

import httpx
import pytest

from bahi.console.guards import MAX_FORM_BYTES
from bahi.console.pages import PAGES
from tests.support.parties.visitors import Screen, Visitor


@pytest.fixture
def stranger(books):
    with Visitor(books.url) as visitor:
        yield visitor


def test_no_page_opens_without_signing_in(books, stranger):
    paths = [path.replace("{name}", books.bank).replace("{id}", "x") for path in PAGES]
    for path in ["/", *paths]:
        assert stranger.open(path).path == "/console/sign-in"
    for path, page in zip(paths, PAGES.values(), strict=True):
        for action in [] if page.public else page.actions:
            assert stranger.post(path, data={"do": action}).url.path == "/console/sign-in"


def test_signing_in_leads_to_the_page_that_was_asked_for(books, stranger):
    form = stranger.open(f"/console/accounts/{books.bank}", as_of="2026-01-31")

    wrong = form.submit("sign_in", api_key="a guess")
    assert (wrong.status, wrong.alert) == (401, "This API key is unknown or revoked.")
    assert "a guess" not in wrong.response.text

    right = wrong.submit("sign_in", api_key=f" {books.api_key}\n")
    assert (
        right.response.url.raw_path.decode() == f"/console/accounts/{books.bank}?as_of=2026-01-31"
    )


@pytest.mark.parametrize("then", ["//shop.example", "https://shop.example", "/console.example"])
def test_but_never_to_another_site(books, stranger, then):
    form = stranger.open("/console/sign-in", then=then)
    assert form.submit("sign_in", api_key=books.api_key).response.url == f"{books.url}/console"


def test_the_cookie_is_not_the_key_and_neither_is_stored_or_logged(books, server, database):
    form = {"do": "sign_in", "api_key": books.api_key}
    plain = httpx.post(f"{books.url}/console/sign-in", data=form)
    proxied = httpx.post(plain.url, data=form, headers={"X-Forwarded-Proto": "https"})
    [token] = plain.cookies.values()

    assert {"HttpOnly", "SameSite=lax"} <= set(plain.headers["set-cookie"].split("; "))
    assert "Secure" not in plain.headers["set-cookie"]
    assert "Secure" in proxied.headers["set-cookie"]
    assert books.http.get("/v1/ledger", headers={"Authorization": f"Bearer {token}"}).is_error
    for secret in (token, books.api_key):
        assert secret not in str(database.query("SELECT *, encode(digest, 'escape') FROM sessions"))
        assert secret not in server.log


def test_signing_out_ends_a_copy_of_the_cookie_too(console, stranger):
    stranger.cookies = httpx.Cookies(console.cookies)
    assert stranger.open("/console").path == "/console"

    assert console.open("/console").submit("sign_out").alert == "You are signed out."
    assert stranger.open("/console").path == "/console/sign-in"


def test_a_session_ends_with_its_key_and_with_its_time(books, console, visitor_as, database):
    key = books.issue_key("leaver", "reader")
    with Visitor(books.url) as leaver:
        leaver.sign_in(key.secret)
        books.revoke_key(key.id)
        assert leaver.open("/console").path == "/console/sign-in"

    assert console.open("/console").path == "/console"
    database.execute("UPDATE sessions SET expires_at = expires_at - interval '12 hours'")
    assert console.open("/console").path == "/console/sign-in"


def test_a_key_has_at_most_a_hundred_sessions(books, visitor_as):
    clerk = books.acting_as("reader")
    oldest = visitor_as(clerk)
    for _ in range(99):
        clerk.console_link()
    assert oldest.open("/console").path == "/console"
    clerk.console_link()
    assert oldest.open("/console").path == "/console/sign-in"


def test_a_link_signs_in_once_as_its_maker(books, bahi, stranger, server):
    reader = books.acting_as("reader")
    link = bahi("console", "--api-key", reader.api_key).strip()
    token = link.rpartition("=")[2]

    with Visitor(books.url) as forger:
        forger.cookies[f"bahi_{books.ledger().id[:8]}"] = token
        assert forger.open("/console").path == "/console/sign-in"
        assert stranger.open(link).texts("//*[@class='who']/p") == [
            f"{reader.ledger().principal} reader"
        ]
        assert stranger.open(link).path == "/console"
        assert "has been used" in forger.open(link).alert
    assert token not in server.log


def test_a_form_without_its_token_or_from_another_site_does_nothing(books, console, visitor_as):
    wallet = books.wallet()
    typed = {"account": [books.bank, wallet], "debit": ["5", ""], "credit": ["", "5"]}
    preview = console.open("/console/entries/new").submit("preview", reason="a gift", **typed)
    address, fields = preview.form("post")
    _, theirs = visitor_as(books).open("/console").form("sign_out")

    forgeries = [
        console.post(address, data=fields | {"csrf": ""}),
        console.post(address, data=fields | {"csrf": "é"}),
        console.post(address, data=fields | {"csrf": theirs["csrf"]}),
        console.post(address, data=fields, headers={"Sec-Fetch-Site": "same-site"}),
        console.post(address, data=fields, headers={"Origin": "http://shop.example"}),
        console.post(address, data=fields, headers={"Origin": "null"}),
        console.post(
            "/console/sign-in",
            data={"do": "sign_in", "api_key": books.api_key},
            headers={"Sec-Fetch-Site": "cross-site"},
        ),
    ]
    assert {forgery.status_code for forgery in forgeries} == {403}
    assert books.posted(wallet) == 0

    console.post(address, data=fields, headers={"Origin": books.url})
    assert books.posted(wallet) == 500


def test_every_answer_forbids_other_sources_and_frames(console):
    for path in ("/console", "/console/nothing", "/console/static/console.js", "/console/static/x"):
        policy = console.get(path).headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
    assert console.get("/console").headers["cache-control"] == "no-store"


def test_a_malformed_or_huge_form_is_refused_plainly(console):
    def sent(**request):
        return Screen(console, console.post("/console/entries/new", **request))

    _, fields = console.open("/console").form("sign_out")
    assert sent(data={"reason": "x" * MAX_FORM_BYTES}).status == 413
    assert sent(data=fields, files={"file": b"x"}).status == 400
    assert sent(content=b"x", headers={"Content-Type": "multipart/form-data"}).status == 400
    assert sent(content=iter([b"do=post"])).alert == "A form must state its length."
    assert sent(data=fields).alert == "This page has no such form."
