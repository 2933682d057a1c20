"""Waiting for what the server does in the background."""

import time
from collections.abc import Callable

from bahi.client import errors

_PATIENCE_SECONDS = 120


def wait_until(is_done: Callable[[], bool], what: str) -> None:
    """Poll until `is_done` is true, or raise `Unavailable` after two minutes."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise errors.Unavailable(f"the demo waited {_PATIENCE_SECONDS} seconds for {what}")
        time.sleep(0.1)
