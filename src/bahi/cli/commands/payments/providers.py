"""bahi providers"""

from collections.abc import Iterable
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.remote import LOCAL, Remote
from bahi.client.payments import Provider, ProviderAccounts

providers = App(name="providers", help="Who takes payments, and the accounts that they use.")


@providers.command(name="set")
def set_provider(
    name: str,
    /,
    *,
    kind: str | None = None,
    receivable: str | None = None,
    fees: str | None = None,
    suspense: str | None = None,
    available_after: str | None = None,
    retired: Annotated[bool | None, Parameter(negative="--in-use")] = None,
    remote: Remote = LOCAL,
) -> None:
    """Add a provider or one of its currencies, change its delay, or retire it.

    Its keys are in each server's BAHI_PROVIDER_NAME_URL, _KEY and _WEBHOOK_SECRET.

    Parameters
    ----------
    kind
        Of a new one: stripe.
    receivable
        What it owes us. The three accounts go together, and are of one currency.
    fees
        It takes each payment's fee.
    suspense
        For money that has moved, and that its own account will not take.
    available_after
        For how long a sale is pending, such as 7d, or 0s.
    retired
        It takes no new payments, and no payout run waits for its events.
    """
    old = next((it for it in remote.client.providers() if it.name == name), None)
    if not (kind := kind or (old.kind if old else None)):
        raise UsageError("a new provider needs --kind")
    accounts, delay = (dict(old.accounts), old.available_after) if old else ({}, 0)
    if receivable and fees and suspense:
        accounts[remote.currency_of(receivable)] = ProviderAccounts(receivable, fees, suspense)
    elif receivable or fees or suspense:
        raise UsageError("give --receivable, --fees and --suspense together")
    if available_after:
        delay = arguments.seconds(available_after)
    if retired is None:
        retired = bool(old and old.retired)
    new = remote.client.set_provider(name, kind, accounts, available_after=delay, retired=retired)
    _show(remote, [new])


@providers.command(name="list")
def list_providers(*, remote: Remote = LOCAL) -> None:
    """List the providers."""
    _show(remote, remote.client.providers())


def _show(remote: Remote, found: Iterable[Provider]) -> None:
    output.show_list(
        remote,
        found,
        {
            "Provider": lambda it: it.name,
            "Kind": lambda it: it.kind + (", retired" if it.retired else ""),
            "Pending for": lambda it: f"{it.available_after:,} s",
            "Receivable, fees and suspense": lambda it: "; ".join(
                f"{each.receivable}, {each.fees}, {each.suspense}" for each in it.accounts.values()
            ),
        },
    )
