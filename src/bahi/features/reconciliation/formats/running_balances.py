"""Finds a table's opening and closing balance from its balance column, in either order of rows."""

from datetime import date

from bahi.features.reconciliation.formats.tallies import MAX_FLAWS, Tally


class _Order:
    """If the rows are sorted this way, every balance implies the same one at the table's top."""

    def __init__(self) -> None:
        self.first: int | None = None
        self.last = 0
        self.break_count = 0
        self.breaks: list[tuple[int, int, int]] = []  # The row, its balance, and what was due.

    def see(self, row: int, balance: int, implied: int) -> None:
        if self.first is None:
            self.first = implied
        elif implied != self.last:
            self.break_count += 1
            if len(self.breaks) < MAX_FLAWS:
                self.breaks.append((row, balance, balance - implied + self.last))
        self.last = implied


class RunningBalance:
    """Follows one statement's balance column down the table."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._oldest_first, self._newest_first = _Order(), _Order()
        self._top_day: date | None = None
        self._bottom_day: date | None = None
        # What rows of their own call the opening and the closing balance: the top and bottom one.
        self._openings: list[int] = []
        self._closings: list[int] = []

    def after_line(self, row: int, day: date, net: int, balance: int | None) -> None:
        """Take the balance beside a line, once the tally has counted that line."""
        self._top_day, self._bottom_day = self._top_day or day, day
        if balance is not None:
            self._oldest_first.see(row, balance, balance - self._tally.net)
            self._newest_first.see(row, balance, balance + self._tally.net - net)

    def between_lines(self, row: int, balance: int) -> None:
        """Take the balance of a row that moves no money."""
        self._oldest_first.see(row, balance, balance - self._tally.net)
        self._newest_first.see(row, balance, balance + self._tally.net)

    def stated(self, balance: int, is_opening: bool) -> None:
        """Take a balance that its row calls the opening or the closing one."""
        ends = self._openings if is_opening else self._closings
        ends[1:] = [balance]

    def finish(self) -> None:
        """Work out the order of the rows, and give the tally its balances and their flaws."""
        tally, down, up = self._tally, self._oldest_first, self._newest_first
        top, bottom = self._top_day or date.min, self._bottom_day or date.min
        # The figures show the order, and where they fit both ways, the dates do.
        against_down, against_up = (down.break_count, top > bottom), (up.break_count, top < bottom)
        is_newest_first = against_up < against_down
        if down.first is not None and up.first is not None:
            downwards = (down.first, down.last + tally.net)
            upwards = (up.last - tally.net, up.first)
            if against_up != against_down or upwards == downwards:
                tally.opening, tally.closing = upwards if is_newest_first else downwards
        if self._openings:
            tally.opening = self._openings[-1 if is_newest_first else 0]
        if self._closings:
            tally.closing = self._closings[0 if is_newest_first else -1]
        for row, balance, due in (up if is_newest_first else down).breaks:
            tally.check_sum(f"the balance in row {row}", balance, due)
