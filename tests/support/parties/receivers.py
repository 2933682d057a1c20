"""A webhook's endpoint on loopback, which answers as the test tells it to."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

from tests.support.servers import eventually


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        with suppress(standardwebhooks.WebhookVerificationError):
            return bool(standardwebhooks.Webhook(secret).verify(self.body, self.headers))
        return False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        receiver = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        receiver.requests.append(Received(self.path, dict(self.headers), body))
        receiver.is_awake.wait()
        self.send_response(receiver.status)
        for name, value in {"content-length": "0", **receiver.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, status=204, headers=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.status, self.headers = status, headers or {}
        self.requests = []
        self.is_awake = threading.Event()  # While it is not, requests hang.
        self.is_awake.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_awake.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The ledger may hang up first."""

    @property
    def event_ids(self):
        return {request.event["id"] for request in self.requests}

    def wait_for(self, count):
        """Return the requests once there are so many. It waits as long as they keep coming."""
        while (so_far := len(self.requests)) < count:
            eventually(lambda so_far=so_far: len(self.requests) > so_far, 60)
        return self.requests
