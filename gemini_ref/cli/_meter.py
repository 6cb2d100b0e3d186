"""The progress bar of `map`, with the cost so far and the time left."""

from __future__ import annotations

import time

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
            return f"{text}, waited {_duration(seconds)}"
        if bought := progress.done - progress.reused:  # A reused row says nothing of the pace.
            return f"{text}, {_duration(seconds / bought * (total - progress.done))} left"
        return text


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
