"""What the two ways of running a job have in common, and which run holds which journal.

One run at a time holds a journal. In a notebook, the run that holds it is often one that nobody
will go on with: its cell has failed, or is being run again. So a new run in the same process ends
an idle one, waits for its rows in flight, and takes the journal over (JOB-12).
"""

from __future__ import annotations

import abc
import contextlib
import logging
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from .._errors import InvalidRequest
from .._http.waiting import Scope
from .arguments import Arguments
from .journal import Journal
from .results import JobResult
from .rows import Rows

log = logging.getLogger("gemini_ref.jobs")  # For what the user of a job should see.
_holders: weakref.WeakValueDictionary[tuple[int, str], Runner] = weakref.WeakValueDictionary()


class Runner(abc.ABC):
    """One run of a job."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.exhausted = False  # Every item has been read.
        self.cancelled = False  # The caller wants no more results.
        self.taken_over = False
        self.busy = False  # The caller is waiting for a result.
        self.reader: threading.Thread | None = None  # The thread that iterates over the job.
        self.scope = Scope("job", rows.arguments.session.scope)
        if rows.journal.path is not None:
            _holders[_place(rows.journal.path)] = self

    @abc.abstractmethod
    def results(self) -> Iterator[JobResult[Any] | None]:
        """Yield each result in order, and None whenever the counts may have changed."""

    @abc.abstractmethod
    def cancel(self, give_up: bool) -> int:
        """Do what `Job.cancel` says, but for releasing the journal. Any thread may call it."""

    @abc.abstractmethod
    def close(self, *, interrupted: bool = False) -> None:
        """Start nothing more, and release the journal. `interrupted` says that Ctrl-C came."""

    @property
    def is_idle(self) -> bool:
        """Whether nobody is reading its results, or only the thread that now asks."""
        reader = self.reader
        is_left = reader is None or reader is threading.current_thread() or not reader.is_alive()
        return not self.busy and (is_left or self.cancelled)


def take_journal(path: str | os.PathLike[str] | None, arguments: Arguments) -> Journal:
    """Open a journal for a run."""
    if path is not None and (holder := _holder_of(path)):
        if not holder.is_idle:
            raise InvalidRequest(
                f"{os.fspath(path)} is in use by a job that is running in this process",
                option="journal",
            )
        holder.taken_over = not holder.cancelled
        holder.close()
    return Journal(path, arguments.session)


@contextlib.contextmanager
def looking_at_journal(arguments: Arguments) -> Iterator[Journal]:
    """Give the journal to one who only looks. No file is made, and no run is ended (JOB-21)."""
    path = arguments.journal
    if path is None or not os.path.exists(path) or not os.path.getsize(path):
        path = None
    elif holder := _holder_of(path):
        if not holder.cancelled or holder.busy:
            yield holder.rows.journal
            return
        holder.close()  # It has ended, but for its rows in flight.
    with contextlib.closing(Journal(path, arguments.session, looking=True)) as journal:
        yield journal


def _holder_of(path: str | os.PathLike[str]) -> Runner | None:
    holder = _holders.get(_place(path))
    return None if holder is None or holder.rows.journal.closed else holder


def _place(path: str | os.PathLike[str]) -> tuple[int, str]:
    return os.getpid(), os.path.normcase(os.path.realpath(path))  # A forked child holds nothing.
