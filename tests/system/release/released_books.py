"""Books that a release has made, with all that it said of them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import Database
from tests.support.ledgers.old_books import use_small_partitions, wait_for_followers
from tests.system.release.answers import ask, questions_about

PROGRAMS = Path(__file__).with_name("programs")

_PRUNED_RECORDS = 150  # On each shard.
_PROMISES_A_REPLAY = re.compile(
    r"/v1/(entries|events(?!/ingest)|payments|payouts|payout-runs|transfers|periods/close)"
)


@dataclass(frozen=True)
class ReleasedBooks:
    database: Database
    folder: Path  # The server's, which has the signing key and the vault.

    @property
    def serve_flags(self):
        return [*self.database.flags, "--sandbox", "--timezone", "Asia/Kolkata"]

    @property
    def local_flags(self):
        """The flags of a command that opens the database itself, such as `verify`."""
        return ["--data", self.folder / "data", *self.database.flags[:4]]

    @property
    def pack(self):
        return self.folder / "pack"

    @property
    def public_key(self):
        return self.folder / "bahi.pub"

    @property
    def answers(self):
        """What the release answered to each question, just before it was stopped."""
        return json.loads((self.folder / "answers.json").read_text())

    @property
    def writes(self):
        """Each request that moved money or was refused, with the release's final answer."""
        lines = (self.folder / "writes.jsonl").read_text().splitlines()
        by_key = {write["headers"]["Idempotency-Key"]: write for write in map(json.loads, lines)}
        return [write for write in by_key.values() if _PROMISES_A_REPLAY.match(write["path"])]


def make_books(release, database, folder):
    books = ReleasedBooks(database, folder)

    def play(server, chapter):
        release.python(server.url, PROGRAMS / "make_books.py", chapter, folder / "writes.jsonl")

    with release.server(folder, *books.serve_flags) as server, Bookkeeper(server.url) as client:
        use_small_partitions(database, _PRUNED_RECORDS, count=1)
        play(server, "history")
        wait_for_followers(database)
        release.bahi("archive", "prune", "--hot-days", 0, *books.local_flags)
        closed_through = client.periods().closed_through
    release.bahi("audit", "export", books.pack, "--to", closed_through, *books.local_flags)
    books.public_key.write_text(release.bahi("audit", "key", *books.local_flags))

    without_workers = release.server(folder, *books.serve_flags, "--role", "api")
    with without_workers as server, Bookkeeper(server.url) as client:
        play(server, "unfinished-work")
        answers = {question: ask(client, question) for question in questions_about(client)}
    (folder / "answers.json").write_text(json.dumps(answers))
    return books
