"""Parsing of what people type, and of the small files that they name."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

import jiter

_DECIMAL = re.compile(r"([+-]?)([0-9]{1,40})(?:\.([0-9]{1,40}))?")
_MAX_FILE_BYTES = 8 * 2**20


class UsageError(Exception):
    """A reason, in one line, why a command cannot run."""


def minor_units(text: str, currency: str, scale: int) -> int:
    """Return a decimal amount, such as 1249.50, in minor units. It is never rounded."""
    match = _DECIMAL.fullmatch(text)
    if not match:
        raise UsageError(
            f"{text!r} is not an amount: write digits with a point and no commas, such as 1249.50"
        )
    sign, whole, fraction = match[1], match[2], (match[3] or "").rstrip("0")
    if len(fraction) > scale:
        raise UsageError(f"{text} has more decimal places than the {scale} of {currency}")
    return int(sign + whole + fraction.ljust(scale, "0"))


def pair(text: str, form: str) -> tuple[str, str]:
    """Split NAME=VALUE. `form` is how the error spells what was expected."""
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise UsageError(f"{text!r} must have the form {form}")
    return name, value


def whole_number(text: str) -> int:
    """Return the number that up to 18 ASCII digits spell."""
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise UsageError(f"{text!r} is not a whole number")
    return int(text)


def seconds(text: str) -> int:
    """Return a length of time, such as 90s or 3d, in seconds."""
    if not (match := re.fullmatch(r"([0-9]{1,9})([smhd])", text)):
        raise UsageError(f"{text!r} is not a length of time, such as 90s, 30m, 36h or 3d")
    return int(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[match[2]]


def json_object(text: str | None, what: str) -> dict[str, Any] | None:
    """Parse an option's JSON object, if it was given. `what` names the option in an error."""
    if text is None:
        return None
    value = _json(text, what)
    if not isinstance(value, dict):
        raise UsageError(f'{what} must be a JSON object, such as {{"order": "A-17"}}')
    return value


def json_list(path: Path) -> list[Any]:
    """Read a file that holds a JSON list of objects."""
    value = _json(_text_of(path), str(path))
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UsageError(f"{path} must hold a JSON list of objects")
    return value


def toml_table(path: Path) -> dict[str, Any]:
    """Read a TOML file, keeping its decimals exact."""
    try:
        return tomllib.loads(_text_of(path), parse_float=Decimal)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than {_MAX_FILE_BYTES} bytes")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not in UTF-8: save it with that encoding") from None


def _json(text: str, what: str) -> Any:
    try:
        return jiter.from_json(
            text.encode(), catch_duplicate_keys=True, float_mode="decimal", allow_inf_nan=False
        )
    except ValueError as error:
        raise UsageError(f"{what} is not valid JSON: {error}") from None
