"""Backing up a test's database, and restoring it, with PostgreSQL's own tools."""

import subprocess

from tests.support.bookkeeper import transfer, unique
from tests.support.databases import OWNER
from tests.support.ledgers import nodes

RESTORE = ["--exit-on-error", "--no-owner", "--no-acl"]


def run(program, *arguments):
    subprocess.run([nodes.binaries() / program, *arguments], check=True)


def dump_and_restore(database, folder):
    """A copy of the database as it is now."""
    copy, dump = database.sibling(), folder / f"{database.name}.dump"
    run("pg_dump", "--format=custom", f"--file={dump}", database.url(OWNER))
    run("pg_restore", *RESTORE, f"--dbname={copy.url(OWNER)}", dump)
    return copy


def keyed(payer, payee, count):
    postings = transfer(payer, payee, 1)
    return [{"idempotency_key": unique(), "postings": postings} for _ in range(count)]
