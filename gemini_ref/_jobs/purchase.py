"""Buys one row from this machine: drives its turn as `generate` would, and saves as it goes."""

import json
import random
import time
from typing import Any

from .._errors import APIError, GeminiError, JobStopped, NetworkError, ProtocolError
from .._http.loop import drive, new_turn
from .._request.prepare import Request
from .._turn.reply import Reply
from .._turn.retries import Retries
from . import bounds, faults
from .gate import Gate, Halted
from .journal import JournalError
from .pacing import MAX_PAUSES
from .results import JobResult
from .rows import Row, Rows
from .saved import NO_COST, Saved, is_answer, price


class _JobRetries(Retries):
    """A turn's retries, except that a per-minute 429 pauses the job and spends none (JOB-6)."""

    def __init__(self, gate: Gate, row: Row) -> None:
        super().__init__(row.request.policy, time.monotonic, random.random)
        self._gate, self._row = gate, row
        self._refusals = 0

    def wait_after(self, error: GeminiError, limit: int) -> float | None:
        if not (isinstance(error, APIError) and faults.passes_in_minutes(error)):
            return super().wait_after(error, limit)
        self._refusals += 1
        asked = error.retry_after or 0.0
        with self._gate.lock:
            may_pass = self._gate.pacer.rate_limited(self._row.sent_at, asked)
        # A row that is larger than the quota of a minute is refused even while others get through.
        if may_pass and self._refusals < 2 * MAX_PAUSES and not self.expired(asked):
            return asked
        return None


class Purchase:
    """One row, from the moment at which the gate let its first request by."""

    def __init__(self, rows: Rows, gate: Gate, row: Row) -> None:
        self.size = 0  # Of its reply in the journal.
        self._rows, self._gate, self._row = rows, gate, row
        self._session, self._bounds = rows.arguments.session, rows.bounds
        self._is_let_by = True  # Its next request is the first, and need not wait.
        self._saved = self._before = row.earlier or Saved()  # Now, and before the present turn.
        self._charged = NO_COST  # What the scheduler has been told of that turn.

    def run(self) -> JobResult[Any] | None:
        """Return the row's result, or None if the job stopped before it had one."""
        row, gate = self._row, self._gate
        counts = row.bound.has_media and gate.scheduler.is_tight()
        if counts:  # JOB-7: it has reserved the whole window, and the cap can spare no such thing.
            row.bound = row.bound._replace(input_tokens=self._count() or row.bound.input_tokens)
        with gate.lock:
            if counts:
                gate.scheduler.reserve(row, self._bounds.reservation(row.bound, hop=row.resumes))
                gate.wake_reader()
            gate.was_held_back |= gate.scheduler.is_held_back()
        try:
            reply, error = self._resume() if row.resumes else self._drive(row.request)
        except Halted:
            return None

        row.answered = is_answer(reply, error)
        if error is None or row.answered:
            hops = reply.usage_metadata if reply else []
            prompts = [hop.get("promptTokenCount") for hop in hops]
            with gate.lock:
                gate.pacer.answered(row.guess, row.tokens, list(filter(None, prompts)))
            return self._rows.judge(row, self._saved)
        reason = "the client is closed" if self._session.closed else faults.why_all_fail(error)
        if reason is None:
            reply = reply or self._saved.reply  # What an earlier try has paid for still shows.
            return self._rows.judge(row, Saved(cost=self._saved.cost, reply=reply, error=error))
        gate.stop(faults.stopped_by(reason, error, [row.index]))
        return None

    def _count(self) -> int | None:
        """Return the tokens of the row's input, if the server will say."""
        request, endpoint = self._row.request, self._session.endpoint
        url = endpoint.model_url(request.model) + ":countTokens"
        options = {**self._rows.arguments.options, "max_retries": 0}
        try:
            body = endpoint.count_body(request.model, json.loads(request.body))
            answer = self._session.call("POST", url, body, options, scope=self._gate.scope)
        except GeminiError:
            return None
        tokens = answer.get("totalTokens")
        return tokens if type(tokens) is int and tokens > 0 else None

    def _resume(self) -> tuple[Reply | None, GeminiError | None]:
        """JOB-13: go on from the checkpoint. If that is refused, try the same request without."""
        request, earlier = self._row.request, self._saved
        assert earlier.reply is not None
        reply, error = self._drive(request._replace(token=earlier.token, head=earlier.reply.parts))
        got_nowhere = not is_answer(reply, error) and self._saved.token == earlier.token
        if got_nowhere and _may_be_about_the_token(error):
            return self._drive(request)
        return reply, error

    def _drive(self, request: Request) -> tuple[Reply | None, GeminiError | None]:
        """Drive one turn, and save what comes of it."""
        row, gate = self._row, self._gate
        turn = new_turn(self._session, request, delivers=False, retries=_JobRetries(gate, row))

        def wait(seconds: float) -> None:
            if not self._is_let_by:
                unfinished = NetworkError("the job stopped before the answer was finished")
                self._save(turn.partial, unfinished, under_way=True)
                gate.scope.sleep(seconds)
                gate.repeat(row, self._bounds.reservation(row.bound, hop=turn.token is not None))
            elif gate.scope.closed:
                raise Halted
            self._is_let_by = False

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

    def _save(self, reply: Reply | None, error: GeminiError | None, *, under_way: bool) -> None:
        """Write down the turn as it stands after a request, and charge that request."""
        row, journal, gate = self._row, self._rows.journal, self._gate
        spent, charged = price(reply), self._charged
        if not under_way or spent != charged:  # JOB-10
            self._saved = self._before.after(reply, error, spent, row.room)
            try:
                self.size = journal.save(row.key, self._saved, spent, under_way=under_way)
            except JournalError as fault:  # The row is paid for, so it is still delivered.
                faults.log.warning("row %d is not saved: %s", row.index + 1, str(fault))
                gate.stop(faults.stopped_by("nothing more can be saved", fault))
        self._charged = spent
        if self._rows.arguments.max_cost is None:
            return
        # JOB-7: a lost attempt counts as the most it could cost, but an answer needs a price.
        has_no_counts = error is None and not spent.complete and not spent.total
        if has_no_counts or bounds.has_no_price(spent):
            problem = f"the cap cannot be kept, since an answer cost {spent}"
            gate.stop(JobStopped(problem, option="max_cost"))
        cost = bounds.units(spent.total) - bounds.units(charged.total)
        with gate.lock:
            gate.scheduler.charge(row, cost, bounds.unreported(spent) - bounds.unreported(charged))


def _may_be_about_the_token(error: GeminiError | None) -> bool:
    """Whether a request was refused in a way that the same without its token may not be."""
    if not isinstance(error, (APIError, ProtocolError)) or error.retryable:
        return False
    return not faults.passes_in_minutes(error) and faults.why_all_fail(error) is None
