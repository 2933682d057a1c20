"""What payments, refunds, disputes and payouts say of their entries, for `bahi verify`."""

from bahi.features.payments import disputes
from bahi.features.payments.charges import payment_steps
from bahi.features.payments.payouts import payout_plans
from bahi.features.payments.refunds import refund_steps

# By the name of the check. features/audit/checks/owners.py describes the columns.
CLAIMS = {
    "payments": payment_steps.SQL["claims"],
    "refunds": refund_steps.SQL["claims"],
    "disputes": disputes.SQL["claims"],
    "payouts": payout_plans.SQL["payout_claims"],
    "payout_runs": payout_plans.SQL["run_claims"],
}
