"""Stripe, through its own library. Only this file knows its words and its rules for retries."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import httpx
import msgspec
import stripe
from msgspec import Struct
from msgspec.structs import replace

from bahi.books.outside import Circuit, NoAnswer
from bahi.domain.errors import invalid
from bahi.payments.provider import (
    Charge,
    Chargeback,
    Declined,
    Message,
    Missing,
    Repayment,
    Subject,
)
from bahi.payments.records import DisputeState, Payment, Refund

Shape = TypeVar("Shape")

PAYMENT_ID, REFUND_ID = "bahi_payment_id", "bahi_refund_id"  # In its metadata.

_SIGNATURE_SECONDS = 300
# Any other refusal, such as a bad API key, a 409 or a 429, says nothing of an earlier attempt.
_VERDICTS = (stripe.CardError, stripe.InvalidRequestError)
_SUBJECTS: dict[str, Subject] = {
    "payment_intent": "payment",
    "refund": "refund",
    "dispute": "dispute",
}
_DISPUTE_ENDINGS: dict[str, DisputeState] = {
    "won": "won",
    "lost": "lost",
    "warning_closed": "closed",
    "prevented": "closed",
}

stripe.enable_telemetry = False


class _Error(Struct):
    code: str | None = None


class _Intent(Struct):
    id: str
    status: str
    amount_received: int | None = None
    last_payment_error: _Error | None = None
    cancellation_reason: str | None = None
    metadata: dict[str, str] | None = None


class _Refund(Struct):
    id: str
    status: str | None
    amount: int
    payment_intent: str | None = None
    failure_reason: str | None = None
    failure_balance_transaction: str | None = None
    metadata: dict[str, str] | None = None


class _Transaction(Struct):
    id: str
    amount: int
    currency: str


class _Dispute(Struct):
    id: str
    status: str
    reason: str
    amount: int
    currency: str
    payment_intent: str | None
    balance_transactions: list[_Transaction]


class _List(Struct, Generic[Shape]):
    data: list[Shape]


class _Object(Struct):
    object: str
    id: str = ""
    metadata: dict[str, str] | None = None


class _EventData(Struct):
    object: _Object


class _Event(Struct):
    id: str
    data: _EventData


class _Http(stripe.HTTPClient):
    """The library's own client would send even a call to loopback through the system's proxy."""

    name = "httpx"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._client = httpx.AsyncClient(timeout=None, trust_env=url.startswith("https:"))

    async def request_async(
        self, method: str, url: str, headers: Mapping[str, str], post_data: Any = None
    ) -> tuple[bytes, int, Mapping[str, str]]:
        try:
            response = await self._client.request(method, url, headers=headers, content=post_data)
        except httpx.HTTPError as error:
            raise stripe.APIConnectionError(type(error).__name__) from None  # type: ignore[no-untyped-call]
        return response.content, response.status_code, response.headers

    async def close_async(self) -> None:
        await self._client.aclose()


class Stripe:
    key_life = timedelta(hours=23)  # An hour short of its promise, for clocks and slow requests.

    def __init__(self, name: str, url: str, api_key: str, webhook_secret: str) -> None:
        self._name = name
        self._webhook_secret = webhook_secret
        self._circuit = Circuit(name)
        self._http = _Http(url)
        self._api = stripe.StripeClient(
            api_key, base_addresses={"api": url}, http_client=self._http, max_network_retries=0
        ).v1

    async def aclose(self) -> None:
        await self._http.close_async()

    async def authorize(self, payment: Payment) -> Charge:
        asked: stripe.params.PaymentIntentCreateParams = {
            "amount": payment.amount,
            "currency": payment.currency.lower(),
            "payment_method": payment.payment_method,
            "capture_method": "manual",
            "confirm": True,
            "off_session": True,
            "metadata": {PAYMENT_ID: payment.id},
        }
        if payment.customer:
            asked["customer"] = payment.customer
        key = _key(payment.id, "authorize")
        return await self._intent(lambda: self._api.payment_intents.create_async(asked, key))

    async def capture(self, payment: Payment) -> Charge:
        return await self._intent(
            lambda: self._api.payment_intents.capture_async(
                _intent_id(payment),
                {"amount_to_capture": payment.capture_amount},
                _key(payment.id, "capture"),
            )
        )

    async def cancel(self, payment: Payment) -> Charge:
        id, key = _intent_id(payment), _key(payment.id, "cancel")
        return await self._intent(lambda: self._api.payment_intents.cancel_async(id, {}, key))

    async def refund(self, payment: Payment, refund: Refund) -> Repayment:
        asked: stripe.params.RefundCreateParams = {
            "payment_intent": _intent_id(payment),
            "amount": refund.amount,
            "metadata": {REFUND_ID: refund.id},
        }
        key = _key(refund.id, "refund")
        made = await self._call(_Refund, lambda: self._api.refunds.create_async(asked, key))
        return _repayment(made)

    async def charge(self, id: str) -> Charge:
        found = await self._read(_Intent, lambda: self._api.payment_intents.retrieve_async(id))
        return replace(_charge(found), payment_id=(found.metadata or {}).get(PAYMENT_ID))

    async def repayment(self, id: str) -> Repayment:
        return _repayment(await self._read(_Refund, lambda: self._api.refunds.retrieve_async(id)))

    async def chargeback(self, id: str) -> Chargeback:
        it = await self._read(_Dispute, lambda: self._api.disputes.retrieve_async(id))

        def moved(transaction: _Transaction) -> int:
            if transaction.currency == it.currency:
                return transaction.amount
            return it.amount if transaction.amount > 0 else -it.amount  # Stripe converted it.

        movements = {each.id: moved(each) for each in it.balance_transactions if each.amount}
        state = _DISPUTE_ENDINGS.get(it.status, "open")
        return Chargeback(it.id, it.payment_intent, state, it.reason, it.amount, movements)

    async def find_charge(self, payment: Payment) -> Charge | None:
        query = f"metadata['{PAYMENT_ID}']:'{payment.id}'"
        found = await self._read(
            _List[_Intent], lambda: self._api.payment_intents.search_async({"query": query})
        )
        return await self.charge(found.data[0].id) if found.data else None  # A search may be stale.

    async def find_repayment(self, payment: Payment, refund: Refund) -> Repayment | None:
        asked: stripe.params.RefundListParams = {
            "payment_intent": _intent_id(payment),
            "limit": 100,
        }
        found = await self._read(_List[_Refund], lambda: self._api.refunds.list_async(asked))
        return next((it for it in map(_repayment, found.data) if it.refund_id == refund.id), None)

    def message(self, body: bytes, headers: Mapping[str, str]) -> Message | None:
        # The library cannot compare what is not ASCII.
        signature = headers.get("stripe-signature", "").encode("ascii", "replace").decode()
        try:
            stripe.WebhookSignature.verify_header(
                body, signature, self._webhook_secret, _SIGNATURE_SECONDS
            )
            event = msgspec.json.decode(body, type=_Event)
        except (stripe.SignatureVerificationError, ValueError):
            raise invalid(
                "this is no event that the provider signed in the last 5 minutes"
            ) from None
        it = event.data.object
        subject, payment_id = _SUBJECTS.get(it.object), (it.metadata or {}).get(PAYMENT_ID)
        if subject is None or (subject == "payment" and payment_id is None):
            return None
        return Message(event.id, subject, it.id, payment_id)

    async def _intent(self, request: Callable[[], Awaitable[stripe.StripeObject]]) -> Charge:
        return _charge(await self._call(_Intent, request))

    async def _read(
        self, shape: type[Shape], request: Callable[[], Awaitable[stripe.StripeObject]]
    ) -> Shape:
        try:
            return await self._call(shape, request)
        except Declined as refusal:
            silence = Missing if str(refusal) == "resource_missing" else NoAnswer
            raise silence(f"{self._name} refused a look-up: {refusal}") from None

    async def _call(
        self, shape: type[Shape], request: Callable[[], Awaitable[stripe.StripeObject]]
    ) -> Shape:
        async def send() -> Shape | Declined | NoAnswer:
            try:
                return msgspec.convert((await request()).to_dict(), shape)
            except stripe.StripeError as error:
                if isinstance(error, _VERDICTS) and _should_retry(error) is not True:
                    return _declined(error)
                if (error.headers or {}).get("idempotent-replayed") == "true":
                    # An old failure, from a provider that is up. To count it would keep the
                    # circuit open, and so hold back the look-up that can settle it.
                    return self._no_answer(error)
                raise self._no_answer(error) from None
            except msgspec.ValidationError as error:
                raise NoAnswer(f"{self._name} gave an odd answer: {error}", retry=False) from None

        answer = await self._circuit.call(send)
        if isinstance(answer, Declined | NoAnswer):
            raise answer
        return answer

    def _no_answer(self, error: stripe.StripeError) -> NoAnswer:
        # Never its message, which may repeat a part of the API key.
        if (status := error.http_status) is None:
            return NoAnswer(f"{self._name} did not answer")
        retry = _should_retry(error)
        if retry is None:
            retry = status in (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
        return NoAnswer(f"{self._name} answered {status}", retry=retry)


def _key(id: str, act: str) -> stripe.RequestOptions:
    return {"idempotency_key": f"{id}:{act}"}


def _intent_id(payment: Payment) -> str:
    assert payment.provider_id
    return payment.provider_id


def _should_retry(error: stripe.StripeError) -> bool | None:
    return {"true": True, "false": False}.get((error.headers or {}).get("stripe-should-retry", ""))


def _declined(error: stripe.StripeError) -> Declined:
    intent = getattr(error.error, "payment_intent", None)
    return Declined(error.code or "invalid_request", intent and intent.id)


def _charge(intent: _Intent) -> Charge:
    match intent.status:
        case "requires_capture":
            return Charge(intent.id, "authorized")
        case "succeeded":
            return Charge(intent.id, "captured", intent.amount_received or 0)
        case "canceled":
            expired = intent.cancellation_reason in ("automatic", "expired")
            return Charge(intent.id, "ended", failure="authorization_expired" if expired else None)
        case "requires_payment_method":
            error = intent.last_payment_error
            return Charge(intent.id, "ended", failure=(error and error.code) or "declined")
        case "requires_action" | "requires_confirmation":
            return Charge(intent.id, "needs_customer")
    return Charge(intent.id, "processing")


def _repayment(refund: _Refund) -> Repayment:
    ours = (refund.metadata or {}).get(REFUND_ID)
    known = (refund.id, refund.payment_intent, ours)
    if refund.status in ("failed", "canceled"):
        failure, came_back = refund.failure_reason, bool(refund.failure_balance_transaction)
        return Repayment(*known, "failed", refund.amount, failure or refund.status, came_back)
    is_done = refund.status == "succeeded"
    return Repayment(*known, "succeeded" if is_done else "pending", refund.amount)
