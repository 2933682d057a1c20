"""What transfers and interest say of their entries, for `bahi verify`."""

from bahi.banking.interest import GRAINS
from bahi.storage import queries

CLAIMS = {
    check: sql.replace("{grains}", str(GRAINS))
    for check, sql in queries.load("bahi.banking", "claims").items()
}
