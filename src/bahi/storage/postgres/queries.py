"""SQL lives in .sql files, as pieces that each follow a line `-- name: ...`.

Parameters are written `$name`. Pieces can be joined, for a statement whose parts are optional.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

_HEADING = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_PARAMETER = re.compile(r"\$([a-z_]+)")


def load(package: str, name: str) -> Mapping[str, str]:
    _, *parts = _HEADING.split(files(package).joinpath("sql", f"{name}.sql").read_text("utf-8"))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def bind(sql: str, **parameters: object) -> tuple[Any, ...]:
    """The statement with numbered parameters, then their values, as asyncpg takes them."""
    text, names = _numbered(sql)
    return (text, *[parameters[name] for name in names])


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", sql), names
