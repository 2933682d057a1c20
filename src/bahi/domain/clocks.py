"""Decides whether a reading of the database's clock can be believed.

A reading is compared with the server's wall clock, and that with the time that has elapsed since
the server first believed it. The reading was taken at some moment between asking and answering, so
a slow query or a paused process only widens what is allowed, and never looks like a jump.
"""

from datetime import datetime, timedelta

from msgspec import Struct

from bahi.domain.times import TICK

MARGIN = timedelta(minutes=1)  # By how much two clocks may disagree.

# The wall clock may be corrected by this part of the time that passes, and never add up to a jump.
_DRIFT = 0.001


class Reading(Struct, frozen=True, gc=False):
    """The database's time, with what the server's own clocks said around it."""

    database: datetime
    asked: timedelta  # On the clock of elapsed time, before the database was asked.
    wall: datetime  # The server's, after the database had answered.
    answered: timedelta  # On the clock of elapsed time, after that.

    @property
    def ledger_time(self) -> datetime:
        """Return the time by which the books are kept."""
        return self.database


class Origin(Struct, frozen=True, gc=False):
    """The range of wall-clock times at which the clock of elapsed time stood at zero."""

    earliest: datetime
    latest: datetime
    as_of: timedelta  # The elapsed time at which this was worked out.


def origin_of(reading: Reading) -> Origin:
    """Return the origin that one reading implies."""
    return Origin(reading.wall - reading.answered, reading.wall - reading.asked, reading.answered)


def skew(reading: Reading) -> timedelta:
    """Return the least by which the database is ahead of the server. Behind is negative."""
    waited = reading.answered - reading.asked
    return reading.database - _within(reading.database, reading.wall - waited, reading.wall)


def jump(known: Origin, reading: Reading) -> timedelta:
    """Return how far the server's clock has jumped forward, at least. Back is negative."""
    seen = origin_of(reading)
    if seen.earliest > known.latest:
        return seen.earliest - known.latest
    return min(seen.latest - known.earliest, timedelta())


def objection(known: Origin | None, reading: Reading) -> str | None:
    """Return why the reading cannot be believed, or None if it can."""
    if abs(apart := skew(reading)) > MARGIN:
        side = "ahead of" if apart > timedelta() else "behind"
        return f"the database's clock is {in_words(apart)} {side} the server's"
    if known and abs(jumped := jump(known, reading)) > MARGIN:
        side = "forward" if jumped > timedelta() else "back"
        return f"the clock has jumped {side} by {in_words(jumped)}"
    return None


def followed(known: Origin | None, reading: Reading) -> Origin:
    """Return the origin after a reading that was believed.

    It moves only as fast as a clock drifts, so many small steps add up to a jump as one would.
    """
    seen = origin_of(reading)
    if known is None:
        return seen
    drift = max(seen.as_of - known.as_of, timedelta()) * _DRIFT
    low, high = known.earliest - drift, known.latest + drift
    as_of = max(seen.as_of, known.as_of)
    return Origin(_within(seen.earliest, low, high), _within(seen.latest, low, high), as_of)


def database_origin(known: datetime | None, reading: Reading) -> datetime:
    """Return the database's time at which the clock of elapsed time stood at zero.

    A reading gives only a range. Within it, this keeps to what was known, or else to the server's
    wall clock, which is exact whenever the two clocks are in step.
    """
    guess = known or reading.wall - reading.answered
    return _within(guess, reading.database - reading.answered, reading.database - reading.asked)


def confirms(confirmed_at: datetime, before: Reading, reading: Reading) -> bool:
    """Return whether a confirmation that came between two readings is of the later one's clock."""
    confirmation = Reading(confirmed_at, before.asked, reading.wall, reading.answered)
    return abs(skew(confirmation)) <= MARGIN and abs(skew(reading)) <= MARGIN


def lead_of(recorded: datetime, now: datetime) -> timedelta:
    """Return how far in the future a recorded time is, or zero if that is within the margin."""
    return recorded - now if recorded - now > MARGIN else timedelta()


def times_after(head: datetime, now: datetime) -> tuple[datetime, datetime | None]:
    """Return the time of the commit after this head, and its recorded time if that must differ.

    Recorded times never fall. So a head that is a little ahead of the clock sets the time, and one
    that a wrong clock has left in the future sets only the recorded time.
    """
    if lead_of(head, now):
        return now, head + TICK
    return max(now, head + TICK), None


def in_words(span: timedelta) -> str:
    """Return the length of a span in its largest fitting unit, such as "3 hours"."""
    seconds = abs(span.total_seconds())
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _within(time: datetime, earliest: datetime, latest: datetime) -> datetime:
    return min(max(time, earliest), latest)
