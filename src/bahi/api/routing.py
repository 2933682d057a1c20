"""Registers and finds routes. A handler's annotations drive both decoding and OpenAPI."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_type_hints

from bahi.api.http.exchange import Exchange
from bahi.api.http.request_bodies import BodyMemory
from bahi.domain.access.callers import Caller, Role
from bahi.domain.access.shares import Shares
from bahi.ledger import Books

if TYPE_CHECKING:
    from bahi.api.feature import Feature

Handler = Callable[..., Awaitable[object]]
AnyHandler = TypeVar("AnyHandler", bound=Handler)
Service = TypeVar("Service")


class Resources:
    """The scarce things of one server, each with the most that one caller can have of it."""

    def __init__(self) -> None:
        self.bodies = BodyMemory()
        self.uploads = Shares(32, "the uploads")
        self.downloads = Shares(64, "the downloads")
        self.long_polls = Shares(1000, "the long polls")


@dataclass(slots=True)
class Services:
    """The state that all calls to one server share."""

    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    allows_private_webhooks: bool = False
    idle_seconds: float = 30  # For how long a caller may keep the server waiting.
    resources: Resources = field(default_factory=Resources)
    features: "Sequence[Feature]" = ()
    provided: dict[type, Any] = field(default_factory=dict)  # What features keep, by its class.

    def use(self, kind: type[Service]) -> Service:
        """Return what the server has made for a feature, by its class."""
        service: Service = self.provided[kind]
        return service

    def route_of(self, handler: Handler) -> "Route":
        """Return the route of a handler."""
        routes = (route for feature in self.features for route in feature.routes)
        return next(route for route in routes if route.handler is handler)


@dataclass(slots=True)
class Call:
    """One request, as its handler sees it."""

    books: Books
    caller: Caller
    key: str | None  # The Idempotency-Key header.
    services: Services
    exchange: Exchange | None = None  # If it came to the API over HTTP.
    api_key: bytes = field(default=b"", repr=False)  # As it came over HTTP.
    is_head: bool = False  # The answer's body will not be sent.
    # Set by the handler.
    status: int = 200
    replayed: bool = False  # Its answer repeats an earlier one.
    fresh_as_of: datetime | None = None  # It read from replicas.
    has_waited: bool = False  # For so long that its key may have been revoked.

    def use(self, kind: type[Service]) -> Service:
        """Return what the server has made for a feature, such as its providers' adapters."""
        return self.services.use(kind)


@dataclass(frozen=True, slots=True)
class Document:
    """An answer that is not JSON."""

    content_type: str
    chunks: AsyncGenerator[bytes]
    filename: str | None = None


@dataclass(frozen=True, slots=True)
class Route:
    """A handler, with its method, its path and the shapes that it takes and gives."""

    method: str
    path: str
    handler: Handler
    key: Literal["required", "optional"] | None
    public: bool
    role: Role  # The least that may send it a body.
    max_body_bytes: int
    document_type: str | None  # The content type of the Document that it may answer with.
    noted: str | None  # Its name in the log of actions, if it journals nothing by itself.
    parameter: str | None  # The name between braces in the path.
    query: Any
    body: Any
    answer: Any
    # Both follow from the rest, and are kept because every request asks.
    uses_books: bool
    is_export: bool  # It can answer with a file of the books. The sandbox's are not theirs.


class Routes(list[Route]):
    """The routes of one module."""

    def add(
        self,
        method: str,
        path: str,
        *,
        key: Literal["required", "optional"] | None = None,
        public: bool = False,
        role: Role = "service",
        max_body_mib: int = 1,
        document_type: str | None = None,
        noted: str | None = None,
    ) -> Callable[[AnyHandler], AnyHandler]:
        """Return a decorator that registers its function as the handler of a route.

        The role and the size are checked before a body is read, so they do not apply to GET. That
        only makes a refusal cheap: the ledger still decides what each key may do.
        """

        def register(handler: AnyHandler) -> AnyHandler:
            hints = get_type_hints(handler)
            parameter = re.search(r"{(\w+)}", path)
            is_of_the_books = path.startswith("/v1/") and not path.startswith("/v1/sandbox/")
            route = Route(
                method=method,
                path=path,
                handler=handler,
                key=key or (None if method == "GET" else "optional"),
                public=public,
                role=role,
                max_body_bytes=max_body_mib * 2**20,
                document_type=document_type,
                noted=noted,
                parameter=parameter[1] if parameter else None,
                query=hints.get("query"),
                body=hints.get("body"),
                answer=hints["return"],
                uses_books=path.startswith(("/v1/", "/readyz")),
                is_export=document_type is not None and is_of_the_books,
            )
            self.append(route)
            return handler

        return register


class Router:
    """Finds the route of a path, which is fixed or has one parameter, as /v1/things/{id} has."""

    def __init__(self, routes: list[Route]) -> None:
        self._fixed = {(r.method, r.path): r for r in routes if not r.parameter}
        self._open = {(r.method, _split(r.path)[0]): r for r in routes if r.parameter}

    def find(self, method: str, path: str) -> tuple[Route | None, str]:
        """Return the route for a request, if there is one, and the value of its parameter."""
        if method == "HEAD":
            method = "GET"
        if route := self._fixed.get((method, path)):
            return route, ""
        shape, parameter = _split(path)
        return self._open.get((method, shape)), parameter

    def methods_of(self, path: str) -> list[str]:
        """Return the methods that a path takes."""
        methods = ("GET", "HEAD", "POST", "PATCH", "DELETE")
        return [method for method in methods if self.find(method, path)[0]]


def _split(path: str) -> tuple[str, str]:
    segments = path.split("/", 4)
    if len(segments) < 4 or not segments[3]:
        return "", ""
    parameter, segments[3] = segments[3], "{}"
    return "/".join(segments), parameter
