"""The gate that each of a job's requests waits at, until the cap and the rate limits let it by.

It is what a job's threads share: the scheduler and the pacer, the lock for both, and the stop.
Invariant: a request passes only when both of those allow it, and is counted by both in that step.
"""

import contextlib
import math
import queue
import threading
import time

from .._http.waiting import NAP, Scope
from ..pricing import Cost
from .arguments import Arguments
from .bounds import units, unreported
from .pacing import Pacer
from .rows import Row
from .scheduler import Scheduler

_SOON = 0.01  # Seconds, for a request that waits for another's reservation to end.


class Halted(Exception):
    """The job stopped, or reached its cap, while a row was waiting to retry or to hop."""


class Gate:
    """The shared state of one run, after earlier ones have `spent` so much."""

    def __init__(self, arguments: Arguments, spent: Cost, scope: Scope) -> None:
        cap = math.inf if arguments.max_cost is None else units(arguments.max_cost)
        before = units(spent.total), unreported(spent)
        self.scheduler: Scheduler[Row] = Scheduler(arguments.concurrency, cap, *before)
        rates = arguments.requests_per_minute, arguments.tokens_per_minute
        self.pacer = Pacer(*rates, arguments.policy.backoff, time.monotonic)
        self.lock = threading.RLock()  # For those two. A signal's handler may cancel the job.
        # Free workers wait on this. It is not entered itself: Ctrl-C there could leave it locked.
        self.call = threading.Condition(self.lock)
        self.why_stopped: BaseException | None = None
        self.was_held_back = False  # The cap has kept a row from running beside the others.
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.scope = scope
        self._front = threading.Lock()  # Held by the worker whose request is the next to go.

    def stop(self, why: BaseException | None) -> None:
        """Start nothing more (JOB-8). The first reason is the one that the caller gets."""
        with self.lock:
            self.scheduler.stop()
            self.why_stopped = self.why_stopped or why
            self.scope.close()
            self.call.notify_all()
        self.wake_reader()

    def wake_reader(self) -> None:
        """Have the caller's thread look again at once."""
        if self._news.empty():
            self._news.put(None)

    def wait_for_news(self) -> None:
        """Let the caller's thread take one nap at most."""
        if self.scope.closed:  # The client's closing reaches the scope, and nothing else.
            self.scheduler.stop()
        with contextlib.suppress(queue.Empty):
            self._news.get(timeout=NAP)

    def next_row(self) -> Row | None:
        """Wait for the next row's turn, and return it. Return None once the job has stopped."""
        row = None
        while row is None and not self.scope.closed:
            with self.lock:
                self.call.wait_for(lambda: self.scope.closed or self.scheduler.can_start())
            row = self._paced_row()
        return row

    def _paced_row(self) -> Row | None:
        with self._front:
            while True:
                with self.lock:
                    if self.scope.closed or not self.scheduler.can_start():
                        return None
                    row = self.scheduler.waiting[0]
                    row.tokens = self.pacer.estimate(row.guess)
                    delay = self.pacer.delay(row.tokens)
                    if not delay:
                        row.sent_at = self.pacer.send(row.tokens)
                        return self.scheduler.start()
                self.scope.sleep(min(delay, NAP))  # An answer may shorten the delay.

    def repeat(self, row: Row, most: int) -> None:
        """Wait for the turn of a retry or a hop, which can cost `most`. No new row overtakes it."""
        with self._front:
            while True:
                with self.lock:
                    if self.scope.closed or self.scheduler.stopped or self.scheduler.is_spent():
                        raise Halted
                    delay = _SOON if self.scheduler.is_tight() else self.pacer.delay(row.tokens)
                    if not delay:
                        row.sent_at = self.pacer.send(row.tokens)
                        self.scheduler.reserve(row, most)
                        return
                self.scope.sleep(min(delay, NAP))
