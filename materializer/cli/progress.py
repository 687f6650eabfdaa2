"""A progress bar on a terminal, and a plain line now and then elsewhere."""

import contextlib
import time
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from materializer.cli.formatting import format_duration

_SECONDS_BEFORE_FIRST_LINE = 1
_SECONDS_BETWEEN_LINES = 5


class ProgressBar:
    """The display of how far one piece of work has come."""

    def __init__(self, bar: Progress, title: str, clock: Callable[[], float]) -> None:
        self._bar = bar
        self._title = title
        self._clock = clock
        self._task = bar.add_task(title, total=None, text="")
        self._first_report: tuple[float, int] | None = None  # Its time, and the rows done by then.
        self._next_line_at = clock() + _SECONDS_BEFORE_FIRST_LINE

    def show(self, done: int, total: int, eta: float | None = None, subject: str | None = None) -> None:
        """Shows the rows done and their estimated total. With no `eta`, the seconds left follow from the rate."""
        now = self._clock()
        if self._first_report is None:
            self._first_report = (now, done)
        first_at, first_done = self._first_report
        if eta is None and done > first_done:
            eta = (total - done) * (now - first_at) / (done - first_done)
        description = subject or self._title
        text = f"{done:,} of about {total:,} rows, ETA {format_duration(eta)}"
        self._bar.update(self._task, description=description, completed=done, total=total or None, text=text)
        if not self._bar.console.is_terminal and eta is not None and done < total and now >= self._next_line_at:
            self._next_line_at = now + _SECONDS_BETWEEN_LINES
            click.echo(f"{description}: {text}", err=True)


@contextlib.contextmanager
def progress_bar(title: str, clock: Callable[[], float] = time.monotonic) -> Iterator[ProgressBar]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[text]}"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield ProgressBar(bar, title, clock)
