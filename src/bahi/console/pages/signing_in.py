"""Exchanges an API key, or a link that one made, for a session's cookie."""

import re

from starlette.responses import Response

from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.domain.errors import Refusal
from bahi.ledger.access import sessions

pages = Pages()

_OWN_PAGE = re.compile(r"/console([/?][!-~]*)?")


@pages.add("/sign-in", public=True)
async def sign_in_page(visit: Visit) -> Response:
    """Sign in by a link, or show the form."""
    if (link := visit.asked("link")) and visit.request.method == "GET":
        try:
            return _signed_in(visit, await sessions.follow_link(visit.books, link))
        except Refusal as refusal:
            if visit.caller:  # As when it is opened a second time.
                return redirect("/console")
            visit.problem = refusal
    visit.caller = None
    return visit.page("sign_in.html")


@sign_in_page.action
async def sign_in(visit: Visit) -> Response:
    """Sign in with an API key."""
    api_key = visit.field("api_key").encode()
    return _signed_in(visit, await sessions.sign_in(visit.books, api_key))


@pages.add("/sign-out")
async def sign_out_page(visit: Visit) -> Response:
    """Go to the overview, since signing out needs a form."""
    return redirect("/console")


@sign_out_page.action
async def sign_out(visit: Visit) -> Response:
    """End the session."""
    await sessions.sign_out(visit.books, visit.token)
    response = redirect("/console/sign-in", done="signed_out")
    response.delete_cookie(visit.cookie_name, path="/console")
    return response


def _signed_in(visit: Visit, token: str) -> Response:
    then, headers = visit.asked("then"), visit.request.headers
    response = redirect(then if _OWN_PAGE.fullmatch(then) else "/console")
    is_behind_tls = headers.get("x-forwarded-proto", headers.get("origin", "")).startswith("https")
    response.set_cookie(
        visit.cookie_name,
        token,
        max_age=int(sessions.SESSION_LIFE.total_seconds()),
        path="/console",
        secure=is_behind_tls,
        httponly=True,
        samesite="lax",
    )
    return response
