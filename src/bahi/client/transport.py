"""HTTP, with retries that are safe because a call keeps one idempotency key through all of them."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any, Self

import httpx
import msgspec
import tenacity

from bahi.client import errors

_PAGE_ROWS = 1000
_EXPORT_SECONDS = 600  # A report over millions of accounts is slow to give its first row.
_QUERY_NAMES = {"start": "from", "end": "to"}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
# These errors say nothing of an earlier attempt, since most come before the key is looked up.
_NO_VERDICT = (errors.OutcomeUnknown, errors.Unavailable, errors.Unauthenticated, errors.Forbidden)

_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode

Query = Mapping[str, object]
RequestHook = Callable[[httpx.Request], None]


class Transport:
    """Sends requests to one server, retries them, and turns its problems into errors."""

    def __init__(
        self,
        url: str,
        api_key: str,
        timeout_s: float,
        deadline_s: float,
        before_request: RequestHook | None = None,
    ) -> None:
        headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        # With a bound on idle connections, httpx may close one that another thread has just taken.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout_s, limits=limits)
        if before_request:
            self._http.event_hooks["request"].append(before_request)
        self.timeout_s = timeout_s
        self._deadline_s = deadline_s
        self._is_dry_run = False

    def dry_run(self) -> Self:
        """Return a transport on the same connections, which marks every write as a dry run."""
        trial = copy.copy(self)
        trial._is_dry_run = True
        return trial

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def get(self, path: str, query: Query | None = None) -> Any:
        """Read a path, with retries, and return its decoded JSON."""
        request = self._http.build_request("GET", path, params=_parameters(query))
        return _decode(self._send(request, None, retry=True).content)

    def write(
        self, method: str, path: str, body: object, key: str | None, query: Query | None = None
    ) -> Any:
        """Send a body, and return the decoded answer. Only a request with a key is retried."""
        request = self._http.build_request(
            method,
            path,
            content=_encode(body),
            params=_parameters(query),
            headers={} if key is None else {b"Idempotency-Key": key.encode()},
        )
        return _decode(self._send(request, key, retry=key is not None).content)

    def upload(self, path: str, query: Query, content: Iterable[bytes]) -> tuple[Any, bool]:
        """Upload a file once. Return the answer, and whether the server had the file already."""
        headers = {"Content-Type": "application/octet-stream"}
        request = self._http.build_request(
            "POST", path, content=content, params=_parameters(query), headers=headers
        )
        response = self._send(request, None, retry=False)
        return _decode(response.content), "idempotent-replayed" in response.headers

    def pages(self, path: str, query: Query) -> Iterator[Any]:
        """Yield each page of a list, following its cursor."""
        page = self.get(path, {"limit": _PAGE_ROWS, **query})
        yield page
        while page["next"]:
            page = self.get(path, {"limit": _PAGE_ROWS, **query, "after": page["next"]})
            yield page

    def stream(self, path: str, query: Query) -> Iterator[str]:
        """Yield a download's text as it arrives. It is not retried."""
        try:
            parameters = _parameters(query)
            with self._http.stream(
                "GET", path, params=parameters, timeout=_EXPORT_SECONDS
            ) as response:
                if not response.is_success:
                    response.read()
                    raise _error_of(response, None, is_write=False)
                yield from response.iter_text()
        except httpx.TransportError as error:
            raise errors.Unavailable(f"the export is incomplete: {error}") from error

    def _send(self, request: httpx.Request, key: str | None, *, retry: bool) -> httpx.Response:
        """Send a request until it has an answer, or the deadline passes.

        Once an attempt's outcome is unknown, no later failure may say that nothing moved.
        """
        doubt: errors.OutcomeUnknown | None = None
        in_transit: httpx.Response | None = None

        def attempt() -> httpx.Response:
            nonlocal doubt, in_transit
            try:
                response = self._send_once(request, key)
                if response.status_code == httpx.codes.ACCEPTED:
                    if (answer := _decode(response.content)).get("status") == "in_progress":
                        return response
                    if answer.get("status") != "in_transit":
                        raise errors.awaiting(answer, key)
                    in_transit = response
                    raise errors.OutcomeUnknown("in transit", key=key)
                return response
            except errors.OutcomeUnknown as error:
                doubt = error
                raise

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_random_exponential(multiplier=0.05, max=2),
            stop=tenacity.stop_before_delay(self._deadline_s if retry else 0),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _NO_VERDICT as error:
            if in_transit:
                return in_transit
            if doubt and doubt is not error:
                raise doubt from error
            raise

    def _send_once(self, request: httpx.Request, key: str | None) -> httpx.Response:
        is_write = request.method != "GET"
        if is_write and self._is_dry_run:
            # Every write passes here. A route that has no dry run refuses the parameter.
            request.url = request.url.copy_set_param("dry_run", True)
        try:
            response = self._http.send(request)
        except (httpx.LocalProtocolError, httpx.UnsupportedProtocol) as error:
            detail = "the URL, the API key or the idempotency key cannot be sent over HTTP"
            raise errors.InvalidRequest(detail, key=key) from error
        except httpx.TransportError as error:
            detail = f"no answer from {request.url.netloc.decode()}: {error}"
            if is_write and not isinstance(error, _NEVER_SENT):
                raise errors.OutcomeUnknown(detail, key=key) from error
            raise errors.Unavailable(detail, key=key) from error
        if not response.is_success:
            raise _error_of(response, key, is_write=is_write)
        return response


def _is_transient(error: BaseException) -> bool:
    is_fault = isinstance(error, errors.Unavailable | errors.OutcomeUnknown)
    return is_fault and not isinstance(error, errors.InternalError)


def _error_of(response: httpx.Response, key: str | None, *, is_write: bool) -> errors.BahiError:
    with suppress(ValueError, KeyError, TypeError):
        return errors.error_from(_decode(response.content), key)
    # Something in between has answered, such as a proxy.
    detail = f"{response.url.netloc.decode()} answered {response.status_code}"
    if response.status_code < 500:
        return errors.Refused(detail, key=key)
    return (errors.OutcomeUnknown if is_write else errors.Unavailable)(detail, key=key)


def _parameters(query: Query | None) -> dict[str, Any]:
    return {
        _QUERY_NAMES.get(name, name): value.isoformat() if isinstance(value, date) else value
        for name, value in (query or {}).items()
        if value is not None
    }
