"""When a job reads, starts and delivers its rows, and what it may spend. It does no I/O.

Invariants:

1. Each row that was added is delivered at most once, and only after every row before it (JOB-1).
2. At most `concurrency` rows are in flight. They start in the order in which they were added.
3. A request starts only while what is spent, plus the most that the requests under way can cost,
   is under the cap. So the cap is passed by one request at most (JOB-7).
4. After `stop`, no request starts. A row in flight still ends with `finish` or `abandon` (JOB-8).
5. What is held does not grow with the job: `wants_row` is false while the window is full.

The reader and the workers take turns at it, under one lock:

    reader                                     each worker
        if wants_row():                            while can_start():
            add(row)                                   row = start()
        if (row := deliver()):                         after each request: charge(row, ...)
            hand it to the caller                      for another, unless is_tight(): reserve(...)
                                                       finish(row, ...) or abandon()

Money is a whole number of some small unit, so that sums are exact.
"""

from collections import deque
from typing import Generic, TypeVar

WINDOW_ROWS = 2000  # How far the workers may run ahead of a slow row.
WINDOW_BYTES = 64 * 1024 * 1024  # The same, in the size of requests and answers.


class Scheduled:
    """What the scheduler knows of a row."""

    size = 0  # The bytes that it holds in memory.
    reserved = 0  # The most that its request can cost.
    finished = False


_Row = TypeVar("_Row", bound=Scheduled)


class Scheduler(Generic[_Row]):
    """The state of one run of a job.

    Earlier runs have `spent` so much, and had so many `unreported` requests: those were accepted,
    but never said what they used. Each counts as the most that it could have cost.
    """

    def __init__(self, concurrency: int, cap: float, spent: int, unreported: int) -> None:
        self.spent = spent
        self.stopped = False
        self.in_flight = 0
        self.waiting: deque[_Row] = deque()  # Added, and not yet started.
        self.window: deque[_Row] = deque()  # Added, and not yet delivered.
        self._concurrency, self._cap = concurrency, cap
        self._unreported = unreported
        self._bytes_held = 0
        self._reserved = 0  # By the requests that are under way.

    # Reading and delivering

    def wants_row(self) -> bool:
        """Whether another item should be read."""
        if self.stopped:
            return False
        if len(self.window) < self._concurrency:
            return True  # However large the rows are, every worker gets one.
        return (
            len(self.waiting) < 4 * self._concurrency
            and len(self.window) < WINDOW_ROWS + self._concurrency
            and self._bytes_held < WINDOW_BYTES
        )

    def add(self, row: _Row) -> None:
        """Take a row. A `finished` one needs no request: the journal has it, or it is invalid."""
        self._bytes_held += row.size
        self.window.append(row)
        if not row.finished:
            # The journal holds no requests, so this run's first stands for those of earlier runs.
            self.spent += self._unreported * row.reserved
            self._unreported = 0
            self.waiting.append(row)

    def deliver(self) -> _Row | None:
        """Return the next row in input order, or None if that has not finished."""
        if not self.window or not self.window[0].finished:
            return None
        row = self.window.popleft()
        self._bytes_held -= row.size
        return row

    # Starting requests

    def can_start(self) -> bool:
        """Whether a row is waiting and may start."""
        return self._has_a_place() and not self.is_tight()

    def is_tight(self) -> bool:
        """Whether what is spent and reserved leaves nothing for another request."""
        return self.spent + self._reserved >= self._cap

    def is_held_back(self) -> bool:
        """Whether reservations alone keep a row from starting."""
        return self._has_a_place() and self.is_tight() and not self.is_spent()

    def is_spent(self) -> bool:
        """Whether the cap has been reached."""
        return self.spent >= self._cap

    def _has_a_place(self) -> bool:
        return bool(self.waiting) and self.in_flight < self._concurrency and not self.stopped

    def start(self) -> _Row:
        """Put the first waiting row in flight, with its first request under way."""
        row = self.waiting.popleft()
        self.in_flight += 1
        self._reserved += row.reserved
        return row

    def reserve(self, row: _Row, most: int) -> None:
        """Reserve the `most` that a row's next request can cost, or correct that for this one."""
        self._reserved += most - row.reserved
        row.reserved = most

    # What came of them

    def charge(self, row: _Row, cost: int, unreported: int) -> None:
        """End a row's request, which cost so much, or is `unreported`."""
        self.spent += cost + unreported * row.reserved
        self.reserve(row, 0)

    def finish(self, row: _Row, size: int) -> None:
        """End a row that has been charged. Its result holds `size` bytes until it is delivered."""
        self.in_flight -= 1
        self._bytes_held += size - row.size
        row.size = size
        row.finished = True

    def abandon(self) -> None:
        """End a row in flight with no result. No later row could be delivered, so the job stops."""
        self.in_flight -= 1
        self.stop()

    def stop(self) -> None:
        """Start nothing more."""
        self.stopped = True

    def stuck(self) -> bool:
        """Whether rows are left that can never finish, because of `stop` or the cap."""
        return not self.in_flight and (self.stopped or (bool(self.waiting) and self.is_spent()))
