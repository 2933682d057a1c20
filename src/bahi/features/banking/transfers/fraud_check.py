"""Asks the bank's own fraud check before a customer is debited. With no answer, it refuses."""

import os

import httpx
import msgspec
from msgspec import Struct

from bahi.workflow.circuit_breaker import Circuit, NoAnswer, check_private

# The URL is not a setting, so that only whoever runs the server chooses where customers' data goes.
_URL, _KEY = "BAHI_FRAUD_CHECK_URL", "BAHI_FRAUD_CHECK_KEY"
_PARTY = "the fraud check"
_ANSWER_SECONDS = 2
_MAX_ANSWER_BYTES = 65_536


class _Verdict(Struct, frozen=True):
    allow: bool


class FraudCheck:
    """One server's client of the fraud check. It connects when it is first needed."""

    def __init__(self) -> None:
        self._client: tuple[httpx.AsyncClient, Circuit] | None = None

    async def aclose(self) -> None:
        """Close the connections."""
        if self._client:
            await self._client[0].aclose()

    async def objection(self, transfer: dict[str, object]) -> str | None:
        """Return why the transfer must not go ahead. Only a clear yes gives None."""
        try:
            http, circuit = self._client = self._client or _connect()
            verdict = await circuit.call(lambda: _ask(http, transfer), tries=2)
        except NoAnswer as failure:
            return f"it could not be screened: {failure}"
        return None if verdict.allow else f"{_PARTY} declined it"


def _connect() -> tuple[httpx.AsyncClient, Circuit]:
    if not (url := os.environ.get(_URL)):
        raise NoAnswer(f"this server was started without {_URL}")
    check_private(url, _URL)
    key = os.environ.get(_KEY)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return httpx.AsyncClient(headers=headers, trust_env=False), Circuit(_PARTY, _ANSWER_SECONDS)


async def _ask(http: httpx.AsyncClient, transfer: dict[str, object]) -> _Verdict:
    try:
        async with http.stream("POST", os.environ[_URL], json=transfer) as response:
            if response.status_code != httpx.codes.OK:
                raise NoAnswer(f"{_PARTY} answered with the status {response.status_code}")
            body = b""
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_ANSWER_BYTES:
                    break
        return msgspec.json.decode(body, type=_Verdict)
    except (httpx.HTTPError, httpx.InvalidURL):
        raise NoAnswer(f"{_PARTY} could not be reached") from None
    except msgspec.DecodeError:
        raise NoAnswer(f"{_PARTY} did not say true or false in `allow`", retry=False) from None
