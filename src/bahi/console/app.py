"""Serves the console over ASGI: it admits a browser, finds its page, and shows what went wrong."""

import time
from datetime import UTC, datetime
from functools import partial

from starlette import routing
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bahi.api.http import downloads
from bahi.api.http.connections import Connections
from bahi.api.http.exchange import Exchange
from bahi.api.http.request_log import LogLine, RequestIds, RequestLog, error_to_report
from bahi.api.routing import Services
from bahi.console import guards
from bahi.console.formats import url
from bahi.console.pages import PAGES
from bahi.console.routing import Page
from bahi.console.visit import DownloadResponse, Visit, redirect
from bahi.domain import effects
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.errors import Code, Fault, LedgerError, Refusal, invalid
from bahi.ledger import Ledger
from bahi.ledger.access import sessions
from bahi.ledger.read import chart


def is_for_console(path: str) -> bool:
    """Return whether the console, and not the API, serves this path."""
    return path == "/" or path.startswith("/console")


class _Endpoint:
    """An ASGI application, since Starlette would give a plain function only the request."""

    def __init__(self, application: ASGIApp) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._application(scope, receive, send)


class Console:
    """The console's ASGI application."""

    def __init__(
        self, ledger: Ledger, request_log: RequestLog, services: Services, connections: Connections
    ) -> None:
        self._connections = connections
        self._ledger = ledger
        self._services = services
        self._request_log = request_log
        self._request_ids = RequestIds()
        files = StaticFiles(packages=[("bahi.console", "static")])
        routes = [
            routing.Route(path, _Endpoint(partial(self._answer, page)), methods=["GET", "POST"])
            for path, page in PAGES.items()
        ]
        self._router = routing.Router(
            [routing.Mount("/console/static", files), *routes], redirect_slashes=False
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *guards.HEADERS]
            elif scope["method"] == "HEAD":
                message = {**message, "body": b""}
            await send(message)

        exchange = Exchange(self._connections, scope, receive, send)
        # With an application in its scope, the router raises where it finds nothing.
        scope = {**scope, "app": self, "exchange": exchange}
        try:
            await self._router({**scope}, receive, send_guarded)
        except HTTPException:
            await self._answer(_NO_PAGE, scope, receive, send_guarded)
        finally:
            exchange.end()

    async def _answer(self, page: Page, scope: Scope, receive: Receive, send: Send) -> None:
        request, exchange = Request(scope, receive), scope["exchange"]
        started = time.perf_counter_ns()
        request_id = self._request_ids.given_or_new(b"")
        visit = Visit(request, self._ledger.last_known, self._services)
        written = effects.track()
        try:
            visit.books = await self._ledger.books()
            response = await _visited(page, visit, exchange)
        except Exception as error:
            visit.problem = error_to_report(error, request_id, written)
            response = visit.page("problem.html")
        response.headers["x-request-id"] = request_id.decode()
        response.headers["cache-control"] = "no-store"
        if request.method == "POST" and not visit.form:
            # Its body may be unread, so the server will hang up: the browser must not reuse it.
            response.headers["connection"] = "close"

        status, code = response.status_code, visit.problem.code if visit.problem else None
        if isinstance(response, DownloadResponse):
            headers, is_head = response.raw_headers, request.method == "HEAD"
            try:
                await downloads.deliver(response.download, exchange, send, headers, is_head=is_head)
            except Exception as error:
                status, code = downloads.outcome_of(error, request_id)
        else:
            await response(scope, receive, send)

        line = LogLine(
            time=datetime.now(UTC),
            request_id=request_id.decode(),
            method=request.method,
            path=None if page is _NO_PAGE else request.scope["path"],
            status=status,
            code=code,
            principal=visit.caller.principal if visit.caller else None,
            microseconds=(time.perf_counter_ns() - started) // 1000,
        )
        self._request_log.note("console", line)


async def _visited(page: Page, visit: Visit, exchange: Exchange) -> Response:
    request = visit.request
    if visit.token:
        visit.caller = await sessions.caller_of(visit.books, visit.token)
    if visit.caller:
        # Not the session, since one key can make any number of those.
        exchange.belongs_to(("console", visit.caller.principal))
    if not visit.caller and not page.public:
        return redirect(url("/console/sign-in", then=visit.here()))
    visit.currencies = await chart.all_currencies(visit.books)
    if request.method != "POST":
        return await page.show(visit, **request.path_params)

    admitted = guards.admitted_form(
        request, visit.services, visit.caller, takes_file=page.takes_file
    )
    async with admitted as visit.form:
        if not page.public:
            guards.check_csrf(visit.token, visit.field("csrf"))
            if not await sessions.caller_of(visit.books, visit.token):  # It ended meanwhile.
                return redirect(url("/console/sign-in", then=visit.here()))
        return await _acted(page, visit)


async def _acted(page: Page, visit: Visit) -> Response:
    """Carry out a form. If it is refused, show its page again with what was typed."""
    if not (act := page.actions.get(visit.field("do"))):
        raise invalid("this page has no such form")
    try:
        return await act(visit, **visit.request.path_params)
    except AwaitingApproval as waiting:
        return redirect(f"/console/approvals/{waiting.proposal.id}", done="proposed")
    except Fault as fault:
        visit.problem = effects.current().account_for(fault)
    except LedgerError as error:
        visit.problem = error
    try:
        return await page.show(visit, **visit.request.path_params)
    except LedgerError:
        # It matters more that an outcome is unknown than that its page cannot be drawn.
        return visit.page("problem.html")


async def _no_page(visit: Visit) -> Response:
    if visit.request.scope["path"] in ("/", "/console/"):
        return redirect("/console")
    raise Refusal(Code.NOT_FOUND, "there is no such page")


_NO_PAGE = Page(_no_page, public=True)
