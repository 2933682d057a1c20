"""A wall clock that a test can move, for the processes that it starts and for no others."""

from datetime import timedelta
from pathlib import Path

LIBRARIES = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))


class FakeClock:
    """Give `variables` to a process. libfaketime then reads its offset from a file."""

    def __init__(self, folder, *, is_prompt=True):
        """Unless `is_prompt`, the file is read only once a second."""
        assert LIBRARIES, "these tests need libfaketime, from the package faketime"
        self._file = folder / "clock"
        self.variables = {
            "LD_PRELOAD": str(LIBRARIES[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE" if is_prompt else "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",  # Setting a real clock leaves elapsed time alone.
            "NO_FAKE_STAT": "1",
        }
        self.set(timedelta())

    def set(self, offset):
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{offset.total_seconds():+.0f}\n")
        draft.replace(self._file)
