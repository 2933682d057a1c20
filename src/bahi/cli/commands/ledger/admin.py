"""The commands `bahi keys`, `currencies`, `metadata-keys`, `status` and `console`."""

from cyclopts import App

from bahi.cli import output
from bahi.cli.options import Force
from bahi.cli.remote import REMOTE, Remote
from bahi.client.models import ApiKey
from bahi.client.requests import Role

keys = App(name="keys", help="Issue and revoke API keys.")
currencies = App(name="currencies", help="List currencies, and register assets of your own.")
metadata_keys = App(name="metadata-keys", help="Choose the keys by which entries are searched.")


def status(*, remote: Remote = REMOTE) -> None:
    """Show which ledger answers, and who it takes you to be."""
    ledger = remote.client.ledger()
    fields = {
        "Ledger": ledger.id,
        "Version": ledger.version,
        "Time zone": ledger.timezone,
        "You": f"{ledger.principal}, as {ledger.role}",
    }
    output.show_fields(remote, ledger, fields)


def console(*, remote: Remote = REMOTE) -> None:
    """Print a link that opens the console as your key. It works once, within an hour."""
    link = remote.client.console_link()
    if remote.json:
        output.print_json({"url": link})
    else:
        print(link)


@keys.command
def issue(
    principal: str,
    role: Role,
    /,
    *,
    prefix: list[str] | None = None,
    template: list[str] | None = None,
    may_force: Force = False,
    remote: Remote = REMOTE,
) -> None:
    """Issue a key, and show its secret this once.

    With --prefix it reaches only those accounts. With --template it writes only those events.
    """
    key = remote.client.issue_key(
        principal, role, prefixes=prefix or (), may_force=may_force, templates=template or ()
    )
    fields = {"Key": key.id, "For": key.principal, "May": _rights(key), "Secret": key.secret}
    output.show_fields(remote, key, fields)


@keys.command
def revoke(key_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Revoke a key, on every server."""
    key = remote.client.revoke_key(key_id)
    output.show_fields(remote, key, {"Key": key.id, "Revoked": remote.time(key.revoked_at)})


@keys.command(name="list")
def list_keys(*, remote: Remote = REMOTE) -> None:
    """List keys."""
    output.show_list(
        remote,
        remote.client.api_keys(),
        {
            "Key": lambda key: key.id,
            "For": lambda key: key.principal,
            "May": _rights,
            "Issued": lambda key: remote.time(key.created_at),
            "Revoked": lambda key: remote.time(key.revoked_at),
        },
    )


@currencies.command
def register(code: str, scale: int, /, *, remote: Remote = REMOTE) -> None:
    """Register an asset with its number of decimal places, which never changes."""
    currency = remote.client.register_currency(code, scale)
    output.show_fields(remote, currency, {"Currency": currency.code, "Scale": str(currency.scale)})


@currencies.command(name="list")
def list_currencies(*, remote: Remote = REMOTE) -> None:
    """List currencies with their decimal places."""
    found = remote.client.currencies()
    output.show_list(
        remote,
        found,
        {"Currency": lambda currency: currency.code, "Scale": lambda currency: currency.scale},
    )


@metadata_keys.command
def declare(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Make a top-level key of entries' metadata searchable."""
    key = remote.client.declare_metadata_key(name)
    output.show_fields(remote, key, {"Searchable": key.name})


@metadata_keys.command(name="list")
def list_metadata_keys(*, remote: Remote = REMOTE) -> None:
    """List the searchable keys."""
    output.show_list(remote, remote.client.metadata_keys(), {"Key": lambda key: key.name})


def _rights(key: ApiKey) -> str:
    force = ", may force" if key.may_force else ""
    under = f", under {' '.join(key.prefixes)}" if key.prefixes else ""
    through = f", through {' '.join(key.templates)}" if key.templates else ""
    return key.role + force + under + through
