"""A job that Google's Batch service runs: send the rows that are missing, wait, and collect them.

A batch leaves the journal only when Google says that it has ended, or when the caller gives it up
(JOB-21). Only the items and their keys stay in memory.
"""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._errors import APIError, GeminiError, JobStopped, ProtocolError
from ..._http.waiting import NAP
from .. import faults, identity
from ..job import Job
from ..journal import Batch, JournalError
from ..results import JobResult
from ..rows import Row
from .results import Collector
from .sender import Sender
from .service import BatchService, Status

_SHORTEST_POLL, _LONGEST_POLL = 0.02, 60
_MAX_FAILED_POLLS = 10
_RESULTS_SECONDS = 600  # How long a batch that has succeeded may take to name its results.
_CANCEL_SECONDS = 30
_GIVE_UP = "job.cancel(give_up=True) forgets it, and its rows are then bought again"


class _Item(NamedTuple):
    """An item whose result is to be read from the journal, or is its `invalid` error."""

    item: Any
    key: str
    reused: bool
    invalid: JobResult[Any] | None


class Batches(Job[Any]):
    """One run of a job on the Batch service. Making it hands the rows to Google."""

    def _begin(self) -> None:
        self._service = BatchService(self._session, self._arguments.options)
        self._sender = Sender(self._rows, self._service)
        self._items: deque[_Item] = deque()
        self._failed_polls = 0  # In a row.
        self._succeeded: dict[str, float] = {}  # Since when a batch's results have been due.
        self._lock = threading.RLock()  # `cancel` may come from another thread.
        try:
            self._submit()
        except BaseException:
            self._sender.close()
            raise

    def _submit(self) -> None:
        """Read every item, and send those that the journal has neither answered nor sent."""
        for item in self._arguments.items:
            if not self._items:  # A job with no items is for cancelling, and must not fail.
                with _stopping_the_job():
                    self._for_each_batch(self._sender.confirm)
            row = self._rows.make(item)
            if row.result is None and not row.waits and not self._has_had_its_try(row):
                self._sender.add(row)
            reused = row.result is not None and row.result.reused
            self._items.append(_Item(item, row.key, reused, None if reused else row.result))
        self._total = self._rows.read
        with _stopping_the_job():
            self._sender.send()

    def _has_had_its_try(self, row: Row) -> bool:
        """JOB-23: whether a row has failed in one of the batches that the caller is polling.

        If each call sent such rows again, some would always be waiting, and no call would finish.
        """
        return not self._arguments.wait and self._journal.answers(row.key) is not None

    def _for_each_batch(self, *steps: Callable[[Batch], object]) -> None:
        """Take each step with every unfinished batch. One's error does not keep the others back."""
        errors: dict[str, GeminiError] = {}
        for step in steps:
            for batch in self._journal.batches(ended=False):
                try:
                    if batch.label not in errors:
                        step(batch)
                except GeminiError as error:
                    errors[batch.label] = error if self._session.closed else _kept(batch, error)
        if errors:
            raise next(iter(errors.values()))

    # Waiting

    def _results(self) -> Iterator[JobResult[Any] | None]:
        began, has_polled = time.monotonic(), False
        while self._items:
            with self._alone():
                if self._cancelled:
                    return
                with _stopping_the_job():
                    if not has_polled:
                        self._poll()
                    has_polled = True
                    result = self._next_result()
            if result is None and not self._arguments.wait:
                raise self._still_waiting()
            if result is not None:
                self._items.popleft()
                self._rows.count(result)
            yield result
            if result is None:
                self._scope.sleep(self._pause(time.monotonic() - began))
                has_polled = False
        with self._alone():
            if not self._cancelled:
                self._sender.clear_away()

    def _pause(self, waited: float) -> float:
        """Return the seconds until the next look. A test's server need not be spared."""
        if not self._arguments.policy.backoff and identity.is_local(self._session.endpoint):
            return _SHORTEST_POLL
        return min(max(waited / 4, _SHORTEST_POLL), _LONGEST_POLL)

    def _waits(self, entry: _Item) -> bool:
        return entry.key in self._sender.unsent or self._journal.answers(entry.key) == 0

    def _next_result(self) -> JobResult[Any] | None:
        """Return the first item's result, or None while its batch has not been collected."""
        entry = self._items[0]
        if entry.invalid is not None or self._waits(entry):
            return entry.invalid
        saved, _ = self._journal.load(entry.key)
        assert saved is not None
        return self._rows.judge(Row(self._rows.counts[0], entry.item), saved, reused=entry.reused)

    def _still_waiting(self) -> JobStopped:
        count = sum(map(self._waits, self._items))
        stopped = JobStopped(f"Google's Batch service has yet to answer {count:,} of the rows")
        stopped.rows_waiting = count
        return stopped

    def _poll(self) -> None:
        """Collect the batches that have ended, and send more."""
        try:
            self._for_each_batch(self._look_at)
        except GeminiError as error:
            self._failed_polls += 1
            # A wait of a day must outlast a bad minute of the network's or of Google's.
            passing = error.retryable or faults.passes_in_minutes(error)
            if not (passing and self._arguments.wait and self._failed_polls < _MAX_FAILED_POLLS):
                raise
        else:
            self._failed_polls = 0
            self._sender.send()

    def _look_at(self, batch: Batch) -> None:
        assert batch.name is not None
        status = self._service.get(batch.name)
        if status.ended:
            self._collect(batch, status)
        elif status.state == "SUCCEEDED":
            since = self._succeeded.setdefault(batch.name, time.monotonic())
            if time.monotonic() - since > _RESULTS_SECONDS:
                raise ProtocolError("the batch has succeeded, but names no file of results")

    def _collect(self, batch: Batch, status: Status) -> None:
        Collector(self._rows, self._service, batch, status).collect()
        self._sender.is_full = False
        self._sender.clear_away()

    # Ending

    def _cancel(self, give_up: bool) -> int:
        """Cancel every unfinished batch of the journal, and keep what Google has answered."""
        self._scope.close()
        with self._alone():
            if self._journal.closed:
                self._rows.journal = self._take_journal(self._journal.path)
            count = len(self._journal.batches(ended=False))
            see_out = functools.partial(self._see_out, began=time.monotonic())
            try:
                # All are asked before any is waited for.
                self._for_each_batch(self._ask_to_cancel, see_out)
            except GeminiError:
                if not give_up:
                    raise
            for batch in self._journal.batches(ended=False) if give_up else ():
                name = batch.name or batch.label
                faults.log.warning("%s is given up, and Google may still bill it", name)
                self._collect(batch, Status(name, "CANCELLED", None, ""))
        return count

    def _ask_to_cancel(self, batch: Batch) -> None:
        if name := self._sender.confirm(batch):
            try:
                self._service.cancel(name)
            except APIError as refusal:
                with contextlib.suppress(GeminiError):
                    if self._service.get(name).done:  # There was nothing left to cancel.
                        return
                raise refusal

    def _see_out(self, batch: Batch, began: float) -> None:
        """Collect a cancelled batch. One that is slow to end stays in the journal."""
        assert batch.name is not None
        while not (status := self._service.get(batch.name)).ended:
            if (waited := time.monotonic() - began) >= _CANCEL_SECONDS:
                return
            self._session.scope.sleep(self._pause(waited))
        self._collect(batch, status)

    def _close(self, *, interrupted: bool = False) -> None:
        """Let go of the journal. The batches go on at Google."""
        self._cancelled = True
        self._scope.close()
        with self._alone():
            self._sender.close()
            self._journal.close()

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=NAP):
            pass
        try:
            yield
        finally:
            self._lock.release()


@contextlib.contextmanager
def _stopping_the_job() -> Iterator[None]:
    """Surround a step whose failure is no row's own."""
    try:
        yield
    except JobStopped:
        raise
    except GeminiError as error:
        raise faults.stopped_by("the batch cannot go on", error) from None


def _kept(batch: Batch, error: GeminiError) -> GeminiError:
    """Return an error that also says that its batch, which may be paid for, is not forgotten."""
    if isinstance(error, JournalError) or error.option is not None:
        return error
    remedy = "try again later"
    if isinstance(error, APIError) and error.code in (403, 404):
        remedy = "use the key that created it"
    name = batch.name or "the batch"
    error.args = (f"{error.problem} ({name} stays in the journal: {remedy}, or give it up)",)
    error.option, error.advice = "give_up", _GIVE_UP
    return error
