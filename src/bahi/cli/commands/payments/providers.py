"""The `bahi providers` commands."""

from collections.abc import Iterable
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.remote import REMOTE, Remote
from bahi.client.payments import Provider, ProviderAccounts

providers = App(name="providers", help="Set up the payment providers and their accounts.")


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
    remote: Remote = REMOTE,
) -> None:
    """Add a provider or one of its currencies, change its delay, or retire it.

    Its keys are in each server's BAHI_PROVIDER_NAME_URL, _KEY and _WEBHOOK_SECRET.

    Parameters
    ----------
    kind
        The kind of a new provider: stripe.
    receivable
        The account of what it owes us. Give all three accounts together, in one currency.
    fees
        The account that takes each payment's fee.
    suspense
        The account for money that has moved, and that its own account will not take.
    available_after
        For how long a sale is pending, such as 7d, or 0s.
    retired
        It takes no new payments, and no payout run waits for its events.
    """
    old = next((provider for provider in remote.client.providers() if provider.name == name), None)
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
def list_providers(*, remote: Remote = REMOTE) -> None:
    """List the providers."""
    _show(remote, remote.client.providers())


def _show(remote: Remote, found: Iterable[Provider]) -> None:
    output.show_list(
        remote,
        found,
        {
            "Provider": lambda provider: provider.name,
            "Kind": lambda provider: provider.kind + (", retired" if provider.retired else ""),
            "Pending for": lambda provider: f"{provider.available_after:,} s",
            "Receivable, fees and suspense": lambda provider: "; ".join(
                f"{accounts.receivable}, {accounts.fees}, {accounts.suspense}"
                for accounts in provider.accounts.values()
            ),
        },
    )
