"""Defines the errors of reading a file. A reader may go on past a bad row, but not a bad file."""


class FileError(Exception):
    """The file cannot be read, or not without a guess. The message says what to do."""


class RowError(Exception):
    """One row cannot be read. The others are none the worse."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row}: {cause}")
        self.row = row
        self.cause = cause


class BadValue(Exception):
    """What is wrong with a value, in words that can follow it: "is not a date"."""
