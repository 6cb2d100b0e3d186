"""Keeps a list of messages in the form that the API accepts (CHAT-1).

That form: a model turn with calls comes after a user turn. It is followed by one user turn that
holds one result for each call, in call order, and nothing else. Only the last turn may have calls
with no results yet.
"""

from __future__ import annotations

import collections
import json
from collections.abc import Sequence
from typing import Any

from .. import wire
from .._errors import InvalidRequest
from .._request import media
from .._turn.parsing import LongNumber
from .._turn.reply import ToolCall, tool_call
from ..wire import Json, field
from .results import tool_result

_NOT_RUN = "This call was not run."
_OPENING = "(The start of this conversation is left out.)"
_SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's value for another model's calls.
_NOT_A_HISTORY = "history must be a list of messages such as {'role': ..., 'parts': []}"


def messages_of(contents: object) -> list[Json]:
    """Return `contents` as messages of plain JSON that share nothing with the caller's.

    A file among them is read here, and never again (CHAT-6).
    """
    try:
        return copy_of(wire.encode_contents(contents, media.part))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(str(error)) from None


def copy_of(messages: Sequence[Json]) -> list[Json]:
    """Return a copy of some messages, as plain JSON."""
    copies = []
    for message in messages:
        parts = message["parts"]
        if len(parts) == 1 and len(message) == 2 and "role" in message:
            part = parts[0]
            if len(part) == 1 and "text" in part:  # Most messages. This is four times as quick.
                copies.append({"role": message["role"], "parts": [{"text": part["text"]}]})
                continue
        copies.append(_plain(message))
    return copies


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        value = value.copy()
        for key, item in value.items():
            if type(item) is not str:
                value[key] = _plain(item)
        return value
    if kind is list:
        return list(map(_plain, value))
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float and value - value == 0:  # Not NaN or infinite.
        return value
    if kind is LongNumber:  # TYPE-5: a tool may need its digits.
        return value
    if isinstance(value, dict):
        return _plain(dict(value))
    return json.loads(json.dumps(value, allow_nan=False))  # It converts a value, or refuses it.


def load(history: Any) -> list[Json]:
    """Return a saved history, which may be trimmed or another client's, in the accepted form."""
    if not isinstance(history, (list, tuple)):
        raise InvalidRequest(_NOT_A_HISTORY)
    try:
        history = [message for message in history if message["parts"] != []]
    except (TypeError, LookupError):
        raise InvalidRequest(_NOT_A_HISTORY) from None
    if not history:
        return []

    loaded: list[Json] = []
    results: list[Json] = []  # Those that have followed the last model turn.
    after_model = has_calls = False  # Of the last message in `loaded`.
    for message in messages_of(history):
        is_model = message.get("role") == "model"
        parts = message["parts"]
        if not (len(parts) == 1 and "text" in parts[0]):
            if not is_model and (found := results_in(message)):
                results += found  # Some clients save each result as a turn of its own.
                if len(found) == len(parts):
                    continue
                (message,) = without_results([message])
            calls_here = is_model and bool(_calls_in(message))
        else:
            calls_here = False
        if is_model and after_model and not results:
            loaded[-1]["parts"] += parts  # Some clients save each chunk as a turn of its own.
            has_calls = has_calls or calls_here
            continue
        if has_calls or results:
            loaded.append(_answering(loaded, results))
            results = []
        loaded.append(message)
        after_model, has_calls = is_model, calls_here
    if results:
        loaded.append(_answering(loaded, results))
    if _calls_in(loaded[0]):
        loaded.insert(0, {"role": "user", "parts": [{"text": _OPENING}]})
    return loaded


def _answering(history: list[Json], results: list[Json]) -> Json:
    calls = _calls_in(history[-1]) if history else []
    if len(calls) == len(results) == 1:  # The usual case needs no matching.
        call, answer = calls[0], field(results[0], "functionResponse")
        if call.get("name") == field(answer, "name") and call.get("id") == answer.get("id"):
            return {"role": "user", "parts": results}
    waiting = open_calls(history)
    return results_turn(waiting, match_results(waiting, results))


def _calls_in(message: Json) -> list[Json]:
    calls = []
    for part in message["parts"]:
        call = part.get("functionCall") or part.get("function_call")
        if isinstance(call, dict):
            calls.append(call)
    return calls


def is_result(part: Json) -> bool:
    """Whether a part answers a call."""
    return part.get("functionResponse") is not None or part.get("function_response") is not None


def results_in(message: Json) -> list[Json]:
    return list(filter(is_result, message["parts"]))


def without_results(messages: list[Json]) -> list[Json]:
    kept = []
    for message in messages:
        parts = [part for part in message["parts"] if not is_result(part)]
        if parts:
            kept.append({**message, "parts": parts})
    return kept


def open_calls(history: Sequence[Json]) -> list[ToolCall]:
    """Return the calls in the last message, which have no results yet."""
    if not history:
        return []
    return list(map(tool_call, _calls_in(history[-1])))


def match_results(calls: list[ToolCall], results: list[Json]) -> list[Json | None]:
    """Return each call's result, or None. They are matched by id, or else by name and order."""
    # The places of the calls, in order, under each key by which a result may look for one.
    places: dict[tuple[str, str], collections.deque[int]] = collections.defaultdict(
        collections.deque
    )
    for index, call in enumerate(calls):
        places["name", str(call.name)].append(index)
        if call.id:
            places["id", str(call.id)].append(index)
        else:
            places["name of a call with no id", str(call.name)].append(index)

    matched: list[Json | None] = [None] * len(calls)
    for result in results:
        answer = field(result, "functionResponse")
        name, result_id = field(answer, "name"), field(answer, "id")
        keys = [("name", str(name))]
        if result_id:
            keys = [("id", str(result_id)), ("name of a call with no id", str(name))]
        for key in keys:
            queue = places[key]
            while queue and matched[queue[0]] is not None:
                queue.popleft()
            if queue:
                matched[queue.popleft()] = result
                break
        else:
            raise InvalidRequest(f"the result for {name!r} answers no call that is waiting for one")
    return matched


def results_turn(calls: list[ToolCall], results: list[Json | None]) -> Json:
    """Return the turn that answers `calls` (TOOL-2). One with no result was not run."""
    parts = []
    for call, result in zip(calls, results, strict=True):
        parts.append(result or tool_result(call, error=_NOT_RUN))
    return {"role": "user", "parts": parts}


def task_index(history: Sequence[Json]) -> int:
    """Return the index of the user's last own message. All that follows it is work on that task."""
    for index in range(len(history) - 1, -1, -1):
        if history[index].get("role") != "model" and not results_in(history[index]):
            return index
    return 0


def with_skip_signatures(history: list[Json], foreign: int) -> list[Json]:
    """Return the history with the unsigned calls among its first `foreign` messages marked (SIG-4).

    Google checks only the first call of each step, and only in the work on the latest task.
    """
    marked = list(history)
    for index in range(task_index(history), foreign):
        parts = list(history[index]["parts"])
        first = next((i for i, part in enumerate(parts) if field(part, "functionCall")), None)
        if first is not None and not field(parts[first], "thoughtSignature"):
            parts[first] = {**parts[first], "thoughtSignature": _SKIP_SIGNATURE}
            parts[first].pop("thought_signature", None)
            marked[index] = {**history[index], "parts": parts}
    return marked
