"""What transfers and interest say of their entries, for `bahi verify`."""

from bahi.features.banking.end_of_day import state
from bahi.features.banking.interest import GRAINS
from bahi.features.banking.transfers import orders

# By the name of the check. features/audit/checks/owners.py describes the columns.
CLAIMS = {
    "transfers": orders.SQL["claims"],
    "interest": state.SQL["claims"].replace("{grains}", str(GRAINS)),
}
