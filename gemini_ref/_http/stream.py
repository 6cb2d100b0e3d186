"""An answer as its caller sees it while it is written."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from datetime import date, datetime
from typing import Protocol

from .._errors import GeminiError, InvalidRequest
from .._request.prepare import Request
from .._rules.bills import Bill, total
from .._turn.events import Done, Event, Text, ToolResult
from .._turn.reply import Reply, Stop
from ..pricing import Cost
from .loop import drive, new_turn
from .session import Session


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

    def __init__(self, events: Generator[Event, None, Reply], work: Work) -> None:
        self._events = events
        self._work = work
        self._reply: Reply | None = None
        self._error: GeminiError | None = None
        self._used = False
        self._handed_over = False  # The caller's loop has had everything, so nothing is partial.

    def __iter__(self) -> Iterator[Event]:
        yield from self._until_reply()
        done = Done(self.reply)  # This raises if the stream was closed under the loop.
        self._handed_over = True
        yield done

    def _until_reply(self) -> Iterator[Event]:
        if self._used:
            raise InvalidRequest("this stream is closed or in use; it can be iterated only once")
        self._used = True
        try:
            self._reply = yield from self._events
        except GeminiError as error:
            self._error = error
            raise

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
        """Stop the answer (LIMIT-5). From another thread, use `Client.close` instead."""
        self._used = True
        self._events.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def stream_of(session: Session, request: Request, *, delivers: bool) -> Stream:
    """Return the stream of one request. It `delivers` if the caller will see its events."""
    turn = new_turn(session, request, delivers=delivers)
    return Stream(drive(session, request, turn), turn)
