"""Two servers and three shards on two replicated databases, beside a sandbox's own database."""

import signal
from functools import partial

from bahi.client import errors
from tests.features.payments.shop import Shop
from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import OWNER, Database
from tests.support.faults import clocks
from tests.support.faults.disks import can_mount, small_disk
from tests.support.faults.proxy import Proxy
from tests.support.ledgers import nodes
from tests.support.ledgers.nodes import Node
from tests.support.ledgers.regions import NAMES, key_at, write_shard_file
from tests.support.servers import Server, eventually, run_bahi
from tests.system.chaos.history import Row

_DISK_MEGABYTES = 1000
_LITTLE_WAL = {"max_wal_size": "64MB", "min_wal_size": "32MB", "wal_keep_size": "160MB"}

_ROWS = """
SELECT substr(current_schema(), 6)::integer, seq, entries.created_at, entries.metadata ->> 'key',
    name, effect, amount
FROM (
    SELECT seq, account_id, 'posted' AS effect, amount FROM postings
    UNION ALL
    SELECT seq, account_id, CASE WHEN released THEN 'released' ELSE 'reserved' END, amount
    FROM reservations
) AS lines JOIN accounts ON id = account_id JOIN entries USING (seq)
"""


class Deployment:
    def __init__(self, stack, folder):
        self.clocks = {}  # Of each server and PostgreSQL, if this machine has libfaketime.
        self._stack = stack
        self._folder = folder
        self.pairs = first, second = [
            Replicated(stack, self._node(f"{name}-a"), self._node(f"{name}-b"))
            for name in ("one", "two")
        ]
        outside = stack.enter_context(Node(folder / "sandbox")).found()
        self.sandbox = outside.database
        sites = [first.site("north"), second.site("south"), first.site("west")]
        self._flags = [*write_shard_file(folder / "shards.toml", sites), "--require-standby"]
        self.servers = [self._server("left", processes=2), self._server("right", processes=1)]
        self.books = Shop(self.servers[0].url, database=None, deadline_s=120)
        self._probes = [self.books.open("probe", shard=region) for region in NAMES]

    @property
    def databases(self):
        return [pair.primary.database for pair in self.pairs]

    def rows(self):
        found = [row for database in self.databases for row in database.on_each_shard(_ROWS)]
        return [Row(*row[:-1], int(row["amount"])) for row in found]

    def wait_for_writes(self, server):
        """Return once the server has posted from each shard to the next."""
        books = Bookkeeper(server.url)

        def posts(payer, payee, key):
            try:
                return books.pay(payer, payee, 1, idempotency_key=key).status == "posted"
            except (errors.Unavailable, errors.OutcomeUnknown):
                return False

        payees = self._probes[1:] + self._probes[:1]
        for region, payer, payee in zip(NAMES, self._probes, payees, strict=True):
            eventually(partial(posts, payer, payee, key_at(region)), seconds=90)

    def kill_servers(self):
        for server in self.servers:
            server.stop(signal.SIGKILL)

    def start_servers(self):
        for server in self.servers:
            server.launch()
        for server in self.servers:
            server.wait_until_serving()

    def run(self, *command):
        """Run a command that goes to the databases themselves. It must succeed."""
        shard_file = self._flags[:2]
        done = run_bahi(*command, "--data", self.servers[0].data, *shard_file)
        assert done.returncode == 0, done.stdout + done.stderr

    def _node(self, name):
        home = self._folder / name
        home.mkdir()
        if can_mount():
            self._stack.enter_context(small_disk(home, _DISK_MEGABYTES))
        return self._with_a_clock(name, partial(Node, home / "postgres", _LITTLE_WAL))

    def _server(self, name, processes):
        flags = [*self._flags, "--sandbox", "--sandbox-database", self.sandbox.url()]
        flags += ["--processes", processes]
        make = partial(Server, self._folder / name, *flags, port=nodes.free_port())
        return self._with_a_clock(name, make)

    def _with_a_clock(self, name, make):
        if not clocks.LIBRARIES:
            return self._stack.enter_context(make())
        folder = self._folder / f"clock-{name}"
        folder.mkdir()
        clock = clocks.FakeClock(folder, is_prompt=False)
        made = self._stack.enter_context(make(**clock.variables))
        self.clocks[made] = clock
        return made


class Replicated:
    """A primary and its synchronous standby. Servers reach each through a proxy."""

    def __init__(self, stack, primary, standby):
        self.primary = primary.found()
        self.standby = standby.follow(primary)
        self.primary.replicate_synchronously()
        self.links = [stack.enter_context(Proxy(node.port)) for node in (primary, standby)]

    def site(self, name):
        return nodes.site(name, *(link.port for link in self.links))

    def back_up(self):
        self._alone(f"CREATE DATABASE backup OWNER {OWNER} TEMPLATE bahi")

    def restore(self):
        self._alone("DROP DATABASE bahi")
        self._alone("ALTER DATABASE backup RENAME TO bahi")

    def _alone(self, sql):
        cluster = Database("127.0.0.1", self.primary.port, "postgres")
        sessions = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1"
        cluster.query(sessions, "bahi")
        cluster.execute(sql)
