"""Decides when a fault stops a job (JOB-4). It goes by codes and counts, never by words."""

import logging
from collections.abc import Sequence

from .._errors import APIError, GeminiError, InvalidRequest, JobStopped, NetworkError

log = logging.getLogger("gemini_ref.jobs")  # For what the user of a job should see.

LONG_RUN = 20  # So many rows that fail with no answer between them are no coincidence.
LONGEST_PAUSE = 600  # A 429 that asks for more seconds than this is no per-minute limit.
# How Google's ErrorInfo.reason begins for a refused credential. A bad key comes as a 400.
_CREDENTIAL_REASONS = ("API_KEY_", "ACCESS_TOKEN_", "CREDENTIALS_", "CONSUMER_", "SERVICE_DISABLED")


def why_all_fail(error: GeminiError) -> str | None:
    """Return why no row could succeed after this error, or None if it may be one row's own."""
    if isinstance(error, InvalidRequest):
        return "nothing can be sent"
    if isinstance(error, NetworkError) and not error.sent:
        return "the server cannot be reached"
    if not isinstance(error, APIError):
        return None
    reasons = [str(detail.get("reason")) for detail in error.details if isinstance(detail, dict)]
    if error.code in (401, 407) or any(each.startswith(_CREDENTIAL_REASONS) for each in reasons):
        return "the credential is refused"
    if error.code == 402 or (error.code == 429 and not passes_in_minutes(error)):
        return "waiting cannot cure this quota"
    return None


def passes_in_minutes(error: GeminiError) -> bool:
    """Whether this is a 429 that a job waits out."""
    is_limit = isinstance(error, APIError) and error.rate_limited
    return is_limit and (getattr(error, "retry_after", None) or 0) <= LONGEST_PAUSE


def stopped_by(reason: str, error: GeminiError, rows: Sequence[int] = ()) -> JobStopped:
    """Return the error that ends a job. `rows` are indexes; its text counts from 1."""
    if rows:
        named = f"row {rows[0] + 1:,}"
        if len(rows) > 1:
            named = f"{len(rows)} rows, from {named} to row {rows[-1] + 1:,}"
        reason += f" ({named})"
    stopped = JobStopped(f"{reason}: {error.problem}", option=error.option, advice=error.advice)
    stopped.error, stopped.rows = error, tuple(rows)
    return stopped


class Failures:
    """The rows that have failed since the last answer, in the order of the input.

    Errors come back sooner than answers, so the order of arrival would show runs that are none.
    """

    def __init__(self) -> None:
        self._rows: list[int] = []

    def answered(self) -> None:
        """Note that the server has answered."""
        self._rows.clear()

    def failed(self, index: int, error: GeminiError, *, again: bool) -> JobStopped | None:
        """Note a row that got no answer, and return the error if the job is to stop.

        A row that failed in an earlier run too is not counted, so each run gets further.
        """
        if not again:
            self._rows.append(index)
        if len(self._rows) < LONG_RUN:
            return None
        return stopped_by("one row after another has failed", error, self._rows)
