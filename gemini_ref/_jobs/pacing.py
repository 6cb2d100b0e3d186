"""When a job's next request may be sent, by its rate limits and the 429s that it has met.

It does no I/O. Invariants:

1. Requests are spread evenly. No 60 seconds hold more than the limits allow, unless one request
   alone is over the token limit. A retry or a hop is a request like any other (JOB-5).
2. After a per-minute 429, no request starts until the pause is over (JOB-6).
"""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence

MAX_PAUSES = 20  # With so many pauses and no answer between them, the 429 is not a passing one.

_MINUTE = 60.0
_MARGIN = 1.01  # Google's minute is not ours, so requests are spread 1% wider than the limit asks.
_CATCH_UP = 0.02  # A worker that wakes up to so many seconds late does not delay the next one.
_MIN_BACKOFF = 0.01
_INLINE_DATA = re.compile(rb'"data":"[A-Za-z0-9+/=_-]{200}')
_MEDIA_TOKENS = 1100  # About one picture or page.


def guess_tokens(body: bytes) -> int:
    """Guess a request's input tokens: one for four bytes of text, and a fixed number for media.

    The guess spreads requests and sizes batches. Nothing about money rests on it.
    """
    text_bytes, media, position = len(body), 0, 0
    while found := _INLINE_DATA.search(body, position):
        position = body.index(b'"', found.end())
        text_bytes -= position - found.start()
        media += 1
    return max(text_bytes // 4, 1) + media * _MEDIA_TOKENS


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


class Pacer:
    """The pace of one run of a job. `backoff` is the first pause after a 429, in seconds."""

    def __init__(
        self, requests: float, tokens: float, backoff: float, clock: Callable[[], float]
    ) -> None:
        self._requests, self._tokens = _Rate(requests), _Rate(tokens)  # Each for one minute.
        self._backoff = max(backoff, _MIN_BACKOFF)
        self._clock = clock
        self._tokens_per_guess: float | None = None
        self._paused_at = self._not_before = -math.inf
        self._spacing = 0.0  # Seconds between requests while the job recovers from a 429.
        self._pauses = 0  # Since the last answer.

    def estimate(self, guess: int) -> int:
        """Return a guess of a request's tokens, corrected by the answers so far."""
        return math.ceil(guess * (self._tokens_per_guess or 1))

    def delay(self, tokens: int) -> float:
        """Return the seconds until a request of so many tokens may be sent."""
        moment = max(self._not_before, self._requests.opens_at(1), self._tokens.opens_at(tokens))
        return max(moment - self._clock(), 0.0)

    def send(self, tokens: int) -> float:
        """Count a request that goes out now, and return the time."""
        now = self._clock()
        self._requests.use(1, now)
        self._tokens.use(tokens, now)
        self._not_before = now + self._spacing
        return now

    def rate_limited(self, sent_at: float, retry_after: float) -> bool:
        """Pause the job after a per-minute 429. Return whether that is still worth trying."""
        now = self._clock()
        # Requests that were already under way at the last 429 do not show that its pause failed.
        if sent_at >= self._paused_at:
            self._pauses += 1
            self._paused_at = now
        # The backoff comes on top of what was asked, because Google rounds its delays down.
        backoff = self._backoff * 2 ** min(max(self._pauses - 1, 0), 6)
        if self._pauses >= MAX_PAUSES:  # Longer pauses have not helped, so rows now fail quickly.
            backoff = self._backoff
        pause = retry_after + min(backoff, _MINUTE)
        self._not_before = max(self._not_before, now + pause)
        # All the workers at once would be refused again. Each answer narrows this spacing.
        self._spacing = max(self._spacing, min(pause, _MINUTE) / 16)
        return self._pauses < MAX_PAUSES

    def answered(self, guess: int, tokens: int, prompts: Sequence[int]) -> None:
        """Note an answer that was paced as `tokens`. `prompts` has the real input of each hop."""
        self._pauses = 0
        self._spacing *= 0.9
        if prompts:
            self._tokens.correct(sum(prompts) - tokens * len(prompts))
            seen = prompts[0] / guess
            self._tokens_per_guess = (3 * (self._tokens_per_guess or seen) + seen) / 4
