"""SQL lives in .sql files, as pieces that each follow a line `-- name: ...`.

Parameters are written `$name`. Pieces can be joined, for a statement whose parts are optional.
"""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

_HEADING = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_PARAMETER = re.compile(r"\$([a-z_]+)")


def load(module_file: str, name: str | None = None) -> Mapping[str, str]:
    """Return the queries of `NAME.sql`, from the nearest `sql/` folder at or above a module.

    Pass the module's `__file__`. The name defaults to the module's own.
    """
    module = Path(module_file)
    file_name = f"{name or module.stem}.sql"
    for folder in module.parents:
        if (file := folder / "sql" / file_name).exists():
            _, *parts = _HEADING.split(file.read_text("utf-8"))
            return dict(zip(parts[::2], parts[1::2], strict=True))
    raise FileNotFoundError(f"no sql/ folder at or above {module} has {file_name}")


def bind(sql: str, **parameters: object) -> tuple[Any, ...]:
    """Return a statement with numbered parameters, and then their values, as asyncpg takes them."""
    text, names = _numbered(sql)
    return (text, *[parameters[name] for name in names])


@cache
def _numbered(sql: str) -> tuple[str, list[str]]:
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return _PARAMETER.sub(lambda match: f"${names.index(match[1]) + 1}", sql), names
