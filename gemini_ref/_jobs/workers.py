"""Carries out what the scheduler decides: threads that send a job's requests from this machine.

The caller's own thread reads the items, runs `prompt` and hands out the results. Each worker takes
a row, drives its turn as `generate` would, and saves it before it takes another. So a kill loses
at most one row for each worker (JOB-10).
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from decimal import Context, Decimal
from typing import Any

from .._errors import APIError, GeminiError, InvalidRequest, JobStopped, NetworkError
from .._http.loop import drive, new_turn
from .._http.session import Session
from .._request.prepare import Request
from .._rules import lookup
from .._turn.reply import Reply, bills_of
from .._turn.retries import Retries
from ..pricing import Cost
from . import faults
from .journal import JournalError, Saved
from .results import JobResult
from .rows import NO_COST, Row, Rows, price
from .scheduler import MAX_PAUSES, Budget, Limits, Scheduler

_GRACE_SECONDS = 2  # How long Ctrl-C waits for the rows in flight.
_LONGEST_PAUSE = 600  # A 429 that asks for more seconds than this is no per-minute limit.
_USUAL_OUTPUT_LIMIT = 65_536
_END = object()
_EXACT = Context(prec=60)


def units(dollars: Decimal) -> int:
    """Return an amount in the scheduler's unit, which is small enough for any rate."""
    return int(dollars.scaleb(18, _EXACT))


def budget_for(session: Session, model: str, options: Mapping[str, Any], cap: Decimal) -> Budget:
    """Return what the scheduler needs to keep a cap, or refuse a model that has no price."""

    def units_for(input_tokens: int, output_tokens: int) -> int:
        usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": output_tokens}
        cost = lookup.cost(
            model,
            usage,
            backend=session.endpoint.backend,
            location=session.endpoint.location,
            tier=options.get("service_tier"),
            tables=session.tables,
        )
        if not cost.complete:
            raise InvalidRequest(f"{model} has no price for {', '.join(cost.unpriced)}")
        return units(cost.total)

    try:
        longest = options.get("max_output_tokens") or _USUAL_OUTPUT_LIMIT
        return Budget(units(cap), units_for(0, longest), units_for(1, 0))
    except InvalidRequest as error:
        raise InvalidRequest(f"max_cost needs a model with a price: {error}") from None


class _Halted(Exception):
    """The job stopped while a row was waiting to retry or to hop."""


class _JobRetries(Retries):
    """A turn's retries, except that a per-minute 429 goes to `on_limit` and spends none."""

    def __init__(self, request: Request, on_limit: Callable[[APIError], bool]) -> None:
        super().__init__(request.policy, time.monotonic, random.random)
        self._on_limit = on_limit
        self._refusals = 0

    def wait_after(self, error: GeminiError, limit: int) -> float | None:
        if not (isinstance(error, APIError) and error.rate_limited):
            return super().wait_after(error, limit)
        self._refusals += 1
        asked = error.retry_after or 0.0
        # A row that is larger than the quota of a minute is refused even while others get through.
        if self._on_limit(error) and self._refusals < 2 * MAX_PAUSES and not self.expired(asked):
            return asked
        return None


class Workers:
    """One run of a job on this machine."""

    def __init__(
        self, rows: Rows, items: Iterator[Any], limits: Limits, budget: Budget | None
    ) -> None:
        self.exhausted = False  # Whether every item has been read.
        self._rows = rows
        self._items = items
        self._budget = budget
        self._concurrency = limits.concurrency
        if any(not batch.ended for batch in rows.journal.batches()):
            raise InvalidRequest(
                f"{rows.journal.name} has rows in an unfinished batch, which this job would buy "
                "again; pass batch=True to wait for that batch or to cancel it"
            )
        spent = units(rows.journal.cost().total)
        self._scheduler: Scheduler[Row] = Scheduler(limits, budget, spent, time.monotonic)

        self._lock = threading.Lock()  # For the scheduler, the counts, and the fields below.
        self._gate = threading.Lock()  # Held by the worker whose request is the next to go.
        self._stopping = threading.Event()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._reader_sleeps = False
        self._hired = 0
        self._cancelled = False
        self._left_behind = False  # The rows in flight are being saved in the background.
        self._why_stopped: BaseException | None = None
        self._input_error: Exception | None = None
        self._first_rows = faults.FirstRows()
        self._pool = concurrent.futures.ThreadPoolExecutor(self._concurrency, "gemini_ref job")

    # The caller's thread

    def results(self) -> Iterator[JobResult[Any] | None]:
        """Yield each result in order, and None whenever the counts may have changed."""
        scheduler = self._scheduler
        while not self._cancelled:
            with self._lock:
                row = scheduler.deliver()
                more_items = not self.exhausted and self._input_error is None
                read = more_items and scheduler.wants_row()
                all_delivered = not more_items and not scheduler.window
                stuck = scheduler.stuck()
                self._reader_sleeps = row is None and not read
            if read:
                self._read()
            self._hire()
            if row is not None:
                assert row.result is not None
                if self._first_rows.all_refused_alike(row.result):
                    self._stop_for("every row is refused in the same words", row.result.error)
                yield row.result
            elif all_delivered or stuck:
                self._end(all_delivered)
                return
            else:
                yield None
                if not read:
                    with contextlib.suppress(queue.Empty):
                        self._wake.get(timeout=1)  # On Windows, Ctrl-C cannot end an endless wait.

    def _read(self) -> None:
        try:
            item = next(self._items, _END)
            if item is _END:
                self.exhausted = True
                return
            row = self._rows.make(item)
        except JournalError as error:
            self._stop_for("the journal has failed", error)
            return
        except Exception as error:
            # The caller's own. As with the built-in `map`, the rows before it come first.
            self._input_error = error
            return
        with self._lock:
            if row.result is None:
                self._scheduler.add(row)
            else:
                self._scheduler.add_finished(row)
                self._rows.count(row.result)

    def _hire(self) -> None:
        """Add workers for the rows that wait. A worker leaves when no row can start."""
        if self._hired == self._concurrency:
            return
        scheduler = self._scheduler
        with self._lock:
            wanted = min(self._concurrency, len(scheduler.in_flight) + len(scheduler.waiting))
            new = max(wanted - self._hired, 0) if scheduler.can_start() else 0
            self._hired += new
        for _ in range(new):
            self._pool.submit(self._work)

    def _end(self, all_delivered: bool) -> None:
        """Raise whatever kept the job from its last row."""
        if self._cancelled or (all_delivered and self.exhausted):
            return
        if all_delivered and self._input_error is not None:
            raise self._input_error
        raise self._why_stopped or JobStopped("the job has reached max_cost")

    def cancel(self) -> None:
        """Start nothing more, and end `results` with no error. Any thread may call it."""
        self._cancelled = True
        self._stop(None)

    def close(self, *, interrupted: bool = False) -> None:
        """Start nothing more, save the rows in flight, and close the journal (JOB-8).

        If `interrupted`, rows that take long are saved in the background.
        """
        self.cancel()
        if self._left_behind:
            return
        try:
            if not interrupted:
                self._drain()
        finally:
            if not self._rows.journal.closed:  # Ctrl-C came, before this wait or during it.
                self._left_behind = True
                drain = threading.Thread(target=self._drain)
                drain.start()
                drain.join(_GRACE_SECONDS if interrupted else 0)

    def _drain(self) -> None:
        self._pool.shutdown()
        self._rows.journal.close()

    def _stop(self, why: BaseException | None) -> None:
        with self._lock:
            self._scheduler.stop()
            self._why_stopped = self._why_stopped or why
        self._stopping.set()
        self._wake.put(None)

    def _stop_for(self, reason: str, error: GeminiError | None = None) -> None:
        stopped = JobStopped(reason if error is None else f"{reason}: {error}")
        stopped.error = error
        self._stop(stopped)

    # A worker's thread

    def _work(self) -> None:
        while (row := self._next_row()) is not None:
            added = NO_COST
            size = 0
            try:
                saved, added, delivered = self._buy(row)
                size = self._save(row, saved, added)
                if delivered:
                    row.result = self._rows.judge(row.index, row.item, saved)
            except BaseException as error:  # Such as a fault in a validator of the caller's type.
                self._stop(error)
            del row.request
            with self._lock:
                if row.result is None:
                    self._scheduler.abandon(row, units(added.total))
                else:
                    self._scheduler.finish(row, units(added.total), size)
                    self._rows.count(row.result)
                wake, self._reader_sleeps = self._reader_sleeps, False
            if wake:
                self._wake.put(None)

    def _next_row(self) -> Row | None:
        """Wait until the rate limits allow the next row, and return it. None ends the worker."""
        scheduler = self._scheduler
        with self._gate:
            while True:
                with self._lock:
                    if not scheduler.can_start():
                        self._hired -= 1
                        return None
                    delay = scheduler.delay(scheduler.waiting[0])
                    if not delay:
                        return scheduler.start()
                self._stopping.wait(min(delay, 1))  # An answer may shorten the delay.

    def _pace(self, row: Row) -> None:
        """Wait until the rate limits allow a retry or a hop."""
        with self._gate:
            while True:
                with self._lock:
                    if self._scheduler.stopped:
                        raise _Halted
                    delay = self._scheduler.delay(row)
                    if not delay:
                        self._scheduler.repeat(row)
                        return
                self._stopping.wait(min(delay, 1))

    def _buy(self, row: Row) -> tuple[Saved, Cost, bool]:
        """Return what to save of a row, what it cost in this run, and whether it has a result."""
        request, earlier = row.request, row.earlier
        head = earlier.reply if earlier else None
        if head is not None and head.continuation_token:
            # JOB-13: a long answer goes on from its last checkpoint.
            resumed = request._replace(token=head.continuation_token, head=head.parts)
            reply, error, added = self._run_turn(row, resumed, paced=True)
            if isinstance(error, APIError) and error.code == 400 and reply is None:
                # The token may have expired.
                reply, error, again = self._run_turn(row, request, paced=False)
                added += again
            elif reply is None:
                reply = head
        else:
            reply, error, added = self._run_turn(row, request, paced=True)

        settled = error is None or faults.is_final(error, request.body)
        cost = earlier.cost + added if earlier else added
        saved = Saved(settled, cost, reply, error)
        if error is not None and faults.is_shared(error, request.body):
            self._stop_for("every row would fail", error)
            return saved, added, False
        if not settled and self._stopping.is_set():
            return saved, added, False
        self._note(row, saved, added)
        return saved, added, True

    def _run_turn(
        self, row: Row, request: Request, *, paced: bool
    ) -> tuple[Reply | None, GeminiError | None, Cost]:
        """Drive one turn. If `paced`, the scheduler has already counted its first request."""

        def before_request() -> None:
            nonlocal paced
            if not paced:
                self._pace(row)
            paced = False

        session = self._rows.session
        turn = new_turn(session, request, delivers=False)
        turn.retries = _JobRetries(request, lambda error: self._wait_out(row, error))
        error = None
        try:
            for _ in drive(session, request, turn, before_request):
                if turn.wait:  # Wait here, where the end of the job cuts it short.
                    self._stopping.wait(turn.wait)
                    turn.wait = 0
        except GeminiError as failure:
            error = failure.with_traceback(None)
        except _Halted:
            error = NetworkError("the job stopped before the answer was finished")
        reply = turn.reply or turn.partial
        return reply, error, price(reply)

    def _wait_out(self, row: Row, error: APIError) -> bool:
        """Slow the whole job after a per-minute 429. Return whether the row is to try again."""
        asked = error.retry_after or 0.0
        with self._lock:
            passing = asked <= _LONGEST_PAUSE and self._scheduler.rate_limited(row, asked)
        if not passing:
            self._stop_for("the rate limit does not pass", error)
        return passing

    def _note(self, row: Row, saved: Saved, added: Cost) -> None:
        """Tell the scheduler how a row went, and stop if the job cannot go on."""
        if saved.settled:
            reports = bills_of(saved.reply)[0].requests if saved.reply else ()
            prompts = [count for report in reports if (count := report.get("promptTokenCount"))]
            with self._lock:
                self._scheduler.answered(row, prompts)
        elif row.earlier is None:  # Rows that fail in every run must not keep the rest waiting.
            with self._lock:
                outage = self._scheduler.failed()
            if outage:
                self._stop_for("one row after another fails", saved.error)
        if self._budget is not None and not added.complete and saved.error is None:
            # A lost attempt that reported nothing is bearable. An answer with no price is not.
            unpriced = [item for item in added.items if item.amount is None]
            if not added.total or any(item.unit != "requests" for item in unpriced):
                self._stop_for(f"max_cost cannot be kept, since an answer cost {added}")

    def _save(self, row: Row, saved: Saved, added: Cost) -> int:
        try:
            return self._rows.journal.save(row.key, saved, added)
        except JournalError as error:  # The row is paid for, so it is still delivered.
            self._stop_for("nothing more can be saved", error)
            return 0
