"""Shows payments, transfers and payouts, each with its timeline through to the bank."""

from starlette.responses import Response

from bahi.api.routes import entries
from bahi.console.pages.entries import trails_of
from bahi.console.routing import Pages
from bahi.console.visit import Visit
from bahi.features.banking.transfers import routes as transfer_routes
from bahi.features.payments.charges import routes as payment_routes
from bahi.features.payments.payouts import routes as payout_routes
from bahi.features.payments.recovery import routes as recovery_routes

pages = Pages()


@pages.add("/payments")
async def payment_list(visit: Visit) -> Response:
    """List the payments."""
    page = await visit.read(payment_routes.list_payments, **visit.paged("state", "to", "stuck"))
    unrecorded = await visit.find(recovery_routes.list_unrecorded_payments, limit="1")
    return visit.page("payments/payments.html", page=page, unrecorded=unrecorded)


@pages.add("/payments/{id}")
async def payment_page(visit: Visit, id: str) -> Response:
    """Show a payment and its refunds."""
    payment = await visit.read(payment_routes.get_payment, id)
    booked = [payment.entry_id, *(refund.entry_id for refund in payment.refunds or [])]
    return visit.page(
        "payments/payment.html",
        payment=payment,
        entry=payment.entry_id and await visit.find(entries.get_entry, payment.entry_id),
        trails=await trails_of(visit, list(filter(None, booked))),
    )


@pages.add("/transfers")
async def transfer_list(visit: Visit) -> Response:
    """List the transfers."""
    query = visit.paged("state", "account", "rail", "in_flight", "stuck")
    return visit.page(
        "payments/transfers.html", page=await visit.read(transfer_routes.list_transfers, **query)
    )


@pages.add("/transfers/{id}")
async def transfer_page(visit: Visit, id: str) -> Response:
    """Show a transfer and its entries."""
    transfer = await visit.read(transfer_routes.get_transfer, id)
    booked = [await visit.find(entries.get_entry, entry_id) for entry_id in transfer.entry_ids]
    return visit.page(
        "payments/transfer.html",
        transfer=transfer,
        entries=list(filter(None, booked)),
        trails=await trails_of(visit, transfer.entry_ids),
    )


@pages.add("/payouts")
async def run_list(visit: Visit) -> Response:
    """List the payout runs."""
    page = await visit.read(payout_routes.list_payout_runs, **visit.paged())
    return visit.page("payments/payout_runs.html", page=page)


@pages.add("/payouts/{id}")
async def run_page(visit: Visit, id: str) -> Response:
    """Show a payout run and its payouts."""
    run = await visit.read(payout_routes.get_payout_run, id)
    return visit.page(
        "payments/payout_run.html",
        run=run,
        page=await visit.read(payout_routes.list_payouts, id, **visit.paged("account")),
        trails=await trails_of(visit, [run.entry_id] if run.entry_id else []),
    )


@pages.add("/payouts/{id}/payouts.csv")
async def run_csv(visit: Visit, id: str) -> Response:
    """Download a run's payouts."""
    return await visit.download(payout_routes.list_payouts, id, format="csv")
