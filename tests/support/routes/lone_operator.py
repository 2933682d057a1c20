"""An admin who may force, and who tries each of the tour's writes alone under four eyes."""

import json
from contextlib import contextmanager
from typing import get_args

from bahi.client.errors import AwaitingApproval
from bahi.client.proposals import Matter
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.routes.writes import TREATMENTS, WRITES, mark_of

# Entries by anyone count, since the ledger may book in its own name what one person asked for.
# Once a worker runs, it also goes on with earlier payments, transfers and days, so of the ledger's
# own entries only those from statement files then count.
_DEEDS = """
    SELECT (
        SELECT count(*) FROM entries
        WHERE origin IS NULL AND (
            NOT {has_worker} OR principal <> 'bahi' OR key ~ '^bahi:(settlement|variance):'
        )
    ) + (
        SELECT count(*) FROM changes WHERE principal <> 'bahi' AND type IN (
            'account.changed', 'chart.applied', 'period.reopened', 'policy.changed', 'key.issued',
            'instruction.given'
        )
    )
"""


class LoneOperator:
    def __init__(self, books, database):
        self.books, self.database = books, database
        self.secret = books.issue_key("loner", "admin", may_force=True).secret
        self.checker = Bookkeeper(books.url, books.issue_key("checker", "admin").secret)
        self.has_worker = False
        self.faults = []
        self.stopped = set()  # The routes that have been seen to wait, or to refuse.
        self.stopped_for_force = set()

    def try_first(self, route, body, send):
        """Try a write that must be stopped. `send` takes a body, and a key for idempotency."""
        how, matters = TREATMENTS[route]
        shape = WRITES[route].body
        if how not in ("waits", "refused") or _has_only_free_fields(shape, body):
            return
        if self._outcome(route, matters or ["entries"], body, send) == how:
            self.stopped.add(route)
        can_force = shape and mark_of(shape, "force") == "force"
        if can_force and self._outcome(route, ["forced"], body | {"force": True}, send) == how:
            self.stopped_for_force.add(route)

    @contextmanager
    def watching(self, route, matters=None):
        """Under this policy, or the whole one, nobody may post or loosen anything."""
        before = self.books.policy().covers
        self._set_policy(matters or get_args(Matter))
        count = _DEEDS.format(has_worker=self.has_worker)
        deeds = self.database.on_each_shard(count)
        yield
        if self.database.on_each_shard(count) != deeds:
            self.faults.append(f"{' '.join(route)} lets one person change the books")
        self._set_policy(before)

    def _outcome(self, route, matters, body, send):
        with self.watching(route, matters):
            answer = send(None if body is None else json.dumps(_under_new_keys(body)), unique())
            told = answer.json()
            if id := told.get("results", [told])[0].get("proposal_id"):
                self.checker.reject(id, "it was only a trial")
                return "waits"
        return "refused" if answer.status_code == 403 else None

    def _set_policy(self, matters):
        try:
            self.books.set_policy(matters)
        except AwaitingApproval as narrowing:
            proposal = self.books.proposal(narrowing.proposal_id)
            self.checker.approve(proposal.id, proposal.hash)


def _has_only_free_fields(shape, body):
    return bool(body) and all(mark_of(shape, field) == "free" for field in body)


def _under_new_keys(body):
    """A proposal uses up its key, which the tour's own request still needs."""
    for items, key in (("entries", "idempotency_key"), ("events", "id")):
        if items in body:
            return body | {items: [item and item | {key: unique()} for item in body[items]]}
    return body
