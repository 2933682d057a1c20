"""Write `storage/schema.sql`, which shows what the migrations come to: `python -m tools.schema`.

A freshly migrated database says which objects exist, and what each table has in it. The migrations
give the order, the comments, and the text of functions and views. PostgreSQL does not keep those
comments, and each of its versions would print that text differently.
"""

import asyncio
import logging
import re
import tempfile
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from bahi.storage.embedded.supervisor import OWNER, cluster_url, embedded_postgres
from bahi.storage.postgres import queries, schema
from bahi.storage.postgres.connections import Connection, connect

SQL = queries.load(__file__)

FILE = Path(__file__).parents[1] / "src/bahi/storage/schema.sql"

_PREFACE = """\
-- Bahi's schema, as the migrations leave it. It is for reading: nothing runs it.
-- `make generate` writes this file. To change the schema, add a migration.
-- The journal's partitions are left out, and the serving role's rights are in each grants.sql.
"""
_WIDTH = 100
_RULE = "-- ".ljust(_WIDTH, "=")
_SCHEMAS = {
    "ledger": (schema.LEDGER_SCHEMA, "what a ledger has once"),
    "shard": (schema.shard_schema(0), "one shard. Each shard has a schema like it"),
}

_STATEMENT = re.compile(r"(?:\$\$.*?\$\$|'[^']*'|--[^\n]*|[^;])+;[^\n]*", re.DOTALL)
_LEADING_COMMENT = re.compile(r"(?:\s*--[^\n]*)*\s*")
_SUBJECT = re.compile(r"(CREATE|ALTER) [A-Z ]+ (\w+)")
_COLUMN_COMMENT = re.compile(r"(?:^ +(?!ADD)|ADD (?:COLUMN )?)([a-z_]\w*) .*?-- (.*)", re.MULTILINE)
_LITERAL_CAST = re.compile(r"'::(?:text|jsonb)\b(?:\[\])?")  # PostgreSQL adds these to literals.


@dataclass
class _Source:
    """What the migrations say of one object."""

    comment: str = ""
    text: str = ""  # Of its latest CREATE.
    column_comments: dict[str, str] = field(default_factory=dict)


_Sources = dict[str, _Source]


async def render(owner: Connection) -> str:
    """Migrate a database, and return the text of `schema.sql` for it."""
    blocks = [_PREFACE.rstrip()]
    for folder, (name, meaning) in _SCHEMAS.items():
        await schema.migrate(owner, name, serving_role=None)
        await owner.execute(f"SET search_path = {name}")
        blocks.append(f"{_RULE}\n-- The schema {name}: {meaning}.\n{_RULE}")
        blocks += await _definitions(owner, _read_migrations(folder))
    return "\n\n".join(blocks) + "\n"


def _read_migrations(folder: str) -> _Sources:
    """Return what a folder's migrations say of each object, in the order of creation."""
    sources: _Sources = defaultdict(_Source)
    sources["migrations"].comment = "-- The migrations that have been applied.\n"
    for _, file in sorted(schema.numbered(schema.MIGRATIONS / folder).items()):
        for statement in _STATEMENT.findall(file.read_text("utf-8")):
            text = _LEADING_COMMENT.sub("", statement, count=1)
            if not (subject := _SUBJECT.match(text)):
                continue
            verb, source = subject[1], sources[subject[2]]
            source.column_comments.update(_COLUMN_COMMENT.findall(text))
            # Only the last paragraph is about this statement, and only if it touches it.
            comment = statement.removesuffix(text).rpartition("\n\n")[2].lstrip()
            if verb == "CREATE":
                source.comment += comment
                source.text = text.replace("CREATE OR REPLACE", "CREATE")
            elif comment and (added := re.search(r"ADD (?:COLUMN )?([a-z_]\w*)", text)):
                source.column_comments.setdefault(
                    added[1], " ".join(re.findall("-- (.*)", comment))
                )
    return sources


async def _definitions(owner: Connection, sources: _Sources) -> list[str]:
    """Return the definition of each object in the current schema, under its comment."""
    order = list(sources)
    objects = sorted(await owner.fetch(SQL["objects"]), key=lambda row: order.index(row["name"]))
    return [
        sources[name].comment
        + (await _table(owner, name, sources) if is_table else sources[name].text)
        for name, is_table in objects
    ]


async def _table(owner: Connection, name: str, sources: _Sources) -> str:
    """Return a table's definition, followed by its indexes and triggers."""
    columns, constraints, [[options]], attached = [
        await owner.fetch(*queries.bind(SQL[query], table=name))
        for query in ("columns", "constraints", "options", "indexes_and_triggers")
    ]
    width = max(len(column) for column, _ in columns)
    comments = sources[name].column_comments
    members = [(f"{column:{width}} {rest}", comments.get(column, "")) for column, rest in columns]
    members += [(constraint, "") for [constraint] in constraints]

    lines = [f"CREATE TABLE {name} ("]
    for number, (member, comment) in enumerate(members, 1):
        lines.append(_member(member + ("," if number < len(members) else ""), comment))
    lines.append(f"){options};")
    for own_name, definition in attached:
        comment = sources[own_name].comment if own_name in sources else ""
        lines.append(f"{comment}{_wrapped(definition)};")
    return _LITERAL_CAST.sub("'", "\n".join(lines))


def _member(definition: str, comment: str) -> str:
    """Return a column or a constraint, with its comment beside it if that fits, or else above."""
    if not comment:
        return _wrapped(definition, indent="    ")
    if len(line := f"    {definition}  -- {comment}") <= _WIDTH:
        return line
    above = textwrap.indent(textwrap.fill(comment, _WIDTH - 7), "    -- ")
    return f"{above}\n    {definition}"


def _wrapped(sql: str, indent: str = "") -> str:
    return textwrap.fill(
        sql,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}    ",
        break_on_hyphens=False,
    )


async def main() -> None:
    """Write the file, from a PostgreSQL that runs only for this."""
    with tempfile.TemporaryDirectory() as folder:
        async with embedded_postgres(Path(folder)):
            owner = await connect(cluster_url(Path(folder), OWNER), "the temporary database")
            text = await render(owner)
            await owner.close()
    await asyncio.to_thread(FILE.write_text, text, "utf-8")


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
    asyncio.run(main())
