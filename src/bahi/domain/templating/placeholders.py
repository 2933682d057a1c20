"""Text with {placeholders}. In an account's name, each stands for one whole segment."""

import re

from bahi.domain.accounts import MAX_NAME_BYTES
from bahi.domain.errors import invalid, quoted

WORD = re.compile(r"[a-z][a-z0-9_]{0,39}")
SEGMENT = re.compile(r"[A-Za-z0-9_.@-]+")
_PLACEHOLDER = re.compile(rf"\{{({WORD.pattern})\}}")


def word_in(text: object) -> str | None:
    """The word, if the text is one placeholder and nothing else."""
    match = _PLACEHOLDER.fullmatch(text) if isinstance(text, str) else None
    return match[1] if match else None


def words_in(text: str, field: str) -> list[str]:
    """Text that passes is safe to fill with `format_map`."""
    if set(_PLACEHOLDER.sub("", text)) & set("{}"):
        raise invalid(
            f"{field} has a brace that is not around a word in lower case: {quoted(text)}"
        )
    return _PLACEHOLDER.findall(text)


def check_name(name: str) -> None:
    first, *others = name.split(":")
    is_sound = SEGMENT.fullmatch(first) and all(
        SEGMENT.fullmatch(it) or word_in(it) for it in others
    )
    if not is_sound or len(name) > MAX_NAME_BYTES:
        raise invalid(
            f"{quoted(name)} must be an account's name, in which any segment but the first may be "
            f"a placeholder, such as wallet:{{customer}}"
        )


def matched(pattern: str, name: str) -> dict[str, str] | None:
    """What each of the pattern's placeholders stands for in the name, if the name fits."""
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
    """Whether some name fits both."""
    if one.count(":") != other.count(":"):
        return False
    pairs = zip(one.split(":"), other.split(":"), strict=True)
    return all(ours == theirs or word_in(ours) or word_in(theirs) for ours, theirs in pairs)
