"""A job as its caller sees it: `Job`, and `start`, which checks the arguments and makes one.

SQLite and the thread pool are imported when a job starts, so that `import gemini_ref` stays cheap.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._errors import InvalidRequest, JobStopped
from .._request import prepare
from .results import JobProgress, JobResult

if TYPE_CHECKING:
    from .._http.session import Session
    from ..pricing import Cost
    from .batch.batches import Batches
    from .rows import Rows
    from .workers import Workers

__all__ = ["Job", "JobProgress", "JobResult", "start"]

_Item = TypeVar("_Item")
MAX_CONCURRENCY = 1000  # Each is a thread and a connection.


class Job(Generic[_Item]):
    """Many prompts being answered. Iterate over it, once, for a `JobResult` of each item in order.

    `Client.map` makes one. Iterating raises `JobStopped` if `max_cost` is reached, or on a fault
    that every row would share. Leaving the loop or the `with` block starts nothing more, and waits
    for the rows in flight so that they are saved. A batch goes on at Google until `cancel`.
    """

    def __init__(
        self,
        rows: Rows,
        run: Workers | Batches,
        total: int | None,
        progress: Callable[[JobProgress], object] | None,
    ) -> None:
        self._rows = rows
        self._run = run
        self._total = total
        self._progress = progress
        self._iterated = False

    def __iter__(self) -> Iterator[JobResult[_Item]]:
        if self._iterated:
            raise InvalidRequest(
                "a job can be iterated only once; keep its results with list(job), or call "
                "client.map again with the same journal"
            )
        self._iterated = True
        # The job keeps no reference to this generator, so `break` closes it at once.
        return self._results()

    def _results(self) -> Iterator[JobResult[_Item]]:
        interrupted = False
        reported = None
        try:
            for result in self._run.results():
                if self._progress is not None and reported != self._rows.counts:
                    reported = self._rows.counts
                    self._progress(JobProgress(*reported, self.cost(), self._known_total()))
                if result is not None:
                    yield result
        except KeyboardInterrupt:
            interrupted = True
            raise
        except JobStopped as stopped:
            self._explain(stopped)
            raise
        finally:
            self._run.close(interrupted=interrupted)

    def cost(self) -> Cost:
        """Return the list price of all that the journal holds: every run, and every attempt."""
        return self._rows.journal.cost()

    def cancel(self) -> None:
        """Start nothing more, and end the loop over the job with no error.

        With `batch=True`, it also cancels every unfinished batch of the journal at Google.
        """
        self._run.cancel()
        if not self._iterated:
            self._run.close()

    def __enter__(self) -> Job[_Item]:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._run.close(interrupted=kind is KeyboardInterrupt)

    def __repr__(self) -> str:
        return f"<Job on {self._rows.model}: {self._rows.counts[0]:,} rows done, {self.cost()}>"

    def _known_total(self) -> int | None:
        return self._rows.read if self._run.exhausted else self._total

    def _explain(self, stopped: JobStopped) -> None:
        """Add what was spent and what is left to the error."""
        if hasattr(stopped, "spent"):
            return  # It comes from another job, which supplies this one's items.
        total = self._known_total()
        stopped.spent = self.cost()
        stopped.rows_done = done = self._rows.counts[0]
        if total is None:
            left = f"at least {self._rows.read - done:,}"
        else:
            stopped.rows_left = total - done
            left = f"{total - done:,}"
        reason = str(stopped).rstrip(".")
        stopped.args = (f"{reason}. Spent: {stopped.spent}. Rows done: {done:,}. Left: {left}.",)


def start(
    session: Session,
    model: str,
    items: Iterable[_Item],
    options: Mapping[str, Any],
    *,
    prompt: Callable[[_Item], object] | None = None,
    journal: str | os.PathLike[str] | None = None,
    concurrency: int = 8,
    requests_per_minute: float | None = None,
    tokens_per_minute: float | None = None,
    max_cost: float | Decimal | None = None,
    batch: bool = False,
    progress: Callable[[JobProgress], object] | None = None,
) -> Job[_Item]:
    """Check the arguments of `Client.map`, open the journal, and return the job.

    A batch is handed to Google here. Any other job sends nothing until it is iterated.
    """
    from .batch.batches import Batches
    from .rows import Rows
    from .scheduler import Limits
    from .workers import Workers, budget_for

    _check_arguments(items, prompt, journal, concurrency, batch, progress)
    limits = Limits(
        concurrency,
        float(_amount("requests_per_minute", requests_per_minute) or math.inf),
        float(_amount("tokens_per_minute", tokens_per_minute) or math.inf),
        backoff=session.policy(options).backoff,
    )
    cap = _amount("max_cost", max_cost, zero_allowed=True)
    if "continuation_token" in options:
        raise InvalidRequest("continuation_token resumes one answer, so a job cannot take it")
    prepare.check_options(session.endpoint, session.tables, model, options)
    if batch:
        _check_batch(session, options, journal, cap)
    budget = None if cap is None else budget_for(session, model, options, cap)
    total = len(items) if isinstance(items, Sized) else None

    rows = Rows(session, model, options, prompt, journal)
    try:
        if not batch:
            return Job(rows, Workers(rows, iter(items), limits, budget), total, progress)
        batches = Batches(rows)
        job: Job[_Item] = Job(rows, batches, total, progress)
        try:
            batches.submit(items)
        except JobStopped as stopped:
            job._explain(stopped)
            raise
        return job
    except BaseException:
        rows.journal.close()
        raise


def _check_arguments(
    items: Any, prompt: Any, journal: Any, concurrency: Any, batch: Any, progress: Any
) -> None:
    one_thing = isinstance(items, (str, bytes, os.PathLike))
    if one_thing or not (isinstance(items, Iterable) or hasattr(items, "__getitem__")):
        raise InvalidRequest(
            f"items must be a list or another iterable of rows, not {type(items).__name__}"
        )
    if prompt is not None and not callable(prompt):
        raise InvalidRequest("prompt must be a function from an item to its contents")
    if progress is not None and not callable(progress):
        raise InvalidRequest("progress must be a function that takes a JobProgress")
    if journal is not None and not isinstance(journal, (str, os.PathLike)):
        raise InvalidRequest(f"journal must be the path of a file, not {type(journal).__name__}")
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        raise InvalidRequest(
            f"concurrency must be a whole number from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}"
        )
    if not isinstance(batch, bool):
        raise InvalidRequest(f"batch must be True or False, not {batch!r}")


def _amount(name: str, value: object, *, zero_allowed: bool = False) -> Decimal | None:
    """Return a limit as the number that the caller wrote: 0.1 is a tenth, not its nearest float."""
    if value is None:
        return None
    if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
        amount = Decimal(str(value))
        if amount.is_finite() and (amount > 0 or (zero_allowed and amount == 0)):
            return amount
    least = "0 or more" if zero_allowed else "above 0"
    raise InvalidRequest(f"{name} must be a number, {least}, or None for no limit; not {value!r}")


def _check_batch(
    session: Session, options: Mapping[str, Any], journal: object, cap: Decimal | None
) -> None:
    """JOB-19: refuse what the Batch service cannot do."""
    if session.endpoint.backend != "developer":
        raise InvalidRequest(
            "batch=True needs the Developer API: Vertex's batches are another service, which "
            "reads from Cloud Storage or BigQuery"
        )
    if cap is not None:
        raise InvalidRequest(
            "max_cost cannot be kept with batch=True, since Google reports no cost until a batch "
            "is over; limit each row with max_output_tokens"
        )
    if journal is None:
        raise InvalidRequest(
            "batch=True needs journal=, a file in which to note the batches, so that a second run "
            "finds them and does not buy them again"
        )
    if "service_tier" in options:
        raise InvalidRequest("a batch has its own rate and takes no tier; pass service_tier=None")
