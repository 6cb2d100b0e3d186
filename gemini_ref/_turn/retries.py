"""Whether a request that has failed is sent again, and after how long."""

from collections.abc import Callable

from .._errors import APIError, GeminiError
from .._request.policy import Policy

MAX_WAIT = 60  # Seconds. A server that asks for more gets an error raised instead (RETRY-4).


class Retries:
    """Decides whether a failed request is sent again, and when. `jitter` gives 0 to 1.

    A caller with a rule of its own overrides `wait_after`, and gives that object to its turn.
    """

    def __init__(
        self, policy: Policy, clock: Callable[[], float], jitter: Callable[[], float]
    ) -> None:
        self.failures = 0
        self.expires = clock() + policy.deadline
        self._policy, self._clock, self._jitter = policy, clock, jitter

    def expired(self, after: float = 0) -> bool:
        """Whether the deadline will have passed `after` so many seconds."""
        return self._clock() + after >= self.expires

    def wait_after(self, error: GeminiError, limit: int) -> float | None:
        """Return the seconds to wait before the next attempt, or None to give up."""
        curable = error.retryable  # RETRY-2
        asked = 0.0
        if isinstance(error, APIError):
            asked = error.retry_after or 0.0  # RETRY-3
            if error.rate_limited and self._policy.retry_rate_limits:  # RETRY-5
                curable = True
        if not curable or self.failures >= limit or asked > MAX_WAIT:
            return None
        # The backoff comes on top of what was asked, because Google rounds its delays down.
        longest: float = self._policy.backoff * 2 ** min(self.failures, 5)
        wait = min(asked + longest * (1 + self._jitter()) / 2, MAX_WAIT)
        if self.expired(wait):
            return None
        self.failures += 1
        return wait
