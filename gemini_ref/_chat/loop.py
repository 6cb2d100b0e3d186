"""Carries out what a `Conversation` decides: makes its requests, and has its tools run."""

from collections.abc import Generator, Mapping
from typing import Any

from .._errors import GeminiError
from .._http.loop import drive, new_turn
from .._http.session import Session, log
from .._http.waiting import Scope
from .._request.options import body_options
from .._request.prepare import prepare_count, request_for
from .._rules.bills import Bill
from .._turn.events import Event
from .._turn.reply import Reply
from .._turn.turn import Turn
from .conversation import Ask, Conversation, Count, Plan, RunTool

# A summary is plain text, whatever tools, schema or budget the chat's answers have.
_KEPT_FOR_A_SUMMARY = ("system", "safety_settings", "labels", "service_tier", "cached_content")


class Exchange:
    """One message being sent, over all its rounds. It `delivers` if the caller sees its events."""

    def __init__(
        self,
        session: Session,
        model: str,
        options: Mapping[str, Any],
        conversation: Conversation,
        *,
        delivers: bool,
    ) -> None:
        self.scope = Scope("stream", session.scope)
        self._session = session
        self._model = model
        self._options = options
        self._conversation = conversation
        self._delivers = delivers
        self._turns: list[Turn] = []
        self._answer: Turn | None = None  # The latest that is not a summary.

    @property
    def partial(self) -> Reply | None:
        return self._answer.partial if self._answer else None

    def bills(self) -> list[Bill]:
        return [bill for turn in self._turns for bill in turn.bills()]

    def follow(self, plan: Plan) -> Generator[Event, None, Reply]:
        """Carry out each step of the plan, yield the events, and return the last reply."""
        outcome: Any = None
        while True:
            try:
                step = plan.send(outcome)
            except StopIteration as end:
                reply: Reply = end.value
                return reply
            outcome = None
            if isinstance(step, Ask):
                outcome = yield from self._ask(step)
            elif isinstance(step, RunTool):
                outcome = step.toolbox.run(step.call)
            elif isinstance(step, Count):
                outcome = self._count(step)
            elif isinstance(step, str):
                log.warning("%s", step)
            else:
                yield step

    def _count(self, step: Count) -> GeminiError | None:
        session = self._session
        try:
            url, body = prepare_count(session.endpoint, session.tables, self._model, step.part, {})
            session.call("POST", url, body, self._options, scope=self.scope)
        except GeminiError as error:
            return error
        return None

    def _ask(self, step: Ask) -> Generator[Event, None, Reply | GeminiError]:
        session, options = self._session, dict(self._options)
        if step.for_summary:
            for name in body_options().difference(_KEPT_FOR_A_SUMMARY):
                options.pop(name, None)
            options.pop("automatic_continuation", None)
        if step.token is not None:
            options["continuation_token"] = step.token
        try:
            request = request_for(
                session.endpoint, session.tables, self._model, step.contents, options
            )
            request = request._replace(head=step.head)
            turn = new_turn(session, request, delivers=self._delivers and not step.for_summary)
            self._conversation.watch(turn)
            self._turns.append(turn)
            if not step.for_summary:
                self._answer = turn
            return (yield from drive(session, request, turn, scope=self.scope))
        except GeminiError as error:
            return error
