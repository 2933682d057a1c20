"""A ledger whose seals a test may look into, and spoil."""

import asyncio
import json
import shutil
from contextlib import contextmanager

from bahi.features.audit.auditor import open_auditor
from bahi.features.audit.seals.seal_checks import check_seals
from bahi.features.audit.seals.sealer import seal_all
from bahi.ledger.setup.sites import Site, Sites
from bahi.storage.vault.vault import Folder
from tests.support.databases import SERVING
from tests.support.servers import run_bahi


class Evidence:
    """It calls the auditor in the test's own process, which saves loading Arrow for each call."""

    def __init__(self, database, data, vault=None, replica=None):
        self.database = database
        self.data = data
        self.folder = data / "vault"
        self.vault = vault or Folder(self.folder)
        self.flags = ["--data", data, "--database", database.url(SERVING)]
        self._site = Site("0", database.url(SERVING), replica_database=replica and replica.url())

    def audit(self, work):
        async def run():
            async with open_auditor(Sites(self._site, None), self.data, self.vault) as auditor:
                return await work(auditor)

        return asyncio.run(run())

    def seal(self):
        return self.audit(seal_all)

    def findings(self, public_key=None):
        return self.audit(lambda auditor: check_seals(auditor, public_key))

    def faults(self, public_key=None):
        return "\n".join(finding.detail for finding in self.findings(public_key))

    def bahi(self, *command):
        return run_bahi(*command, *self.flags)

    def manifest(self, shard, number):
        path = self.folder / f"shard-{shard}/seals/{number:09}.json"
        return json.loads(path.read_text())["document"]

    @contextmanager
    def spoiling(self, table, sql, shard=0):
        """As a superuser, past the guards. The table is put back afterwards."""
        with self.database.session(schema=f"bahi_{shard}") as session:
            session.execute("SET session_replication_role = replica")
            session.execute(f"CREATE TEMPORARY TABLE saved AS TABLE {table}; {sql}")
            try:
                yield
            finally:
                session.execute(f"DELETE FROM {table}; INSERT INTO {table} TABLE saved")

    def copy(self, data):
        """The same ledger, with a data folder and a vault that the test can ruin."""
        for part in ("keys", "vault"):
            shutil.copytree(self.data / part, data / part)
        return Evidence(self.database, data)


def rewrite(path, content):
    path.unlink()
    path.write_bytes(content)


def shard_of(entry):
    return int(entry.id[17:20], 16)


def seq_of(entry):
    return int(entry.id[20:], 16)
