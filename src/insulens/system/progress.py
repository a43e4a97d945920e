"""Progress reporting: a progress bar on a terminal, and periodic log records otherwise."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

logger = logging.getLogger(__name__)
_LOG_INTERVAL_SECONDS = 30


class ProgressCallback(Protocol):
    """Reports the cumulative amount `completed`, in the units of `total`."""

    def __call__(self, completed: float, note: str = "") -> None: ...


@contextmanager
def show_progress(title: str, total: float | None) -> Iterator[ProgressCallback]:
    """Yield a callback that displays progress toward `total` (None if unknown).

    If stderr is a terminal, it updates a progress bar. Otherwise it logs at most one record every
    30 seconds.
    """
    if not sys.stderr.isatty():
        yield _ProgressLogger(title, total)
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda completed, note="": bar.update(task, completed=completed, note=note)


def track_progress[Item](items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    """Yield `items` unchanged while displaying how many of `total` have been consumed."""
    with show_progress(title, total) as report_progress:
        for completed, item in enumerate(items, 1):
            yield item
            report_progress(completed)


class _ProgressLogger:
    def __init__(self, title: str, total: float | None) -> None:
        self.title, self.total = title, total
        self.previous: tuple[float, float] | None = None

    def __call__(self, completed: float, note: str = "") -> None:
        now = time.monotonic()
        previous_time, previous_completed = self.previous = self.previous or (now, completed)
        elapsed_seconds, increment = now - previous_time, completed - previous_completed
        if elapsed_seconds < _LOG_INTERVAL_SECONDS or increment <= 0:
            return
        self.previous = now, completed
        status = f"{completed:.0f}"
        if self.total:
            remaining_seconds = (self.total - completed) * elapsed_seconds / increment
            status = f"{completed / self.total:.0%}, {remaining_seconds / 60:.1f} min left"
        logger.info("%s: %s", self.title, f"{status} {note}".rstrip())
