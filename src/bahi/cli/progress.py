"""A progress bar on standard error. It is drawn on a terminal only, and leaves no trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from bahi.client.models import InProgress


class Report(Protocol):
    """A function that moves a progress bar."""

    def __call__(self, count: int, part: float | None = None) -> None:
        """Say how many things are done, and what part of the whole that is (0 to 1), if known."""


@contextmanager
def progress(doing: str, things: str) -> Iterator[Report]:
    """Show a progress bar, and yield the function that moves it.

    For example, `with progress("Reading", "rows") as report`. It is cheap to report every row.
    """
    bar = _bar(things)
    task = bar.add_task(doing, total=None, count=0)
    shown_at = 0.0

    def report(count: int, part: float | None = None) -> None:
        nonlocal shown_at
        if (now := bar.get_time()) - shown_at > 0.1:
            shown_at = now
            bar.update(task, count=count, completed=part, total=None if part is None else 1)

    with bar:
        yield report


@contextmanager
def progress_in_steps() -> Iterator[Callable[[str, int, int | None], None]]:
    """Show a bar for each step in turn. Yield what takes a step, a count and a percent."""
    bar = _bar("done")
    shown: dict[str, TaskID] = {}

    def report(step: str, count: int, percent: int | None) -> None:
        if step not in shown:
            for task in shown.values():
                bar.remove_task(task)
            shown.clear()
            shown[step] = bar.add_task(step, total=None, count=0)
        bar.update(shown[step], count=count, completed=percent, total=100 if percent else None)

    with bar:
        yield report


@contextmanager
def server_progress() -> Iterator[Callable[[InProgress], None]]:
    """Show the progress of a long request, and yield the client's `report`."""
    with progress_in_steps() as report:
        yield lambda work: report(work.step.capitalize(), work.done, work.percent)


def slower_of_two(report: Report) -> tuple[Report, Report]:
    """Share one bar between two pieces of work that go on at once. It shows the slower."""
    latest: dict[int, tuple[float, int]] = {}

    def note(which: int, count: int, part: float | None = None) -> None:
        latest[which] = (part or 0, count)
        least_part, its_count = min(latest.values())
        report(its_count, least_part)

    return partial(note, 0), partial(note, 1)


def _bar(things: str) -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn(f"{{task.fields[count]:,}} {things}", markup=False),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
