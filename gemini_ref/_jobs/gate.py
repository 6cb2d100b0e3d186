"""The gate that each of a job's requests waits at, until the cap and the rate limits let it by.

It is what a job's threads share: the scheduler and the pacer, the lock for both, and the stop.
"""

from __future__ import annotations

import queue
import threading

from .._http.waiting import NAP, Scope
from .pacing import Pacer, guess_tokens
from .rows import Row
from .scheduler import Scheduler

_LOOK_AGAIN = 0.01  # Seconds, for a request that waits for another's reservation to end.


class Halted(Exception):
    """The job stopped, or reached its cap, while a row was waiting to retry or to hop."""


class Gate:
    """The shared state of one run. Once `scope` is closed, nobody waits here any more."""

    def __init__(self, scheduler: Scheduler[Row], pacer: Pacer, scope: Scope) -> None:
        self.scheduler, self.pacer = scheduler, pacer
        self.lock = threading.RLock()  # For those two. A signal's handler may cancel the job.
        self.why_stopped: BaseException | None = None
        self.news: queue.SimpleQueue[None] = queue.SimpleQueue()  # Wakes the caller's thread.
        self._scope = scope
        self._front = threading.Lock()  # Held by the worker whose request is the next to go.

    def stop(self, why: BaseException | None) -> None:
        """Start nothing more (JOB-8). The first reason is the one that the caller gets."""
        with self.lock:
            self.scheduler.stop()
            self.why_stopped = self.why_stopped or why
        self._scope.close()
        self.news.put(None)

    def next_row(self) -> tuple[Row, int, float] | None:
        """Wait for the next row's turn. Return it, its tokens and the time; None if none can go."""
        with self._front:
            while True:
                with self.lock:
                    if self._scope.closed or not self.scheduler.can_start():
                        return None
                    body = self.scheduler.waiting[0].request.body
                    tokens = self.pacer.estimate(guess_tokens(body))
                    delay = self.pacer.delay(tokens)
                    if not delay:
                        return self.scheduler.start(), tokens, self.pacer.send(tokens)
                self._scope.sleep(min(delay, NAP))  # An answer may shorten the delay.

    def repeat(self, row: Row, tokens: int, most: int, after: float) -> float:
        """Wait `after` seconds, and then for the turn of a retry or a hop. Return the time."""
        self._scope.sleep(after)
        with self._front:
            while True:
                with self.lock:
                    if self._scope.closed or self.scheduler.stopped or self.scheduler.is_spent():
                        raise Halted
                    delay = self.pacer.delay(tokens) if self.scheduler.can_repeat() else _LOOK_AGAIN
                    if not delay:
                        self.scheduler.repeat(row, most)
                        return self.pacer.send(tokens)
                self._scope.sleep(min(delay, NAP))
