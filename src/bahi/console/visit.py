"""Gives a page its request, and reaches the books for it by calling the API's routes."""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from bahi.api import calls
from bahi.api.http import downloads
from bahi.api.http.downloads import Download
from bahi.api.http.request_bodies import Upload
from bahi.api.problems import STATUS
from bahi.api.routing import Call, Document, Services
from bahi.console import guards
from bahi.console.formats import url
from bahi.console.rendering import TEMPLATES
from bahi.domain.access.callers import Caller, has_role
from bahi.domain.errors import FINAL, Code, LedgerError, Refusal
from bahi.domain.money import Currency
from bahi.ledger import Books
from bahi.sandbox.server import Sandbox

Answer = TypeVar("Answer")
Handler = Callable[..., Awaitable[Answer | Document]]

PAGE_ROWS = 50

_USE_UP_A_KEY = FINAL | {Code.IDEMPOTENCY_CONFLICT, Code.REJECTED}
_NOTHING_TO_SEE = (Code.NOT_FOUND, Code.FORBIDDEN, Code.INVALID_REQUEST)


class DownloadResponse(Response):
    """A download that has begun. The console sends it as the API does, to log how it ends."""

    def __init__(self, download: Download) -> None:
        super().__init__()
        del self.headers["content-length"]
        self.download = download


@dataclass(slots=True)
class Visit:
    """One request to the console."""

    request: Request
    books: Books
    services: Services
    caller: Caller | None = None
    currencies: Mapping[str, Currency] = field(default_factory=dict)
    form: FormData = field(default_factory=FormData)
    problem: LedgerError | None = None

    # What the browser sent

    @property
    def cookie_name(self) -> str:
        """Return a name of this ledger's own, since browsers share cookies between ports."""
        return f"bahi_{self.books.id.hex()[:8]}"

    @property
    def token(self) -> str:
        """Return the session's token, or "" if the browser sent none."""
        return self.request.cookies.get(self.cookie_name, "")

    def asked(self, name: str) -> str:
        """Return a query parameter, or ""."""
        return self.request.query_params.get(name, "").strip()

    def filters(self, *names: str) -> dict[str, str]:
        """Return those of the named query parameters that have a value."""
        return {name: self.asked(name) for name in names if self.asked(name)}

    def paged(self, *names: str) -> dict[str, object]:
        """Return the named filters, with the size and the cursor of the page."""
        return {"limit": PAGE_ROWS, **self.filters("after", *names)}

    def field(self, name: str) -> str:
        """Return a field of the form, or ""."""
        value = self.form.get(name, "")
        return value.strip() if isinstance(value, str) else ""

    def fields(self, *names: str) -> dict[str, str]:
        """Return those of the named fields that have a value."""
        return {name: self.field(name) for name in names if self.field(name)}

    def column(self, name: str) -> list[str]:
        """Return every value of a field that the form repeats."""
        return [value.strip() for value in self.form.getlist(name) if isinstance(value, str)]

    # Calling the API

    async def read(self, handler: Handler[Answer], id: str = "", /, **query: object) -> Answer:
        """Call a route that reads, as the signed-in caller."""
        answer: Answer = await self._call(handler, id, query, b"")
        return answer

    async def find(
        self, handler: Handler[Answer], id: str = "", /, **query: object
    ) -> Answer | None:
        """Call a route that reads. Return None if there is nothing that this key may see."""
        try:
            return await self.read(handler, id, **query)
        except Refusal as refusal:
            if refusal.code not in _NOTHING_TO_SEE:
                raise
            return None

    async def write(
        self,
        handler: Handler[Answer],
        id: str,
        body: Mapping[str, object] | Upload,
        /,
        **query: object,
    ) -> Answer:
        """Call a route that writes, under the form's idempotency key."""
        raw = body if isinstance(body, Upload) else msgspec.json.encode(body)
        answer: Answer = await self._call(handler, id, query, raw)
        return answer

    async def download(self, handler: Handler[object], id: str, /, **query: object) -> Response:
        """Call a route that answers with a file, and begin to send it."""
        document: Document = await self._call(handler, id, query, b"")
        named = replace(document, filename=document.filename or "export.csv")
        return DownloadResponse(await downloads.begin(named, self.services.resources.downloads))

    async def _call(
        self, handler: Handler[object], id: str, query: Mapping[str, object], raw: bytes | Upload
    ) -> Any:
        assert self.caller
        route, call = (
            self.services.route_of(handler),
            Call(self.books, self.caller, None, self.services),
        )
        call.is_head = self.request.method == "HEAD"
        given = urlencode({name: value for name, value in query.items() if value}).encode()
        key = self.field("key").encode()
        headers = [(b"idempotency-key", key)] if key and "dry_run" not in query else []
        answer = await calls.start(route, call, id, given, headers, raw)
        if route.noted:
            await calls.note(route.noted, call, id, answer)
        return answer

    # What a page needs

    @property
    def today(self) -> date:
        """Return today's date in the ledger's zone."""
        return datetime.now(self.books.zone).date()

    @property
    def may_operate(self) -> bool:
        """Return whether to show an operator's forms. The routes still check the role."""
        return bool(self.caller and has_role(self.caller, "operator"))

    @property
    def has_sandbox(self) -> bool:
        """Return whether this server's provider and bank are simulated."""
        return Sandbox in self.services.provided

    @property
    def csrf(self) -> str:
        """Return the token that this session's forms carry."""
        return guards.csrf_of(self.token)

    def key_for(self, action: str) -> str:
        """Return a form's idempotency key. A form that is sent again keeps an unused one."""
        if self.problem and self.problem.code not in _USE_UP_A_KEY and self.field("do") == action:
            return self.field("key")
        return f"console-{uuid.uuid4()}"

    def carried_key(self, action: str) -> str:
        """Return one key for all the steps of a form, so going back cannot do it twice."""
        if self.field("key") and self.field("do") != action:
            return self.field("key")
        return self.key_for(action)

    def here(self, **changes: object) -> str:
        """Return this page's address, with some query parameters changed."""
        query = {**self.request.query_params, "done": None, **changes}
        return url(quote(self.request.scope["path"], safe="/:@"), **query)

    def done(self, what: str) -> Response:
        """Redirect to this page, which then says what was done."""
        return redirect(self.here(done=what))

    def page(self, template: str, /, **context: object) -> Response:
        """Render a template, with the status of the problem if there is one."""
        text = TEMPLATES.get_template(template).render(visit=self, **context)
        return HTMLResponse(text, STATUS[self.problem.code] if self.problem else 200)


def redirect(path: str, /, **query: object) -> Response:
    """Send the browser on to a page."""
    return RedirectResponse(url(path, **query), 303)


def attachment(filename: str) -> dict[str, str]:
    """Return the header that makes a browser save a file."""
    return {"content-disposition": f'attachment; filename="{filename}"'}
