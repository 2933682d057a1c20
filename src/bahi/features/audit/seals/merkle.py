"""Builds and checks the Merkle tree of RFC 9162, over salted records."""

from hashlib import sha256


def blind(salt: bytes, seq: int) -> bytes:
    """Return one record's own salt, so that a proof cannot confirm a guess at a neighbour."""
    return sha256(salt + seq.to_bytes(8, signed=True)).digest()


def leaf(blinding: bytes, record: bytes) -> bytes:
    """Return the hash of one salted record."""
    return sha256(b"\0" + blinding + record).digest()


def root(level: list[bytes]) -> bytes:
    """Return the root over leaves, or over the roots of subtrees.

    Each subtree but the last must have 2^k leaves.
    """
    while len(level) > 1:
        level = _parents(level)
    return level[0] if level else sha256().digest()


def path(level: list[bytes], index: int) -> list[bytes]:
    """Return the siblings on the way from one node of a level up to the root."""
    siblings = []
    while len(level) > 1:
        if index ^ 1 < len(level):
            siblings.append(level[index ^ 1])
        level, index = _parents(level), index // 2
    return siblings


def climb(node: bytes, index: int, count: int, siblings: list[bytes]) -> bytes | None:
    """Return the root to which a path leads, or None if it is no path from that place."""
    if not 0 <= index < count:
        return None
    unused = siblings[::-1]
    while count > 1:
        if index ^ 1 < count:
            if not unused:
                return None
            node = _node(unused.pop(), node) if index % 2 else _node(node, unused.pop())
        index, count = index // 2, (count + 1) // 2
    return None if unused else node


def _parents(level: list[bytes]) -> list[bytes]:
    parents = list(map(_node, level[::2], level[1::2]))
    return [*parents, level[-1]] if len(level) % 2 else parents


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()
