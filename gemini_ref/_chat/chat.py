"""A conversation, and the loop that runs its tools.

The history changes at three points only, and is valid after each: when results are added, when a
reply is `ok`, and when a summary has succeeded. So a turn that fails in any way forgets no tool
that it ran, and keeps nothing of the answer that failed.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Generator, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from .._errors import GeminiError, InvalidRequest
from .._http import loop
from .._http.session import Session, log
from .._http.stream import Stream
from .._request import prepare as request
from .._request.options import BODY_OPTIONS, Options, combine
from .._rules import profiles
from .._turn.billing import Bill, total
from .._turn.events import Event
from .._turn.reply import Reply, ToolCall
from .._turn.turn import Turn
from .._turn.usage import Usage
from ..pricing import Cost
from ..wire import Json
from . import history as histories
from .results import tool_result
from .toolbox import UNSENDABLE, Toolbox

if TYPE_CHECKING:
    from typing_extensions import Unpack

_TRIAL = "A prompt that is never sent, with which to check the options."
_INTERRUPTED = "This call was interrupted. It may or may not have had its effect."
_SUMMARIZE = (
    "Summarise our conversation so far, for your own use in continuing it. Keep every fact, "
    "decision, tool result and open question that may matter later."
)
_KEPT_FOR_SUMMARY = ("system", "safety_settings", "labels", "service_tier", "cached_content")


class Chat:
    """Made by `Client.chat`. One chat is for one thread at a time.

    `usage` and `cost()` sum every reply so far: tool rounds, summaries and unfinished answers too.
    As on a reply, what failed attempts reported is kept apart. `context_tokens` is the size of the
    conversation as of its last reply.
    """

    def __init__(
        self,
        session: Session,
        model: str,
        options: Mapping[str, Any],
        history: object,
        max_rounds: int,
        summarize_at: int | None,
    ) -> None:
        _check_count("max_rounds", max_rounds)
        if summarize_at is not None:
            _check_count("summarize_at", summarize_at)
        self.model = model
        self.usage = self.discarded_usage = Usage()
        self.context_tokens = 0
        self._session, self._max_rounds, self._summarize_at = session, max_rounds, summarize_at
        self._toolbox = Toolbox(options.get("tools", ()))
        self._offered = self._toolbox  # The tools of the request behind the last reply.
        self._options = {**options, "tools": self._toolbox.declared}
        self._prepare(_TRIAL, self._options)
        self._history = [] if history is None else histories.load(history)
        self._foreign = len(self._history)  # This many messages came from `history=`.
        self._bills: list[Bill] = []
        self._discarded_bills: list[Bill] = []
        # For each token that can resume the next answer: what was asked, and the parts before it.
        self._resumable: dict[str, tuple[list[Json], list[Json]]] = {}
        self._running: weakref.ref[Stream] | None = None

    @property
    def history(self) -> list[Json]:
        """A copy of the conversation, as plain JSON that `history=` takes back."""
        return copy.deepcopy(self._history)

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The calls that wait for the application to send their results."""
        return list(filter(self._offered.is_manual, histories.open_calls(self._history)))

    def send(self, contents: object = None, **options: Unpack[Options]) -> Reply:
        """Send a message or tool results, run the tools that are called, and return the last reply.

        With no contents, carry on from the tools that a failed or capped turn ran.
        """
        return self._start(contents, options, delivers=False).read()

    def stream(self, contents: object = None, **options: Unpack[Options]) -> Stream:
        """Do as `send` does, as one stream over all the rounds."""
        return self._start(contents, options, delivers=True)

    def cost(self, at: date | datetime | None = None) -> Cost:
        return total(self._bills, at)

    def discarded_cost(self, at: date | datetime | None = None) -> Cost:
        return total(self._discarded_bills, at)

    def _start(self, contents: object, given: Options, delivers: bool) -> Stream:
        """Check everything, so that a mistake is refused before a tool runs or anything is kept."""
        if self._running and (earlier := self._running()):
            earlier.close()
        options = combine(self._options, given)
        toolbox = Toolbox(options.get("tools", ())) if "tools" in given else self._toolbox
        options["tools"] = toolbox.declared
        messages = [] if contents is None else histories.messages_of(contents)
        if any(message.get("role") == "model" for message in messages):
            raise InvalidRequest("a chat sends the user's turns only; pass others as history=")
        self._prepare(messages or _TRIAL, options)
        answers: list[Json | None] = []
        if "continuation_token" in options:
            messages = self._resumed(options["continuation_token"], messages)
        else:
            messages, answers = self._sort(messages)
        turns: list[Turn] = []
        stream = Stream(self._converse(messages, answers, toolbox, options, turns, delivers), turns)
        self._running = weakref.ref(stream)
        return stream

    def _resumed(self, token: str, messages: list[Json]) -> list[Json]:
        if token not in self._resumable:
            raise InvalidRequest(
                "this chat does not hold the start of the answer that the token continues; "
                "finish it with client.generate, and add both pieces to a history"
            )
        asked = self._resumable[token][0]
        already_kept = self._history[histories.turn_start(self._history) :]
        if not all(message in asked or message in already_kept for message in messages):
            raise InvalidRequest("a token continues the answer to the same message; leave it out")
        return asked

    def _sort(self, given: list[Json]) -> tuple[list[Json], list[Json | None]]:
        """Return the messages to send, and the result, if one was given, of each open call."""
        results = [part for message in given for part in histories.results_in(message)]
        messages = histories.without_results(given)
        last = self._history[-1] if self._history else {"role": "model", "parts": []}
        if all(result in last["parts"] for result in results):
            results = []  # They were kept when the request that carried them failed.
        calls = histories.calls_in(last)
        answers = histories.match_results(calls, results)
        if calls and messages and not results:  # The user has changed the subject.
            return [histories.results_turn(calls, answers), *messages], []
        for call, answer in zip(calls, answers, strict=True):
            if answer is None and self._offered.is_manual(call):
                raise InvalidRequest(f"the call to {call.name} needs a result; see pending_calls")
        if not messages and not calls and last.get("role") == "model":
            raise InvalidRequest("there is nothing to carry on from; give a message")
        return messages, answers

    def _converse(
        self,
        messages: list[Json],
        answers: list[Json | None],
        toolbox: Toolbox,
        options: dict[str, Any],
        turns: list[Turn],
        delivers: bool,
    ) -> Generator[Event, None, Reply]:
        if answers:
            self._answer(answers, options)
        elif messages and "continuation_token" not in options:
            yield from self._summarize(options, turns)
        for _ in range(self._max_rounds - 1):
            reply = yield from self._round(messages, options, turns, delivers)
            if not self._keep(messages, reply, toolbox):
                return reply
            self._answer([None] * len(reply.tool_calls), options)
            messages = []
            options.pop("continuation_token", None)
        reply = yield from self._round(messages, options, turns, delivers)
        if reply.ok and reply.tool_calls and not any(map(toolbox.is_manual, reply.tool_calls)):
            return reply.as_failure(f"the model was still calling after {self._max_rounds} rounds")
        self._keep(messages, reply, toolbox)
        return reply

    def _round(
        self, messages: list[Json], options: Mapping[str, Any], turns: list[Turn], delivers: bool
    ) -> Generator[Event, None, Reply]:
        contents = [*self._history, *messages]
        backend, tables = self._session.endpoint.backend, self._session.tables
        if profiles.profile(self.model, backend=backend, tables=tables).signed_calls:
            contents = histories.signed(contents, self._foreign)
        prepared = self._prepare(contents, options)
        if prepared.token in self._resumable:
            prepared = prepared._replace(head=self._resumable[prepared.token][1])
        try:
            return (yield from self._run(prepared, turns, delivers))
        finally:
            outcome = turns[-1].reply or turns[-1].partial
            if outcome and outcome.continuation_token:
                self._resumable[outcome.continuation_token] = messages, copy.deepcopy(outcome.parts)

    def _run(
        self, prepared: request.Request, turns: list[Turn], delivers: bool = False
    ) -> Generator[Event, None, Reply]:
        turns.append(loop.new_turn(self._session, prepared, delivers=delivers))
        try:
            return (yield from loop.drive(self._session, prepared, turns[-1]))
        finally:
            if outcome := turns[-1].reply or turns[-1].partial:
                self.usage += outcome.usage
                self.discarded_usage += outcome.discarded_usage
                self._bills += [outcome.bill()] if outcome.usage_metadata else []
                self._discarded_bills.append(outcome.bill(discarded=True))

    def _keep(self, messages: list[Json], reply: Reply, toolbox: Toolbox) -> bool:
        """Add an exchange if its reply is `ok`, and return whether it has calls for us to run."""
        if not reply.ok:
            return False
        self._history = [*self._history, *messages, copy.deepcopy(reply.message)]
        self._offered, self._resumable = toolbox, {}
        self.context_tokens = reply.usage.context_tokens or self.context_tokens
        return bool(reply.tool_calls) and not self.pending_calls

    def _answer(self, answers: list[Json | None], options: Mapping[str, Any]) -> None:
        """Add the results of the open calls, running those that have none."""
        calls = histories.open_calls(self._history)
        # The turn goes in first and is filled as the tools run, so Ctrl-C finds it true and whole.
        self._history = [*self._history, histories.results_turn(calls, answers)]
        self._resumable, parts = {}, self._history[-1]["parts"]
        for index, call in enumerate(calls):
            if answers[index] is None:
                parts[index] = tool_result(call, error=_INTERRUPTED)
                parts[index] = self._offered.run(call)
                try:
                    self._prepare(self._history, options)
                except InvalidRequest as error:  # If it stayed, it would block every later turn.
                    parts[index] = tool_result(call, error=f"{UNSENDABLE}{error}")

    def _summarize(
        self, options: Mapping[str, Any], turns: list[Turn]
    ) -> Generator[Event, None, None]:
        if self._summarize_at is None or self.context_tokens < self._summarize_at:
            return
        # The latest exchange stays word for word, unless it is all there is.
        split = histories.turn_start(self._history) or len(self._history)
        older, recent = self._history[:split], self._history[split:]
        if histories.open_calls(older):
            return
        plain = {
            k: v for k, v in options.items() if k in _KEPT_FOR_SUMMARY or k not in BODY_OPTIONS
        }
        ask = {"role": "user", "parts": [{"text": _SUMMARIZE}]}
        try:
            reply = yield from self._run(self._prepare([*older, ask], plain), turns)
            problem = reply.error_message if reply.text.strip() or not reply.ok else "no text"
        except GeminiError as error:
            problem = str(error)
        if problem:
            log.warning("the summary failed, so the history stays whole: %s", problem)
            return
        self._history = [ask, {"role": "model", "parts": [{"text": reply.text}]}, *recent]
        self._foreign, self.context_tokens, self._resumable = 0, 0, {}

    def _prepare(self, contents: object, options: Mapping[str, Any]) -> request.Request:
        endpoint, tables = self._session.endpoint, self._session.tables
        return request.prepare(endpoint, tables, self.model, contents, options)


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise InvalidRequest(f"{name} must be a whole number above 0, not {value!r}")
