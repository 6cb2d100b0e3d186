"""A job's rows: from an item to its request and key, and from what was saved to its result."""

from typing import Any

from .._errors import GeminiError, InvalidRequest
from .._request.prepare import Request, messages_in
from . import identity
from .arguments import Arguments
from .bounds import Bound, Bounds
from .journal import Journal
from .pacing import guess_tokens
from .results import JobResult
from .saved import Room, Saved
from .scheduler import Scheduled
from .upgrade import OldRows


class Row(Scheduled):
    """One item on its way through a job.

    It has a `result` once it is finished. Until then it `waits` for a batch, or is to be bought
    with its `request`. `earlier` is what the journal held of it when it was read.
    """

    key = ""
    earlier: Saved | None = None
    result: JobResult[Any] | None = None
    waits: bool
    request: Request
    room: Room
    bound = Bound(0, 0, has_media=False)  # Worked out only for a cap or a plan.
    resumes: bool  # It goes on from a checkpoint.
    guess: int  # Of its input tokens, by its size.
    tokens: int  # The same, as the pacer has corrected and counted it.
    sent_at: float  # When its latest request went out.
    answered: bool | None = None  # Whether this run got an answer, if it sent the row.

    def __init__(self, index: int, item: Any) -> None:
        self.index, self.item = index, item


class Rows:
    """Makes the rows of one job, judges their answers, and counts them.

    If it is only `looking`, it writes nothing to the journal (JOB-21).
    """

    def __init__(
        self, arguments: Arguments, bounds: Bounds, journal: Journal, *, looking: bool = False
    ) -> None:
        self.arguments, self.bounds, self.journal = arguments, bounds, journal
        self.read = 0
        self.counts = (0, 0, 0)  # Done, failed and reused.
        self._looking = looking
        self._hasher = identity.Hasher(arguments.model_id)
        self._repeats: dict[int, int] = {}  # By hash. It is all that grows: about 80 bytes a row.
        # These spare each row a search for what the journal cannot have.
        self._has_rows, self._has_pending = journal.has("rows"), journal.has("pending")
        self._old = OldRows(arguments, bounds, journal, looking)

    def make(self, item: Any) -> Row:
        """Return the next row. It has its result if it is invalid, or its answer is reused."""
        row, prompt = Row(self.read, item), self.arguments.prompt
        self.read += 1
        try:
            messages = messages_in(item if prompt is None else prompt(item))
            request = self.arguments.request(messages, self.arguments.options)
        except InvalidRequest as error:
            row.result = self.judge(row, Saved(error=error.with_traceback(None)))
            return row
        digest = self._hasher.digest(request.body, self._content_of)
        number = int(digest, 16)
        repeat = self._repeats[number] = self._repeats.get(number, -1) + 1
        row.key, row.room = f"{digest}.{repeat}", self.bounds.room(request, self._hasher.options)
        if self._has_rows:
            row.earlier, row.size = self.journal.load(row.key)
        row.waits = self._has_pending and self.journal.answers(row.key) == 0
        if self._old.hashes and not row.waits and not (row.earlier and row.earlier.is_whole):
            row.earlier, row.waits = self._old.find(row.key, row.earlier, request, messages)

        earlier = row.earlier
        if earlier and earlier.answered and not row.waits and not earlier.ran_out_below(row.room):
            result = self.judge(row, earlier, reused=True)
            if result.ok or not self.arguments.retry_failed:  # JOB-3
                row.result = result
                return row
        row.request, row.size, row.guess = request, len(request.body), guess_tokens(request.body)
        if self._looking or self.arguments.max_cost is not None:
            row.bound = self.bounds.of(request, self._hasher.options, row.room)
        row.resumes = earlier is not None and earlier.resumes(row.room)
        return row

    def _content_of(self, name: str) -> str | None:
        content = self.arguments.made.get(name)
        if content is None:
            return self.journal.content_of(name)
        if not self._looking and self.journal.content_of(name) != content:
            self.journal.note_content(name, content)
        return content

    def judge(self, row: Row, saved: Saved, *, reused: bool = False) -> JobResult[Any]:
        """JOB-2: a result is `ok` only if the answer is whole and fits the schema."""
        reply, error = saved.reply, saved.error
        if error is None:
            assert reply is not None
            try:
                reply.raise_for_stop()
                if self.arguments.schema is not None:
                    reply.json(self.arguments.schema)
            except GeminiError as fault:
                reply, error = fault.partial, fault.with_traceback(None)
        return JobResult(row.item, row.index, reply, error, saved.cost, reused)

    def count(self, result: JobResult[Any]) -> None:
        done, failed, reused = self.counts
        self.counts = (done + 1, failed + (not result.ok), reused + result.reused)
