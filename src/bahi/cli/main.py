"""The `bahi` command."""

import io
import os
import sys
from collections.abc import Callable

from cyclopts import App, Group, Parameter

from bahi import __version__
from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands import accounting, audit, monitors, sandbox, webhooks
from bahi.cli.commands.banking import bank, gateway, schedules, transfers
from bahi.cli.commands.imports import compare, imports
from bahi.cli.commands.ingest import dead_letters, ingest
from bahi.cli.commands.ledger import (
    accounts,
    admin,
    chart,
    clock,
    entries,
    feed,
    movements,
    periods,
    proposals,
    reports,
    shards,
)
from bahi.cli.commands.payments import payments, payouts, providers
from bahi.cli.commands.reconciliation import cases, recon
from bahi.cli.local import archive, demo, serve, verify
from bahi.cli.local import audit as local_audit
from bahi.cli.local import shards as local_shards
from bahi.client.errors import AwaitingApproval, BahiError, OutcomeUnknown

app = App(
    name="bahi",
    help="A double-entry payments ledger. Amounts are typed and shown as decimals: 1249.50.",
    version=__version__,
    default_parameter=Parameter(negative_bool=(), negative_iterable=(), json_list=False),
)

# These groups have both commands that go through a server and commands that open the database.
shards.shards.command(local_shards.add)
periods.periods.command(verify.verify_close, name="verify")
local_audit.audit.command(audit.prove)

_SECTIONS: dict[str, list[App | Callable[..., None]]] = {
    "Server": [demo.demo, serve.serve, serve.db, shards.shards, admin.status, admin.console],
    "Money": [movements.post, movements.reverse, movements.refund, movements.holds],
    "Books": [accounts.accounts, entries.entries, entries.refusals, periods.periods],
    "Reports": [
        reports.balance,
        reports.statement,
        reports.trial_balance,
        reports.totals,
        reports.restatement,
        reports.fx_positions,
        reports.shortfalls,
        shards.in_transit,
    ],
    "Events in": [
        chart.apply,
        chart.chart,
        chart.templates,
        ingest.event,
        ingest.ingest,
        dead_letters.dead_letters,
    ],
    "Events out": [feed.feed, webhooks.webhooks, monitors.monitors],
    "Moving in": [imports.imports, compare.compare],
    "Payments": [payments.payments, payouts.payouts, providers.providers, sandbox.sandbox],
    "Banking": [
        bank.bank,
        transfers.transfers,
        gateway.gateway,
        schedules.schedules,
        bank.end_of_day,
        bank.interest,
        bank.statements,
    ],
    "Reconciliation": [recon.recon, cases.cases],
    "Four eyes": [proposals.policy, proposals.proposals, proposals.actions],
    "Audit": [
        verify.verify,
        audit.checks,
        audit.open_items,
        verify.rebuild,
        local_audit.seal,
        audit.seals,
        local_audit.audit,
        archive.archive,
        accounting.gl,
        accounting.safeguarding,
    ],
    "Administration": [admin.keys, admin.currencies, admin.metadata_keys, clock.clock],
}
for _title, _commands in _SECTIONS.items():
    _section = Group.create_ordered(_title)
    for _command in _commands:
        if isinstance(_command, App):
            _command.group = _section
            app.command(_command)
        else:
            app.command(_command, group=_section)


def main() -> None:
    """Run a command, and turn its error into one line and an exit status.

    The status is 1 if nothing happened, 3 if the outcome is unknown, and 4 if it needs approval.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except UsageError as error:
        _fail(str(error), 1)
    except OutcomeUnknown as error:
        hint = f"; run it again, with --key {error.key} if it takes one" if error.key else ""
        _fail(f"{error.code}: {error.detail}{hint}", 3)
    except AwaitingApproval as waiting:
        if waiting.secret:
            print(f"Its secret, which works once it is approved: {waiting.secret}")
        _fail(f"{waiting.detail}: see `bahi proposals show {waiting.proposal_id}`", 4)
    except BahiError as error:
        item = "" if error.index is None else f"item {error.index}: "
        _fail(f"{item}{error.code}: {error.message}", 1)
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(reason: str, status: int) -> None:
    output.note(f"bahi: {reason}")
    sys.exit(status)
