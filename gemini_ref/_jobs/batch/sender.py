"""Hands a job's rows to Google, in batches that it will take.

Each step is in the journal before the next begins, so a run that starts after a kill takes a batch
up where it stood:

1. Its rows are uploaded, and it is noted with a unique label.
2. It is created, once, and Google's name for it is noted. If the answer is lost, it is looked for
   in Google's list. Only if it is not there well after the request is it sent anew (JOB-14).
3. When it has ended and is collected, its input file is deleted, and it is forgotten.

Requests wait in a temporary file, not in memory.
"""

import os
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._errors import APIError, GeminiError
from ..._http.session import may_have_acted
from .. import faults
from ..faults import log
from ..journal import Batch
from ..rows import Row, Rows
from ..saved import NO_COST, Room, Saved
from .service import BatchService

# JOB-18: Google's limits.
MAX_FILE_BYTES = 2_000_000_000
MAX_OPEN_BATCHES = 100
# The lowest paid tier may have 3 million tokens waiting. Our count is a guess, so it keeps clear.
MAX_TOKENS = 2_000_000

# The list may lack a batch that is still being created. Creating one was seen to take 4 seconds.
_LOOK_FOR_BACKOFFS, _LOOK_FOR_AT_LEAST = 60, 2.0
_LONGEST_WAIT = 60


class _Line(NamedTuple):
    """One row, and the place of its line in the file of requests."""

    place: int  # Of the row, among the items.
    key: str
    room: Room
    start: int
    end: int


@dataclass
class _Part:
    """Rows that will make one batch."""

    lines: list[_Line] = field(default_factory=list)
    tokens: int = 0
    retries: int = 0


class Sender:
    """The rows of one run that Google does not have yet, and the sending of them."""

    def __init__(self, rows: Rows, service: BatchService) -> None:
        self.unsent: set[str] = set()  # Their keys.
        self.is_full = False  # Google takes no more until one of our batches ends.
        self._rows, self._service = rows, service
        self._session = rows.arguments.session
        self._policy = rows.arguments.policy
        self._parts: deque[_Part] = deque()
        self._hosted_tools = ""
        self._failures = faults.Failures()
        self._requests = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)

    def add(self, row: Row) -> None:
        """Take a row that is to be bought."""
        start, tokens = self._requests.tell(), row.guess
        self._requests.write(b'{"key":"%b","request":%b}\n' % (row.key.encode(), row.request.body))
        line = _Line(row.index, row.key, row.room, start, self._requests.tell())
        last = self._parts[-1] if self._parts else None
        if (
            last is None
            or line.end - last.lines[0].start > MAX_FILE_BYTES
            or last.tokens + tokens > MAX_TOKENS
        ):
            self._parts.append(_Part())
        self._parts[-1].lines.append(line)
        self._parts[-1].tokens += tokens
        self._hosted_tools = ",".join(sorted(row.request.hosted_tools))
        self.unsent.add(row.key)

    def send(self) -> None:
        """Send as many batches as Google will take now."""
        while self._parts and not self.is_full:
            if len(self._rows.journal.batches(ended=False)) >= MAX_OPEN_BATCHES:
                self._wait_for_room()
            elif error := self._try(self._parts[0]):
                self._after_refusal(self._parts[0], error)
            else:
                self._failures.answered()
                self.unsent.difference_update(line.key for line in self._parts.popleft().lines)
        if not self._parts:
            self.close()

    def _try(self, part: _Part) -> GeminiError | None:
        """Try to make a batch of `part`. Return the error if there is none."""
        journal, label = self._rows.journal, "gemini-ref-" + os.urandom(12).hex()
        journal.begin_upload(label)
        try:
            file = self._upload(part, label)
        except APIError as error:
            if error.code not in (413, 429):  # Files have a size limit and a quota too.
                raise
            return error
        batch = Batch(label, self._rows.arguments.model, self._hosted_tools, file, time.time())
        journal.begin_batch(batch, ((line.key, line.room) for line in part.lines))
        try:
            status = self._service.create(batch.model, file, label)
        except GeminiError as error:
            if not may_have_acted(error):
                self._withdraw(batch)
                return error
            return None if self.confirm(batch) else error
        journal.name_batch(label, status.name)
        log.info("created %s with %d rows", status.name, len(part.lines))
        return None

    def _upload(self, part: _Part, label: str) -> str:
        start, end = part.lines[0].start, part.lines[-1].end
        self._requests.seek(start)
        with tempfile.TemporaryFile() as lines:
            while left := end - start - lines.tell():
                lines.write(self._requests.read(min(left, 1024 * 1024)))
            lines.seek(0)
            upload = self._service.files.upload
            return str(upload(lines, mime_type="application/jsonl", display_name=label)["name"])

    def _after_refusal(self, part: _Part, error: GeminiError) -> None:
        """JOB-18: after a request that made no batch, wait for room, try again, halve, or raise."""
        code = error.code if isinstance(error, APIError) else None
        if code == 429 and self._rows.journal.batches(ended=False):
            self._wait_for_room()
            return
        if faults.why_all_fail(error):
            raise error
        # A 429 has been reported with nothing waiting, so one does not show a batch too large.
        tries_again = (code == 429 or may_have_acted(error)) and (
            part.retries < self._policy.max_retries
        )
        if tries_again or code == 429:
            asked = min(getattr(error, "retry_after", None) or 0, _LONGEST_WAIT)
            self._session.scope.sleep(asked + self._policy.backoff * 2 ** min(part.retries + 1, 5))
        if tries_again:
            part.retries += 1
        elif code in (400, 413, 429):
            self._halve(error)
        else:
            raise error

    def _halve(self, error: GeminiError) -> None:
        """Split a batch that is too large, or that one row spoils, until that row fails alone."""
        part = self._parts.popleft()
        if middle := len(part.lines) // 2:
            log.info("a batch of %d rows is halved after: %s", len(part.lines), str(error))
            for half in (part.lines[middle:], part.lines[:middle]):
                self._parts.appendleft(_Part(half, retries=part.retries))
            return
        [line] = part.lines
        earlier, _ = self._rows.journal.load(line.key)
        saved = (earlier or Saved()).after(None, error, NO_COST, line.room)
        self._rows.journal.save(line.key, saved, NO_COST)
        self.unsent.remove(line.key)
        if stopped := self._failures.failed(line.place, error, again=earlier is not None):
            raise stopped

    def _wait_for_room(self) -> None:
        self.is_full = True
        log.warning("Google takes no more for now; %d rows wait for a batch", len(self.unsent))

    def confirm(self, batch: Batch) -> str | None:
        """Return a batch's name, looking for it if the answer was lost. If none, free its rows."""
        if batch.name is not None:
            return batch.name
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
                self._rows.journal.name_batch(batch.label, name)
                return name
            if last_look:
                # Another project's list lacks it too. Only this project can see the batch's input.
                self._service.files.get(batch.file)
                self._withdraw(batch)
                return None
            self._session.scope.sleep(patience / 12)

    def _withdraw(self, batch: Batch) -> None:
        self._rows.journal.end_batch(batch.label)
        self.clear_away()

    def clear_away(self) -> None:
        """Delete the input of the batches that have ended. If that fails, a later run tries."""
        for batch in self._rows.journal.batches(ended=True):
            try:
                self._service.delete_input(batch.file, batch.label)
            except GeminiError as error:
                log.warning("could not delete the input of %s: %s", batch.label, str(error))
            else:
                self._rows.journal.forget_batch(batch.label)

    def close(self) -> None:
        self._requests.close()
