"""Reads how to reach Kafka from a file of librdkafka's properties, so no secret is in a flag."""

import re
from importlib.util import find_spec
from pathlib import Path

_MAX_FILE_BYTES = 2**20


def read_properties(path: Path) -> dict[str, str]:
    """Return a file's `NAME=VALUE` lines. No error repeats a line, which may hold a password."""
    if not find_spec("confluent_kafka"):
        raise ValueError('Kafka needs an extra: run `pip install ".[kafka]"` in Bahi\'s clone')
    properties = {}
    for number, line in enumerate(_text_of(path).splitlines(), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if not equals or not name.strip():
            raise ValueError(f"line {number} of {path} must have the form NAME=VALUE")
        if re.fullmatch(r"""\s*(["']).*\1\s*""", value):
            raise ValueError(f"line {number} of {path} must have no quotes around its value")
        properties[name.strip()] = value.strip()
    if not properties.get("bootstrap.servers"):
        raise ValueError(f"{path} needs a line such as bootstrap.servers=HOST:9092")
    return properties


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {_MAX_FILE_BYTES} bytes")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not in UTF-8: save it with that encoding") from None
