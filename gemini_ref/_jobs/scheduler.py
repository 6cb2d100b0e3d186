"""When a job reads, starts, repeats and delivers its rows, as one state machine with no I/O.

Invariants:

1. Each row that was added is delivered at most once, and only after every row before it (JOB-1).
2. At most `concurrency` rows are in flight. They start in the order in which they were added.
3. Requests are spread evenly. No 60 seconds hold more than the limits allow, unless one request
   alone is over the token limit. A retry or a hop is a request like any other (JOB-5).
4. After a per-minute 429, no request starts until the pause is over (JOB-6).
5. No row starts if what was spent, plus what the rows in flight are expected to cost, reaches the
   cap (JOB-7).
6. After `stop`, no request starts. A row in flight still ends with `finish` or `abandon` (JOB-8).
7. What is held does not grow with the job: `wants_row` is false while the window is full.

The reader and the workers take turns at it, under one lock:

    reader                                     each worker
        if wants_row():                            while can_start():
            add(row) or add_finished(row)              wait until delay(next_row) is 0
        if (row := deliver()):                         row = start()
            hand it to the caller                      before each retry or hop: delay(), repeat()
                                                       finish(row, ...) or abandon(row, ...)

Money is a whole number of some small unit, so that sums are exact.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

WINDOW_ROWS = 2000  # How far the workers may run ahead of a slow row.
WINDOW_BYTES = 64 * 1024 * 1024  # The same, in the size of requests and answers.
MAX_PAUSES = 20  # With so many pauses and no answer between them, the 429 is not a passing one.
MIN_FAILURES = 10  # So many rows in a row that fail for a passing reason are an outage.

_MINUTE = 60.0
_MARGIN = 1.01  # Google's minute is not ours, so requests are spread 1% wider than the limit asks.
_CATCH_UP = 0.02  # A worker that wakes up to so many seconds late does not delay the next one.
_MIN_BACKOFF = 0.01


class Limits(NamedTuple):
    """What a job may use. `backoff` is the first pause after a 429, in seconds."""

    concurrency: int
    requests_per_minute: float = math.inf
    tokens_per_minute: float = math.inf
    backoff: float = 1.0


class Budget(NamedTuple):
    """A cap on spending, and the prices by which the rows in flight are expected to reach it.

    `worst_answer` is the price of the longest answer that a row can get, and `token_price` that of
    one token of input.
    """

    cap: int
    worst_answer: int
    token_price: int


class Entry:
    """What the scheduler knows of a row.

    `size` is the bytes that it holds in memory. `guess` is its input tokens as guessed from its
    text, and `tokens` is that guess as corrected by the rows that finished before it started.
    """

    __slots__ = ("finished", "guess", "sent_at", "size", "tokens")

    def __init__(self) -> None:
        self.size = 0
        self.guess = 1
        self.tokens = 0
        self.sent_at = 0.0
        self.finished = False


_Row = TypeVar("_Row", bound=Entry)


class _Rate:
    """One limit a minute, of requests or of tokens."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._seconds_each = _MINUTE * _MARGIN / limit
        self._next = -math.inf
        self._recent: deque[tuple[float, int]] = deque()  # When, and how much, in the last minute.
        self._in_minute = 0

    def opens_at(self, amount: int) -> float:
        """Return the earliest time at which `amount` more can be used."""
        moment = self._next
        # Even spacing is not enough for large amounts: four of 30% each would fit in one minute.
        excess = self._in_minute + amount - self._limit
        for used_at, used in self._recent:
            if excess <= 0:
                break
            excess -= used
            moment = max(moment, used_at + _MINUTE)
        return moment

    def use(self, amount: int, now: float) -> None:
        if self._limit == math.inf:
            return
        gap = amount * self._seconds_each
        self._next = max(self._next, now - min(gap / 2, _CATCH_UP)) + gap
        self._recent.append((now, amount))
        self._in_minute += amount
        while self._recent[0][0] + _MINUTE <= now:
            self._in_minute -= self._recent.popleft()[1]

    def correct(self, amount: int) -> None:
        """Account for `amount` more than was used, or for less if it is negative."""
        self._next += amount * self._seconds_each


class Scheduler(Generic[_Row]):
    """The state of one run of a job. `spent` is what the earlier runs cost."""

    def __init__(
        self, limits: Limits, budget: Budget | None, spent: int, clock: Callable[[], float]
    ) -> None:
        self.spent = spent
        self.stopped = False
        self.in_flight: dict[_Row, float] = {}  # When each was started, the oldest first.
        self.waiting: deque[_Row] = deque()  # Added, and not yet started.
        self.window: deque[_Row] = deque()  # Added, and not yet delivered.
        self._limits = limits
        self._clock = clock
        self._bytes_held = 0

        self._budget = budget
        self._paid = 0  # How many rows of this run have cost something.
        self._dearest = 0
        self._slowest = 0.0  # The seconds that the last request of such a row took, at most.
        self._tokens_in_flight = 0

        self._requests = _Rate(limits.requests_per_minute)
        self._tokens = _Rate(limits.tokens_per_minute)
        self._tokens_per_guess: float | None = None

        self._paused_at = -math.inf
        self._not_before = -math.inf
        self._spacing = 0.0  # Seconds between requests while the job recovers from a 429.
        self._pauses = 0  # Since the last answer.
        self._failures = 0  # Since the last answer.

    # Reading and delivering

    def wants_row(self) -> bool:
        """Whether another item should be read."""
        concurrency = self._limits.concurrency
        if self.stopped:
            return False
        if len(self.window) < concurrency:
            return True  # However large the rows are, every worker gets one.
        return (
            len(self.waiting) < 4 * concurrency
            and len(self.window) < WINDOW_ROWS + concurrency
            and self._bytes_held < WINDOW_BYTES
        )

    def add(self, row: _Row) -> None:
        """Take a row that has to be bought."""
        self._bytes_held += row.size
        self.window.append(row)
        self.waiting.append(row)

    def add_finished(self, row: _Row) -> None:
        """Take a row that needs no request: the journal has it, or it is invalid."""
        row.finished = True
        self._bytes_held += row.size
        self.window.append(row)

    def deliver(self) -> _Row | None:
        """Return the next row in input order, or None if that has not finished."""
        if not self.window or not self.window[0].finished:
            return None
        row = self.window.popleft()
        self._bytes_held -= row.size
        return row

    # Starting requests

    def can_start(self) -> bool:
        """Whether a row is waiting and may start, once the rate limits allow it."""
        if self.stopped or not self.waiting or len(self.in_flight) >= self._limits.concurrency:
            return False
        budget = self._budget
        return budget is None or self.spent + self._expected_cost(budget) < budget.cap

    def _expected_cost(self, budget: Budget) -> int:
        """Return what the rows in flight are expected to cost (JOB-7).

        Each row that was paid for vouches for one in flight, which is taken to cost as much as the
        dearest so far. The others are taken at their worst. So is a row that has run twice as long
        as any before it: short answers arrive first, and say nothing of a long one.
        """
        long_ago = self._clock() - 2 * self._slowest
        overdue = itertools.takewhile(lambda start: start < long_ago, self.in_flight.values())
        usual = min(self._paid, len(self.in_flight) - len(list(overdue)))
        unknown = len(self.in_flight) - usual
        return (
            usual * self._dearest
            + unknown * max(self._dearest, budget.worst_answer)
            + self._tokens_in_flight * budget.token_price
        )

    def delay(self, row: _Row) -> float:
        """Return the seconds until a request for `row` may be sent."""
        moment = max(
            self._not_before,
            self._requests.opens_at(1),
            self._tokens.opens_at(row.tokens or self._estimate(row)),
        )
        return max(moment - self._clock(), 0.0)

    def start(self) -> _Row:
        """Put the first waiting row in flight, and count its first request."""
        row = self.waiting.popleft()
        row.tokens = self._estimate(row)
        self.in_flight[row] = self._clock()
        self._tokens_in_flight += row.tokens
        self.repeat(row)
        return row

    def repeat(self, row: _Row) -> None:
        """Count one more request for a row in flight: a retry or a hop."""
        now = row.sent_at = self._clock()
        self._requests.use(1, now)
        self._tokens.use(row.tokens, now)
        self._not_before = now + self._spacing

    def _estimate(self, row: _Row) -> int:
        return math.ceil(row.guess * (self._tokens_per_guess or 1))

    # What came of them

    def rate_limited(self, row: _Row, retry_after: float) -> bool:
        """Pause the job after a per-minute 429. Return whether that is still worth trying."""
        now = self._clock()
        # Requests that were already under way at the last 429 do not show that its pause failed.
        if row.sent_at >= self._paused_at:
            self._pauses += 1
            self._paused_at = now
        # The backoff comes on top of what was asked, because Google rounds its delays down.
        backoff = max(self._limits.backoff, _MIN_BACKOFF) * 2 ** min(max(self._pauses - 1, 0), 6)
        pause = retry_after + min(backoff, _MINUTE)
        self._not_before = max(self._not_before, now + pause)
        # All the workers at once would be refused again. Each answer narrows this spacing.
        self._spacing = max(self._spacing, min(pause, _MINUTE) / 16)
        return self._pauses < MAX_PAUSES

    def answered(self, row: _Row, prompts: Sequence[int]) -> None:
        """Note that the server answered a row. `prompts` has the input tokens of each hop."""
        self._pauses = self._failures = 0
        self._spacing *= 0.9
        if not prompts:
            return
        self._tokens.correct(sum(prompts) - row.tokens * len(prompts))
        seen = prompts[0] / row.guess
        self._tokens_per_guess = (3 * (self._tokens_per_guess or seen) + seen) / 4

    def failed(self) -> bool:
        """Note that a row failed for a passing reason. Return whether this is now an outage."""
        self._failures += 1
        return self._failures >= max(MIN_FAILURES, self._limits.concurrency)

    def finish(self, row: _Row, cost: int, size: int) -> None:
        """End a row in flight with a result, which holds `size` bytes until it is delivered."""
        self._land(row, cost)
        self._bytes_held += size - row.size
        row.size = size
        row.finished = True

    def abandon(self, row: _Row, cost: int) -> None:
        """End a row in flight with no result. No later row could be delivered, so the job stops."""
        self._land(row, cost)
        self.stop()

    def _land(self, row: _Row, cost: int) -> None:
        del self.in_flight[row]
        self._tokens_in_flight -= row.tokens
        self.spent += cost
        if cost:
            self._paid += 1
            self._dearest = max(self._dearest, cost)
            self._slowest = max(self._slowest, self._clock() - row.sent_at)

    def stop(self) -> None:
        """Start nothing more."""
        self.stopped = True

    def stuck(self) -> bool:
        """Whether rows are left that can never finish, because of `stop` or the cap."""
        if self.in_flight:
            return False
        return self.stopped or (bool(self.waiting) and not self.can_start())
