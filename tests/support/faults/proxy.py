"""A loopback proxy that fails on cue, in front of a test's own database or server."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target):
        """`target` is the path of a Unix socket, or a port on 127.0.0.1."""
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._cue = self._cue_before = None
        self.is_silent = False  # Bytes vanish both ways, as in a network partition.

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def lose_reply_to(self, *texts):
        """Deliver the next request that has all the texts, and hang up in place of its answer."""
        self._cue = [text.encode() for text in texts]

    def lose_commit_after(self, text):
        """The same, for the request that follows the next one with this text on its connection."""
        self._cue_before = text.encode()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                try:
                    far, doomed = self._connect(), threading.Event()
                except OSError:
                    near.close()
                    continue
                for pump in (self._pass_requests, self._pass_replies):
                    threading.Thread(target=pump, args=(near, far, doomed), daemon=True).start()

    def _connect(self):
        if isinstance(self._target, int):
            far = socket.create_connection(("127.0.0.1", self._target))
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return far
        far = socket.socket(socket.AF_UNIX)
        far.connect(self._target)
        return far

    def _pass_requests(self, near, far, doomed):
        is_next = False
        with suppress(OSError):
            while data := near.recv(65_536):
                if is_next or (self._cue and all(text in data for text in self._cue)):
                    self._cue = None
                    doomed.set()
                if self._cue_before and self._cue_before in data:
                    self._cue_before, is_next = None, True
                if not self.is_silent:
                    far.sendall(data)
        with suppress(OSError):
            far.shutdown(socket.SHUT_RDWR)

    def _pass_replies(self, near, far, doomed):
        with suppress(OSError):
            while (data := far.recv(65_536)) and not doomed.is_set():
                if not self.is_silent:
                    near.sendall(data)
        with suppress(OSError), near, far:
            near.shutdown(socket.SHUT_RDWR)
