"""The calls of one model turn: which of them wait, which have run, and which result is whose.

Calls often have no id, two can be equal, and the application may edit one. So a call is known by
its place in the turn, and the calls that a chat hands out carry that place with them (CHAT-8).
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Sequence
from typing import Any

from .._errors import InvalidRequest
from .._schema.digits import copied
from .._turn.reply import ToolCall
from ..wire import Json, field
from .results import EDITS, INTERRUPTED, call_behind, marked, tool_result
from .toolbox import Toolbox


class _PlacedCall(ToolCall):
    """A call that knows its place, and what the model wrote there. An edit keeps both."""

    origin: tuple[int, ToolCall]

    def _replace(self, **changes: Any) -> _PlacedCall:
        edited = super()._replace(**changes)
        edited.origin = self.origin
        return edited

    __replace__ = _replace  # For `copy.replace`.

    def __repr__(self) -> str:
        return repr(ToolCall(*self))


class WaitingCalls:
    """The calls of one model turn, with the tools that the model was offered for it.

    `results` has, for each call, what `run` made of it, or None.
    """

    def __init__(self, calls: Sequence[ToolCall], toolbox: Toolbox) -> None:
        self.calls = calls
        self.toolbox = toolbox
        self.results: list[Json | None] = [None] * len(calls)
        self._waits: dict[int, bool] = {}
        self._places: dict[Hashable, list[int]] = collections.defaultdict(list)
        self._lock = threading.Lock()  # An application may run the calls in a pool of threads.

    def waits(self, place: int) -> bool:
        """Whether a call is the application's to answer. This is decided once."""
        if place not in self._waits:
            self._waits[place] = self.toolbox.waits(self.calls[place])
        return self._waits[place]

    def hand_out(self, place: int) -> ToolCall:
        """Return a copy of a call, for the application."""
        original = self.calls[place]
        call = _PlacedCall(original.name, copied(original.args), original.id)
        call.origin = place, original
        return call

    def run(self, call: ToolCall, *, still_open: bool) -> Json:
        """Return the result of a call that the application has approved. It runs once (CHAT-3)."""
        with self._lock:
            places = self._places_of(call)
            due = [place for place in places if still_open and self.results[place] is None]
            done = [place for place in places if self.results[place] is not None]
            if not due and not done:
                raise InvalidRequest(
                    f"this call to {call.name} is not waiting, so it is not run",
                    advice="take the calls from chat.pending_calls once the reply has ended",
                )
            place = (due or done)[0]
            if due:
                self._keep(place, call, tool_result(call, error=INTERRUPTED))  # Until it ends.
        started = True
        if due:
            part, _, started = self.toolbox.run(call, approved=True)
            self._keep(place, call, part)
        result = marked(copied(self.results[place]), self.hand_out(place))
        if not started:
            self.results[place] = None  # Its arguments were wrong, and can be corrected.
        return result

    def match(self, results: Sequence[Json]) -> list[Json | None]:
        """Return each call's result, or None. Refuses a result that is left over.

        A result goes to the call that it is marked with, or else to the one that gave it when it
        was run, or else by its id, or else in order.
        """
        # If a function has fewer results than calls, they are for those of its calls that wait.
        missing = collections.Counter(call.name for call in self.calls)
        missing.subtract(_name_and_id(result)[0] for result in results)
        queues: dict[Hashable, collections.deque[int]] = collections.defaultdict(collections.deque)
        for place, call in sorted(
            enumerate(self.calls),
            key=lambda each: missing[each[1].name] > 0 and not self.waits(each[0]),
        ):
            for key in (repr(self.results[place]), (call.name,), (call.name, str(call.id))):
                queues[key].append(place)

        matched: list[Json | None] = [None] * len(self.calls)
        unplaced, has_run = [], any(self.results)
        for result in results:
            if made_for := call_behind(result):
                if not _put(result, matched, collections.deque(self._places_of(made_for))):
                    raise answers_no_call(result)
            elif not has_run or not _put(result, matched, queues[repr(result)]):
                unplaced.append(result)
        for result in unplaced:
            name, result_id = _name_and_id(result)
            # Some clients make up an id for the result of a call that had none.
            keys = [(name, str(result_id)), (name, str(None))] if result_id else [(name,)]
            if not any(_put(result, matched, queues[key]) for key in keys):
                raise answers_no_call(result)
        return matched

    def _places_of(self, call: ToolCall) -> list[int]:
        """Return the places of the calls that `call` can stand for. If several, they are equal."""
        if isinstance(call, _PlacedCall):
            place, original = call.origin
            is_ours = place < len(self.calls) and self.calls[place] == original
            return [place] if is_ours and call.name == original.name else []
        if not self._places:
            for place, each in enumerate(self.calls):
                self._places[repr((each.name, each.id))].append(place)
                self._places[repr(each)].append(place)
        alike = self._places[repr((call.name, call.id))]
        if len(alike) > 1 and not self._places[repr(call)]:
            raise InvalidRequest(
                f"this call could be an edit of any of {len(alike)} calls to {call.name}",
                advice="edit one of chat.pending_calls, with call._replace(args=...)",
            )
        return self._places[repr(call)] or alike

    def _keep(self, place: int, call: ToolCall, result: Json) -> None:
        """Keep a result, which tells the model if the call was not run as the model wrote it."""
        if call.args != self.calls[place].args:
            written = tool_result(call, call.args)["functionResponse"]["response"]["output"]
            result["functionResponse"]["response"][EDITS] = written
        self.results[place] = result


def answers_no_call(result: Json) -> InvalidRequest:
    name, _ = _name_and_id(result)
    return InvalidRequest(f"the result for {name!r} answers no call that is waiting for one")


def _name_and_id(result: Json) -> tuple[str, object]:
    answer = field(result, "functionResponse")
    return str(field(answer, "name")), field(answer, "id")


def _put(result: Json, matched: list[Json | None], places: collections.deque[int]) -> bool:
    """Give a result to the first of some places that has none. Return whether there was one."""
    while places:
        place = places.popleft()
        if matched[place] is None:
            matched[place] = result
            return True
    return False
