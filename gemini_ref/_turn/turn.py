"""Retries, checkpoints and hops, as one state machine with no I/O.

Invariants:

1. Delivered output is never repeated or taken back. A request is sent again only if nothing has
   been delivered since the last checkpoint.
2. `token` always resumes the answer at the exact end of the committed content.
3. A turn has a reply only if the server gave a finish reason. After a final one, or a cancel,
   nothing more is sent.
4. Each token that a request reported is counted once: as billed if it finished or lies before a
   checkpoint, and otherwise as discarded.
5. Requests are bounded. Each failure spends a retry, which only a finished hop gives back; each
   hop needs a token that was never sent; and there are at most MAX_HOPS hops.

A turn is made of hops, and a hop of attempts. Each attempt is one HTTP request:

    while not turn.over:
        sleep(turn.wait)
        turn.begin()                 # Then send the original body plus `turn.token`.
        turn.receive(data) ...       # While there is data and `turn.reading`.
        turn.end(error_or_none)      # Sets `reply`, `error`, or the next `wait`.
"""

from collections.abc import Callable, Iterator, Sequence

from .._errors import APIError, GeminiError, NetworkError, ProtocolError, Redactor
from .._request.policy import Policy
from ..wire import Json
from . import outcomes, usage
from .billing import Bill, Terms
from .chunks import Chunk, Reader
from .draft import Draft
from .events import Event, Progress, for_parts
from .parts import has_content
from .reply import Reply, Stop

MAX_HOPS = 1024  # A full window takes 32 hops at most.
MAX_WAIT = 60  # Seconds. A server that asks for more gets an error raised instead.


class Retries:
    """Decides whether a failed request is sent again, and when. `jitter` gives 0 to 1."""

    def __init__(
        self, policy: Policy, clock: Callable[[], float], jitter: Callable[[], float]
    ) -> None:
        self.failures = 0
        self.expires = clock() + policy.deadline
        self._policy, self._clock, self._jitter = policy, clock, jitter

    def expired(self, after: float = 0) -> bool:
        return self._clock() + after >= self.expires

    def wait_after(self, error: GeminiError, limit: int) -> float | None:
        """Return the seconds to wait before the next attempt, or None to give up."""
        asked, curable = 0.0, error.retryable
        if isinstance(error, APIError):
            asked = error.retry_after or 0.0
            curable |= error.rate_limited and self._policy.retry_rate_limits
        if not curable or self.failures >= limit or asked > MAX_WAIT:
            return None
        # The backoff comes on top of what was asked, because Google rounds its delays down.
        longest: float = self._policy.backoff * 2 ** min(self.failures, 5)
        wait = min(asked + longest * (1 + self._jitter()) / 2, MAX_WAIT)
        if self.expired(wait):
            return None
        self.failures += 1
        return wait


class _Attempt:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.fault: GeminiError | None = None  # Found in the body.
        self.pending = Draft()  # What has come since the last checkpoint.
        self.delivered = False  # Some of `pending` has reached the caller.
        self.usage: Json = {}  # The last report that had counts.
        self.usage_at_checkpoint: Json | None = None
        self.finish: str | None = None
        self.blocked = False
        self.closing_token: str | None = None  # Came with the finish reason, or after it.
        self.ends_in_code = False  # The last content was executableCode.
        self.finished_on_code = False
        self.content_after_finish = False

    def finished(self, clean_end: bool) -> bool:
        """Whether the model is done. STOP also ends each round of code execution, mid-answer."""
        if self.blocked or self.finish != "STOP":
            return self.blocked or self.finish is not None
        if clean_end:
            return not (self.finished_on_code and self.content_after_finish)
        return not (self.ends_in_code or self.content_after_finish)


class Turn:
    def __init__(
        self,
        policy: Policy,
        terms: Terms,
        *,
        clock: Callable[[], float],
        jitter: Callable[[], float],
        redactor: Redactor,
        token: str | None = None,
        head: Sequence[Json] = (),
        delivers: bool = True,
    ) -> None:
        """`token` resumes an answer. Given its parts so far as `head`, the reply is all of it."""
        self.token = token
        self.redactor = redactor
        self._live, self._delivers = policy.delivery == "live", delivers
        self.hop = 1
        self.wait = 0.0
        self.over = False
        self.reading = False
        self.reply: Reply | None = None
        self.error: GeminiError | None = None
        self.partial: Reply | None = None  # Set when the turn ends without a reply.
        self.retries = Retries(policy, clock, jitter)
        self._policy, self._terms, self._redactor = policy, terms, redactor
        self._outcomes = terms.tables["outcomes"]
        self._attempt: _Attempt | None = None
        self._requests = 0
        self._committed = Draft(head)
        self._sent_tokens: set[int] = set()  # Hashes: a token can be 100 KB.
        self._billed: list[Json] = []
        self._discarded: list[Json] = []
        self._generated = 0  # Thinking and output in `_billed`.

    def begin(self) -> None:
        """Start an attempt."""
        self._attempt = _Attempt(
            Reader(self._policy.unary, self._policy.max_response_bytes, self._redactor)
        )
        self._requests += 1
        self._sent_tokens.add(hash(self.token))
        self.reading = True

    def receive(self, data: bytes) -> list[Event]:
        """Take in a piece of a successful response's body."""
        assert self._attempt is not None
        return self._take(self._attempt, self._attempt.reader.read(data))

    def end(
        self, error: GeminiError | None = None, *, delimited: bool = True, tier: str | None = None
    ) -> list[Event]:
        """End the attempt, because of `error` or because the body is over.

        `delimited` is false if the end of that body looks the same as a lost connection. `tier` is
        the service tier that the response's headers report.
        """
        attempt = self._attempt
        assert attempt is not None
        clean_end = error is None and delimited
        events = []
        if attempt.fault is None and (error is None or isinstance(error, NetworkError)):
            events = self._take(attempt, attempt.reader.read(b"", last=True, complete=clean_end))
        error = attempt.fault or error
        self._attempt, self.reading, self.wait = None, False, 0.0
        for report in (attempt.usage, attempt.usage_at_checkpoint) if tier else ():
            if report:
                report.setdefault("serviceTier", tier)

        if attempt.finished(clean_end and error is None):
            # Losing the connection after the finish reason loses nothing.
            return events + self._end_hop(
                attempt, None if isinstance(error, NetworkError) else error
            )
        if error is None and self._policy.unary and (delimited or attempt.pending.parts):
            self._keep(attempt)
            self._fail(ProtocolError("the response has no finish reason"))
            return events
        error = error or NetworkError("the response ended before the answer was finished")
        self._discard(attempt)
        return events + self._retry(error, attempt)

    def cancel(self) -> None:
        """End the turn for the caller's own reasons. `partial` holds what can be kept."""
        if self.over:
            return
        attempt, self._attempt, self.reading = self._attempt, None, False
        if attempt is not None and attempt.finished(clean_end=False):
            self._keep(attempt)
        elif attempt is not None:
            self._discard(attempt)
            self._keep_delivered(attempt)
        self.over = True
        self.partial = self._build(None, "the stream was closed before its end")[0]

    def bill(self) -> Bill:
        """Return the bill so far, counting the attempt that is under way."""
        reply = self.reply or self.partial
        if reply is not None:
            return reply.bill()
        attempt, requests = self._attempt, list(self._billed)
        version = self._committed.model_version
        if attempt is not None and attempt.reader.started:
            requests.append(attempt.usage)
            version = attempt.pending.model_version or version
        return Bill(self._terms, requests, version, self._terms.hosted_tools)

    def _take(self, attempt: _Attempt, chunks: Iterator[Chunk]) -> list[Event]:
        events: list[Event] = []
        try:
            for chunk in chunks:
                self._note(attempt, chunk)
                if self._delivers and self._live and (new := for_parts(chunk.parts)):
                    attempt.delivered = True
                    events += new
                # A token that was sent before leads back to where that request began.
                if chunk.token and hash(chunk.token) not in self._sent_tokens:
                    events += self._commit(attempt)
                    self.token = chunk.token
                    attempt.usage_at_checkpoint = attempt.usage
                if self._delivers and not self._live:
                    events.append(self._progress(attempt.usage))
        except GeminiError as fault:
            attempt.fault, self.reading = fault, False
        return events

    def _note(self, attempt: _Attempt, chunk: Chunk) -> None:
        if attempt.blocked:
            chunk.fields.pop("promptFeedback", None)  # Later feedback must not hide the reason.
        attempt.pending.add(chunk, self._requests)
        attempt.usage = chunk.usage or attempt.usage
        for part in chunk.parts:
            if part.get("text") or has_content(part):
                attempt.ends_in_code = "executableCode" in part
                attempt.content_after_finish = True
                attempt.closing_token = None
        if chunk.finish and outcomes.is_finish(self._outcomes, chunk.finish):
            attempt.finish = chunk.finish
            attempt.finished_on_code = attempt.ends_in_code
            attempt.content_after_finish = False
        if chunk.token and attempt.finish:
            attempt.closing_token = chunk.token
        if "promptFeedback" in chunk.fields and outcomes.block_reason(chunk.fields):
            attempt.blocked = True

    def _commit(self, attempt: _Attempt) -> list[Event]:
        """Make what is pending part of the answer, and return the events that were held back."""
        pending, attempt.pending, attempt.delivered = attempt.pending, Draft(), False
        self._committed.extend(pending)
        return for_parts(pending.parts) if self._delivers and not self._live else []

    def _keep(self, attempt: _Attempt) -> list[Event]:
        """Commit and bill the whole of an attempt."""
        self.token = attempt.closing_token if attempt.finish != "STOP" else None
        self._bill(attempt.usage)
        return self._commit(attempt)

    def _discard(self, attempt: _Attempt) -> None:
        """Bill an attempt up to its last checkpoint."""
        if attempt.usage_at_checkpoint is not None:
            self._bill(attempt.usage_at_checkpoint)
            self._discarded.append(usage.excess(attempt.usage, attempt.usage_at_checkpoint))
        elif attempt.usage:
            self._discarded.append(attempt.usage)

    def _keep_delivered(self, attempt: _Attempt) -> None:
        """With nothing to resume from, the live output of a last attempt is all there is."""
        if self.token is None and self._live:
            self._commit(attempt)

    def _bill(self, report: Json) -> None:
        self._billed.append(report)
        self._generated += usage.generated(report)

    def _end_hop(self, attempt: _Attempt, error: GeminiError | None) -> list[Event]:
        continues = attempt.finish == "CONTINUATION" and not attempt.blocked
        if continues and attempt.closing_token and hash(attempt.closing_token) in self._sent_tokens:
            self._discard(attempt)  # The server is going round in a circle; so may its text be.
            self._fail(ProtocolError("the server asked to continue with a token already used"))
            return []
        events = self._keep(attempt)
        if continues and self.token is None:
            self._fail(ProtocolError("the server asked to continue but sent no token"))
        elif continues and self._policy.automatic_continuation:
            events += self._next_hop(attempt, error)
        elif error is not None:
            error.retryable = False  # The answer is complete, and is not bought twice.
            self._fail(error, attempt.finish)
        else:
            self.over = True
            self.reply, streamed_calls = self._build(attempt.finish, None)
            events += for_parts(streamed_calls) if self._delivers else []
        return events

    def _next_hop(self, attempt: _Attempt, error: GeminiError | None) -> list[Event]:
        if self.hop >= MAX_HOPS:
            self._fail(ProtocolError(f"the answer is still not finished after {MAX_HOPS:,} hops"))
            return []
        if self.retries.expired():
            late = NetworkError("the deadline passed before the answer was finished")
            late.timed_out = True
            self._fail(late)
            return []
        self.hop += 1
        self.retries.failures = 0
        return [self._progress({})] if error is None else self._retry(error, attempt)

    def _retry(self, error: GeminiError, attempt: _Attempt) -> list[Event]:
        resumes = self.token is not None
        # A second try would run as long as the first, and be billed again in full.
        too_slow = isinstance(error, NetworkError) and error.timed_out and attempt.reader.started
        wait = None
        if not attempt.delivered and (resumes or not too_slow):
            continuing = self._policy.long_decode or resumes
            limit = (
                self._policy.max_continuation_retries if continuing else self._policy.max_retries
            )
            wait = self.retries.wait_after(error, limit)
        if wait is None:
            self._keep_delivered(attempt)
            self._fail(error)
            return []
        self.wait = wait
        return [self._progress({})._replace(error=error, wait=wait)]

    def _fail(self, error: GeminiError, finish: str | None = None) -> None:
        self.over, self.error = True, error
        if self._committed.parts or self._billed or self._discarded:
            self.partial = self._build(finish, str(error))[0]
        error.partial, error.continuation_token = self.partial, self.token

    def _progress(self, current: Json) -> Progress:
        return Progress(self.hop, self._generated + usage.generated(current), self.retries.failures)

    def _build(self, finish: str | None, failure: str | None) -> tuple[Reply, list[Json]]:
        raw, streamed_calls = self._committed.response(finish)
        if self._billed and self._billed[-1]:
            raw["usageMetadata"] = self._billed[-1]
        stop, message = Stop.ERROR, failure
        if failure is None:
            stop, message = outcomes.judge(self._outcomes, raw, self._redactor)
        reply = Reply(
            raw,
            stop=stop,
            error_message=message,
            hops=self.hop,
            continuation_token=self.token,
            billed=self._billed,
            discarded=self._discarded,
            terms=self._terms,
        )
        return reply, streamed_calls
