"""Keeps other sites from reading the console, framing it, or sending its forms."""

import hmac
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.types import Message, Receive

from bahi.api.http.request_bodies import SMALL_BYTES, Upload
from bahi.api.routing import Services
from bahi.domain.access.callers import Caller, require_role
from bahi.domain.errors import Code, Refusal, invalid
from bahi.features.reconciliation.formats.statements import MAX_FILE_BYTES

MAX_FORM_BYTES = 2**18

_MAX_FIELDS = 1100  # A match by hand has up to 1,000 items.
_MAX_FILE_FIELDS = 20  # Beside a file. Each is kept in memory, and may be 1 MiB.
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
]


def csrf_of(token: str) -> str:
    """Return the token that every form of a session carries."""
    return hmac.new(token.encode(), b"csrf", "sha256").hexdigest()


def check_csrf(token: str, sent: str) -> None:
    """Refuse a form that does not carry its session's token."""
    if not hmac.compare_digest(sent.encode(), csrf_of(token).encode()):
        detail = "this form is from an earlier sign-in, so nothing was done; load its page again"
        raise Refusal(Code.FORBIDDEN, detail)


@asynccontextmanager
async def admitted_form(
    request: Request, services: Services, caller: Caller | None, *, takes_file: bool
) -> AsyncIterator[FormData]:
    """Read a form, once its origin, its sender's role and its size have been checked."""
    if _is_from_another_site(request):
        raise Refusal(Code.FORBIDDEN, "this form came from another site, so nothing was done")
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise invalid("a form must state its length")
    most = MAX_FORM_BYTES if caller else SMALL_BYTES
    has_large_file = takes_file and int(length) > most
    if caller and has_large_file:
        require_role(caller, "service", "adding a statement")
        most += MAX_FILE_BYTES
    if int(length) > most:
        raise Refusal(Code.TOO_LARGE, f"this form may have at most {most:,} bytes")

    upload = Upload(request.receive, services.idle_seconds, length.encode())
    async with AsyncExitStack() as stack:
        stack.callback(services.resources.bodies.release, upload)
        if has_large_file:
            stack.enter_context(services.resources.uploads.place())
            receive = _as_it_comes(upload)
        else:
            receive = _at_once(await upload.read(most, services.resources.bodies))
        try:
            form = await Request(request.scope, receive).form(
                max_files=int(takes_file),
                max_fields=_MAX_FILE_FIELDS if takes_file else _MAX_FIELDS,
            )
        except (HTTPException, MultiPartException, ValueError):
            raise invalid("this form is malformed, or did not arrive whole") from None
        stack.push_async_callback(form.close)
        yield form


def _as_it_comes(upload: Upload) -> Receive:
    async def receive() -> Message:
        chunk = await upload.next_chunk()
        return {"type": "http.request", "body": chunk, "more_body": upload.has_more}

    return receive


def _at_once(body: bytes) -> Receive:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return receive


def _is_from_another_site(request: Request) -> bool:
    """Check a form's origin. This alone guards signing in, which has no token."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send only this over plain HTTP.
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
