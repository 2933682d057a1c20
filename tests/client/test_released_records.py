"""Every type of the released client still imports from its module, and is built as it was.

released_records.txt is what `describe` says of the release. Only a release may change it.
"""

import importlib
import re
from pathlib import Path
from typing import is_typeddict

import msgspec

RELEASED = Path(__file__).with_name("released_records.txt").read_text().splitlines()


def describe(kind):
    """Return the options of a record or a TypedDict, and then each of its fields, as text."""
    if is_typeddict(kind):
        return [
            f"{name}{'' if name in kind.__required_keys__ else '?'}: {spelt(annotation)}"
            for name, annotation in kind.__annotations__.items()
        ]
    config = kind.__struct_config__
    options = [name for name in ("frozen", "omit_defaults") if getattr(config, name)]
    bases = [base.__name__ for base in kind.__mro__[1:-2] if not base.__name__.startswith("_")]
    described = [" ".join([*options, *(base for base in bases if base != "Struct")])]
    for field in msgspec.structs.fields(kind):
        name = field.name + (f" as {field.encode_name}" if field.encode_name != field.name else "")
        default = field.default_factory() if callable(field.default_factory) else field.default
        by_keyword = "" if field.name in kind.__match_args__ else "*"
        declaration = f"{by_keyword}{name}: {spelt(field.type)}"
        described.append(declaration if field.required else f"{declaration} = {default!r}")
    return described


def spelt(annotation):
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    return re.sub(r"\w+\.", "", text)


def test_every_released_record_keeps_its_fields():
    assert len(RELEASED) > 100
    for line in RELEASED:
        path, *released = line.split("; ")
        module, name = path.split(".")
        kind = getattr(importlib.import_module(f"bahi.client.{module}"), name)
        today = describe(kind)
        kept = today if is_typeddict(kind) else today[: len(released)]
        assert [field for field in kept if field in released] == released, path
        added = [field for field in today if field not in released]
        assert [field for field in added if " = " not in field and "?: " not in field] == [], path
