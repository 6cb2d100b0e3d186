"""A job that Google's Batch service runs: send the rows that are missing, wait, and collect them.

A batch goes through these steps. Each is in the journal before the next begins, so a run that
starts after a kill takes it up where it stood:

1. Its rows are uploaded, and it is noted with a unique label.
2. It is created, once, and Google's name for it is noted. If the answer is lost, it is looked for
   in Google's list. Only if it is not there well after the request is it sent anew (JOB-14).
3. When it has ended, all its rows are saved in one transaction.
4. Its input file is deleted, and it is forgotten.

Only the items and their keys stay in memory. Requests wait in a temporary file, and answers in the
journal.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from ..._errors import (
    APIError,
    GeminiError,
    InvalidRequest,
    JobStopped,
    NetworkError,
    ProtocolError,
)
from ..._http.session import log
from ..journal import Batch, Journal
from ..results import JobResult
from ..rows import Row, Rows
from .results import Collector
from .service import BatchService, Status

# JOB-18: Google's limits.
MAX_FILE_BYTES = 2_000_000_000
MAX_OPEN_BATCHES = 100
# The lowest paid tier may have 3 million tokens waiting. Our count is a guess, so it keeps clear.
MAX_TOKENS = 2_000_000

# The list may lack a batch that is still being created. Creating one was seen to take 4 seconds.
_LOOK_FOR_BACKOFFS, _LOOK_FOR_AT_LEAST = 60, 2.0
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 60
_MAX_FAILED_POLLS = 10
_RESULTS_SECONDS = 600  # How long a batch that has succeeded may take to name its results.
_CANCEL_SECONDS = 30


@dataclass(eq=False)
class _Part:
    """Rows that will make one batch. Their lines stand at `start` in the file of requests."""

    start: int
    size: int = 0
    tokens: int = 0
    keys: list[str] = field(default_factory=list)
    hosted_tools: frozenset[str] = frozenset()
    attempts: int = 0
    sent: bool = False


class _Waiting(NamedTuple):
    """An item whose result is to be read from the journal, or is its `invalid` error."""

    item: Any
    key: str
    part: _Part | None = None
    reused: bool = False
    invalid: JobResult[Any] | None = None


class Batches:
    """One run of a job on the Batch service."""

    def __init__(self, rows: Rows) -> None:
        self.exhausted = False  # Whether every item has been read.
        self._rows = rows
        self._service = BatchService(rows.session, rows.options)
        self._policy = rows.session.policy(rows.options)
        self._items: deque[_Waiting] = deque()
        self._unsent: deque[_Part] = deque()
        self._requests: IO[bytes] | None = None
        self._full = False  # Google takes no more until one of our batches ends.
        self._failed_polls = 0  # In a row.
        self._succeeded: dict[str, float] = {}  # Since when a batch's results have been due.
        self._cancelled = threading.Event()
        self._lock = threading.RLock()  # `cancel` may come from another thread.

    @property
    def _journal(self) -> Journal:
        return self._rows.journal

    # Sending

    def submit(self, items: Iterable[Any]) -> None:
        """Read every item, and send those that the journal has neither settled nor sent."""
        self._requests = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        try:
            with _stopping_the_job():
                self._confirm_all()
            for item in items:
                self._add(self._rows.make(item), self._requests)
            self.exhausted = True
            with _stopping_the_job():
                self._send_parts()
        except BaseException:
            self.close()
            raise
        if not self._unsent:
            self._requests.close()

    def _add(self, row: Row, requests: IO[bytes]) -> None:
        if row.result is not None and not row.result.reused:
            self._items.append(_Waiting(row.item, row.key, invalid=row.result))
        elif row.result is not None or self._journal.batch_of(row.key):
            self._items.append(_Waiting(row.item, row.key, reused=row.result is not None))
        else:
            line = b'{"key":"%b","request":%b}\n' % (row.key.encode(), row.request.body)
            part = self._unsent[-1] if self._unsent else None
            if (
                part is None
                or part.size + len(line) > MAX_FILE_BYTES
                or part.tokens + row.guess > MAX_TOKENS
            ):
                part = _Part(requests.tell(), hosted_tools=row.request.hosted_tools)
                self._unsent.append(part)
            requests.write(line)
            part.size += len(line)
            part.tokens += row.guess
            part.keys.append(row.key)
            self._items.append(_Waiting(row.item, row.key, part))

    def _send_parts(self) -> None:
        while self._unsent and not self._full:
            if len(self._open_batches()) >= MAX_OPEN_BATCHES:
                self._full = True
            elif self._send(self._unsent[0]):
                part = self._unsent.popleft()
                part.sent = True
                part.keys = []
            if self._full:
                left = sum(len(part.keys) for part in self._unsent)
                log.warning("Google takes no more for now; %d rows wait for a batch to end", left)

    def _send(self, part: _Part) -> bool:
        """Try to make a batch of `part`, and return whether there now is one."""
        label = "gemini-ref-" + os.urandom(12).hex()
        self._journal.begin_upload(label)
        try:
            file = self._upload(part, label)
        except APIError as error:
            if not self._waits_for_room(error):  # Files have a quota too.
                raise
            return False
        tools = ",".join(sorted(part.hosted_tools))
        batch = Batch(label, self._rows.model, tools, file, time.time())
        self._journal.begin_batch(batch, part.keys)
        try:
            status = self._service.create(batch.model, file, label)
        except GeminiError as error:
            if not _may_have_acted(error):
                self._withdraw(batch)
            elif self._confirm(batch):
                return True
            self._after_refusal(part, error)
            return False
        self._journal.name_batch(label, status.name)
        log.info("created %s with %d rows", status.name, len(part.keys))
        return True

    def _upload(self, part: _Part, label: str) -> str:
        assert self._requests is not None
        self._requests.seek(part.start)
        with tempfile.TemporaryFile() as lines:
            while left := part.size - lines.tell():
                lines.write(self._requests.read(min(left, 1024 * 1024)))
            lines.seek(0)
            return self._service.upload(lines, label)

    def _after_refusal(self, part: _Part, error: GeminiError) -> None:
        """Decide what follows a request that made no batch: wait for room, try again, or raise."""
        if self._waits_for_room(error):
            return
        part.attempts += 1
        curable = _may_have_acted(error) or (isinstance(error, APIError) and error.rate_limited)
        if not curable or part.attempts > self._policy.max_retries:
            raise error
        if isinstance(error, APIError):  # A 429 has been reported with nothing waiting.
            asked = min(error.retry_after or 0, _LONGEST_POLL)
            self._rows.session.sleep(asked + self._policy.backoff * 2 ** min(part.attempts, 5))

    def _waits_for_room(self, error: GeminiError) -> bool:
        """JOB-18: after a 429, send no more until one of our own batches ends, if there is one."""
        over_quota = isinstance(error, APIError) and error.code == 429
        self._full = over_quota and bool(self._open_batches())
        return self._full

    def _confirm_all(self) -> None:
        for batch in self._open_batches():
            if batch.name is None:
                self._confirm(batch)

    def _confirm(self, batch: Batch) -> bool:
        """Find out whether a request whose answer was lost made a batch. If not, free its rows."""
        patience = min(max(_LOOK_FOR_BACKOFFS * self._policy.backoff, _LOOK_FOR_AT_LEAST), 600)
        # Counted from now, since the request may have been on its way until a moment ago.
        # But if it was sent long ago, one look is enough.
        if time.time() - batch.sent_at > self._policy.timeout + patience:
            patience = 0
        give_up = time.monotonic() + patience
        while True:
            last_look = time.monotonic() >= give_up
            name = self._service.find(batch.file, batch.label)
            if name is not None:
                self._journal.name_batch(batch.label, name)
                return True
            if last_look:
                self._withdraw(batch)
                return False
            self._rows.session.sleep(patience / 12)

    def _withdraw(self, batch: Batch) -> None:
        with self._journal.transaction():
            self._journal.end_batch(batch.label)
        self._clear_away()

    # Waiting

    def results(self) -> Iterator[JobResult[Any] | None]:
        """Yield each result in order, and None after each look at the batches."""
        began = time.monotonic()
        index = 0
        while self._items:
            with self._lock:
                if self._cancelled.is_set():
                    return
                result = self._result(index, self._items[0])
                if result is None:
                    with _stopping_the_job():
                        self._poll()
                    result = self._result(index, self._items[0])
            if result is None:
                yield None
                waited = time.monotonic() - began
                self._pause(min(max(waited / 4, _SHORTEST_POLL), _LONGEST_POLL))
                continue
            self._items.popleft()
            self._rows.count(result)
            index += 1
            yield result
        with self._lock:
            if not self._cancelled.is_set():
                self._clear_away()

    def _pause(self, seconds: float) -> None:
        """Wait, in naps, so that Ctrl-C on Windows and closing the client are noticed too."""
        end = time.monotonic() + seconds
        while not self._rows.session.closed and (left := end - time.monotonic()) > 0:
            if self._cancelled.wait(min(left, 1)):
                return

    def _result(self, index: int, waiting: _Waiting) -> JobResult[Any] | None:
        """Return an item's result, or None while its batch has not been collected."""
        if waiting.invalid is not None:
            return waiting.invalid
        if (waiting.part and not waiting.part.sent) or self._journal.batch_of(waiting.key):
            return None
        found = self._journal.load(waiting.key)
        assert found is not None
        return self._rows.judge(index, waiting.item, found[0], reused=waiting.reused)

    def _poll(self) -> None:
        """Collect the batches that have ended, and send more."""
        for batch in self._open_batches():
            try:
                self._look_at(batch)
            except GeminiError as error:
                self._failed_polls += 1
                # A wait of a day must outlast a bad minute of the network's or of Google's.
                if _is_passing(error) and self._failed_polls < _MAX_FAILED_POLLS:
                    return
                if _is_out_of_reach(error):  # It is paid for, so only the caller gives it up.
                    advice = f"try {batch.name} again later"
                    if isinstance(error, APIError):
                        advice = f"{batch.name} is not visible: use the key that created it"
                    error.args = (f"{error} ({advice}, or cancel the job to give it up)",)
                raise
        self._failed_polls = 0
        self._send_parts()

    def _look_at(self, batch: Batch) -> None:
        assert batch.name is not None
        status = self._service.get(batch.name)
        if status.ended:
            self._collect(batch, status)
        elif status.state == "SUCCEEDED":
            since = self._succeeded.setdefault(batch.name, time.monotonic())
            if time.monotonic() - since > _RESULTS_SECONDS:
                raise ProtocolError("the batch has succeeded, but names no file of results")

    def _open_batches(self) -> list[Batch]:
        return [batch for batch in self._journal.batches() if not batch.ended]

    def _collect(self, batch: Batch, status: Status) -> None:
        Collector(self._journal, self._service, self._rows.session.tables, batch, status).collect()
        self._full = False
        self._clear_away()

    def _clear_away(self) -> None:
        """Delete the input of the batches that have ended. If that fails, a later run tries."""
        for batch in self._journal.batches():
            if batch.ended:
                try:
                    self._service.delete_input(batch.file, batch.label)
                except GeminiError as error:
                    log.warning("could not delete the input of %s: %s", batch.label, str(error))
                else:
                    self._journal.forget_batch(batch.label)

    # Ending

    def cancel(self) -> None:
        """Cancel every unfinished batch of the journal, and keep what Google has answered."""
        self._cancelled.set()
        with self._lock:
            was_closed = self._journal.closed
            if was_closed:
                self._rows.journal = Journal(self._journal.path, self._rows.session.tables)
            try:
                self._confirm_all()
                for batch in self._open_batches():
                    self._ask_to_cancel(batch)
                give_up = time.monotonic() + _CANCEL_SECONDS
                for batch in self._open_batches():
                    self._see_out(batch, give_up)
            finally:
                if was_closed:
                    self._journal.close()

    def _ask_to_cancel(self, batch: Batch) -> None:
        assert batch.name is not None
        try:
            self._service.cancel(batch.name)
        except APIError as error:
            if _is_out_of_reach(error):
                self._give_up(batch, error)
            elif not self._service.get(batch.name).done:
                raise

    def _see_out(self, batch: Batch, give_up: float) -> None:
        """Collect a cancelled batch. One that is slow to end stays in the journal."""
        assert batch.name is not None
        pause = _SHORTEST_POLL
        while not (status := self._service.get(batch.name)).ended and time.monotonic() < give_up:
            self._rows.session.sleep(pause)
            pause = min(2 * pause, 3)
        try:
            if status.done:
                self._collect(batch, status)
        except GeminiError as error:
            if not _is_out_of_reach(error):
                raise
            self._give_up(batch, error)

    def _give_up(self, batch: Batch, error: GeminiError) -> None:
        """Free the rows of a batch that cannot be had, or it would block the journal for good."""
        log.warning("%s is given up: %s", batch.name, str(error))
        self._collect(batch, Status(str(batch.name), "CANCELLED", None, ""))

    def close(self, *, interrupted: bool = False) -> None:
        """Let go of the journal. The batches go on at Google."""
        self._cancelled.set()
        with self._lock:
            if self._requests is not None:
                self._requests.close()
            self._journal.close()


@contextlib.contextmanager
def _stopping_the_job() -> Iterator[None]:
    """Surround a step whose failure is no row's own."""
    try:
        yield
    except GeminiError as error:
        stopped = JobStopped(f"the batch cannot go on: {error}")
        stopped.error = error
        raise stopped from None


def _is_passing(error: GeminiError) -> bool:
    return error.retryable or (isinstance(error, APIError) and error.rate_limited)


def _is_out_of_reach(error: GeminiError) -> bool:
    """Whether a batch or its results are gone, another key's, or not what Google would send."""
    if isinstance(error, APIError):
        return error.code in (403, 404)
    return isinstance(error, ProtocolError) and not error.over_limit


def _may_have_acted(error: GeminiError) -> bool:
    """Whether a request that failed like this may have made a batch all the same."""
    if isinstance(error, APIError):
        return error.code is None or error.code >= 499 or error.code == 408
    if isinstance(error, NetworkError):
        return error.sent
    return not isinstance(error, InvalidRequest)
