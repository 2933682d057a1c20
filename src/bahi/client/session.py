"""The client's connection, and the few ways in which its calls use it."""

import copy
import itertools
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgspec

from bahi.client import errors
from bahi.client.models import Entry, InProgress, Statement, StatementLine
from bahi.client.transport import Query, RequestHook, Transport

DEFAULT_URL = "http://127.0.0.1:8470"
_LONGEST_WAIT = 10  # In seconds, for each repeat of a long request.

Model = TypeVar("Model")
Report = Callable[[InProgress], object]


class Session:
    """The connection on which every group of calls is built."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout_s: float = 30,
        deadline_s: float = 60,
        before_request: RequestHook | None = None,
    ) -> None:
        """Connect to the ledger at `url` with `api_key`, or to BAHI_URL with BAHI_API_KEY.

        `timeout_s` bounds one attempt, and no new attempt starts after `deadline_s`.
        `before_request` is called before each attempt, and may add headers or raise to stop it.
        Raises `Unauthenticated` if there is no API key.
        """
        api_key = api_key or os.environ.get("BAHI_API_KEY")
        if not api_key:
            raise errors.Unauthenticated("give an api_key, or set BAHI_API_KEY")
        self.url = url or os.environ.get("BAHI_URL") or DEFAULT_URL
        self._transport = Transport(self.url, api_key, timeout_s, deadline_s, before_request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections. Leaving a `with` block does the same."""
        self._transport.close()

    def dry_run(self) -> Self:
        """Return a client that stores nothing, whichever method is called.

        Its entries and charts are judged as real ones are. An entry then has `balances`, and an
        empty id. A write that cannot be tried out, such as a payment, raises `InvalidRequest`.
        """
        trial = copy.copy(self)
        trial._transport = self._transport.dry_run()
        return trial

    def _get(self, model: type[Model], path: str, query: Query | None = None) -> Model:
        return convert(self._transport.get(path, query), model)

    def _list(self, model: type[Model], path: str, query: Query) -> Iterator[Model]:
        return self._first_and_rows(model, path, query)[1]

    def _first_and_rows(
        self, model: type[Model], path: str, query: Query
    ) -> tuple[dict[str, Any], Iterator[Model]]:
        pages = self._transport.pages(path, query)
        first = next(pages)
        every_page = itertools.chain([first], pages)
        return first, (convert(row, model) for page in every_page for row in page["data"])

    def _statement(self, path: str, query: Mapping[str, object]) -> Statement:
        first, lines = self._first_and_rows(StatementLine, path, query)
        opening, closing = int(first["opening_balance"]), int(first["closing_balance"])
        return Statement(
            first["account"],
            first["currency"],
            first["normal"],
            opening,
            closing,
            lines,
            fresh_as_of(first),
        )

    def _write(
        self,
        path: str,
        body: Mapping[str, object],
        method: str = "POST",
        query: Query | None = None,
    ) -> Any:
        fields = keyed(body)
        key = str(fields.pop("idempotency_key"))
        return self._transport.write(method, path, fields, key, query)

    def _await_read(self, path: str, query: Query, report: Report | None) -> Any:
        return self._await(lambda wait: self._transport.get(path, {**query, **wait}), report)

    def _await_write(self, path: str, body: Mapping[str, object], report: Report | None) -> Any:
        fields = keyed(body)

        def send(wait: Query) -> Any:
            try:
                return self._write(path, fields, query=wait)
            except errors.Unavailable as error:
                if "run" not in wait:
                    raise
                detail = f"the work had begun, and is now out of reach: {error.detail}"
                raise errors.OutcomeUnknown(detail, key=str(fields["idempotency_key"])) from error

        return self._await(send, report)

    def _await(self, send: Callable[[Query], Any], report: Report | None) -> Any:
        """Repeat a long request for as long as the server answers that it is at work."""
        seconds = 1 if report else min(max(int(self._transport.timeout_s / 3), 1), _LONGEST_WAIT)
        answer = send({"wait": seconds})
        while answer.get("status") == "in_progress":
            if report:
                report(convert(answer, InProgress))
            answer = send({"wait": seconds, "run": answer["run"]})
        return answer

    def _move(self, path: str, body: Mapping[str, object], query: Query | None = None) -> Entry:
        answer = self._write(path, body, query=query)
        return convert({**answer, "id": answer["id"] or ""}, Entry)


def keyed(fields: Mapping[str, object]) -> dict[str, object]:
    """Return the fields with an idempotency key: their own, or else a new one."""
    key = fields.get("idempotency_key")
    return {**fields, "idempotency_key": str(uuid.uuid4()) if key is None else key}


def segment(text: str) -> str:
    """Quote users' text as one segment of a path, even if it is `..` or has a slash."""
    return quote(text, safe="").replace(".", "%2E") or "%20"


def joined(names: Sequence[str]) -> str:
    """Join names with commas. A lone string is one name, and not a list of letters."""
    return names if isinstance(names, str) else ",".join(names)


def convert(value: object, model: type[Model]) -> Model:
    """Return decoded JSON as a record, passing over the fields that the record lacks."""
    return msgspec.convert(value, model, strict=False)  # Large amounts come as strings.


def outcome_of(result: Any, model: type[Model], key: str | None) -> Model | errors.BahiError:
    """Return the record or the error for one item of a batch."""
    if problem := result.get("error"):
        return errors.error_from(problem, key)
    if result.get("status") == "awaiting_approval":
        return errors.awaiting(result, key)
    return convert({**result, "id": result.get("id") or ""}, model)


def fresh_as_of(page: Mapping[str, Any]) -> datetime | None:
    """Return how fresh a page is, if it was read from a replica."""
    return convert(page["fresh_as_of"], datetime) if "fresh_as_of" in page else None
