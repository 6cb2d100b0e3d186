"""A job as its caller sees it, and which job holds which journal.

One job at a time holds a journal. In a notebook, that is often one that nobody will go on with:
its cell has failed, or is being run again. So a new job in the same process ends an idle one,
waits for its rows in flight, and takes the journal over (JOB-12).
"""

from __future__ import annotations

import abc
import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from .._errors import InvalidRequest, JobStopped
from .._http.waiting import Scope
from ..pricing import Cost
from .arguments import Arguments
from .bounds import Bounds
from .journal import Journal
from .results import JobProgress, JobResult
from .rows import Rows

_Item = TypeVar("_Item")
_holders: weakref.WeakValueDictionary[tuple[int, str], Job[Any]] = weakref.WeakValueDictionary()


class Job(abc.ABC, Generic[_Item]):
    """Many prompts being answered. Iterate over it, once, for a `JobResult` of each item in order.

    `Client.map` makes one. Iterating raises `JobStopped` if the job cannot reach its last row.
    Leaving the loop or the `with` block starts nothing more, and waits for the rows in flight so
    that they are saved. A batch goes on at Google until `cancel`.
    """

    def __init__(self, arguments: Arguments) -> None:
        self._arguments, self._session = arguments, arguments.session
        self._total = arguments.total  # The number of items, once that is known.
        self._scope = Scope("job", arguments.session.scope)
        self._cancelled = False  # The caller wants no more results.
        self._taken_over = False
        self._busy = True  # The caller is waiting: for the job to be made, or for a result.
        self._reader: threading.Thread | None = None  # The thread that iterates over the job.
        bounds = Bounds(arguments)
        self._take_journal(arguments.journal)
        try:
            self._rows = Rows(arguments, bounds, self._journal)
            with self._working():
                self._begin()
        except BaseException:
            self._journal.close()
            raise

    @abc.abstractmethod
    def _begin(self) -> None:
        """Do what is to be done before the job is iterated."""

    @abc.abstractmethod
    def _results(self) -> Iterator[JobResult[Any] | None]:
        """Yield each result in order, and None whenever the counts may have changed."""

    @abc.abstractmethod
    def _cancel(self, give_up: bool) -> int:
        """Do what `cancel` says, but for releasing the journal. Any thread may call it."""

    @abc.abstractmethod
    def _close(self, *, interrupted: bool = False) -> None:
        """Start nothing more, and release the journal. `interrupted` says that Ctrl-C came."""

    def __iter__(self) -> Iterator[JobResult[_Item]]:
        if self._reader is not None:
            raise InvalidRequest(
                "a job can be iterated only once",
                advice="keep its results with list(job), or call client.map again",
            )
        self._reader = threading.current_thread()
        # The job keeps no reference to this generator, so `break` closes it at once.
        return self._deliver()

    def _deliver(self) -> Iterator[JobResult[_Item]]:
        progress, reported, delivered = self._arguments.progress, None, 0
        with self, self._working():
            for result in self._results():
                if progress is not None and reported != self._rows.counts:
                    reported = self._rows.counts
                    progress(JobProgress(*reported, self.cost(), self._total))
                if result is not None:
                    self._busy = False
                    delivered += 1
                    yield result
                    self._busy = True
            if self._taken_over and delivered != self._total:
                raise JobStopped("another job has taken over the journal", option="journal")

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Surround work that the caller waits for. If it stops, say what is spent and left."""
        self._busy = True
        try:
            yield
        except JobStopped as stopped:
            if not hasattr(stopped, "spent"):  # Or it is another job's, which supplies the items.
                self._add_figures(stopped)
            raise
        finally:
            self._busy = False

    def _add_figures(self, stopped: JobStopped) -> None:
        stopped.spent = self.cost()
        stopped.rows_done = done = self._rows.counts[0]
        left = f"at least {self._rows.read - done:,}"
        if self._total is not None:
            stopped.rows_left = self._total - done
            left = f"{stopped.rows_left:,}"
        figures = f"Spent: {stopped.spent}. Rows done: {done:,}. Left: {left}"
        stopped.args = (f"{stopped.problem.rstrip('.')}. {figures}{'' if stopped.advice else '.'}",)

    def cost(self) -> Cost:
        """Return the list price of all that the journal holds: every run, and every attempt."""
        return self._journal.cost()

    def cancel(self, *, give_up: bool = False) -> int:
        """Start nothing more, end the loop over the job with no error, and release the journal.

        With `batch=True`, it cancels every unfinished batch of the journal, and returns how many
        there were. If Google refuses, that error is raised, and the batch stays in the journal.
        `give_up` forgets it all the same: it may still be billed, and its rows are bought again.
        """
        self._cancelled = True
        try:
            return self._cancel(give_up)
        finally:
            if not self._busy:  # Or else the loop ends by itself, and does this.
                self._close()

    def __enter__(self) -> Job[_Item]:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(interrupted=isinstance(error, KeyboardInterrupt))

    def __repr__(self) -> str:
        model, done = self._arguments.model, self._rows.counts[0]
        return f"<Job on {model}: {done:,} rows done, {self.cost()}>"

    def _take_journal(self, path: str | os.PathLike[str] | None) -> Journal:
        if path and (holder := _holder_of(path)):
            reader = holder._reader
            is_left = reader in (None, threading.current_thread()) or not reader.is_alive()
            if holder._busy or not (is_left or holder._cancelled):
                problem = f"{os.fspath(path)} is in use by a job that is running in this process"
                raise InvalidRequest(problem, option="journal")
            holder._taken_over = not holder._cancelled
            holder._close()
        self._journal = Journal(path, self._session)
        if path:
            _holders[_place(path)] = self
        return self._journal


def looking_at_journal(arguments: Arguments) -> contextlib.AbstractContextManager[Journal]:
    """Give the journal to one who only looks. No file is made, and no job is ended (JOB-21)."""
    path = arguments.journal
    if path is None or not os.path.exists(path) or not os.path.getsize(path):
        path = None
    elif holder := _holder_of(path):
        if not holder._cancelled or holder._busy:
            return contextlib.nullcontext(holder._journal)
        holder._close()  # It has ended, but for its rows in flight.
    return contextlib.closing(Journal(path, arguments.session, looking=True))


def _holder_of(path: str | os.PathLike[str]) -> Job[Any] | None:
    holder = _holders.get(_place(path))
    return None if holder is None or holder._journal.closed else holder


def _place(path: str | os.PathLike[str]) -> tuple[int, str]:
    return os.getpid(), os.path.normcase(os.path.realpath(path))  # A forked child holds nothing.
