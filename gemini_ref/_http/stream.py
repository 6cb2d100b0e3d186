"""An answer as its caller sees it while it is written.

One thread reads a stream, and any thread may close it. Invariants (LIMIT-5, LIMIT-7):

1. Only the holder of `_working` touches the generator of events.
2. Once the scope is closed, the reader gets no further event. Its loop ends with the whole reply
   or with an error that has `partial`, and never quietly.
3. Whichever of the two comes last closes the generator, and with it the connection.
"""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from datetime import date, datetime
from typing import Protocol

from .._errors import GeminiError, InvalidRequest, NetworkError
from .._request.prepare import Request
from .._rules.bills import Bill, total
from .._turn.events import Done, Event, Text, ToolResult
from .._turn.reply import Reply, Stop
from ..pricing import Cost
from .loop import drive, new_turn
from .session import Session
from .waiting import NAP, Scope


class Work(Protocol):
    """What a stream is showing: one turn, or the rounds of one message in a chat."""

    @property
    def partial(self) -> Reply | None: ...

    def bills(self) -> list[Bill]: ...


class Stream:
    """An answer as it is written. `Client.stream` and `Chat.stream` return one.

    Iterate over it once: over the stream itself for events, or over `iter_text()` for the text.
    The request goes out when the loop starts. Leaving the loop or the `with` block closes the
    connection, and so does dropping the stream.
    """

    def __init__(self, events: Generator[Event, None, Reply], work: Work, scope: Scope) -> None:
        self._events = events
        self._work = work
        self._scope = scope
        self._working = threading.Lock()
        self._closer: int | None = None  # The thread that called `close`.
        self._reply: Reply | None = None
        self._error: GeminiError | None = None
        self._used = False
        self._handed_over = False  # The caller's loop has had everything, so nothing is partial.

    def __iter__(self) -> Iterator[Event]:
        yield from self._until_reply()
        self._handed_over = True
        yield Done(self.reply)

    def _until_reply(self) -> Iterator[Event]:
        if self._used:
            raise InvalidRequest("this stream is closed or in use; it can be iterated only once")
        self._used = True
        events, working, scope = self._events, self._working, self._scope
        try:
            while True:
                with working:
                    event = next(events)
                if scope.closed:
                    break
                yield event
        except StopIteration as end:
            self._reply = end.value  # It is None if `close` got to the generator first.
        except GeminiError as error:
            self._error = error
            raise
        finally:
            with working:
                events.close()
        if self._reply is None:
            self._error = self._error_for_closing()
            raise self._error

    def _error_for_closing(self) -> GeminiError:
        # To read on in a stream that one has closed oneself is a mistake. Any other close is a cut.
        kind = InvalidRequest if self._closer == threading.get_ident() else NetworkError
        error = kind(f"the {self._scope.closed} was closed before the answer ended")
        error.retryable, error.partial = False, self.partial
        if error.partial is not None:
            error.continuation_token = error.partial.continuation_token
        return error

    def iter_text(self) -> Iterator[str]:
        """Yield the text of the answer, piece by piece.

        If the answer is cut off or refused, `StopError` is raised after the last piece. In a chat,
        a blank line separates the text of two rounds that would otherwise run together.
        """
        events = self._until_reply()
        last = ""
        between_rounds = False
        try:
            for event in events:
                if type(event) is Text:
                    if between_rounds:
                        between_rounds = False
                        if not last[-1].isspace() and not event.text[0].isspace():
                            yield "\n\n"
                    last = event.text
                    yield last
                elif type(event) is ToolResult and last:
                    between_rounds = True
        except GeneratorExit:
            self.close()
            raise
        if self.reply.stop is not Stop.PROVIDER_PAUSE:  # The caller asked for that pause.
            self.reply.raise_for_stop()  # OUT-11
        self._handed_over = True

    def read(self) -> Reply:
        """Run to the end, passing over the events, and return the reply."""
        for _ in self:
            pass
        return self.reply

    @property
    def reply(self) -> Reply:
        """The reply, once the stream has ended with one. Until then, this raises."""
        if self._reply is not None:
            return self._reply
        if self._error is not None:
            raise self._error
        raise InvalidRequest("the stream is still open or was closed early, so it has no reply")

    @property
    def partial(self) -> Reply | None:
        """The answer so far, while the stream runs and after it failed or was left.

        It is never `ok`. If it has a `continuation_token`, that resumes the answer exactly where
        its text ends. It is None before the request is sent, and after a whole loop.
        """
        if self._handed_over:
            return None
        if self._reply is not None and not self._reply.ok:
            return self._reply
        return self._work.partial

    def cost(self, at: date | datetime | None = None) -> Cost:
        """Return the cost so far, over all of a chat's rounds and without failed attempts."""
        return total(self._work.bills(), at)

    def close(self) -> None:
        """Stop the answer. Any thread can call this; a loop over the stream then raises."""
        self._closer = threading.get_ident()
        self._scope.close()
        # A reader that is waiting lets go within a nap. One that is running a tool may not.
        if self._working.acquire(timeout=2 * NAP):
            try:
                self._events.close()
            finally:
                self._working.release()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def stream_of(session: Session, request: Request, *, delivers: bool) -> Stream:
    """Return the stream of one request. It `delivers` if the caller will see its events."""
    turn = new_turn(session, request, delivers=delivers)
    scope = Scope("stream", session.scope)
    return Stream(drive(session, request, turn, scope=scope), turn, scope)
