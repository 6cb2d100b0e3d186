"""Runs a job from this machine, on threads.

The caller's own thread reads the items, runs `prompt` and hands out the results. Each worker takes
a row from the gate, buys it, and has saved it before it takes another. So a kill loses at most one
request for each worker (JOB-10).
"""

import atexit
import logging
import math
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

from .._errors import GeminiError, InvalidRequest, JobStopped
from .._http.waiting import NAP
from . import bounds, faults
from .gate import Gate
from .job import Job
from .journal import JournalError
from .purchase import Purchase
from .results import JobResult
from .rows import Row

_GRACE_SECONDS = 0.2  # How long Ctrl-C waits for the rows in flight.
_END = object()
_HELD_BACK = GeminiError(
    "the cap on cost limits how many rows run at once, since each reserves the most that it can "
    "cost; a lower budget for output lets more of them run",
    option="max_output_tokens",
    advice="pass max_output_tokens=",
)


class Workers(Job[Any]):
    """One run of a job on this machine. It sends nothing until it is iterated."""

    def _begin(self) -> None:
        arguments, journal, cost = self._arguments, self._journal, self.cost()
        if journal.batches(ended=False):  # JOB-19
            raise InvalidRequest(
                f"{journal.name} has rows in an unfinished batch, which this job would buy again",
                option="batch",
                advice="pass batch=True to wait for that batch, or to cancel it",
            )
        if arguments.max_cost is not None and bounds.has_no_price(cost):  # JOB-7
            raise InvalidRequest(
                f"the cap cannot be kept, since {journal.name} has cost {cost}; "
                "run with no cap, or name another journal",
                option="max_cost",
            )
        self._items = iter(arguments.items)
        self._gate = Gate(arguments, cost, self._scope)
        self._scheduler = self._gate.scheduler
        self._lock = self._gate.lock  # Also for the counts, and for the next two fields.
        self._threads: list[threading.Thread] = []  # The workers.
        self._closing = False
        self._has_items = True
        self._input_error: Exception | None = None
        self._failures = faults.Failures()

    # The caller's thread

    def _results(self) -> Iterator[JobResult[Any] | None]:
        scheduler, has_warned = self._scheduler, False
        atexit.register(self._at_exit)
        while not self._cancelled:
            with self._lock:
                row = scheduler.deliver()
                read = self._has_items and scheduler.wants_row()
                all_delivered = not self._has_items and not scheduler.window
                stuck = scheduler.stuck()
            if self._gate.was_held_back and not has_warned:
                has_warned = True
                _tell(_HELD_BACK)
            if read:
                self._read()
            self._call_a_worker()
            if row is not None:
                self._note_outcome(row)
                yield row.result
            elif all_delivered or stuck:
                self._end(all_delivered)
                return
            else:
                yield None
                if not read:
                    self._gate.wait_for_news()

    def _read(self) -> None:
        try:
            item = next(self._items, _END)
            if item is _END:
                self._has_items, self._total = False, self._rows.read
                return
            row = self._rows.make(item)
        except JournalError as error:
            self._gate.stop(faults.stopped_by("the journal has failed", error))
            return
        except Exception as error:
            # The caller's own. As with the built-in `map`, the rows before it come first.
            self._has_items, self._input_error = False, error
            return
        row.finished = row.result is not None
        if not row.finished:
            row.reserved = self._rows.bounds.reservation(row.bound, hop=row.resumes)
        with self._lock:
            self._scheduler.add(row)
            if row.result is not None:
                self._rows.count(row.result)

    def _call_a_worker(self) -> None:
        """Wake or add one worker if a row could start. That one calls the next."""
        with self._lock:
            if not self._scheduler.can_start():
                return
            if len(self._threads) > self._scheduler.in_flight:
                self._gate.call.notify()
            else:  # A daemon, since on Windows nothing ends Python's own wait for any other thread.
                thread = threading.Thread(target=self._work, name="gemini_ref job", daemon=True)
                self._threads.append(thread)  # First, since Ctrl-C can come while it starts.
                thread.start()

    def _note_outcome(self, row: Row) -> None:
        """JOB-4: stop after a long run of failures. A row that was not sent shows nothing."""
        assert row.result is not None
        if row.answered:
            self._failures.answered()
        elif row.answered is not None and row.result.error is not None:
            again = row.earlier is not None
            if stopped := self._failures.failed(row.index, row.result.error, again=again):
                self._gate.stop(stopped)

    def _end(self, all_delivered: bool) -> None:
        """Raise whatever kept the job from its last row."""
        if all_delivered and self._input_error is not None:
            raise self._input_error
        if all_delivered or self._cancelled:
            return
        if self._session.closed:
            closed = InvalidRequest("the client is closed")
            self._gate.stop(faults.stopped_by("nothing can be sent", closed))
        reason = "the job has reached its cap on cost"
        if count := bounds.unreported(self.cost()):
            reason += f", in which {count:,} requests with no counts stand at their whole budget"
        raise self._gate.why_stopped or JobStopped(reason, option="max_cost")

    def _cancel(self, give_up: bool) -> int:
        self._gate.stop(None)
        return 0

    def _close(self, *, interrupted: bool = False) -> None:
        """JOB-8: wait for the rows in flight. After Ctrl-C, they are saved in the background."""
        self._gate.stop(None)
        with self._lock:
            self._cancelled = self._closing = True
            self._release_if_done()
        if threading.current_thread() in self._threads:
            return  # The garbage collector has closed the loop, and it can run in any thread.
        give_up = time.monotonic() + (_GRACE_SECONDS if interrupted else math.inf)
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < give_up:
                thread.join(NAP)

    def _at_exit(self) -> None:
        if count := self._scheduler.in_flight:
            _tell(f"waiting for {count:,} rows that are paid for; Ctrl-C gives them up")
        self._close()

    def _release_if_done(self) -> None:
        if self._closing and not self._scheduler.in_flight:
            self._journal.close()
            atexit.unregister(self._at_exit)

    # A worker's thread

    def _work(self) -> None:
        while (row := self._gate.next_row()) is not None:
            purchase = Purchase(self._rows, self._gate, row)
            try:
                self._call_a_worker()
                row.result = purchase.run()
            except BaseException as error:  # Such as a fault in a validator of the caller's type.
                self._gate.stop(error)
            del row.request
            with self._lock:
                if row.result is None:
                    self._scheduler.abandon()
                else:
                    self._scheduler.finish(row, purchase.size)
                    self._rows.count(row.result)
                self._release_if_done()
            self._gate.wake_reader()


def _tell(notice: object) -> None:
    faults.log.warning("%s", notice)
    if not (faults.log.handlers or logging.root.handlers):  # Nobody would see that record.
        warnings.warn(str(notice), stacklevel=1)
