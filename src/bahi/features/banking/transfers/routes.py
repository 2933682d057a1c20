"""Banking: transfers and schedules"""

from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Label,
    Name,
    PageQuery,
    Strict,
    optional_text,
    positive_amount,
)
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_text
from bahi.features.banking.transfers import transfers
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.banking.transfers.orders import Order
from bahi.features.banking.transfers.transfers import Transfer, TransferState
from bahi.ledger import Page
from bahi.workflow import adjustments

routes = Routes()


class NewTransfer(Strict, kw_only=True):
    """A payment from a customer's account, within the bank or to another bank."""

    payer: Name = field(name="from")
    to: Annotated[Label, Meta(description="An account, or with `rail` a number at `bank`")]
    amount: Amount
    currency: CurrencyCode
    rail: Annotated[Label | None, Meta(description="Null: within the bank")] = None
    bank: Annotated[Label | None, Meta(description="The payee's, such as an IFSC")] = None
    name: Annotated[Label | None, Meta(description="The payee's")] = None
    reference: Label | None = None

    def parsed(self) -> Order:
        """Return the order, with its names and amount checked."""
        if (self.rail is None) != (self.bank is None):
            raise invalid("a transfer to another bank needs both rail and bank")
        return Order(
            parse_name(self.payer, "from"),
            parse_name(self.to, "to") if self.rail is None else parse_text(self.to, "to"),
            positive_amount(self.amount, "amount"),
            parse_currency(self.currency, "currency"),
            optional_text(self.rail, "rail"),
            optional_text(self.bank, "bank"),
            optional_text(self.name, "name"),
            optional_text(self.reference, "reference"),
        )


class TransfersQuery(PageQuery, kw_only=True):
    """The filters of a list of transfers."""

    account: Name | None = None
    state: TransferState | None = None
    rail: Label | None = None
    reference: Label | None = None
    in_flight: Annotated[bool, Meta(description="Only those whose money is in suspense")] = False
    unapplied: Annotated[bool, Meta(description="Only those that left money unapplied")] = False
    stuck: Annotated[bool, Meta(description="Only those that wait for an operator")] = False


@routes.add("POST", "/v1/transfers", key="required")
async def send_transfer(call: Call, body: NewTransfer) -> Transfer:
    """Pay from a customer's account, within the bank or over a rail."""
    answer = transfers.send(call.books, call.use(FraudCheck), call.caller, call.key, body.parsed())
    return views.shown(await answered(call, answer))


@routes.add("GET", "/v1/transfers")
async def list_transfers(call: Call, query: TransfersQuery) -> Page[Transfer]:
    """List transfers, newest first."""
    search = transfers.Search(
        query.account and parse_name(query.account, "account"),
        query.state,
        query.rail,
        query.reference,
        query.in_flight,
        query.unapplied,
        query.stuck,
    )
    return views.shown(await transfers.find(call.books, call.caller, search, query.paging))


@routes.add("GET", "/v1/transfers/{id}")
async def get_transfer(call: Call, id: str) -> Transfer:
    """Read a transfer, with its history."""
    books, caller = call.books, call.caller
    transfer = await transfers.get(books, caller, id)
    history = await adjustments.added_to(transfer.history, books, caller, transfer.entry_ids)
    return views.shown(replace(transfer, history=history))


@routes.add("POST", "/v1/transfers/{id}/cancel", noted="transfer.cancelled")
async def cancel_transfer(call: Call, id: str) -> Transfer:
    """Call off a transfer that the gateway has not collected, and give its money back."""
    return views.shown(await transfers.cancel(call.books, call.use(FraudCheck), call.caller, id))
