"""Runs a job from this machine, on a pool of threads.

The caller's own thread reads the items, runs `prompt` and hands out the results. Each worker takes
a row from the gate, buys it, and has saved it before it takes another. So a kill loses at most one
request for each worker (JOB-10).
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
import math
import queue
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

from .._errors import GeminiError, InvalidRequest, JobStopped
from .._http.waiting import NAP
from . import bounds, faults
from .gate import Gate
from .journal import JournalError
from .pacing import Pacer
from .purchase import Purchase, most_for
from .results import JobResult
from .rows import Row, Rows
from .runner import Runner, log
from .scheduler import Scheduler

_GRACE_SECONDS = 0.5  # How long Ctrl-C waits for the rows in flight.
_END = object()


class Workers(Runner):
    """One run of a job on this machine."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        arguments, journal = rows.arguments, rows.journal
        if journal.batches(ended=False):  # JOB-19
            raise InvalidRequest(
                f"{journal.name} has rows in an unfinished batch, which this job would buy again",
                option="batch",
                advice="pass batch=True to wait for that batch, or to cancel it",
            )
        cost, cap = journal.cost(), math.inf
        if arguments.max_cost is not None:
            cap = bounds.units(arguments.max_cost)
            if bounds.has_no_price(cost):  # JOB-7
                raise InvalidRequest(
                    f"the cap cannot be kept, since {journal.name} has cost {cost}; "
                    "run with no cap, or name another journal",
                    option="max_cost",
                )
        self._scheduler: Scheduler[Row] = Scheduler(
            arguments.concurrency, cap, bounds.units(cost.total), bounds.unreported(cost)
        )
        rates = arguments.requests_per_minute, arguments.tokens_per_minute
        pacer = Pacer(*rates, arguments.session.policy(arguments.options).backoff, time.monotonic)
        self._gate = Gate(self._scheduler, pacer, self.scope)
        self._lock = self._gate.lock  # Also for the counts, and for the next three fields.
        self._reader_sleeps = False
        self._hired = 0
        self._closing = False
        self._released = threading.Event()  # The journal has been closed.
        self._items = iter(arguments.items)
        self._input_error: Exception | None = None
        self._failures = faults.Failures()
        self._has_warned = False
        self._pool = concurrent.futures.ThreadPoolExecutor(arguments.concurrency, "gemini_ref job")

    # The caller's thread

    def results(self) -> Iterator[JobResult[Any] | None]:
        scheduler = self._scheduler
        while not self.cancelled:
            with self._lock:
                row = scheduler.deliver()
                more_items = not self.exhausted and self._input_error is None
                read = more_items and scheduler.wants_row()
                all_delivered = not more_items and not scheduler.window
                stuck, held_back = scheduler.stuck(), scheduler.is_held_back()
                self._reader_sleeps = row is None and not read
            if held_back and not self._has_warned:
                self._warn_of_the_cap()
            if read:
                self._read()
            self._hire()
            if row is not None:
                self._note_outcome(row)
                yield row.result
            elif all_delivered or stuck:
                self._end(all_delivered)
                return
            else:
                yield None
                if not read:
                    self._sleep()

    def _sleep(self) -> None:
        if self.rows.arguments.session.closed and not self._scheduler.stopped:
            closed = InvalidRequest("the client is closed")
            self._gate.stop(faults.stopped_by("nothing can be sent", closed))
        with contextlib.suppress(queue.Empty):
            self._gate.news.get(timeout=NAP)

    def _read(self) -> None:
        try:
            item = next(self._items, _END)
            if item is _END:
                self.exhausted = True
                return
            row = self.rows.make(item)
        except JournalError as error:
            self._gate.stop(faults.stopped_by("the journal has failed", error))
            return
        except Exception as error:
            # The caller's own. As with the built-in `map`, the rows before it come first.
            self._input_error = error
            return
        if row.result is None:
            resumes = row.earlier is not None and row.earlier.resumes(row.room)
            row.reserved = most_for(self.rows, row, hop=resumes)
        with self._lock:
            if row.result is None:
                self._scheduler.add(row)
            else:
                self._scheduler.add_finished(row)
                self.rows.count(row.result)

    def _hire(self) -> None:
        """Add workers for the rows that wait. A worker leaves when no row can start."""
        concurrency, scheduler = self.rows.arguments.concurrency, self._scheduler
        if self._hired == concurrency or self.scope.closed:
            return
        with self._lock:
            wanted = min(concurrency, scheduler.in_flight + len(scheduler.waiting))
            new = max(wanted - self._hired, 0) if scheduler.can_start() else 0
            self._hired += new
        for _ in range(new):
            self._pool.submit(self._work)

    def _note_outcome(self, row: Row) -> None:
        """JOB-4: stop after a long run of failures. A row that was not sent shows nothing."""
        assert row.result is not None
        if row.answered:
            self._failures.answered()
        elif row.answered is not None and row.result.error is not None:
            again = row.earlier is not None
            if stopped := self._failures.failed(row.index, row.result.error, again=again):
                self._gate.stop(stopped)

    def _warn_of_the_cap(self) -> None:
        self._has_warned = True
        notice = GeminiError(
            "the cap on cost limits how many rows run at once, since each reserves the most that "
            "it can cost; a lower budget for output lets more of them run",
            option="max_output_tokens",
            advice="pass max_output_tokens=",
        )
        log.warning("%s", notice)
        if not (log.handlers or logging.root.handlers):  # Nobody would see that record.
            warnings.warn(str(notice), stacklevel=4)

    def _end(self, all_delivered: bool) -> None:
        """Raise whatever kept the job from its last row."""
        if self.cancelled or (all_delivered and self.exhausted):
            return
        if all_delivered and self._input_error is not None:
            raise self._input_error
        reason = "the job has reached its cap on cost"
        if count := bounds.unreported(self.rows.journal.cost()):
            reason += f", in which {count:,} requests with no counts stand at their whole budget"
        raise self._gate.why_stopped or JobStopped(reason, option="max_cost")

    def cancel(self, give_up: bool) -> int:
        self.cancelled = True
        self._gate.stop(None)
        return 0

    def close(self, *, interrupted: bool = False) -> None:
        """JOB-8: wait for the rows in flight. After Ctrl-C, they are saved in the background."""
        was_closing, self._closing = self._closing, True
        self.cancel(give_up=False)
        self._release_if_done()
        patience = math.inf
        if interrupted:
            patience = 0 if was_closing else _GRACE_SECONDS
        give_up = time.monotonic() + patience
        while not self._released.is_set() and time.monotonic() < give_up:
            self._released.wait(NAP)
        # With no row in flight, each worker is on its way out.
        self._pool.shutdown(wait=self._released.is_set())

    def _release_if_done(self) -> None:
        with self._lock:
            if self._closing and not self._scheduler.in_flight:
                self.rows.journal.close()
                self._released.set()

    # A worker's thread

    def _work(self) -> None:
        while (turn := self._gate.next_row()) is not None:
            row = turn[0]
            purchase = Purchase(self.rows, self._gate, *turn)
            try:
                row.result = purchase.run()
            except BaseException as error:  # Such as a fault in a validator of the caller's type.
                self._gate.stop(error)
            del row.request
            with self._lock:
                if row.result is None:
                    self._scheduler.abandon(row)
                else:
                    self._scheduler.finish(row, purchase.size)
                    self.rows.count(row.result)
                self._release_if_done()
                wake, self._reader_sleeps = self._reader_sleeps, False
            if wake:
                self._gate.news.put(None)
        with self._lock:
            self._hired -= 1
            if self._scheduler.can_start():  # A row has come since this worker gave up on one.
                self._gate.news.put(None)
