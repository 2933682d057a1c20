"""Presents the ledger's messages on a page: as sentences, with links, and in the form's words."""

import re

from markupsafe import Markup

_FIRST_WORDS = frozenset(
    {"a", "an", "the", "this", "that", "there", "it", "its", "no", "on", "line", "row"}
    | {"choose", "tick", "changing", "reading", "reversing", "approving", "reconciliation"}
)
_ID = re.compile(r"\b((?:je|pr|pay|rf|tr|run|pyo)_[0-9a-f]{20,}|(?:case|dl)_[0-9]+)\b")

# What the command line calls the fields of the form that uploads a statement.
_FIELDS = {
    "--column": "Columns",
    "--dates": "Dates",
    "--decimal": "Decimal mark",
    "--encoding": "Encoding",
    "--format": "Format",
    "--sheet": "Sheet",
    "--source": "Source",
    "--units": "Units",
}
_FLAG = re.compile(f"(?<= )({'|'.join(_FIELDS)})\\b")
_SETTING = re.compile(rf"(give|as in|with|or) {_FLAG.pattern} (?!or )")
_NO_SUCH_FIELD = re.compile(r",? or (give )?--currency")


def linked(detail: str) -> Markup:
    """Return a message in which each id links to what it names."""
    link = Markup('<a class="id" href="/console/search?q={0}">{0}</a>')
    parts = _ID.split(detail)
    return Markup().join(link.format(part) if n % 2 else part for n, part in enumerate(parts))


def without_flags(detail: str) -> str:
    """Replace the command line's flags in a file's error with the form's labels."""
    text = _SETTING.sub(_as_a_setting, _NO_SUCH_FIELD.sub("", detail))
    return _FLAG.sub(lambda flag: f"“{_FIELDS[flag[1]]}”", text)


def _as_a_setting(advice: re.Match[str]) -> str:
    wording = {"give": "set “{}” to ", "or": "or “{}” to "}.get(advice[1], "with “{}” set to ")
    return wording.format(_FIELDS[advice[2]])


def sentence(detail: str) -> str:
    """Return a message as a sentence. An account's name at its start keeps its letter case."""
    is_a_word = detail.partition(" ")[0] in _FIRST_WORDS
    return (detail[0].upper() + detail[1:] if is_a_word else detail).rstrip(".") + "."
