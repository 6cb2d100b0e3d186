"""The progress bar of `map`, with the cost so far and the time left."""

import time
from datetime import timedelta

from .._jobs.results import JobProgress
from . import _terminal as terminal


class Meter:
    """Keeps a job's latest progress, and words it as one line."""

    def __init__(self, total: int, batch: bool) -> None:
        self._total, self._batch = total, batch
        self._progress: JobProgress | None = None
        self._started = time.monotonic()

    def update(self, progress: JobProgress) -> None:
        self._progress = progress
        if progress.done in (0, self._total):  # In between, the line is drawn five times a second.
            terminal.status(self.line())

    def line(self) -> str:
        progress, total = self._progress, self._total
        if progress is None or not total:
            return ""
        text = f"[{'#' * (20 * progress.done // total):20}] {progress.done:,}/{total:,}"
        if progress.failed:
            text += f", {progress.failed:,} failed"
        text += f", ${progress.cost.total:.4f}{'' if progress.cost.complete else ' or more'}"
        seconds = time.monotonic() - self._started
        if self._batch:
            text += f", waited {timedelta(seconds=round(seconds))}"
        elif bought := progress.done - progress.reused:  # A reused row says nothing of the pace.
            text += f", {timedelta(seconds=round(seconds / bought * (total - progress.done)))} left"
        return text
