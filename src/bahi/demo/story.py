"""The demo's story, which plays its chapters in order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime
from zoneinfo import ZoneInfo

from bahi.client import Client
from bahi.demo import back_office, market, present
from bahi.demo.outside import Outside
from bahi.demo.past import Restated, book_past, book_settlements
from bahi.demo.trade import last_month_end, past_days


@dataclass(frozen=True)
class Story:
    """The dates, ids and key that a visitor needs in order to look around."""

    first_day: date
    closed_through: date
    restated: Restated
    dead_letter_id: str
    proposal_id: str
    finance_key: str = field(repr=False)  # Of a second admin.


def play(admin: Client, tell: Callable[[str], object] = lambda doing: None) -> Story:
    """Book the demo's story in a new ledger that is served with --sandbox.

    `admin` needs an admin's key. `tell` is called with the title of each chapter as it starts.
    """
    admin.sandbox_settlements()  # Any other ledger refuses this, before anything is written to it.
    zone = ZoneInfo(admin.ledger().timezone)
    today = datetime.now(zone).date()
    days, month_end, outside = past_days(today), last_month_end(today), Outside()
    with market.staff_clients(admin) as staff:
        tell(f"Opening {len(market.SHOPS)} shops")
        market.open_books(staff.finance)

        tell(f"Booking {len(days)} days of orders, refunds and payouts")
        restated = book_past(staff, outside, days, zone)
        dead_letter_id = back_office.make_differences(staff, outside, days, zone)
        book_settlements(staff.finance, outside, zone)

        tell("Paying the shops, and taking today's card payments")
        present.pay_shops(staff.finance, outside, zone)
        todays_report = present.take_payments(staff, outside, zone)

        tell("Reconciling with the card provider and the bank")
        back_office.reconcile(staff.finance, outside, todays_report)
        back_office.work_cases(staff.finance, zone)

        tell(f"Closing {month_end:%B}, and sealing the books")
        staff.finance.close_period(month_end)
        proposal_id = back_office.propose_reversal(staff)
        staff.finance.seal()
    return Story(days[0], month_end, restated, dead_letter_id, proposal_id, staff.finance_key)
