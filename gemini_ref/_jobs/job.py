"""A job as its caller sees it: `Job`, and `start`, which makes one."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from .._errors import InvalidRequest, JobStopped
from ..pricing import Cost
from .arguments import MAX_CONCURRENCY, Arguments
from .batch.batches import Batches
from .bounds import Bound, Bounds
from .results import JobProgress, JobResult
from .rows import Rows
from .runner import Runner, take_journal
from .workers import Workers

__all__ = ["MAX_CONCURRENCY", "Job", "JobProgress", "JobResult", "start"]

_Item = TypeVar("_Item")


class Job(Generic[_Item]):
    """Many prompts being answered. Iterate over it, once, for a `JobResult` of each item in order.

    `Client.map` makes one. Iterating raises `JobStopped` if the job cannot reach its last row.
    Leaving the loop or the `with` block starts nothing more, and waits for the rows in flight so
    that they are saved. A batch goes on at Google until `cancel`.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._rows = runner.rows
        self._iterated = False

    def __iter__(self) -> Iterator[JobResult[_Item]]:
        if self._iterated:
            raise InvalidRequest(
                "a job can be iterated only once",
                advice="keep its results with list(job), or call client.map again",
            )
        self._iterated = True
        # The job keeps no reference to this generator, so `break` closes it at once.
        return self._results()

    def _results(self) -> Iterator[JobResult[_Item]]:
        runner, progress = self._runner, self._rows.arguments.progress
        runner.reader, runner.busy = threading.current_thread(), True
        interrupted = False
        reported = None
        delivered = 0
        try:
            for result in runner.results():
                if progress is not None and reported != self._rows.counts:
                    reported = self._rows.counts
                    progress(JobProgress(*reported, self.cost(), _total(runner)))
                if result is not None:
                    runner.busy = False
                    delivered += 1
                    yield result
                    runner.busy = True
            if runner.taken_over and delivered != _total(runner):
                raise JobStopped("another job has taken over the journal", option="journal")
        except KeyboardInterrupt:
            interrupted = True
            raise
        except JobStopped as stopped:
            _explain(stopped, runner)
            raise
        finally:
            runner.busy = False
            runner.close(interrupted=interrupted)

    def cost(self) -> Cost:
        """Return the list price of all that the journal holds: every run, and every attempt."""
        return self._rows.journal.cost()

    def cancel(self, *, give_up: bool = False) -> int:
        """Start nothing more, end the loop over the job with no error, and release the journal.

        With `batch=True`, it cancels every unfinished batch of the journal, and returns how many
        there were. If Google refuses, that error is raised, and the batch stays in the journal.
        `give_up` forgets it all the same: it may still be billed, and its rows are bought again.
        """
        try:
            return self._runner.cancel(give_up)
        finally:
            if not self._runner.busy:  # Or else the loop ends by itself, and does this.
                self._runner.close()

    def __enter__(self) -> Job[_Item]:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._runner.close(interrupted=kind is not None and issubclass(kind, KeyboardInterrupt))

    def __repr__(self) -> str:
        model, done = self._rows.arguments.model, self._rows.counts[0]
        return f"<Job on {model}: {done:,} rows done, {self.cost()}>"


def start(arguments: Arguments) -> Job[Any]:
    """Open the journal, and return the job.

    A batch is handed to Google here. Any other job sends nothing until it is iterated.
    """
    if not arguments.batch:
        at_once = min(arguments.concurrency, arguments.total or arguments.concurrency)
        arguments.session.check_descriptors(at_once)
    if arguments.max_cost is not None:
        try:
            Bounds(arguments).price(Bound(1, 1, has_media=False))
        except InvalidRequest as error:  # JOB-7
            problem = f"a cap on cost needs a model with a price: {error.problem}"
            raise InvalidRequest(problem, option=error.option, advice=error.advice) from None
    journal = take_journal(arguments.journal, arguments)
    try:
        rows = Rows(arguments, journal)
        if not arguments.batch:
            return Job(Workers(rows))
        batches = Batches(rows)
        try:
            batches.submit()
        except JobStopped as stopped:
            _explain(stopped, batches)
            raise
        return Job(batches)
    except BaseException:
        journal.close()
        raise


def _total(runner: Runner) -> int | None:
    return runner.rows.read if runner.exhausted else runner.rows.arguments.total


def _explain(stopped: JobStopped, runner: Runner) -> None:
    """Add what was spent and what is left to the error."""
    if hasattr(stopped, "spent"):
        return  # It comes from another job, which supplies this one's items.
    rows, total = runner.rows, _total(runner)
    stopped.spent = rows.journal.cost()
    stopped.rows_done = done = rows.counts[0]
    if total is None:
        left = f"at least {rows.read - done:,}"
    else:
        stopped.rows_left = total - done
        left = f"{total - done:,}"
    reason = stopped.problem.rstrip(".")
    end = "" if stopped.advice else "."
    stopped.args = (f"{reason}. Spent: {stopped.spent}. Rows done: {done:,}. Left: {left}{end}",)
