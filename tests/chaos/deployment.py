"""Two servers and three shards on two replicated databases, and the ways to break them."""

import signal
import time
from functools import partial

from bahi.client import errors
from tests.chaos.history import Row
from tests.support import nodes
from tests.support.bookkeeper import Bookkeeper
from tests.support.nodes import Node
from tests.support.proxy import Proxy
from tests.support.regions import NAMES, key_at, write_shard_file
from tests.support.servers import Server, eventually

_PAUSE_SECONDS = 7  # Longer than a lease, a saga's life and an idle transaction may last.

_ROWS = """
SELECT substr(current_schema(), 6)::integer, seq, entries.metadata ->> 'key', name, effect, amount
FROM (
    SELECT seq, account_id, 'posted' AS effect, amount FROM postings
    UNION ALL
    SELECT seq, account_id, CASE WHEN released THEN 'released' ELSE 'reserved' END, amount
    FROM reservations
) AS lines JOIN accounts ON id = account_id JOIN entries USING (seq)
"""


class Replicated:
    """A primary and its synchronous standby. Servers reach each through a proxy."""

    def __init__(self, stack, folder):
        self.primary = stack.enter_context(Node(folder / "a")).found()
        self.standby = stack.enter_context(Node(folder / "b")).follow(self.primary)
        self.primary.replicate_synchronously()
        self.links = [stack.enter_context(Proxy(it.port)) for it in (self.primary, self.standby)]

    def site(self, name):
        return nodes.site(name, *(link.port for link in self.links))


class Deployment:
    def __init__(self, stack, folder):
        self.pairs = first, second = [Replicated(stack, folder / name) for name in ("one", "two")]
        sites = [first.site("north"), second.site("south"), first.site("west")]
        flags = [*write_shard_file(folder / "shards.toml", sites), "--require-standby"]
        self.servers = [
            stack.enter_context(Server(folder / name, *flags, port=nodes.free_port()))
            for name in ("left", "right")
        ]
        books = Bookkeeper(self.servers[0].url)
        self._probes = [books.open("probe", shard=region) for region in NAMES]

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

    @property
    def databases(self):
        return [pair.primary.database for pair in self.pairs]

    def rows(self):
        found = [row for database in self.databases for row in database.on_each_shard(_ROWS)]
        return [Row(*row[:5], int(row["amount"])) for row in found]

    # Each fault gives the seconds from its start until every shard takes writes again.

    def kill_a_server(self, dice):
        victim, other = dice.sample(self.servers, 2)
        began = time.monotonic()
        victim.stop(signal.SIGKILL)
        seconds = self._resumed(other, began)
        victim.start()
        return seconds

    def pause_a_server(self, dice):
        victim, other = dice.sample(self.servers, 2)
        began = time.monotonic()
        victim.process.send_signal(signal.SIGSTOP)
        try:
            seconds = self._resumed(other, began)
            time.sleep(max(_PAUSE_SECONDS - seconds, 0))
        finally:
            victim.process.send_signal(signal.SIGCONT)
        return seconds

    def kill_a_primary_and_promote_its_standby(self, dice):
        pair, began = dice.choice(self.pairs), time.monotonic()
        pair.primary.kill()
        pair.standby.promote()
        pair.primary, pair.standby = pair.standby, pair.primary
        pair.standby.follow(pair.primary)
        pair.primary.replicate_synchronously()
        return self._resumed(dice.choice(self.servers), began)

    def kill_a_primary_and_restart_it(self, dice):
        pair, began = dice.choice(self.pairs), time.monotonic()
        pair.primary.kill()
        pair.primary.start()
        return self._resumed(dice.choice(self.servers), began)

    def kill_a_standby_and_restart_it(self, dice):
        pair, began = dice.choice(self.pairs), time.monotonic()
        pair.standby.kill()
        time.sleep(1)
        pair.standby.start()
        return self._resumed(dice.choice(self.servers), began)

    def cut_connections_during_commit(self, dice):
        pair = dice.choice(self.pairs)
        for _ in range(10):
            for link in pair.links:
                link.lose_reply_to(dice.choice(['{"key":', "COMMIT"]))
            time.sleep(0.15)
        return self._resumed(dice.choice(self.servers), time.monotonic())

    def _resumed(self, server, began):
        self.wait_for_writes(server)
        return time.monotonic() - began


# With the seconds in which writes are meant to resume.
FAULTS = {
    Deployment.kill_a_server: 10,
    Deployment.pause_a_server: 10,
    Deployment.kill_a_primary_and_promote_its_standby: 30,
    Deployment.kill_a_primary_and_restart_it: 30,
    Deployment.kill_a_standby_and_restart_it: 30,
    Deployment.cut_connections_during_commit: 10,
}
