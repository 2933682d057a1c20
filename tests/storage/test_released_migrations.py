"""A released migration never changes, since the databases that ran it will not run it again.

The grants and citus.sql are applied at every start, so they may change.
"""

from hashlib import sha256

from bahi.storage.postgres.schema import MIGRATIONS
from tests.support.checkout import ROOT

CHECKSUMS = ROOT / "tests/system/release/migrations.sha256"


def numbered_migrations():
    return {
        f"{folder}/{file.name}": sha256(file.read_bytes()).hexdigest()
        for folder in ("ledger", "shard")
        for file in (MIGRATIONS / folder).iterdir()
        if file.name[0].isdigit()
    }


def test_no_released_migration_is_edited_or_removed():
    released = {name: digest for digest, name in map(str.split, CHECKSUMS.read_text().splitlines())}
    today = numbered_migrations()
    changed = [name for name, digest in released.items() if today.get(name) != digest]
    assert changed == [], "put these back as they were released, and add a new migration instead"


def test_migrations_are_numbered_with_no_gap_and_no_repeat():
    """Of two with one number only one would run, and it might not be the released one."""
    for folder in ("ledger/", "shard/"):
        names = [name for name in numbered_migrations() if name.startswith(folder)]
        numbers = sorted(int(name.removeprefix(folder)[:4]) for name in names)
        assert numbers == list(range(1, len(names) + 1))
