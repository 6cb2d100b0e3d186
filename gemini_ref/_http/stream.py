"""A turn as its caller sees it while it runs."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from datetime import date, datetime

from .._errors import GeminiError, InvalidRequest
from .._request.prepare import Request
from .._turn.billing import total
from .._turn.events import Done, Event, Text
from .._turn.reply import Reply
from .._turn.turn import Turn
from ..pricing import Cost
from .loop import drive, new_turn
from .session import Session


class Stream:
    """Iterate over it once, for events or with `iter_text`. The request goes out when you start.

    Leaving the loop or the `with` block early, or dropping the stream, closes the connection.
    """

    def __init__(self, events: Generator[Event, None, Reply], turns: list[Turn]) -> None:
        self._events = events
        self._turns = turns  # One for each round of a chat; `events` adds them as it goes.
        self._reply: Reply | None = None
        self._error: GeminiError | None = None
        self._used = False

    def __iter__(self) -> Iterator[Event]:
        if self._used:
            raise InvalidRequest("this stream is closed or in use; it can be iterated only once")
        self._used = True
        try:
            self._reply = yield from self._events
        except GeminiError as error:
            self._error = error
            raise
        yield Done(self.reply)  # This raises if the stream was closed under the loop.

    def iter_text(self) -> Iterator[str]:
        """Yield the text of the answer. Afterwards, `reply.ok` says whether it is whole."""
        events = iter(self)
        try:
            for event in events:
                if type(event) is Text:
                    yield event.text
        except GeneratorExit:
            self.close()
            raise

    def read(self) -> Reply:
        """Run to the end, passing over the events, and return the reply."""
        for _ in self:
            pass
        return self.reply

    @property
    def reply(self) -> Reply:
        """The reply. Until the stream has ended with one, this raises."""
        if self._reply is not None:
            return self._reply
        if self._error is not None:
            raise self._error
        raise InvalidRequest("the stream is still open or was closed early, so it has no reply")

    @property
    def partial(self) -> Reply | None:
        """What a stream that failed or was closed early had committed, with its resume token."""
        if self._reply is not None or not self._turns:
            return None
        turn = self._turns[-1]
        if turn.reply is not None:
            return turn.reply.as_failure("the stream was closed before its end")
        return turn.partial

    def cost(self, at: date | datetime | None = None) -> Cost:
        """Return the cost so far, over all of a chat's rounds. Failed attempts drop out of it."""
        return total([turn.bill() for turn in self._turns], at)

    def close(self) -> None:
        """Stop the turn. From another thread, use `Client.close`, which interrupts a wait."""
        self._used = True
        self._events.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def stream_of(session: Session, request: Request, *, delivers: bool) -> Stream:
    """Return the stream of one request. It `delivers` if the caller will see its events."""
    turn = new_turn(session, request, delivers=delivers)
    return Stream(drive(session, request, turn), [turn])
