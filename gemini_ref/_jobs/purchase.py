"""Buys one row from this machine: drives its turn as `generate` would, and saves as it goes."""

from __future__ import annotations

import contextlib
import json
import random
import time
from collections.abc import Callable
from typing import Any

from .._errors import APIError, GeminiError, JobStopped, NetworkError
from .._http.loop import drive, new_turn
from .._request.prepare import Request
from .._turn.reply import Reply, bills_of
from .._turn.retries import Retries
from ..pricing import Cost
from . import bounds, faults
from .gate import Gate, Halted
from .journal import JournalError
from .pacing import MAX_PAUSES, guess_tokens
from .results import JobResult
from .rows import Row, Rows
from .saved import NO_COST, Saved, is_answer, price


class _JobRetries(Retries):
    """A turn's retries, except that a per-minute 429 pauses the job and spends none (JOB-6)."""

    def __init__(self, request: Request, pause: Callable[[float], bool]) -> None:
        super().__init__(request.policy, time.monotonic, random.random)
        self._pause = pause
        self._refusals = 0

    def wait_after(self, error: GeminiError, limit: int) -> float | None:
        if not (isinstance(error, APIError) and faults.passes_in_minutes(error)):
            return super().wait_after(error, limit)
        self._refusals += 1
        asked = error.retry_after or 0.0
        # A row that is larger than the quota of a minute is refused even while others get through.
        if self._pause(asked) and self._refusals < 2 * MAX_PAUSES and not self.expired(asked):
            return asked
        return None


class Purchase:
    """One row, from the moment at which the gate let its first request by as so many `tokens`."""

    def __init__(self, rows: Rows, gate: Gate, row: Row, tokens: int, sent_at: float) -> None:
        self.size = 0  # Of its reply in the journal.
        self._rows, self._gate, self._row = rows, gate, row
        self._session = rows.arguments.session
        self._is_capped = rows.arguments.max_cost is not None
        self._tokens, self._sent_at = tokens, sent_at
        self._is_let_by = True  # Its next request is the first, and need not wait.
        self._saved = self._before = row.earlier or Saved()  # Now, and before the present turn.
        self._charged = NO_COST  # What the scheduler has been told of that turn.

    def run(self) -> JobResult[Any] | None:
        """Return the row's result, or None if the job stopped before it had one."""
        row, earlier = self._row, self._saved
        resumes = earlier.resumes(row.room)
        if row.bound.has_media and self._gate.scheduler.is_tight():
            self._count_input(resumes)
            if self._gate.scheduler.stopped:
                return None
        try:
            if resumes and earlier.reply is not None:  # JOB-13
                resumed = row.request._replace(token=earlier.token, head=earlier.reply.parts)
                reply, error = self._drive(resumed)
            if not resumes or (reply is None and _may_be_about_the_token(error)):
                reply, error = self._drive(row.request)
        except Halted:
            return None

        row.answered = is_answer(reply, error)
        if error is not None and not row.answered:
            reason = "the client is closed" if self._session.closed else None
            if reason := reason or faults.why_all_would_fail(error):
                self._gate.stop(faults.stopped_by(reason, error, [row.index]))
                return None
            return self._rows.judge(row, Saved(False, self._saved.cost, reply, error))
        self._note_answer(reply)
        return self._rows.judge(row, self._saved)

    def _count_input(self, resumes: bool) -> None:
        """JOB-7: the row has reserved the whole window, and the cap can spare no such thing."""
        row, endpoint = self._row, self._session.endpoint
        model, options = row.request.model, {**self._rows.arguments.options, "max_retries": 0}
        with contextlib.suppress(GeminiError):  # Then the window it is.
            body = endpoint.count_body(model, json.loads(row.request.body))
            url = endpoint.model_url(model) + ":countTokens"
            count = self._session.call("POST", url, body, options).get("totalTokens")
            if type(count) is int and count > 0:
                row.bound = row.bound._replace(input_tokens=count)
                with self._gate.lock:
                    self._gate.scheduler.repeat(row, most_for(self._rows, row, hop=resumes))
                self._gate.news.put(None)

    def _drive(self, request: Request) -> tuple[Reply | None, GeminiError | None]:
        """Drive one turn, and save what comes of it."""
        row, gate = self._row, self._gate
        retries = _JobRetries(request, self._pause)
        turn = new_turn(self._session, request, delivers=False, retries=retries)

        def wait(seconds: float) -> None:
            if self._is_let_by:
                self._is_let_by = False
                return
            unfinished = NetworkError("the job stopped before the answer was finished")
            self._save(turn.partial, unfinished, under_way=True)
            most = most_for(self._rows, row, hop=turn.token is not None)
            self._sent_at = gate.repeat(row, self._tokens, most, after=seconds)

        error = None
        try:
            for _ in drive(self._session, request, turn, wait=wait):
                pass
        except GeminiError as failure:
            error = failure.with_traceback(None)
        reply = turn.reply or turn.partial
        self._save(reply, error, under_way=False)
        self._before, self._charged = self._saved, NO_COST
        return reply, error

    def _pause(self, seconds: float) -> bool:
        with self._gate.lock:
            return self._gate.pacer.rate_limited(self._sent_at, seconds)

    def _save(self, reply: Reply | None, error: GeminiError | None, *, under_way: bool) -> None:
        """Write down the turn as it stands after a request, and charge that request."""
        row, spent, charged = self._row, price(reply), self._charged
        if not under_way or spent != charged:  # JOB-10
            self._saved = self._before.after(reply, error, spent, row.room)
            try:
                self.size = self._rows.journal.save(
                    row.key, self._saved, spent, under_way=under_way
                )
            except JournalError as fault:  # The row is paid for, so it is still delivered.
                self._gate.stop(faults.stopped_by("nothing more can be saved", fault))
        self._charged = spent
        if self._is_capped:
            self._check_priced(spent, is_whole=error is None)
        cost = bounds.units(spent.total) - bounds.units(charged.total)
        unreported = bounds.unreported(spent) - bounds.unreported(charged)
        with self._gate.lock:
            self._gate.scheduler.charge(row, cost, unreported)

    def _check_priced(self, spent: Cost, *, is_whole: bool) -> None:
        """JOB-7: a lost attempt counts as the most it could cost, but an answer needs a price."""
        if not spent.complete and (bounds.has_no_price(spent) or (is_whole and not spent.total)):
            self._gate.stop(
                JobStopped(
                    f"the cap cannot be kept, since an answer cost {spent}", option="max_cost"
                )
            )

    def _note_answer(self, reply: Reply | None) -> None:
        reports = bills_of(reply)[0].requests if reply else ()
        prompts = [count for report in reports if (count := report.get("promptTokenCount"))]
        guess = guess_tokens(self._row.request.body)
        with self._gate.lock:
            self._gate.pacer.answered(guess, self._tokens, prompts)


def most_for(rows: Rows, row: Row, *, hop: bool) -> int:
    """Return what a request of a row reserves. With no cap, that is nothing."""
    if rows.arguments.max_cost is None:
        return 0
    return bounds.units(rows.bounds.price(rows.bounds.of_hop(row.bound) if hop else row.bound))


def _may_be_about_the_token(error: GeminiError | None) -> bool:
    """Whether a request was refused in a way that the same without its token may not be."""
    if not isinstance(error, APIError) or error.retryable or error.code == 429:
        return False
    return faults.why_all_would_fail(error) is None
