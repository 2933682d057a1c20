"""Every call of the API."""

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
    """A ledger over HTTP. One client may be shared by threads."""

    # Accounts

    def open_account(
        self,
        name: str,
        type: requests.AccountType | None = None,
        currency: str | None = None,
        **options: Unpack[requests.AccountOptions],
    ) -> Account:
        """The chart gives whatever is left out, if the name fits one of its patterns."""
        body = {"name": name, "type": type, "currency": currency, **options}
        return convert(self._write("/v1/accounts", body), Account)

    def open_accounts(
        self, accounts: Sequence[requests.NewAccount], *, atomic: bool = False
    ) -> list[Account | errors.BahiError]:
        answer = self._write("/v1/accounts/batch", {"accounts": accounts, "atomic": atomic})
        return [outcome_of(result, Account, None) for result in answer["results"]]

    def change_account(self, name: str, **changes: Unpack[requests.AccountChanges]) -> Account:
        return convert(self._write(_account(name), changes, "PATCH"), Account)

    def account(self, name: str) -> Account:
        return self._get(Account, _account(name))

    def accounts(self, prefix: str | None = None, *, clearing: bool = False) -> Iterator[Account]:
        return self._list(Account, "/v1/accounts", {"prefix": prefix, "clearing": clearing})

    def account_changes(self, name: str) -> Iterator[models.AccountRecord]:
        return self._list(models.AccountRecord, f"{_account(name)}/changes", {})

    # Moving money

    def post(self, postings: Sequence[Leg] = (), **options: Unpack[requests.EntryOptions]) -> Entry:
        return self._move("/v1/entries", {"postings": postings, **options})

    def hold(self, postings: Sequence[Leg] = (), **options: Unpack[requests.HoldOptions]) -> Entry:
        return self._move("/v1/entries", {"postings": postings, "mode": "pending", **options})

    def capture(self, hold_id: str, **options: Unpack[requests.CaptureOptions]) -> Entry:
        return self._move(f"{_entry(hold_id)}/post", options)

    def adjust_hold(self, hold_id: str, **options: Unpack[requests.AdjustOptions]) -> Entry:
        return self._move(f"{_entry(hold_id)}/adjust", options)

    def void(
        self, hold_id: str, reason: str | None = None, **options: Unpack[requests.VoidOptions]
    ) -> Entry:
        return self._move(f"{_entry(hold_id)}/void", {"reason": reason, **options})

    def reverse(
        self, entry_id: str, reason: str, **options: Unpack[requests.ReversalOptions]
    ) -> Entry:
        return self._move(f"{_entry(entry_id)}/reverse", {"reason": reason, **options})

    def refund(self, entry_id: str, **options: Unpack[requests.RefundOptions]) -> Entry:
        return self._move(f"{_entry(entry_id)}/refund", options)

    def redrive(
        self, refused_key: str, reason: str, force: bool = False, **key: Unpack[requests.Keyed]
    ) -> Entry:
        body = {"refused_key": refused_key, "reason": reason, "force": force, **key}
        return self._move("/v1/refusals/redrive", body)

    def post_batch(
        self, items: Sequence[requests.EntryItem | requests.SequelItem], *, atomic: bool = False
    ) -> list[models.Booked | errors.BahiError]:
        """A refused item is an error in the list; a refused atomic batch raises one.

        Give the items keys of your own, or an unknown outcome cannot be resolved later.
        """
        entries = [keyed(item) for item in items]
        answer = self._write("/v1/entries/batch", {"entries": entries, "atomic": atomic})
        return [
            outcome_of(result, models.Booked, str(item["idempotency_key"]))
            for item, result in zip(entries, answer["results"], strict=True)
        ]

    # Finding entries

    def entry(self, entry_id: str) -> Entry:
        return self._get(Entry, _entry(entry_id))

    def entries(self, **filters: Unpack[requests.EntryFilters]) -> Iterator[Entry]:
        return self._list(Entry, "/v1/entries", filters)

    def open_holds(self, account: str) -> Iterator[Entry]:
        return self._list(Entry, f"{_account(account)}/holds", {})

    def refusals(
        self, *, idempotency_key: str | None = None, code: str | None = None
    ) -> Iterator[models.RefusedRequest]:
        query = {"idempotency_key": idempotency_key, "code": code}
        return self._list(models.RefusedRequest, "/v1/refusals", query)

    # Balances and reports

    def balance(self, account: str, **moment: Unpack[Moment]) -> Balance:
        return self._get(Balance, f"{_account(account)}/balance", moment)

    def balances(self, accounts: Sequence[str], **moment: Unpack[Moment]) -> list[Balance]:
        return self._whole(Balance, "/v1/balances", {"accounts": joined(accounts), **moment})

    def statement(
        self, account: str, *, order: Literal["asc", "desc"] = "asc", **period: Unpack[Period]
    ) -> Statement:
        return self._statement(f"{_account(account)}/postings", {"order": order, **period})

    def statement_csv(
        self, account: str, *, order: Literal["asc", "desc"] = "asc", **period: Unpack[Period]
    ) -> Iterator[str]:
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
        query = {"as_of": as_of, "first_known_at": first_known_at, "known_at": known_at}
        return self._statement(f"{_account(account)}/restatement", {**query, "replica": replica})

    def trial_balance(
        self, prefix: str | None = None, depth: int | None = None, **period: Unpack[Period]
    ) -> models.TrialBalance:
        query = {"prefix": prefix, "depth": depth, **period}
        first, rows = self._first_and_rows(models.TrialRow, "/v1/reports/trial-balance", query)
        totals = convert(first["totals"], list[models.CurrencyTotal])
        return models.TrialBalance(totals, rows, fresh_as_of(first))

    def trial_balance_csv(
        self, prefix: str | None = None, depth: int | None = None, **period: Unpack[Period]
    ) -> Iterator[str]:
        query = {"prefix": prefix, "depth": depth, "format": "csv", **period}
        return self._transport.stream("/v1/reports/trial-balance", query)

    def totals(
        self, prefix: str | None = None, *, replica: bool = False, **moment: Unpack[Moment]
    ) -> list[models.Total]:
        query = {"prefix": prefix, "replica": replica, **moment}
        return self._whole(models.Total, "/v1/reports/totals", query)

    def branches(self, prefix: str | None = None) -> Iterator[models.Branch]:
        """What lies one segment below a prefix, with its present totals."""
        return self._list(models.Branch, "/v1/reports/tree", {"prefix": prefix})

    def fx_positions(self, **moment: Unpack[Moment]) -> list[models.Position]:
        return self._whole(models.Position, "/v1/reports/fx-positions", moment)

    def shortfalls(self) -> Iterator[Balance]:
        return self._list(Balance, "/v1/reports/shortfalls", {})

    def in_transit(self) -> list[models.Transit]:
        return self._whole(models.Transit, "/v1/reports/in-transit", {})

    def _whole(self, model: type[Model], path: str, query: Mapping[str, object]) -> list[Model]:
        return [convert(row, model) for row in self._transport.get(path, query)["data"]]

    # Administration

    def ledger(self) -> models.Ledger:
        return self._get(models.Ledger, "/v1/ledger")

    def shards(self) -> list[models.Shard]:
        return self._whole(models.Shard, "/v1/shards", {})

    def register_currency(self, code: str, scale: int) -> models.Currency:
        answer = self._write("/v1/currencies", {"code": code, "scale": scale})
        return convert(answer, models.Currency)

    def currency(self, code: str) -> models.Currency:
        return self._get(models.Currency, f"/v1/currencies/{segment(code)}")

    def currencies(self) -> Iterator[models.Currency]:
        return self._list(models.Currency, "/v1/currencies", {})

    def declare_metadata_key(self, name: str) -> models.MetadataKey:
        return convert(self._write("/v1/metadata-keys", {"name": name}), models.MetadataKey)

    def metadata_keys(self) -> Iterator[models.MetadataKey]:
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
        """Never retried: a secret is not stored, so a second attempt would issue a second key."""
        rights = {"prefixes": prefixes, "may_force": may_force, "templates": templates}
        body = {"principal": principal, "role": role, **rights}
        return convert(self._transport.write("POST", "/v1/keys", body, None), models.ApiKey)

    def console_link(self) -> str:
        """A URL that signs a browser in to the console as this key, once, within an hour."""
        return f"{self.url.rstrip('/')}{self._write('/v1/console-links', {})['path']}"

    def revoke_key(self, key_id: str) -> models.ApiKey:
        return convert(self._write(f"/v1/keys/{segment(key_id)}/revoke", {}), models.ApiKey)

    def api_keys(self) -> Iterator[models.ApiKey]:
        return self._list(models.ApiKey, "/v1/keys", {})


def _account(name: str) -> str:
    return f"/v1/accounts/{segment(name)}"


def _entry(entry_id: str) -> str:
    return f"/v1/entries/{segment(entry_id)}"
