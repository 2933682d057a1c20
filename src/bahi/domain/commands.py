"""Defines the commands that callers give to the writer, through any interface.

A command's encoding is a stored format twice over: it is hashed into the fingerprint of its key,
and kept with a refusal for redrive. Add fields with defaults; never rename a field or a tag.
"""

from datetime import date, datetime
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import AccountType, Condition, Limit, Status
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import NO_FACTS, Code, Facts, Refusal
from bahi.domain.journal import Conversion, Matter, Notice, SettingsRecord
from bahi.domain.sharding.messages import Routing, ShardMessage
from bahi.domain.templating.model import Chart, TemplateUse


class Draw(Struct, frozen=True, omit_defaults=True):
    """Take an amount from the accounts in order, each as far as it has money available."""

    accounts: tuple[str, ...]
    amount: int
    sweep: bool = False  # The amount is a cap, and less will do.
    to: str | None = None


class Share(Struct, frozen=True):
    """An account's weight in the split of an amount."""

    account: str
    share: int


class _Command(Struct, frozen=True, omit_defaults=True, gc=False, tag_field="operation"):
    pass


class Post(_Command, frozen=True, tag="post"):
    """Post an entry, or make a hold if it is pending."""

    legs: Legs
    effective_at: datetime | None = None
    kind: str | None = None
    reference: str | None = None
    source: str | None = None
    metadata: str | None = None
    pending: bool = False
    expires_at: datetime | UnsetType | None = UNSET  # None: never.
    expected_versions: dict[str, int] | None = None
    conditions: tuple[Condition, ...] = ()
    draw: Draw | None = None
    split: tuple[Share, ...] = ()
    fx: Conversion | None = None
    corrects: str | None = None
    reason: str | None = None
    force: bool = False
    reason_code: str | None = None
    template: TemplateUse | None = None
    defer: bool = False  # To the first open day, if its own is closed.


class FollowUp(_Command, frozen=True):
    """A command that acts on an earlier entry."""

    entry_id: str
    effective_at: datetime | None = None
    metadata: str | None = None
    reason: str | None = None
    force: bool = False
    reason_code: str | None = None
    template: TemplateUse | None = None


class Reverse(FollowUp, frozen=True, tag="reverse"):
    """Undo a mistaken entry with one that mirrors it."""


class Refund(FollowUp, frozen=True, tag="refund"):
    """Return some or all of an entry."""

    amount: int | None = None
    legs: Legs = ()  # With neither, all that is left.


class Capture(FollowUp, frozen=True, tag="capture"):
    """Post some or all of what a hold has reserved."""

    amount: int | None = None
    legs: Legs = ()  # With neither, all that is left.
    final: bool = True
    defer: bool = False


class Amend(FollowUp, frozen=True, tag="amend"):
    """Change a hold's total or its deadline."""

    amount: int | None = None
    legs: Legs = ()  # With neither, the amounts stay.
    expires_at: datetime | UnsetType | None = UNSET  # None: never.


class Void(FollowUp, frozen=True, tag="void"):
    """End a hold, and free what it still reserves."""


class Expire(FollowUp, frozen=True, tag="expire"):
    """End a hold whose deadline has passed."""


Movement = Post | Reverse | Refund | Capture | Amend | Void


class Redrive(_Command, frozen=True, tag="redrive"):
    """Try a refused movement again."""

    refused_key: str
    movement: Movement
    reason: str
    force: bool = False


class OpenAccount(_Command, frozen=True, tag="open_account"):
    """Open an account."""

    name: str
    type: AccountType | None = None  # The chart may say.
    currency: str | None = None
    owner: str | None = None
    shared: bool = False
    clearing: bool = False
    fx: bool = False
    no_overdraft: bool | None = None
    overdraft_limit: int | None = None
    ceiling: int | None = None
    limits: tuple[Limit, ...] = ()
    metadata: str | None = None
    shard: str | None = None
    clears_within: int | None = None


class ChangeAccount(_Command, frozen=True, tag="change_account"):
    """Change an account. A field at its default stays as it is."""

    name: str
    status: Status | None = None
    shared: bool | None = None
    clearing: bool | None = None
    fx: bool | None = None
    no_overdraft: bool | None = None
    overdraft_limit: int | None = None
    ceiling: int | UnsetType | None = UNSET
    limits: tuple[Limit, ...] | None = None
    metadata: str | None = None
    clears_within: int | UnsetType | None = UNSET
    quarantined: bool | None = None  # Only the ledger itself sets this.
    managed_by: str | UnsetType | None = UNSET  # Only the ledger itself sets this.


class RegisterCurrency(_Command, frozen=True, tag="register_currency"):
    """Register a currency that ISO 4217 lacks."""

    code: str
    scale: int


class DeclareMetadataKey(_Command, frozen=True, tag="declare_metadata_key"):
    """Make a key of entries' metadata searchable."""

    name: str


class ApplyChart(_Command, frozen=True, tag="apply_chart"):
    """Replace the chart of accounts and templates."""

    chart: Chart
    expected_version: int | None = None


class SetPeriods(_Command, frozen=True, tag="set_periods"):
    """Begin to close, close or reopen the books."""

    action: Literal["begin_closing", "close", "reopen"]
    day: date  # The last to close, or the first to reopen.
    reason: str | None = None


class SetPolicy(_Command, frozen=True, tag="set_policy"):
    """Say what an operator may not do alone."""

    covers: tuple[Matter, ...]


class IssueKey(_Command, frozen=True, tag="issue_key"):
    """Record that an API key is issued."""

    id: str
    digest: bytes  # Of its secret.
    holder: Caller


class RecordSettings(_Command, frozen=True, tag="instruct"):
    """Journal a feature's settings, or a manual decision."""

    instruction: SettingsRecord


class Reject(_Command, frozen=True, tag="reject"):
    """Reject a proposal."""

    proposal_id: str
    reason: str


class RejectedRequest(_Command, frozen=True, tag="unfit"):
    """A request that was refused before it reached the writer. Its key may still replay."""

    code: Code
    detail: str
    template: str | None = None
    facts: Facts = NO_FACTS

    @classmethod
    def of(cls, refusal: Refusal, template: str | None = None) -> "RejectedRequest":
        """Return the command that stands for a request which met this refusal."""
        return cls(refusal.code, refusal.detail, template, refusal.facts)

    @property
    def refusal(self) -> Refusal:
        """Return the refusal that the request met."""
        return Refusal(self.code, self.detail, self.facts)


class Announce(_Command, frozen=True, tag="announce"):
    """Journal a notice. Only the ledger itself gives this command."""

    notice: Notice


Command = (
    Movement
    | Redrive
    | Expire
    | OpenAccount
    | ChangeAccount
    | RegisterCurrency
    | DeclareMetadataKey
    | ApplyChart
    | SetPeriods
    | SetPolicy
    | IssueKey
    | RecordSettings
    | Reject
    | RejectedRequest
    | Announce
    | ShardMessage
)

Proposed = (
    Movement
    | Redrive
    | ChangeAccount
    | ApplyChart
    | SetPeriods
    | SetPolicy
    | IssueKey
    | RecordSettings
)

encode_command = msgspec.json.Encoder(order="sorted").encode


def accounts_named(command: Command) -> list[str]:
    """Return the accounts that a command names itself, without those of its entry."""
    match command:
        case Post():
            return _accounts_of_post(command)
        case Refund() | Capture() | Amend():
            return [leg.account for leg in command.legs]
        case OpenAccount() | ChangeAccount():
            return [command.name]
        case Redrive():
            return accounts_named(command.movement)
        case Announce(notice=Notice(account=str(account))):
            return [account]
    return []


def _accounts_of_post(post: Post) -> list[str]:
    names = [leg.account for leg in post.legs]
    if post.expected_versions:
        names += post.expected_versions
    if post.conditions:
        names += [condition.account for condition in post.conditions]
    if post.split:
        names += [share.account for share in post.split]
    if draw := post.draw:
        names += filter(None, [*draw.accounts, draw.to])
    if fx := post.fx:
        names += filter(None, [fx.base_account, fx.quote_account, fx.rounding_account])
    return names


def movement_of(command: Command) -> Command:
    """Return the movement that a redrive tries again, or any other command as it is."""
    return command.movement if isinstance(command, Redrive) else command


def template_named(command: Command) -> str | None:
    """Return the name of the template that made a command, if one did."""
    if isinstance(command, Post | FollowUp):
        return command.template.name if command.template else None
    return command.template if isinstance(command, RejectedRequest) else None


def depends_on(command: Command) -> list[str]:
    """Return the accounts whose exact version or balance a command insists on."""
    post = movement_of(command)
    if not isinstance(post, Post):
        return []
    return [*(post.expected_versions or ()), *(condition.account for condition in post.conditions)]


def target_of(command: Command) -> str | None:
    """Return the id of the earlier entry that a command acts on, if there is one."""
    match command:
        case Post():
            return command.corrects
        case FollowUp():
            return command.entry_id
        case Redrive():
            return target_of(command.movement)
    return None


class Request(Struct, frozen=True, gc=False):
    """A command, with its caller and its idempotency key."""

    command: Command
    caller: Caller
    key: str | None = None
    fingerprint: bytes | None = None
    routing: Routing | None = None


def make_request(command: Command, caller: Caller, key: str | None) -> Request:
    """Return a request, with the fingerprint that tells a copy from a misuse of its key."""
    # 64 bits are enough: a fingerprint is only ever compared with the one of the same key.
    fingerprint = None if key is None else sha256(encode_command(command)).digest()[:8]
    return Request(command, caller, key, fingerprint)


class Submission(Struct, frozen=True, gc=False):
    """Requests that arrived together. They apply in order; if atomic, all or none."""

    requests: tuple[Request, ...]
    atomic: bool = False
    shards: int | None = 1  # How many its server knew of. None: it does not matter.
    routed: bool = False  # To one shard of several, where a request may have to wait.
    rehearsal: bool = False  # Nothing is kept. It shows what other shards must reserve.


class RefusedRequest(Struct, frozen=True):
    """A final refusal, kept so that its key gives the same answer for ever."""

    key: str
    fingerprint: bytes
    code: Code
    detail: str
    principal: str
    created_at: datetime
    movement: Movement | None  # What a redrive would try again.
    redrives: str | None  # The first key of the chain, if this was itself a redrive.
    facts: Facts = NO_FACTS

    @property
    def refusal(self) -> Refusal:
        """Return the refusal to replay."""
        return Refusal(self.code, self.detail, self.facts)
