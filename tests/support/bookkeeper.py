"""The public client, with the shorthand that lets a test read like its story."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cached_property

import httpx
from prometheus_client.parser import text_string_to_metric_families

from bahi.client import Client, Leg
from bahi.client.errors import BahiError
from tests.support.servers import ADMIN_KEY


def unique(stem="key"):
    return f"{stem}_{secrets.token_hex(5)}"


def legs(amounts, currency="INR"):
    """Debits are positive: legs({bank: 100, wallet: -100})."""
    return [Leg(account, amount, currency) for account, amount in amounts.items()]


def transfer(payer, payee, amount, currency="INR"):
    return [Leg(payer, amount, currency), Leg(payee, -amount, currency)]


def wire(payer, payee, amount, **fields):
    """A transfer as the body of a raw request."""
    postings = [
        {"account": payer, "amount": amount, "currency": "INR"},
        {"account": payee, "amount": -amount, "currency": "INR"},
    ]
    return {"postings": postings, **fields}


def at_once(calls):
    """Run the calls together. Each gives its result, or the ledger's error."""

    def outcome(call):
        try:
            return call()
        except BahiError as error:
            return error

    with ThreadPoolExecutor(min(len(calls), 64)) as threads:
        return list(threads.map(outcome, calls))


def codes(outcomes):
    return [outcome.code if isinstance(outcome, BahiError) else "ok" for outcome in outcomes]


def figures(refusal):
    """Return a refusal's account, its amount, and what that amount was judged against."""
    return refusal.account, refusal.amount, refusal.amounts


class Bookkeeper(Client):
    """By default it never retries, so that a test sees every 429 and 503."""

    def __init__(self, url, api_key=ADMIN_KEY, deadline_s=0):
        # Patient, since a long batch that spans shards is slow on a busy machine.
        super().__init__(url, api_key, timeout_s=150, deadline_s=deadline_s)
        self.api_key = api_key
        self.owner = None  # Of the accounts that it opens. By default, each has its own.

    @cached_property
    def http(self):
        headers = {"Authorization": f"Bearer {self.api_key}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def send(self, path, body, key=None):
        """A raw POST of JSON, or of bytes as they are."""
        content = {"content": body} if isinstance(body, bytes) else {"json": body}
        return self.http.post(path, headers={"Idempotency-Key": key or unique()}, **content)

    def scrape(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def samples(self, name, /, **labels):
        """The values of those that have these labels."""
        named = [sample for sample in self.scrape() if sample.name == name]
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    def metric(self, name, /, **labels):
        return sum(self.samples(name, **labels))

    def acting_as(self, role, **options):
        return Bookkeeper(self.url, self.issue_key(unique(role), role, **options).secret)

    def now(self):
        return datetime.now(UTC)

    def from_now(self, seconds):
        return self.now() + timedelta(seconds=seconds)

    def wait_until(self, instant):
        time.sleep(max((instant - self.now()).total_seconds(), 0))

    def name(self, stem):
        return unique(stem)

    def open(self, stem, type="liability", currency="INR", **options):
        options = {"owner": self.owner, **options} if self.owner else options
        return self.open_account(self.name(stem), type, currency, **options).name

    @cached_property
    def bank(self):
        return self.open("bank", "asset")

    def wallet(self, funds=0, **options):
        name = self.open("wallet", no_overdraft=True, **options)
        if funds:
            self.deposit(name, funds)
        return name

    def deposit(self, account, amount, **options):
        return self.pay(self.bank, account, amount, **options)

    def pay(self, payer, payee, amount, **options):
        return self.post(transfer(payer, payee, amount), **options)

    def reserve(self, payer, payee, amount, **options):
        return self.hold(transfer(payer, payee, amount), **options)

    def posted(self, account, **moment):
        return self.balance(account, **moment).posted

    def available(self, account):
        return self.balance(account).available
