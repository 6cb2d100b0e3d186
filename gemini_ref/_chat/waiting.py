"""The calls of one model turn: which result answers which, and which of them have been run."""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .._errors import InvalidRequest
from .._turn.parsing import copied
from .._turn.reply import ToolCall
from ..wire import Json, field
from .results import INTERRUPTED, marked, tool_result


class Claim(NamedTuple):
    """A call that the application wants run. It `is_due` unless that has been done before."""

    waiting: WaitingCalls
    place: int
    is_due: bool

    def keep(self, result: Json) -> None:
        self.waiting.results[self.place] = result

    def result(self) -> Json:
        """Return a copy of the call's result, for the application to send."""
        return marked(copied(self.waiting.results[self.place]), self.waiting.calls[self.place])


class WaitingCalls:
    """The calls of one model turn. `results` has, for each, what `Chat.run` made of it, or None."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self.calls = calls
        self.results: list[Json | None] = [None] * len(calls)
        self._unclaimed: _Places | None = None
        self._claimed: dict[Hashable, int] = {}
        self._lock = threading.Lock()  # An application may run the calls in a pool of threads.

    def claim(self, call: ToolCall, *, still_open: bool) -> Claim:
        """Find a call among these. It is due only the first time (CHAT-3).

        The application may have changed the arguments. Raises `InvalidRequest` for a call that
        neither waits nor has been run.
        """
        with self._lock:
            if self._unclaimed is None:
                self._unclaimed = _Places(self.calls)
            for key in (_by_arguments(call), _by_id(call.name, call.id)):
                index = self._unclaimed.take(key) if still_open else None
                if index is not None:
                    self.results[index] = tool_result(call, error=INTERRUPTED)  # Until it ends.
                    self._claimed[_by_arguments(call)] = index
                    self._claimed[_by_arguments(self.calls[index])] = index
                    return Claim(self, index, is_due=True)
                if key in self._claimed:
                    return Claim(self, self._claimed[key], is_due=False)
        raise InvalidRequest(
            f"this call to {call.name} is not waiting, so it is not run; "
            "take the calls from chat.pending_calls once the reply has ended"
        )


def match_results(
    calls: Sequence[ToolCall], results: Sequence[Json], made_for: Sequence[ToolCall | None] = ()
) -> list[Json | None]:
    """Return each call's result, or None.

    Calls often have no id. `made_for` then tells those of one name apart: it has, for each result,
    the call that `tool_result` was given, if that is known. Failing that, they go by order.
    """
    places = _Places(calls)
    matched: list[Json | None] = [None] * len(calls)
    left = dict(enumerate(results))
    for number, call in enumerate(made_for):
        if call is not None and (index := places.take(_by_arguments(call))) is not None:
            matched[index] = left.pop(number)
    for result in left.values():
        answer = field(result, "functionResponse")
        name, result_id = field(answer, "name"), field(answer, "id")
        keys = [_by_name(name)]
        if result_id:  # Some clients make up an id for the result of a call that had none.
            keys = [_by_id(name, result_id), _by_id(name, None)]
        for key in keys:
            if (index := places.take(key)) is not None:
                matched[index] = result
                break
        else:
            raise answers_no_call(result)
    return matched


def answers_no_call(result: Json) -> InvalidRequest:
    name = field(field(result, "functionResponse"), "name")
    return InvalidRequest(f"the result for {name!r} answers no call that is waiting for one")


class _Places:
    """Hands out the place of each call once, in order, to whoever asks by one of its keys."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._taken: set[int] = set()
        self._queues: dict[Hashable, collections.deque[int]] = collections.defaultdict(
            collections.deque
        )
        for index, call in enumerate(calls):
            for key in (_by_name(call.name), _by_id(call.name, call.id), _by_arguments(call)):
                self._queues[key].append(index)

    def take(self, key: Hashable) -> int | None:
        queue = self._queues.get(key)
        while queue:
            index = queue.popleft()
            if index not in self._taken:
                self._taken.add(index)
                return index
        return None


def _by_name(name: object) -> Hashable:
    return "name", str(name)


def _by_id(name: object, call_id: object) -> Hashable:
    if call_id:
        return "id", str(call_id)
    return "no id", str(name)


def _by_arguments(call: ToolCall) -> Hashable:
    return "arguments", str(call.name), str(call.id), repr(call.args)
