"""The memory that large request bodies take, which keys and strangers have apart."""

from typing import Protocol

from bahi.domain.access.shares import HOLDER, STRANGERS, Shares
from bahi.domain.errors import Code, Fault

_KEYS_BYTES = 16 * 2**20  # Decoded, a body takes about ten times its size.
_STRANGERS_BYTES = 8 * 2**20


class Body(Protocol):
    def give_way(self) -> bool:
        """Fail the request, if it is still waiting for its caller. Return whether it was."""


def no_memory() -> Fault:
    return Fault(Code.OVERLOADED, "too many large requests are under way; nothing happened")


class BodyMemory:
    """Each key has a share. Strangers cannot be told apart, so their oldest body gives way."""

    def __init__(self) -> None:
        self._shares = Shares(_KEYS_BYTES, "the memory for large requests")
        self._of_keys: dict[Body, int] = {}
        self._of_strangers: dict[Body, int] = {}  # Oldest first.

    def hold(self, body: Body, size: int) -> None:
        """Count the current caller's body at the size that it has reached, or refuse it."""
        if (holder := HOLDER.get()) == STRANGERS:
            self._hold_for_a_stranger(body, size)
            return
        self.release(body)
        self._shares.check_room(holder, size)
        self._shares.add(holder, size)
        self._of_keys[body] = size

    def release(self, body: Body) -> None:
        self._of_strangers.pop(body, None)
        self._shares.add(HOLDER.get(), -self._of_keys.pop(body, 0))

    def _hold_for_a_stranger(self, body: Body, size: int) -> None:
        self._of_strangers[body] = size
        excess = sum(self._of_strangers.values()) - _STRANGERS_BYTES
        for other in list(self._of_strangers):
            if excess > 0 and other.give_way():
                excess -= self._of_strangers.pop(other)
        if excess > 0:
            raise no_memory()
