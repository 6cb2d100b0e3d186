"""Carries out what a `Turn` decides: sends, reads, sleeps and logs."""

import random
import time
from collections.abc import Callable, Generator
from datetime import datetime, timezone

from .._errors import GeminiError, Redactor
from .._request.prepare import Request
from .._rules.bills import Terms
from .._turn.events import Event, Progress
from .._turn.reply import Reply
from .._turn.retries import Retries
from .._turn.turn import Turn
from .session import Session, log
from .waiting import Scope


def new_turn(
    session: Session, request: Request, *, delivers: bool, retries: Retries | None = None
) -> Turn:
    """Return the turn for a request. It `delivers` if the caller sees its events."""
    endpoint = session.endpoint
    now = datetime.now(timezone.utc)
    terms = Terms(
        request.model,
        now,
        endpoint.backend,
        endpoint.location,
        request.hosted_tools,
        session.tables,
    )
    return Turn(
        request.policy,
        terms,
        retries=retries or Retries(request.policy, time.monotonic, random.random),
        redactor=Redactor(request.secrets),
        token=request.token,
        head=request.head,
        delivers=delivers,
    )


def drive(
    session: Session,
    request: Request,
    turn: Turn,
    *,
    wait: Callable[[float], None] | None = None,
    scope: Scope | None = None,
) -> Generator[Event, None, Reply]:
    """Yield the events of a turn, and return its reply.

    `wait` takes the place of sleeping. It is called before every request, often with 0 seconds.
    Closing `scope`, which is the client's unless one inside it is given, ends the turn.
    """
    scope = scope or session.scope
    try:
        while not turn.over:
            (wait or scope.sleep)(turn.wait)
            turn.begin()
            response = error = None
            try:
                body = request.body_with(turn.token)  # LONG-1
                response = session.open(
                    "POST",
                    request.url,
                    request.headers,
                    body,
                    request.policy,
                    turn.retries,
                    turn.redactor,
                    scope,
                )
                turn.accept(tier=response.headers.get("x-gemini-service-tier"))
                while turn.reading and (data := response.read()):
                    yield from turn.receive(data)
            except GeminiError as caught:
                error = caught
            finally:
                if response is not None:
                    response.close()
            events = turn.end(error, delimited=response is None or response.delimited)
            if not turn.over:
                _log_progress(events[-1])
            yield from events
    finally:
        turn.cancel()
    if turn.error is not None:
        raise turn.error
    assert turn.reply is not None
    return turn.reply


def _log_progress(event: Event) -> None:
    assert isinstance(event, Progress)
    if event.error is None:
        log.info("starting hop %d after %d tokens", event.hop, event.tokens)
    else:
        log.warning("retry %d in %.1f s after: %s", event.retry, event.wait, str(event.error))
