"""The `Client` class, with the calls for accounts, entries, reports and administration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Unpack

from bahi.client import errors, models, requests
from bahi.client.bank import BankCalls
from bahi.client.cases import CaseCalls
from bahi.client.charts import ChartCalls
from bahi.client.checks import CheckCalls
from bahi.client.closing import ClosingCalls
from bahi.client.events import EventCalls
from bahi.client.feed import FeedCalls
from bahi.client.gateway import GatewayCalls
from bahi.client.imports import ImportCalls
from bahi.client.models import Account, Balance, Entry, Statement
from bahi.client.monitors import MonitorCalls
from bahi.client.payments import PaymentCalls
from bahi.client.payouts import PayoutCalls
from bahi.client.periods import PeriodCalls
from bahi.client.proposals import ProposalCalls
from bahi.client.reconciliation import ReconciliationCalls
from bahi.client.requests import Leg, Moment, Period, When
from bahi.client.sandbox import SandboxCalls
from bahi.client.seals import SealCalls
from bahi.client.session import Model, convert, fresh_as_of, joined, keyed, outcome_of, segment
from bahi.client.transfers import TransferCalls
from bahi.client.webhooks import WebhookCalls


class Client(
    ProposalCalls,
    CheckCalls,
    SealCalls,
    ClosingCalls,
    ChartCalls,
    EventCalls,
    PeriodCalls,
    FeedCalls,
    WebhookCalls,
    MonitorCalls,
    ImportCalls,
    ReconciliationCalls,
    CaseCalls,
    PaymentCalls,
    PayoutCalls,
    BankCalls,
    TransferCalls,
    GatewayCalls,
    SandboxCalls,
):
    """A connection to a ledger over HTTP. One client may be shared by threads.

    Amounts are integers in minor units. Debits are positive, and credits are negative. A method
    that returns an iterator fetches its pages as they are needed.

    A write has one idempotency key, yours or a new one, and keeps it through its retries. Any call
    may raise `Refused` or `Unavailable`, and then nothing moved. A write may also raise
    `OutcomeUnknown` or `AwaitingApproval`. Make the same call again with the error's `key` to learn
    the outcome.
    """

    # Accounts

    def open_account(
        self,
        name: str,
        type: requests.AccountType | None = None,
        currency: str | None = None,
        **options: Unpack[requests.AccountOptions],
    ) -> Account:
        """Open an account. Opening it again with the same definition changes nothing.

        The chart gives whatever is left out, if the name fits one of its patterns. Raises
        `AccountExists` if the name is taken by an account with another definition.
        """
        body = {"name": name, "type": type, "currency": currency, **options}
        return convert(self._write("/v1/accounts", body), Account)

    def open_accounts(
        self, accounts: Sequence[requests.NewAccount], *, atomic: bool = False
    ) -> list[Account | errors.BahiError]:
        """Open up to 5,000 accounts, and return an account or an error for each.

        With `atomic`, one refused item refuses them all, and its error is raised with its `index`.
        """
        answer = self._write("/v1/accounts/batch", {"accounts": accounts, "atomic": atomic})
        return [outcome_of(result, Account, None) for result in answer["results"]]

    def change_account(self, name: str, **changes: Unpack[requests.AccountChanges]) -> Account:
        """Freeze, close or reopen an account, or change its rules or its metadata.

        What is left out stays as it is, and `limits` and `metadata` are replaced whole. Raises
        `AccountNotEmpty` if the account is to be closed but has a balance or an open hold.
        """
        return convert(self._write(_account(name), changes, "PATCH"), Account)

    def account(self, name: str) -> Account:
        """Return an account by its name, or raise `NotFound`."""
        return self._get(Account, _account(name))

    def accounts(self, prefix: str | None = None, *, clearing: bool = False) -> Iterator[Account]:
        """List accounts by name.

        A `prefix` is made of whole segments, so `wallet` finds `wallet:7` but not `wallets:7`. With
        `clearing`, only clearing accounts are listed.
        """
        return self._list(Account, "/v1/accounts", {"prefix": prefix, "clearing": clearing})

    def account_changes(self, name: str) -> Iterator[models.AccountRecord]:
        """List who opened and changed an account, and how each change left it."""
        return self._list(models.AccountRecord, f"{_account(name)}/changes", {})

    # Moving money

    def post(self, postings: Sequence[Leg] = (), **options: Unpack[requests.EntryOptions]) -> Entry:
        """Post an entry, whose postings must sum to zero in each currency.

        Pass an `idempotency_key` that is derived from your business event, so that not even a crash
        of your program can post twice. `postings` may be fewer, or none, if `draw`, `split` or `fx`
        has the ledger work out the rest. `force` waives funds, ceilings and limits, if the API key
        may force.

        Raises a subclass of `Refused` that names the cause, such as `InsufficientFunds`,
        `Unbalanced` or `PeriodClosed`, and `IdempotencyConflict` if the key was used for a
        different request.
        """
        return self._move("/v1/entries", {"postings": postings, **options})

    def hold(self, postings: Sequence[Leg] = (), **options: Unpack[requests.HoldOptions]) -> Entry:
        """Reserve money for an entry that `capture` will post, or that `void` will cancel.

        The hold expires after 7 days unless `expires_at` is given, and `expires_at=None` means
        never. It takes the options of `post`, and is refused in the same ways.
        """
        return self._move("/v1/entries", {"postings": postings, "mode": "pending", **options})

    def capture(self, hold_id: str, **options: Unpack[requests.CaptureOptions]) -> Entry:
        """Post a hold, in full or in part, and return the capture's entry.

        Give an `amount` for a hold with two postings, or else `postings`. With neither, all that is
        left is captured. The rest is released unless `final=False`. Raises `HoldEnded` if the hold
        is no longer open, and `ExceedsHold` if it has too little left.
        """
        return self._move(f"{_entry(hold_id)}/post", options)

    def adjust_hold(self, hold_id: str, **options: Unpack[requests.AdjustOptions]) -> Entry:
        """Raise, lower or extend a hold.

        `amount` or `postings` is the new total, which includes what has been captured. Raises
        `HoldEnded` if the hold is no longer open.
        """
        return self._move(f"{_entry(hold_id)}/adjust", options)

    def void(
        self, hold_id: str, reason: str | None = None, **options: Unpack[requests.VoidOptions]
    ) -> Entry:
        """End a hold, and free what it still reserves. Raises `HoldEnded` if it has ended."""
        return self._move(f"{_entry(hold_id)}/void", {"reason": reason, **options})

    def reverse(
        self, entry_id: str, reason: str, **options: Unpack[requests.ReversalOptions]
    ) -> Entry:
        """Undo a mistaken entry with a new one that mirrors it.

        Raises `AlreadyReversed` if that has been done, and `ExceedsOriginal` if the entry has
        refunds. Raises `ManagedEntry` if it belongs to a payment, a payout or a transfer.
        """
        return self._move(f"{_entry(entry_id)}/reverse", {"reason": reason, **options})

    def refund(self, entry_id: str, **options: Unpack[requests.RefundOptions]) -> Entry:
        """Return some or all of an entry's money, in a new entry.

        An `amount` is shared pro rata among the original's postings, and `postings` say exactly
        what goes back. With neither, all that is left is refunded. Raises `ExceedsOriginal` if the
        refunds would come to more than the entry. To refund a card payment, use `refund_payment`.
        """
        return self._move(f"{_entry(entry_id)}/refund", options)

    def redrive(
        self, refused_key: str, reason: str, force: bool = False, **key: Unpack[requests.Keyed]
    ) -> Entry:
        """Try a refused request again, under a new idempotency key.

        `refused_key` is the key that the request had. `force` waives funds, ceilings and limits. At
        most one attempt posts, and a later one raises `AlreadyRedriven`.
        """
        body = {"refused_key": refused_key, "reason": reason, "force": force, **key}
        return self._move("/v1/refusals/redrive", body)

    def post_batch(
        self, items: Sequence[requests.EntryItem | requests.SequelItem], *, atomic: bool = False
    ) -> list[models.Booked | errors.BahiError]:
        """Apply up to 5,000 items in order, and return a result or an error for each.

        An item is a new entry, or an `operation` on an earlier one. With `atomic`, one refused item
        refuses them all, and its error is raised with its `index`. Give the items keys of your own,
        or an unknown outcome cannot be resolved later.
        """
        entries = [keyed(item) for item in items]
        answer = self._write("/v1/entries/batch", {"entries": entries, "atomic": atomic})
        return [
            outcome_of(result, models.Booked, str(item["idempotency_key"]))
            for item, result in zip(entries, answer["results"], strict=True)
        ]

    # Finding entries

    def entry(self, entry_id: str) -> Entry:
        """Return an entry or a hold, with what has become of it, or raise `NotFound`."""
        return self._get(Entry, _entry(entry_id))

    def entries(self, **filters: Unpack[requests.EntryFilters]) -> Iterator[Entry]:
        """List the entries that pass all the filters, in recorded order.

        `start` and `end` filter on the effective time, and `recorded_from` and `recorded_to` on the
        recorded time. A `metadata_key` must first be declared with `declare_metadata_key`.
        """
        return self._list(Entry, "/v1/entries", filters)

    def open_holds(self, account: str) -> Iterator[Entry]:
        """List an account's open holds, oldest first."""
        return self._list(Entry, f"{_account(account)}/holds", {})

    def refusals(
        self, *, idempotency_key: str | None = None, code: str | None = None
    ) -> Iterator[models.RefusedRequest]:
        """List the refused requests that used up their idempotency keys, newest first."""
        query = {"idempotency_key": idempotency_key, "code": code}
        return self._list(models.RefusedRequest, "/v1/refusals", query)

    # Balances and reports

    def balance(self, account: str, **moment: Unpack[Moment]) -> Balance:
        """Return an account's balance on its normal side, now or as it was.

        `as_of` counts what was effective by then, and `known_at` what was recorded by then. A date
        means the end of that day in the ledger's zone. A past balance has only `posted`.
        """
        return self._get(Balance, f"{_account(account)}/balance", moment)

    def balances(self, accounts: Sequence[str], **moment: Unpack[Moment]) -> list[Balance]:
        """Return the balances of several accounts at one moment. The options are `balance`'s."""
        return self._whole(Balance, "/v1/balances", {"accounts": joined(accounts), **moment})

    def statement(
        self, account: str, *, order: Literal["asc", "desc"] = "asc", **period: Unpack[Period]
    ) -> Statement:
        """Return an account's postings in effective order, with a running balance.

        `start` and `end` bound the period, and a date as `end` is included. The `lines` can be
        iterated once, and all come from one moment. With `replica`, a replica answers, which may be
        behind.
        """
        return self._statement(f"{_account(account)}/postings", {"order": order, **period})

    def statement_csv(
        self, account: str, *, order: Literal["asc", "desc"] = "asc", **period: Unpack[Period]
    ) -> Iterator[str]:
        """Yield an account's statement as CSV, in chunks of text that need not be whole lines.

        It takes the options of `statement`. Raises `Unavailable` if the download is cut short.
        """
        query = {"order": order, "format": "csv", **period}
        return self._transport.stream(f"{_account(account)}/postings", query)

    def restatement(
        self,
        account: str,
        *,
        as_of: When,
        first_known_at: When,
        known_at: When | None = None,
        replica: bool = False,
    ) -> Statement:
        """Return the entries that have changed a past balance since it was first known.

        The opening balance is the one at `as_of`, as it was known at `first_known_at`. The closing
        balance is the same one as it is known at `known_at`, or now.
        """
        query = {"as_of": as_of, "first_known_at": first_known_at, "known_at": known_at}
        return self._statement(f"{_account(account)}/restatement", {**query, "replica": replica})

    def trial_balance(
        self, prefix: str | None = None, depth: int | None = None, **period: Unpack[Period]
    ) -> models.TrialBalance:
        """Return the opening balances, debits, credits and closing balances of a period.

        Accounts under `prefix` are grouped by the first `depth` segments of their names. The `rows`
        can be iterated once.
        """
        query = {"prefix": prefix, "depth": depth, **period}
        first, rows = self._first_and_rows(models.TrialRow, "/v1/reports/trial-balance", query)
        totals = convert(first["totals"], list[models.CurrencyTotal])
        return models.TrialBalance(totals, rows, fresh_as_of(first))

    def trial_balance_csv(
        self, prefix: str | None = None, depth: int | None = None, **period: Unpack[Period]
    ) -> Iterator[str]:
        """Yield a trial balance as CSV, in chunks of text. The arguments are `trial_balance`'s."""
        query = {"prefix": prefix, "depth": depth, "format": "csv", **period}
        return self._transport.stream("/v1/reports/trial-balance", query)

    def totals(
        self, prefix: str | None = None, *, replica: bool = False, **moment: Unpack[Moment]
    ) -> list[models.Total]:
        """Return the total of all the accounts under a prefix, for each currency."""
        query = {"prefix": prefix, "replica": replica, **moment}
        return self._whole(models.Total, "/v1/reports/totals", query)

    def branches(self, prefix: str | None = None) -> Iterator[models.Branch]:
        """List what lies one segment below a prefix, with its present totals."""
        return self._list(models.Branch, "/v1/reports/tree", {"prefix": prefix})

    def fx_positions(self, **moment: Unpack[Moment]) -> list[models.Position]:
        """Return what the FX accounts have bought, less what they have sold, in each currency."""
        return self._whole(models.Position, "/v1/reports/fx-positions", moment)

    def shortfalls(self) -> Iterator[Balance]:
        """List the balances that are now below their limit, such as after a forced capture."""
        return self._list(Balance, "/v1/reports/shortfalls", {})

    def in_transit(self) -> list[models.Transit]:
        """Return, for each pair of shards, what one has begun and the other has not finished."""
        return self._whole(models.Transit, "/v1/reports/in-transit", {})

    def _whole(self, model: type[Model], path: str, query: Mapping[str, object]) -> list[Model]:
        return [convert(row, model) for row in self._transport.get(path, query)["data"]]

    # Administration

    def ledger(self) -> models.Ledger:
        """Return the ledger's id, time zone and version, and this key's principal and role."""
        return self._get(models.Ledger, "/v1/ledger")

    def shards(self) -> list[models.Shard]:
        """Return the ledger's shards, and whether each is up."""
        return self._whole(models.Shard, "/v1/shards", {})

    def register_currency(self, code: str, scale: int) -> models.Currency:
        """Register an asset that ISO 4217 lacks, with `scale` decimal places.

        The scale never changes. Raises `CurrencyExists` if the code has another.
        """
        answer = self._write("/v1/currencies", {"code": code, "scale": scale})
        return convert(answer, models.Currency)

    def currency(self, code: str) -> models.Currency:
        """Return a currency with its number of decimal places, or raise `NotFound`."""
        return self._get(models.Currency, f"/v1/currencies/{segment(code)}")

    def currencies(self) -> Iterator[models.Currency]:
        """List the ISO 4217 currencies and the registered assets, with their decimal places."""
        return self._list(models.Currency, "/v1/currencies", {})

    def declare_metadata_key(self, name: str) -> models.MetadataKey:
        """Make a top-level key of entries' metadata searchable, in earlier entries too."""
        return convert(self._write("/v1/metadata-keys", {"name": name}), models.MetadataKey)

    def metadata_keys(self) -> Iterator[models.MetadataKey]:
        """List the metadata keys by which entries can be searched."""
        return self._list(models.MetadataKey, "/v1/metadata-keys", {})

    def issue_key(
        self,
        principal: str,
        role: requests.Role,
        *,
        prefixes: Sequence[str] = (),
        may_force: bool = False,
        templates: Sequence[str] = (),
    ) -> models.ApiKey:
        """Issue an API key. Its `secret` is in this answer, and is never shown again.

        `principal` is the name that the journal gives to its actions. With `prefixes` it reaches
        only those accounts, and with `templates` it writes only those events. The call is never
        retried, since a second attempt would issue a second key. If it raises `AwaitingApproval`,
        the error has the `secret`.
        """
        rights = {"prefixes": prefixes, "may_force": may_force, "templates": templates}
        body = {"principal": principal, "role": role, **rights}
        return convert(self._transport.write("POST", "/v1/keys", body, None), models.ApiKey)

    def console_link(self) -> str:
        """Return a URL that signs a browser in to the console as this key, once, within an hour."""
        return f"{self.url.rstrip('/')}{self._write('/v1/console-links', {})['path']}"

    def revoke_key(self, key_id: str) -> models.ApiKey:
        """Revoke an API key by its id. Once this returns, every server refuses the key."""
        return convert(self._write(f"/v1/keys/{segment(key_id)}/revoke", {}), models.ApiKey)

    def api_keys(self) -> Iterator[models.ApiKey]:
        """List the API keys, oldest first, without their secrets."""
        return self._list(models.ApiKey, "/v1/keys", {})


def _account(name: str) -> str:
    return f"/v1/accounts/{segment(name)}"


def _entry(entry_id: str) -> str:
    return f"/v1/entries/{segment(entry_id)}"
