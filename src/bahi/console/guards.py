"""What keeps other sites from reading the console, framing it, or sending its forms."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request

from bahi.domain.errors import Code, Refusal, invalid
from bahi.reconciliation.formats.statements import MAX_FILE_BYTES

MAX_FORM_BYTES = 2**18

_MAX_FIELDS = 1100  # A match by hand has up to 1,000 items.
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
    return hmac.new(token.encode(), b"csrf", "sha256").hexdigest()


def check_csrf(token: str, sent: str) -> None:
    if not hmac.compare_digest(sent.encode(), csrf_of(token).encode()):
        detail = "this form is from an earlier sign-in, so nothing was done; load its page again"
        raise Refusal(Code.FORBIDDEN, detail)


async def admitted_form(request: Request, *, takes_file: bool) -> FormData:
    if _is_from_another_site(request):
        raise Refusal(Code.FORBIDDEN, "this form came from another site, so nothing was done")
    most = MAX_FORM_BYTES + (MAX_FILE_BYTES if takes_file else 0)
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise invalid("a form must state its length")
    if int(length) > most:
        raise Refusal(Code.TOO_LARGE, f"this form may have at most {most:,} bytes")
    try:
        return await request.form(max_files=int(takes_file), max_fields=_MAX_FIELDS)
    except (HTTPException, MultiPartException, ClientDisconnect, ValueError):
        raise invalid("this form is malformed, or did not arrive whole") from None


def _is_from_another_site(request: Request) -> bool:
    """This alone guards signing in, when there is no session to derive a token from."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")  # Browsers send only this over plain HTTP.
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
