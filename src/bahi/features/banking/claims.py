"""What transfers and interest say of their entries, for `bahi verify`."""

from bahi.features.banking.interest import GRAINS
from bahi.storage.postgres import queries

CLAIMS = {
    check: sql.replace("{grains}", str(GRAINS)) for check, sql in queries.load(__file__).items()
}
