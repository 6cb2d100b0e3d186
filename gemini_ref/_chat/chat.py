"""`Chat`: checks the arguments of each message, and hands it to the conversation and its loop."""

from __future__ import annotations

import numbers
import weakref
from collections.abc import Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from .._errors import InvalidRequest
from .._http.session import Session
from .._http.stream import Stream
from .._request.options import Options, combine
from .._request.prepare import check_options, system_text
from .._rules import profiles
from .._rules.bills import total
from .._schema.digits import copied
from .._turn.reply import Reply, ToolCall
from .._turn.usage import Usage, summed
from ..pricing import Cost
from ..wire import Json
from . import history as histories
from .conversation import Conversation
from .loop import Exchange
from .summaries import FailedSummaries, estimated_tokens
from .toolbox import Toolbox

if TYPE_CHECKING:
    from typing_extensions import Unpack

# CHAT-5: these outlive a chat, since a program may make a new one for each message.
_failed_summaries: weakref.WeakKeyDictionary[Session, FailedSummaries] = weakref.WeakKeyDictionary()


class Chat:
    """A conversation that keeps its history and runs Python functions for the model.

    `Client.chat` makes one. It is for one thread at a time.

    Attributes:
        model: The id of the model.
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
        self._session = session
        self._toolbox = Toolbox(options.get("tools", ()))
        self._options = _with_files_read(options)
        self._checked = self._for_requests(self._options, self._toolbox)
        profile = profiles.profile(model, backend=session.endpoint.backend, tables=session.tables)
        self._conversation = Conversation(
            [] if history is None else histories.load(history, self._toolbox),
            self._toolbox,
            max_rounds=max_rounds,
            summarize_at=summarize_at,
            signs_calls=profile.signed_calls,
            system_size=estimated_tokens([{"parts": [self._options.get("system", "")]}]),
            failed_summaries=_failed_summaries.setdefault(session, FailedSummaries()),
        )
        self._last: tuple[weakref.ref[Any], ...] = ()  # The last stream, and its generator.

    @property
    def history(self) -> list[Json]:
        """A copy of the conversation, as plain JSON that `history=` takes back."""
        return [copied(message) for message in self._conversation.history]

    @property
    def pending_calls(self) -> list[ToolCall]:
        """The calls that wait for the application to send their results."""
        waiting = self._conversation.state.waiting
        places = range(len(waiting.calls) if self._conversation.has_open_calls else 0)
        return [waiting.hand_out(place) for place in places if waiting.waits(place)]

    @property
    def repairs(self) -> list[str]:
        """A sentence for each thing that had to be left out, such as a file that has expired."""
        return list(self._conversation.state.repairs)

    @property
    def context_tokens(self) -> int:
        """The size of the conversation, as the server counted it at the last answer."""
        return self._conversation.state.context_tokens

    @property
    def usage(self) -> Usage:
        """The tokens of every reply so far: tool rounds, summaries and unfinished answers too."""
        return sum((summed(bill.requests) for bill, _ in self._conversation.bills), Usage())

    @property
    def discarded_usage(self) -> Usage:
        """What failed attempts reported beyond `usage`. Google may bill that too."""
        return sum((summed(bill.requests) for _, bill in self._conversation.bills), Usage())

    def send(self, contents: object = None, **options: Unpack[Options]) -> Reply:
        """Send a message or tool results, run the tools that are called, and return the last reply.

        `contents` and the options are as in `Client.generate`, and so are the errors. An option
        holds for this message only. With no contents, the chat carries on from the tools that a
        failed or capped message ran. The exchange joins the history only if its reply is `ok`.
        """
        return self._start(contents, options, delivers=False).read()

    def stream(self, contents: object = None, **options: Unpack[Options]) -> Stream:
        """Do as `send` does, as one stream of events over all the rounds."""
        return self._start(contents, options, delivers=True)

    def run(self, call: ToolCall) -> Json:
        """Run one of `pending_calls`, and return the result to pass to `send`.

        The call's function must be among the chat's tools, usually as `tools.manual(function)`.
        To correct its arguments, pass `call._replace(args=...)`. The result tells the model if they
        were changed, if they are wrong, or if the function raised.

        A call runs once: a second `run` returns the same result, and the chat keeps that result
        if you send something else. Raises `InvalidRequest` for a call that is not waiting.
        """
        waiting = self._conversation.state.waiting
        if not isinstance(call, ToolCall):
            raise InvalidRequest("run takes one of chat.pending_calls")
        if not waiting.toolbox.has_function_for(call):
            raise InvalidRequest(
                f"the chat has no Python function named {call.name!r}; declare one with "
                "gemini_ref.tools.manual(function), or answer with gemini_ref.tool_result"
            )
        return waiting.run(call, still_open=self._conversation.has_open_calls)

    def cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `usage`, by default at the rates when each request was made."""
        return total([bill for bill, _ in self._conversation.bills], at)

    def discarded_cost(self, at: date | datetime | None = None) -> Cost:
        """Return the list price of `discarded_usage`."""
        return total([bill for _, bill in self._conversation.bills], at)

    def _start(self, contents: object, given: Options, delivers: bool) -> Stream:
        """Check the arguments, so that a mistake is refused before a tool runs."""
        self._close_last_stream()
        options, toolbox = dict(self._checked), self._toolbox
        if given:
            options = _with_files_read(combine(self._options, given))
            if "tools" in given:
                toolbox = Toolbox(options.get("tools", ()))
            options = self._for_requests(options, toolbox)
        token = options.pop("continuation_token", None)

        plan = self._conversation.exchange(histories.given(contents), toolbox, token)
        exchange = Exchange(
            self._session, self.model, options, self._conversation, delivers=delivers
        )
        events = exchange.follow(plan)
        stream = Stream(events, exchange, exchange.scope)
        self._last = weakref.ref(stream), weakref.ref(events)
        return stream

    def _close_last_stream(self) -> None:
        stream, events = (each() for each in self._last) if self._last else (None, None)
        if events and events.gi_running:
            raise InvalidRequest(
                "the chat is still at work on a message; "
                "a tool or another thread needs a chat of its own"
            )
        if stream:
            stream.close()

    def _for_requests(self, options: Mapping[str, Any], toolbox: Toolbox) -> dict[str, Any]:
        """Return the options as each request takes them, checked."""
        ready = {**options, "tools": toolbox.declared}
        # CHAT-7: a cache declares the tools, and Google refuses them beside it.
        if "cached_content" in ready or not toolbox.declared:
            del ready["tools"]
        check_options(self._session.endpoint, self._session.tables, self.model, ready)
        return ready


def _with_files_read(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options with the text of a system file in place of its path (CHAT-6)."""
    if "system" not in options:
        return dict(options)
    return {**options, "system": system_text(options["system"])}


def _check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InvalidRequest(f"{name} must be a whole number above 0, not {value!r}", option=name)
