"""One answer of the model, over all its retries, checkpoints and hops. It does no I/O.

A model that writes a very long answer stops after a while with a continuation token. Sending the
same request again with that token gets the next stretch, which is called a hop. Chunks in the
middle of a hop can carry a token too. Each is a checkpoint: if the connection drops, the answer
can be resumed from there. Output before the latest checkpoint is called committed.

So a turn is made of hops, and a hop of attempts. Each attempt is one HTTP request:

    while not turn.over:
        sleep(turn.wait)
        turn.begin()                 # Then send the original body plus `turn.token`.
        turn.accept()                # If the status is 200.
        turn.receive(data) ...       # While there is data and `turn.reading`.
        turn.end(error_or_none)      # Sets `reply`, `error`, or the next `wait`.

Invariants:

1. Delivered output is never repeated or taken back. A request is sent again only if nothing has
   been delivered since the last checkpoint (RETRY-6).
2. `token` always resumes the answer at the exact end of the committed content (LONG-5).
3. A turn has a reply only if the server gave a finish reason (END-2). After a final one, or a
   cancel, nothing more is sent (END-3).
4. What a request reported is counted once: as billed if the request finished or the report lies
   before a checkpoint, and otherwise as discarded (LONG-10). A request that got a 200 and reported
   nothing is counted too, as unknown (COST-9).
5. Requests are bounded. Each failure spends a retry, which only a finished hop gives back; each
   hop needs a token that was never sent; and there are at most MAX_HOPS hops (LONG-8, LONG-9).
6. Text, token and usage live in `_state`, which is only ever replaced, by one assignment. So
   `partial` is true whenever it is read, also after Ctrl-C at any point (LONG-14).
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._errors import GeminiError, NetworkError, ProtocolError, Redactor
from .._request.policy import Policy
from .._rules.bills import Bill, Terms
from ..response import Assembler, Json, ResponseError, Snapshot
from . import usage
from .events import Checkpoint, Event, Progress, events_for
from .ledger import Ledger
from .reader import StreamReader, UnaryReader
from .reply import Reply, Stop, bills_of
from .retries import Retries
from .status import translated

MAX_HOPS = 1024  # A full window takes 32 hops at most.
_UNFINISHED = "the stream has not ended, or was closed before its end"


class _Attempt:
    """One HTTP request, and its response as it arrives."""

    def __init__(self, reader: StreamReader | UnaryReader, assembler: Assembler) -> None:
        self.reader = reader
        self.assembler = assembler
        self.accepted = False  # The status was 200, so Google may bill it.
        self.tier: str | None = None  # The service tier that the headers report.
        self.fault: GeminiError | None = None  # Found in the body.
        self.released = 0  # How many of its parts have been turned into events.
        self.delivered_uncommitted = False  # The caller has output that no checkpoint covers.

    @property
    def pauses(self) -> bool:
        """Whether the model has stopped in order to go on in another hop."""
        return self.assembler.stop == "provider_pause"

    def snapshot(self) -> Snapshot:
        snapshot = self.assembler.snapshot()
        counts = snapshot.usage_metadata
        if self.tier and counts and "serviceTier" not in counts:
            return snapshot._replace(usage_metadata={**counts, "serviceTier": self.tier})
        return snapshot


class _State(NamedTuple):
    ledger: Ledger  # Of the attempts that have ended.
    attempt: _Attempt | None = None  # The one under way.
    checkpoint: Ledger | None = None  # With that attempt up to its latest token.
    over: bool = False
    reply: Reply | None = None
    error: GeminiError | None = None


class Turn:
    """The state of one answer. The top of this file shows how to drive it.

    `retries` says whether a failed request is sent again, and holds the only clock. `token`
    resumes an earlier answer. Given the parts before that token as `head`, the reply is the whole
    answer. `delivers` is false when the caller will see the reply but no events.
    """

    def __init__(
        self,
        policy: Policy,
        terms: Terms,
        *,
        retries: Retries,
        redactor: Redactor,
        token: str | None = None,
        head: Sequence[Json] = (),
        delivers: bool,
    ) -> None:
        self.wait = 0.0  # Seconds to sleep before the next attempt.
        self.retries = retries
        self.redactor = redactor
        self._policy = policy
        self._tables = terms.tables
        self._has_listener = delivers
        self._live = policy.delivery == "live"
        self._sent_tokens: set[int] = set()  # Hashes, since a token can be 100 KB.
        self._state = _State(Ledger(terms, redactor, token, resumed=token is not None, head=head))

    @property
    def over(self) -> bool:
        """Whether nothing more will be sent."""
        return self._state.over

    @property
    def reading(self) -> bool:
        """Whether more of the response's body is wanted."""
        attempt = self._state.attempt
        return attempt is not None and attempt.fault is None

    @property
    def hop(self) -> int:
        """The number of the hop that is under way, from 1."""
        return self._state.ledger.hops

    @property
    def token(self) -> str | None:
        """The token to send with the next attempt."""
        return self._state.ledger.token

    @property
    def reply(self) -> Reply | None:
        """The reply, once the model has stopped for a reason."""
        return self._state.reply

    @property
    def error(self) -> GeminiError | None:
        """Why the turn has failed, if it has."""
        return self._state.error

    @property
    def partial(self) -> Reply | None:
        """What the caller could keep if the turn ended now. It is never `ok`."""
        state = self._state
        if state.error is not None:
            return state.error.partial
        if not self._sent_tokens:
            return None
        return self._abandoned(state).reply(_UNFINISHED)

    def answer_so_far(self) -> list[Json]:
        """Return the parts before the token of `partial`: the `head` of a turn that resumes it."""
        return self._abandoned(self._state).parts()

    def bills(self) -> list[Bill]:
        """Return the bill so far, in a list, counting the attempt that is under way."""
        state = self._state
        if state.attempt is not None and state.attempt.accepted:
            ledger = state.ledger.keeping(state.attempt.snapshot(), None)
            # Only counts are wanted, and often, so the text is left out.
            kept = tuple(snapshot._replace(part_count=0) for snapshot in ledger.kept)
            return [bills_of(ledger._replace(kept=kept).reply(_UNFINISHED))[0]]
        reply = self.reply or self.partial
        if reply is None:
            return []
        bill, discarded = bills_of(reply)
        if discarded.requests and not bill.requests:
            return [bill._replace(requests=[{}])]  # COST-9: something was bought, so it is not $0.
        return [bill]

    def begin(self) -> None:
        """Start an attempt."""
        reader: StreamReader | UnaryReader
        if self._policy.unary:
            reader = UnaryReader(self.redactor)
        else:
            reader = StreamReader(self._policy.max_response_bytes, self.redactor)
        self._sent_tokens.add(hash(self.token))
        attempt = _Attempt(reader, Assembler(self._tables["outcomes"]))
        self._state = _State(self._state.ledger, attempt)

    def accept(self, tier: str | None = None) -> None:
        """Note that the server has answered with a 200, and the service tier in its headers."""
        attempt = self._attempt()
        attempt.accepted, attempt.tier = True, tier

    def receive(self, data: bytes) -> list[Event]:
        """Take in a piece of the body, and return the events that it releases."""
        attempt = self._attempt()
        return self._take(attempt, attempt.reader.read(data))

    def end(self, error: GeminiError | None = None, *, delimited: bool = True) -> list[Event]:
        """End the attempt, because of `error` or because the body is over.

        `delimited` is false if the body has neither a length nor chunks. Its end then looks the
        same as a lost connection, and so counts as a drop.
        """
        attempt = self._attempt()
        dropped = error is not None or not delimited
        events = []
        if attempt.fault is None and (error is None or isinstance(error, NetworkError)):
            events = self._take(attempt, attempt.reader.end(dropped))
        error = attempt.fault or error
        self.wait = 0.0

        if attempt.assembler.is_whole(dropped=dropped or error is not None):
            if isinstance(error, NetworkError):
                error = None  # END-3: losing the connection after the finish reason loses nothing.
            return events + self._end_hop(attempt, error)
        if error is None and self._policy.unary and (delimited or attempt.assembler.parts):
            events += self._release(attempt)
            unfinished = ProtocolError("the response has no finish reason")  # END-5
            self._fail(self._state.ledger.keeping(attempt.snapshot(), None), unfinished)
            return events
        if error is None:  # END-2: this is where a cut stream is noticed.
            error = NetworkError("the response ended before the answer was finished")
        return events + self._end_failed_attempt(attempt, error)

    def cancel(self) -> None:
        """End the turn for the caller's own reasons (LONG-13). `partial` holds what is kept."""
        if not self.over:
            self._state = _State(self._abandoned(self._state), over=True)

    # Reading a response

    def _attempt(self) -> _Attempt:
        assert self._state.attempt is not None, "no attempt is under way"
        return self._state.attempt

    def _take(self, attempt: _Attempt, chunks: Iterable[Any]) -> list[Event]:
        events: list[Event] = []
        assembler = attempt.assembler
        arrived = False
        try:
            for chunk in chunks:
                arrived = True
                assembler.add(chunk)
                if assembler.token is not None:
                    events += self._commit(attempt, assembler.token)
        except ResponseError as error:
            attempt.fault = translated(error, self.redactor, self._tables)
        except ProtocolError as error:
            attempt.fault = error
        if self._live:
            uncommitted = self._release(attempt)
            if uncommitted:
                attempt.delivered_uncommitted = True
                events += uncommitted
        elif arrived and self._has_listener:  # LONG-7: output is held back, so show a sign of life.
            events.append(self._progress(assembler.usage_metadata))
        return events

    def _commit(self, attempt: _Attempt, token: str) -> list[Event]:
        """Make the token that has just arrived the latest checkpoint, if it is new (LONG-4)."""
        checkpoint = self._checkpoint(self._state, attempt)
        if checkpoint is self._state.checkpoint:
            return []
        self._state = self._state._replace(checkpoint=checkpoint)
        attempt.delivered_uncommitted = False
        events = self._release(attempt)
        finished = attempt.assembler.stop == "stop"  # Then there is no rest to resume.
        if self._has_listener and not finished:
            events.append(Checkpoint(token))
        return events

    def _release(self, attempt: _Attempt) -> list[Event]:
        """Return the events for the parts that have had none yet."""
        if not self._has_listener:
            return []
        parts = attempt.assembler.parts
        new, attempt.released = parts[attempt.released :], len(parts)
        return events_for(new)

    # What an attempt adds to the ledger. These change nothing.

    def _checkpoint(self, state: _State, attempt: _Attempt) -> Ledger | None:
        """Return the ledger with an attempt up to its latest token, if it has had a new one."""
        token = attempt.assembler.token
        # A token that was seen before leads back to where it was seen.
        if token is None or hash(token) in self._sent_tokens:
            return state.checkpoint
        if state.checkpoint is not None and state.checkpoint.token == token:
            return state.checkpoint
        return state.ledger.keeping(attempt.snapshot(), token)

    def _kept_whole(self, state: _State, attempt: _Attempt) -> Ledger:
        """Return the ledger with all of an attempt that has a finish reason."""
        ledger = state.ledger.keeping(attempt.snapshot(), attempt.assembler.continuation_token)
        if attempt.pauses:
            return ledger
        return ledger._replace(finish_reason=attempt.assembler.finish_reason)

    def _kept_to_checkpoint(self, state: _State, attempt: _Attempt, *, last: bool) -> Ledger:
        """Return the ledger with what a failed attempt committed. No retry follows the `last`."""
        if not attempt.accepted:
            return state.ledger
        everything = attempt.snapshot()
        checkpoint = self._checkpoint(state, attempt)
        if checkpoint is not None:  # LONG-5
            return checkpoint.discarding(everything, checkpoint.kept[-1])
        ledger = state.ledger.discarding(everything, None)
        if last and self._live and ledger.token is None:
            return ledger.showing(everything)  # Nothing can be resumed, so this is all there is.
        return ledger

    def _abandoned(self, state: _State) -> Ledger:
        """Return the ledger as it would be if the connection were closed now."""
        attempt = state.attempt
        if attempt is None:
            return state.ledger
        if attempt.assembler.is_whole(dropped=True) and not self._goes_in_a_circle(attempt):
            return self._kept_whole(state, attempt)
        return self._kept_to_checkpoint(state, attempt, last=True)

    def _goes_in_a_circle(self, attempt: _Attempt) -> bool:
        token = attempt.assembler.token
        return attempt.pauses and token is not None and hash(token) in self._sent_tokens

    # Deciding what comes after an attempt

    def _end_hop(self, attempt: _Attempt, error: GeminiError | None) -> list[Event]:
        """The model has stopped for a reason. `error` is one that followed in the same body."""
        if self._goes_in_a_circle(attempt):
            # LONG-9: this token was used before, so the hop may repeat earlier text. Discard it.
            ledger = self._kept_to_checkpoint(self._state, attempt, last=False)
            circle = ProtocolError("the server asked to continue with a token already used")
            self._fail(ledger, circle)
            return []
        ledger = self._kept_whole(self._state, attempt)
        events = self._release(attempt)
        if attempt.pauses and ledger.token is None:  # LONG-9
            self._fail(ledger, ProtocolError("the server asked to continue but sent no token"))
            return events
        if attempt.pauses and self._policy.automatic_continuation:  # LONG-12
            return events + self._next_hop(ledger, error)
        ledger = ledger._replace(finish_reason=attempt.assembler.finish_reason)  # Even a pause.
        if error is not None:
            error.retryable = False  # ERR-4: the answer is complete, and is not bought twice.
            self._fail(ledger, error)
        else:
            reply = ledger.reply()
            self._state = _State(ledger, over=True, reply=reply)
            if self._has_listener and reply.stop is Stop.TOOL_USE:
                events += events_for(self._streamed_calls(ledger, reply))
        return events

    def _streamed_calls(self, ledger: Ledger, reply: Reply) -> list[Json]:
        """Return the calls that came in pieces. Only now can they have their events."""
        came_whole = {id(part) for snapshot in ledger.kept for part in snapshot.parts}
        came_whole.update(map(id, ledger.head))
        return [p for p in reply.parts if "functionCall" in p and id(p) not in came_whole]

    def _next_hop(self, ledger: Ledger, error: GeminiError | None) -> list[Event]:
        if self.hop >= MAX_HOPS:  # LONG-9
            endless = ProtocolError(f"the answer is still not finished after {MAX_HOPS:,} hops")
            self._fail(ledger, endless)
            return []
        if self.retries.expired():
            late = NetworkError("the deadline passed before the answer was finished")
            late.timed_out = True
            self._fail(ledger, late)
            return []
        ledger = ledger._replace(hops=ledger.hops + 1)
        self._state = _State(ledger)
        self.retries.failures = 0  # LONG-8
        if error is None:
            return [self._progress({})]
        wait = self.retries.wait_after(error, self._policy.max_continuation_retries)
        if wait is None:
            self._fail(ledger, error)
            return []
        return [self._retry(error, wait)]

    def _end_failed_attempt(self, attempt: _Attempt, error: GeminiError) -> list[Event]:
        state = self._state
        limit = self._policy.max_retries
        if self._policy.long_decode or self.token is not None or state.checkpoint is not None:
            limit = self._policy.max_continuation_retries
        # LIMIT-2: the same request would run as long again, and be billed again in full.
        timed_out = isinstance(error, NetworkError) and error.timed_out
        too_slow = timed_out and attempt.accepted and state.checkpoint is None

        wait = None
        if not attempt.delivered_uncommitted and not too_slow:  # RETRY-6
            wait = self.retries.wait_after(error, limit)
        ledger = self._kept_to_checkpoint(state, attempt, last=wait is None)
        if wait is None:
            self._fail(ledger, error)
            return []
        self._state = _State(ledger)
        return [self._retry(error, wait)]

    def _retry(self, error: GeminiError, wait: float) -> Progress:
        self.wait = wait
        return self._progress({})._replace(error=error, wait=wait)

    def _fail(self, ledger: Ledger, error: GeminiError) -> None:
        error.continuation_token = ledger.token  # LONG-14
        error.partial = None
        if ledger.billed or ledger.discarded:
            error.partial = ledger.reply(str(error))
        self._state = _State(ledger, over=True, error=error)

    def _progress(self, current_usage: Json) -> Progress:
        reports = (*self._state.ledger.billed, current_usage)
        return Progress(self.hop, sum(map(usage.generated, reports)), self.retries.failures)
