"""Generate the client's records from the OpenAPI document.

client_records.toml says which schema each record mirrors, and in which module it lives. Each
module has one generated section, between `BEGIN` and `END`, and the rest of it is written by hand.

client_records.lock remembers the order of each record's fields, and which of them are required,
because programs build records by position. A field that the lock does not know goes last and is
optional, so adding a field on the server breaks no program. This module keeps the lock up to date.
"""

import keyword
import re
import subprocess
import sys
import textwrap
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from bahi.api.openapi import Schema

CLIENT = Path(__file__).parents[1] / "src/bahi/client"
TABLE = Path(__file__).with_suffix(".toml")
LOCK = Path(__file__).with_suffix(".lock")

BEGIN = "# Generated from the OpenAPI document by `make generate`. Do not edit this section.\n"
END = "# End of the generated section.\n"

_LOCK_HEADING = "# Kept by `make generate`: each record's fields in order. A ? marks a default.\n"
_LINE_LENGTH = 100
_SCALARS = {"integer": "int", "boolean": "bool", "string": "str", "null": "None"}
_TIMES = {"date": "date", "date-time": "datetime"}
# Every module is given these, and ruff then removes those that it does not use.
_IMPORTS = """\
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Literal
from msgspec import Struct, field
"""


class Record(Struct, forbid_unknown_fields=True):
    """One class of the client. The head of client_records.toml explains these settings."""

    module: str
    name: str
    doc: str = ""
    summary: str = ""
    schemas: list[str] = []
    base: str | None = None
    options: list[str] = []
    names: dict[str, str] = {}
    types: dict[str, str] = {}
    notes: dict[str, str] = {}
    without: list[str] = []
    extra: dict[str, str] = {}

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}"


class Field(NamedTuple):
    """A field of a record, by its name in JSON."""

    name: str
    is_required: bool


def generate(document: Schema) -> dict[Path, str]:
    """Return the text of each of the client's modules that has records, and of the lock."""
    generator = _Generator(document["components"]["schemas"], _read_table(), _read_lock())
    for record in list(generator.records.values()):
        generator.write(record)
    files = {}
    for module, classes in generator.classes.items():
        path = CLIENT / f"{module}.py"
        files[path] = _updated(path, classes, generator.imports.get(module, set()))
    return files | {LOCK: _lock_text(generator.fields)}


class _Generator:
    """Writes the source of each record, after that of the records which it uses."""

    def __init__(
        self, schemas: dict[str, Schema], records: list[Record], lock: dict[str, list[Field]]
    ) -> None:
        self.schemas = schemas
        self.lock = lock
        self.records = {record.path: record for record in records}
        self.by_schema = {schema: record for record in records for schema in record.schemas}
        self.fields: dict[str, list[Field]] = {}  # By the record's path.
        self.classes: dict[str, list[str]] = {}  # By module.
        self.imports: dict[str, set[str]] = {}  # By module.

    def write(self, record: Record) -> None:
        """Add a record's class to its module, unless it is there already."""
        if record.path in self.fields:
            return
        self.fields[record.path] = fields = self._own_fields(record)
        base = self._use(self.records[record.base], record) if record.base else "Struct"
        classes = []
        optional = [field for field in fields if not field.is_required]
        if optional and self._is_extended_by_position(record):
            # A subclass's required fields may follow optional ones only if those are keyword-only.
            name = f"_Optional{record.name}"
            doc = f"The optional fields of `{record.name}`, which are given by keyword."
            body = self._body(record, optional)
            classes.append(_class(name, base, ["kw_only=True"], doc, body))
            base, fields = name, [field for field in fields if field.is_required]
        description = self._schema(record).get("description", record.doc)
        doc = "\n\n".join(filter(None, [record.summary, description]))
        classes.append(_class(record.name, base, record.options, doc, self._body(record, fields)))
        self.classes.setdefault(record.module, []).extend(classes)

    def _schema(self, record: Record) -> Schema:
        if record.schemas[0] not in self.schemas:
            sys.exit(f"{TABLE.name}: the API has no schema {record.schemas[0]} for {record.path}")
        return self.schemas[record.schemas[0]]

    def _own_fields(self, record: Record) -> list[Field]:
        """Return the fields that a record does not inherit, in the order that the lock keeps."""
        schema = self._schema(record)
        inherited = self._schema(self.records[record.base])["properties"] if record.base else ()
        left_out = {*inherited, *record.without}
        names = [name for name in (*schema["properties"], *record.extra) if name not in left_out]
        if record.path not in self.lock:
            fields = [Field(name, name in schema.get("required", ())) for name in names]
            return sorted(fields, key=lambda field: not field.is_required)
        locked = [field for field in self.lock[record.path] if field.name in names]
        known = {field.name for field in locked}
        return locked + [Field(name, False) for name in names if name not in known]

    def _is_extended_by_position(self, record: Record) -> bool:
        children = (other for other in self.records.values() if other.base == record.path)
        return any("kw_only=True" not in child.options for child in children)

    def _body(self, record: Record, fields: list[Field]) -> Iterator[str]:
        for field in fields:
            schema = self._schema(record)["properties"].get(field.name, {})
            line = self._declaration(record, field, schema)
            yield _with_comment(line, record.notes.get(field.name) or _description(schema))

    def _declaration(self, record: Record, field: Field, schema: Schema) -> str:
        if field.name in record.extra:
            return f"{field.name}: {record.extra[field.name]}"
        annotation = record.types.get(field.name) or self._annotation(schema, record)
        default = None if field.is_required else _default(schema, annotation)
        if default == "None" and not annotation.endswith("None"):
            annotation += " | None"
        name = record.names.get(field.name, field.name)
        if keyword.iskeyword(name):
            name += "_"
        if name != field.name:
            settings = f"name={field.name!r}" + (f", default={default}" if default else "")
            return f"{name}: {annotation} = field({settings})"
        return f"{name}: {annotation}" + (f" = {default}" if default else "")

    def _annotation(self, schema: Schema, user: Record) -> str:
        """Return the Python type of a schema, as a field of the record `user` has it."""
        if "$ref" in schema:
            return self._referenced(schema["$ref"].rpartition("/")[2], user)
        if isinstance(schema.get("type"), list):
            schema = {"anyOf": [{**schema, "type": kind} for kind in schema["type"]]}
        if "anyOf" in schema:
            return _union([self._annotation(option, user) for option in schema["anyOf"]])
        if "enum" in schema:  # Not a Literal, since a newer server may have more values.
            return _union([type(value).__name__ for value in schema["enum"]])
        match schema.get("type"):
            case None:
                return "Any"
            case "array":
                return f"list[{self._annotation(schema.get('items') or {}, user)}]"
            case "object":
                values = self._annotation(schema.get("additionalProperties", {}), user)
                return f"dict[str, {values}]"
            case kind:
                return _TIMES.get(schema.get("format", "")) or _SCALARS[kind]

    def _referenced(self, name: str, user: Record) -> str:
        if "properties" not in self.schemas[name]:
            return self._annotation(self.schemas[name], user)
        if name not in self.by_schema:  # A new record lives beside the first that uses it.
            record = Record(user.module, name, schemas=[name])
            if record.path in self.records:
                sys.exit(f"{TABLE.name}: give the schema {name} a name, as {record.path} is taken")
            self.by_schema[name] = self.records[record.path] = record
        return self._use(self.by_schema[name], user)

    def _use(self, record: Record, user: Record) -> str:
        """Make a record available in the module of `user`, and return its name."""
        self.write(record)
        if record.module != user.module:
            statement = f"from bahi.client.{record.module} import {record.name}\n"
            self.imports.setdefault(user.module, set()).add(statement)
        return record.name


def _union(annotations: list[str]) -> str:
    options = dict.fromkeys(part for annotation in annotations for part in _parts(annotation))
    if "int" in options:  # A large amount is a string in JSON, and an `int` in the client.
        options.pop("str", None)
    return " | ".join(sorted(options, key=lambda option: option == "None"))


def _parts(annotation: str) -> list[str]:
    if annotation.endswith(" | None"):
        return [annotation.removesuffix(" | None"), "None"]
    return [annotation.replace("NoneType", "None")]


def _default(schema: Schema, annotation: str) -> str:
    """Return the source of the value that a field has when the server does not send it."""
    if isinstance(default := schema.get("default"), str | int) and "format" not in schema:
        return repr(default)
    if annotation.startswith("list[") and not annotation.endswith("None"):
        return "[]"
    return "False" if annotation == "bool" else "None"


def _description(schema: Schema) -> str:
    described = (part for part in (schema, *schema.get("anyOf", ())) if "description" in part)
    text: str = next(described, {}).get("description", "")
    if text.startswith("Minor units"):  # The rest is about JSON, and the client gives an `int`.
        return "In minor units"
    if text.startswith("An account's name, or a prefix"):  # Accounts and filters share this.
        return ""
    return re.sub(r"\b[Nn]ull\b", "None", text)


def _with_comment(line: str, comment: str) -> str:
    if not comment:
        return f"    {line}"
    comment = comment.removesuffix(".") + "."
    if len(inline := f"    {line}  # {comment}") <= _LINE_LENGTH:
        return inline
    return f"{_wrapped(comment, '    # ')}\n    {line}"


def _class(name: str, base: str, options: list[str], doc: str, body: Iterator[str]) -> str:
    lines = [f"class {name}({', '.join([base, 'frozen=True', *options])}):"]
    if doc:
        *first, last = f'"""{doc}'.split("\n\n")
        is_one_line = not first and len(f'    {last}"""') <= _LINE_LENGTH
        paragraphs = "\n\n".join(_wrapped(paragraph, "    ") for paragraph in (*first, last))
        lines.append(paragraphs + ('"""' if is_one_line else '\n    """'))
    return "\n".join([*lines, *body])


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, _LINE_LENGTH, initial_indent=indent, subsequent_indent=indent)


def _updated(path: Path, classes: list[str], imports: set[str]) -> str:
    """Return a module's text with these classes as its generated section."""
    before, _, rest = path.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"{path} needs these two lines, where its records go:\n{BEGIN}{END}")
    needed = _IMPORTS + "".join(sorted(imports))
    before = re.sub(r"^(?=from |import )", needed, before, count=1, flags=re.MULTILINE)
    text = "\n\n".join([before + BEGIN, *classes, "\n" + END + after])
    return _ruff(path, _ruff(path, text, "check", "--select", "I,F401", "--fix"), "format")


def _ruff(path: Path, text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--stdin-filename", str(path)]
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "encoding": "utf-8", "check": True}
    return str(subprocess.run(command, input=text, cwd=TABLE.parents[1], **options).stdout)


def _read_table() -> list[Record]:
    return [
        msgspec.convert({"module": module, "name": name, "schemas": [name], **settings}, Record)
        for module, records in tomllib.loads(TABLE.read_text()).items()
        for name, settings in records.items()
    ]


def _read_lock() -> dict[str, list[Field]]:
    lines = (line.split() for line in LOCK.read_text().splitlines()[1:])
    return {
        path: [Field(name.removesuffix("?"), not name.endswith("?")) for name in names]
        for path, *names in lines
    }


def _lock_text(fields: dict[str, list[Field]]) -> str:
    lines = (
        " ".join([path, *(name if is_required else f"{name}?" for name, is_required in own)])
        for path, own in sorted(fields.items())
    )
    return _LOCK_HEADING + "".join(f"{line}\n" for line in lines)
