"""Guards the URLs that users give the ledger to call, so that none leads into its own network."""

import asyncio
import socket
import ssl
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from bahi import __version__
from bahi.domain.errors import invalid_field
from bahi.domain.text import parse_text

MAX_URL_BYTES = 2000

_CONNECT_SECONDS = 5
_REMEDY = "which needs `bahi serve --allow-private-webhooks`"
_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python take the first for global. The second is the host of every Azure machine.
_ALSO_PRIVATE = [ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")]


class Target:
    """A URL whose addresses are checked for each request."""

    def __init__(self, url: str, *, allow_private: bool) -> None:
        self._url = httpx.URL(url)
        self._allow_private = allow_private
        # A bare transport follows no redirect, keeps no cookie and asks no proxy.
        self._transport = httpx.AsyncHTTPTransport(verify=_tls(), trust_env=False)
        # A look-up cannot be cancelled. One that hangs must not take a thread that others need.
        self._resolver = ThreadPoolExecutor(1)
        self._lookup: asyncio.Future[list[str]] | None = None

    async def aclose(self) -> None:
        """Close the connections, and abandon any look-up."""
        self._resolver.shutdown(wait=False, cancel_futures=True)
        await self._transport.aclose()

    async def post(self, headers: Mapping[str, str], body: bytes) -> httpx.Response:
        """Post JSON to a checked address, and not to the name, which may have moved since."""
        own = {
            "host": self._url.netloc.decode(),
            "user-agent": f"Bahi/{__version__}",
            "content-type": "application/json",
        }

        async def post_to(address: str) -> httpx.Response:
            request = httpx.Request(
                "POST",
                self._url.copy_with(host=address),
                headers={**own, **headers},
                content=body,
                extensions={
                    "sni_hostname": self._url.raw_host.decode(),  # The certificate must name it.
                    "timeout": {"connect": _CONNECT_SECONDS},
                },
            )
            return await self._transport.handle_async_request(request)

        *others, last = await self._checked_addresses()
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await post_to(address)
        return await post_to(last)

    async def _checked_addresses(self) -> list[str]:
        if self._lookup is None or self._lookup.done():  # Requests that go together share one.
            looking = self._resolver.submit(addresses_of, self._url.raw_host)
            self._lookup = asyncio.wrap_future(looking)
        addresses = await asyncio.shield(self._lookup)
        if not self._allow_private:
            check_addresses(addresses)
        return addresses


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def parse_url(text: str, *, allow_private: bool) -> str:
    """Refuse a malformed or plainly private URL. Names are looked up later, for each request."""
    parse_text(text, "url", MAX_URL_BYTES)
    try:
        url = httpx.URL(text)
        is_sound = url.scheme in ("http", "https") and url.host and " " not in text
    except (httpx.InvalidURL, UnicodeError):
        is_sound = False
    if not is_sound or not (url.port is None or 0 < url.port < 2**16):
        raise invalid_field("url", "must look like https://HOST/PATH")
    if url.userinfo:
        raise invalid_field(
            "url", "must have no user or password, since it is shown and kept as it is"
        )
    if not allow_private:
        host = url.raw_host.rstrip(b".")
        if host.rpartition(b".")[2] == b"localhost":
            raise invalid_field("url", f"leads to the server itself, {_REMEDY}")
        check_addresses(_as_literal(host))
    return text


def check_addresses(addresses: Iterable[str]) -> None:
    """Refuse a host unless all its addresses are public, since any of them may be used."""
    for address in addresses:
        if not _is_public(ip_address(address)):
            raise invalid_field("url", f"leads to the private address {address}, {_REMEDY}")


def addresses_of(host: bytes, flags: int = 0) -> list[str]:
    """Look a host up, and return its addresses. It blocks."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=flags)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _as_literal(host: bytes) -> list[str]:
    """Return a numeric host's address as the system reads it: 0x7f.1 is 127.0.0.1."""
    with suppress(socket.gaierror):
        return addresses_of(host.partition(b"%")[0], socket.AI_NUMERICHOST)
    return []


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        is_listed = any(address in network for network in _ALSO_PRIVATE)
        return address.is_global and not address.is_multicast and not is_listed
    translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
    if inner := address.ipv4_mapped or address.sixtofour or translated:
        return _is_public(inner)
    return address in _UNICAST and address.is_global
