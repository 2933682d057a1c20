"""Gives a server the routes and checks of payments."""

from bahi.api.feature import Feature
from bahi.features.payments.charges.routes import routes as charge_routes
from bahi.features.payments.jobs import loose_ends
from bahi.features.payments.payouts.routes import routes as payout_routes
from bahi.features.payments.providers.routes import routes as provider_routes
from bahi.features.payments.recovery import manual_decisions, unrecorded
from bahi.features.payments.recovery.routes import routes as recovery_routes
from bahi.features.payments.refunds.routes import routes as refund_routes

FEATURE = Feature(
    "payments",
    [*provider_routes, *charge_routes, *refund_routes, *recovery_routes, *payout_routes],
    check_fits={
        **dict.fromkeys(manual_decisions.ACTIONS, manual_decisions.check_fits),
        **dict.fromkeys(unrecorded.ACTIONS, unrecorded.check_fits),
    },
    loose_ends=loose_ends,
)
