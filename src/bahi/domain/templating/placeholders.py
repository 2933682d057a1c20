"""Reads and matches text with {placeholders}. In an account's name, each is one whole segment."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from bahi.domain.accounts import MAX_NAME_BYTES
from bahi.domain.errors import invalid, invalid_field, quoted

Item = TypeVar("Item")

WORD = re.compile(r"[a-z][a-z0-9_]{0,39}")
SEGMENT = re.compile(r"[A-Za-z0-9_.@-]+")
_PLACEHOLDER = re.compile(rf"\{{({WORD.pattern})\}}")


def word_in(text: object) -> str | None:
    """Return the word, if the text is one placeholder and nothing else."""
    match = _PLACEHOLDER.fullmatch(text) if isinstance(text, str) else None
    return match[1] if match else None


def words_in(text: str, field: str) -> list[str]:
    """Return the placeholders' words, or refuse text that `format_map` could not safely fill."""
    if set(_PLACEHOLDER.sub("", text)) & set("{}"):
        raise invalid_field(
            field, f"has a brace that is not around a word in lower case: {quoted(text)}"
        )
    return _PLACEHOLDER.findall(text)


def check_name(name: str) -> None:
    """Refuse text that is not an account's name with placeholders."""
    first, *others = name.split(":")
    is_sound = SEGMENT.fullmatch(first) and all(
        SEGMENT.fullmatch(segment) or word_in(segment) for segment in others
    )
    if not is_sound or len(name) > MAX_NAME_BYTES:
        raise invalid(
            f"{quoted(name)} must be an account's name, in which any segment but the first may be "
            f"a placeholder, such as wallet:{{customer}}"
        )


def matched(pattern: str, name: str) -> dict[str, str] | None:
    """Return what each of the pattern's placeholders stands for, if the name fits."""
    wanted, segments = pattern.split(":"), name.split(":")
    if len(wanted) != len(segments):
        return None
    values = {}
    for want, segment in zip(wanted, segments, strict=True):
        if want.startswith("{"):
            values[want[1:-1]] = segment
        elif want != segment:
            return None
    return values


def overlap(one: str, other: str) -> bool:
    """Return whether some name fits both patterns."""
    if one.count(":") != other.count(":"):
        return False
    pairs = zip(one.split(":"), other.split(":"), strict=True)
    return all(ours == theirs or word_in(ours) or word_in(theirs) for ours, theirs in pairs)


class NameIndex(Generic[Item]):
    """Things by their names, which may have placeholders. A search does not try each in turn.

    A set of things is an integer with one bit for each, so a search is one AND for each segment.
    """

    def __init__(self, named: Iterable[tuple[str, Item]]) -> None:
        self._items: list[Item] = []
        self._of_length: dict[int, int] = defaultdict(int)
        self._with_segment: dict[tuple[int, str | None], int] = defaultdict(int)  # None: any.
        for number, (name, item) in enumerate(named):
            self._items.append(item)
            segments = name.split(":")
            self._of_length[len(segments)] |= 1 << number
            for position, segment in enumerate(segments):
                literal = None if segment.startswith("{") else segment
                self._with_segment[position, literal] |= 1 << number

    def fitted_by(self, name: str) -> Iterator[Item]:
        """Yield, in their order, those for which `matched` succeeds."""
        return self._search(name, placeholders_fit_all=False)

    def overlapping(self, name: str) -> Iterator[Item]:
        """Yield, in their order, those for which `overlap` holds."""
        return self._search(name, placeholders_fit_all=True)

    def _search(self, name: str, *, placeholders_fit_all: bool) -> Iterator[Item]:
        segments = name.split(":")
        found = self._of_length.get(len(segments), 0)
        for position, segment in enumerate(segments):
            if not (placeholders_fit_all and segment.startswith("{")):
                the_same = self._with_segment.get((position, segment), 0)
                found &= the_same | self._with_segment.get((position, None), 0)
        while found:
            lowest = found & -found
            yield self._items[lowest.bit_length() - 1]
            found ^= lowest
