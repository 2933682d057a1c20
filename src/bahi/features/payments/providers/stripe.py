"""Calls Stripe through its own library, with its rules for retries and for paging."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import count, islice
from typing import Any, TypeVar

import httpx
import msgspec
import stripe

from bahi.domain.errors import invalid
from bahi.features.payments.providers import stripe_objects
from bahi.features.payments.providers.interface import (
    CLOCK_MARGIN,
    Charge,
    Chargeback,
    Declined,
    Listing,
    Message,
    Missing,
    Repayment,
    Subject,
)
from bahi.features.payments.providers.stripe_objects import FEE, PAYMENT_ID, REFUND_ID, TERMS
from bahi.features.payments.records import Payment, Refund
from bahi.ledger.clock import CLOCK
from bahi.workflow.circuit_breaker import Circuit, NoAnswer

Shape = TypeVar("Shape")
_Request = Callable[[], Awaitable[stripe.StripeObject]]

_PAGE_SIZE = 100  # The most that Stripe gives.
_PAGES_AROUND = 3  # The list is newest first, so what was sent just now is near its start.
_SIGNATURE_SECONDS = 300
# Any other refusal, such as a bad API key, a 409 or a 429, says nothing of an earlier attempt.
_VERDICTS = (stripe.CardError, stripe.InvalidRequestError)
_SERVICES = {"payment": "payment_intents", "refund": "refunds", "dispute": "disputes"}
_EVENT_TYPES = [
    "payment_intent.created",
    "payment_intent.processing",
    "payment_intent.requires_action",
    "payment_intent.amount_capturable_updated",
    "payment_intent.succeeded",
    "payment_intent.payment_failed",
    "payment_intent.canceled",
    "refund.created",
    "refund.updated",
    "refund.failed",
    "charge.refund.updated",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.closed",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.funds_reinstated",
]

stripe.enable_telemetry = False


class _Http(stripe.HTTPClient):
    """Sends the library's requests. Its own client would use a proxy even for loopback."""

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
    """The adapter for Stripe. `Provider` says what each method does."""

    key_life = timedelta(hours=23)  # An hour short of its promise, for clocks and slow requests.
    event_life = timedelta(days=29)  # A day short of its promise.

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
            "metadata": {PAYMENT_ID: payment.id} | _for_a_restore(payment.terms),
        }
        if payment.customer:
            asked["customer"] = payment.customer
        key = _key(payment.id, "authorize")
        return await self._intent(lambda: self._api.payment_intents.create_async(asked, key))

    async def capture(self, payment: Payment) -> Charge:
        asked: stripe.params.PaymentIntentCaptureParams = {
            "amount_to_capture": payment.capture_amount
        }
        if metadata := _for_a_restore(payment.terms, payment.capture_fee):
            asked["metadata"] = metadata
        id, key = _intent_id(payment), _key(payment.id, "capture")
        return await self._intent(lambda: self._api.payment_intents.capture_async(id, asked, key))

    async def cancel(self, payment: Payment) -> Charge:
        id, key = _intent_id(payment), _key(payment.id, "cancel")
        return await self._intent(lambda: self._api.payment_intents.cancel_async(id, {}, key))

    async def refund(self, payment: Payment, refund: Refund) -> Repayment:
        asked: stripe.params.RefundCreateParams = {
            "payment_intent": _intent_id(payment),
            "amount": refund.amount,
            "metadata": {REFUND_ID: refund.id} | _for_a_restore(refund.terms, refund.fee),
        }
        key = _key(refund.id, "refund")
        made = await self._call(
            stripe_objects.Refund, lambda: self._api.refunds.create_async(asked, key)
        )
        return stripe_objects.repayment(made)

    async def charge(self, id: str) -> Charge:
        retrieve = self._api.payment_intents.retrieve_async
        return stripe_objects.charge(await self._read(stripe_objects.Intent, lambda: retrieve(id)))

    async def repayment(self, id: str) -> Repayment:
        retrieve = self._api.refunds.retrieve_async
        return stripe_objects.repayment(
            await self._read(stripe_objects.Refund, lambda: retrieve(id))
        )

    async def chargeback(self, id: str) -> Chargeback:
        retrieve = self._api.disputes.retrieve_async
        return stripe_objects.chargeback(
            await self._read(stripe_objects.Dispute, lambda: retrieve(id))
        )

    async def find_charge(self, payment: Payment, around: datetime | None) -> Charge | None:
        # It was sent after it was stored, and for no longer than its key is remembered.
        first, last = around or payment.created_at, around or payment.created_at + self.key_life
        created = {"gte": _seconds(first - CLOCK_MARGIN), "lte": _seconds(last + CLOCK_MARGIN)}
        most_pages = _PAGES_AROUND if around else None
        id = await self._find("payment", payment.id, {"created": created}, most_pages)
        return await self.charge(id) if id else None

    async def find_repayment(self, payment: Payment, refund: Refund) -> Repayment | None:
        id = await self._find("refund", refund.id, {"payment_intent": _intent_id(payment)})
        return await self.repayment(id) if id else None

    async def events(self, since: datetime, *, after: str | None) -> Listing:
        asked = _paged({"types": _EVENT_TYPES, "created": {"gte": _seconds(since)}}, after)
        page = await self._read(
            stripe_objects.Page[stripe_objects.Event], lambda: self._api.events.list_async(asked)
        )
        return _listing(page, [stripe_objects.event_message(event) for event in page.data])

    async def objects(
        self,
        subject: Subject,
        *,
        since: datetime | None = None,
        charge_id: str | None = None,
        after: str | None,
    ) -> Listing:
        filters = {"created": since and {"gte": _seconds(since)}, "payment_intent": charge_id}
        return await self._list(subject, filters, after)

    def message(self, body: bytes, headers: Mapping[str, str]) -> Message | None:
        # The library cannot compare what is not ASCII.
        signature = headers.get("stripe-signature", "").encode("ascii", "replace").decode()
        try:
            stripe.WebhookSignature.verify_header(
                body, signature, self._webhook_secret, _SIGNATURE_SECONDS
            )
            return stripe_objects.event_message(
                msgspec.json.decode(body, type=stripe_objects.Event)
            )
        except (stripe.SignatureVerificationError, ValueError):
            raise invalid(
                "this is no event that the provider signed in the last 5 minutes"
            ) from None

    async def _find(
        self, subject: Subject, our_id: str, filters: dict[str, Any], most_pages: int | None = None
    ) -> str | None:
        after = None
        for _ in islice(count(), most_pages):
            page = await self._list(subject, filters, after)
            for message in page.messages:
                if message.sighting and message.sighting.our_id == our_id:
                    return message.subject_id
            if not (after := page.next):
                break
        return None

    async def _list(self, subject: Subject, filters: dict[str, Any], after: str | None) -> Listing:
        service: Any = getattr(self._api, _SERVICES[subject])
        asked = _paged(filters, after)
        page = await self._read(
            stripe_objects.Page[stripe_objects.Item], lambda: service.list_async(asked)
        )
        return _listing(page, [stripe_objects.listed_message(subject, item) for item in page.data])

    async def _intent(self, request: _Request) -> Charge:
        return stripe_objects.charge(await self._call(stripe_objects.Intent, request))

    async def _read(self, shape: type[Shape], request: _Request) -> Shape:
        try:
            return await self._call(shape, request)
        except Declined as refusal:
            kind = Missing if str(refusal) == "resource_missing" else NoAnswer
            raise kind(f"{self._name} refused a look-up: {refusal}") from None

    async def _call(self, shape: type[Shape], request: _Request) -> Shape:
        async def send() -> Shape | Declined | NoAnswer:
            try:
                answer = await request()
                date = answer.last_response and answer.last_response.headers.get("date")
                return msgspec.convert(answer.to_dict() | {"date": date}, shape)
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
    decline_code = getattr(error.error, "decline_code", None)
    why = stripe_objects.failure(error.code or "invalid_request", decline_code, error.user_message)
    return Declined(why, intent and intent.id)


def _for_a_restore(terms: str | None, fee: int | None = None) -> dict[str, str]:
    """Return the metadata from which a request is recognised once a restore has lost its row.

    A request that was stored without terms gets none, since a key's parameters must never change.
    """
    if terms is None:
        return {}
    return {TERMS: terms} if fee is None else {TERMS: terms, FEE: str(fee)}


def _seconds(moment: datetime) -> int:
    return int(moment.timestamp())


def _paged(filters: dict[str, Any], after: str | None) -> Any:
    asked = filters | {"limit": _PAGE_SIZE, "starting_after": after}
    return {name: value for name, value in asked.items() if value}


def _listing(page: stripe_objects.Page[Any], messages: list[Message | None]) -> Listing:
    as_of = parsedate_to_datetime(page.date) if page.date else CLOCK.estimate()
    last = page.data[-1].id if page.has_more else None
    return Listing([message for message in messages if message], last, as_of)
