"""Callers that connect to a server of the run's own, and then say or read no more."""

import socket
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from tests.support.servers import ADMIN_KEY

_KEY = f"Authorization: Bearer {ADMIN_KEY}\r\n"
_FORM = "Content-Type: application/x-www-form-urlencoded\r\n"


def _request(line, headers="", body=""):
    return f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n{body}".encode()


def _part_of_a_body(line, headers, length):
    return _request(line, f"{headers}Content-Length: {length}\r\n", "{")


_SENT_BY_HOW_MANY = {
    b"": 400,
    b"GET /healthz HTTP/1.1\r\nHo": 50,
    _part_of_a_body("POST /console/sign-in", _FORM, 100): 50,
    _part_of_a_body("POST /v1/providers/sandbox/webhook", "", 1_000_000): 10,
    _part_of_a_body("POST /v1/entries", _KEY, 500): 50,
    _request("GET /v1/reports/trial-balance?format=csv", _KEY): 3,
}


@contextmanager
def stalled_callers(url):
    address = ("127.0.0.1", urlsplit(url).port)
    with ExitStack() as stack:
        for sent, count in _SENT_BY_HOW_MANY.items():
            for _ in range(count):
                stack.enter_context(socket.create_connection(address)).sendall(sent)
        yield
