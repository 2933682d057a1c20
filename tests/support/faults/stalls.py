"""Callers that connect to a test's own server, and then keep it waiting."""

import select
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\x04\0\0\0\0\0"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def request(method, path, api_key=None, length=None, headers=None, version="1.1"):
    """A request up to the end of its headers."""
    fields = {"Host": "bahi", **(headers or {})}
    if api_key:
        fields["Authorization"] = f"Bearer {api_key}"
    if length is not None:
        fields["Content-Length"] = length
    lines = [f"{method} {path} HTTP/{version}", *(f"{k}: {v}" for k, v in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def http2_request(stream, method, path, api_key):
    """The HEADERS frame of a short request. A POST's stream stays open for a body."""
    fields = {":method": method, ":scheme": "http", ":authority": "bahi", ":path": path}
    fields["authorization"] = f"Bearer {api_key}"
    block = b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()])
        for name, value in fields.items()
    )
    flags = 0b100 if method == "POST" else 0b101  # The end of the headers, and of the stream.
    return len(block).to_bytes(3) + bytes([1, flags]) + stream.to_bytes(4) + block


def ways_to_stall(api_key):
    """What a caller has sent when it falls silent, by name."""
    return {
        "nothing": b"",
        "half of the headers": b"GET /healthz HTTP/1.1\r\nHost: ba",
        "a whole request": request("GET", "/healthz"),
        "half of HTTP/2's preface": HTTP2_PREFACE[:10],
        "HTTP/2's preface": HTTP2_PREFACE,
        "a post with no body": request("POST", "/v1/entries", api_key, 100),
        "half of a batch": request("POST", "/v1/entries/batch", api_key, 100) + b"{",
        "a statement with no body": request("POST", "/v1/statement-files?name=a", api_key, 100),
        "a wrong key": request("POST", "/v1/entries", "wrong", 100),
        "a webhook with no body": request("POST", "/v1/providers/any/webhook", length=100),
        "a sign-in form with no body": request("POST", "/console/sign-in", None, 100, FORM),
    }


class Stalls(ExitStack):
    """Opens connections to a server, and closes them all when the block ends."""

    def __init__(self, url):
        super().__init__()
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def open(self, sent=b""):
        caller = self.enter_context(socket.socket())
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)  # So a download soon waits.
        caller.settimeout(25)
        caller.connect(self.address)
        caller.sendall(sent)
        return caller


def is_closed(caller):
    """Whether the server has ended the connection. Nothing is read."""
    events = select.poll()
    events.register(caller, select.POLLRDHUP)
    return bool(events.poll(0))


def read_to_end(caller):
    received = b""
    with suppress(ConnectionResetError):
        while chunk := caller.recv(2**20):
            received += chunk
    return received
