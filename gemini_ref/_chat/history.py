"""Keeps a list of messages in the form that the API accepts (CHAT-1).

That form: a model turn with calls comes after a user turn. It is followed by one user turn that
holds one result for each call, in call order, and nothing else. Only the last turn may have calls
with no results yet.
"""

import json
import math
from collections.abc import Sequence
from typing import Any

from .._errors import InvalidRequest
from .._request.encoding import to_json
from .._request.prepare import messages_in
from .._schema.digits import copied
from .._turn.reply import ToolCall, tool_call
from ..wire import Json, field
from .results import NOT_RUN, call_behind, marked, tool_result
from .toolbox import Toolbox
from .waiting import WaitingCalls

_OPENING = "(The start of this conversation is left out.)"
SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's value for another model's calls.


def given(contents: object) -> list[Json]:
    """Return contents as messages that share nothing with the caller's. Files are read (CHAT-6)."""
    originals = [] if contents is None else messages_in(contents)
    messages = _checked_copy(originals)
    for original, message in zip(originals, messages, strict=True):
        for index, part in enumerate(original["parts"]):
            if call := call_behind(part):
                message["parts"][index] = marked(message["parts"][index], call)
    return messages


def _checked_copy(messages: list[Json]) -> list[Json]:
    try:
        return [copied(message, _as_json) for message in messages]
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"a message cannot be written as JSON: {error}") from None


def _as_json(value: Any) -> Any:
    """Return a value as plain JSON. Raises as `json.dumps` does if there is none."""
    if isinstance(value, float) and math.isfinite(value):
        return value  # TYPE-5: a float may carry its digits, for a tool.
    return json.loads(to_json(value))


def load(history: Any, toolbox: Toolbox) -> list[Json]:
    """Return a saved history, which may be trimmed or another client's, in the accepted form."""
    try:
        messages = [message for message in history if message["parts"] != []]
    except (TypeError, LookupError):
        problem = "history must be a list of messages such as {'role': ..., 'parts': []}"
        raise InvalidRequest(problem, option="history") from None
    if not messages:
        return []
    return _in_accepted_form(_checked_copy(messages_in(messages)), toolbox)


def _in_accepted_form(messages: list[Json], toolbox: Toolbox) -> list[Json]:
    loaded: list[Json] = []
    calls: list[Json] = []  # Those of the last message in `loaded`.
    results: list[Json] = []  # Those that have followed it.
    last_is_models = False
    for message in messages:
        is_models = message.get("role") == "model"
        if not is_models and (found := results_in(message)):
            results += found  # Some clients save each result as a turn of its own.
            if len(found) == len(message["parts"]):
                continue
            (message,) = without_results([message])
        if is_models and last_is_models and not results:
            loaded[-1]["parts"] += message["parts"]  # Some save each chunk as a turn of its own.
        else:
            if calls or results:
                loaded.append(_answering(calls, results, toolbox))
                calls, results = [], []
            loaded.append(message)
        if is_models:
            calls += calls_in(message)
        last_is_models = is_models
    if results:
        loaded.append(_answering(calls, results, toolbox))
    if calls_in(loaded[0]):
        loaded.insert(0, {"role": "user", "parts": [{"text": _OPENING}]})
    return loaded


def _answering(calls: list[Json], results: list[Json], toolbox: Toolbox) -> Json:
    """Return the turn that answers some `functionCall`s with the results that were saved."""
    if not calls:
        raise InvalidRequest(
            "the history has a tool's result that answers no call; "
            "if you trim a history, cut it just before a message of the user's own"
        )
    if len(calls) == len(results) == 1:  # The usual case needs no matching.
        call, answer = calls[0], field(results[0], "functionResponse")
        if call.get("name") == field(answer, "name") and call.get("id") == answer.get("id"):
            return {"role": "user", "parts": results}
    waiting = WaitingCalls(list(map(tool_call, calls)), toolbox)
    return results_turn(waiting.calls, waiting.match(results))


def calls_in(message: Json) -> list[Json]:
    """Return the `functionCall`s of a message."""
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
    return [tool_call(call) for last in history[-1:] for call in calls_in(last)]


def results_turn(calls: Sequence[ToolCall], results: Sequence[Json | None]) -> Json:
    """Return the turn that answers `calls` (TOOL-2). One with no result was not run."""
    pairs = zip(calls, results, strict=True)
    parts = [result or tool_result(call, error=NOT_RUN) for call, result in pairs]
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
    signed = list(history)
    for index in range(task_index(history), min(foreign, len(history))):
        parts = list(history[index]["parts"])
        first = next((i for i, part in enumerate(parts) if field(part, "functionCall")), None)
        if first is not None and not field(parts[first], "thoughtSignature"):
            parts[first] = with_signature(parts[first], SKIP_SIGNATURE)
            signed[index] = {**history[index], "parts": parts}
    return signed


def with_signature(part: Json, signature: str | None) -> Json:
    """Return a part with another signature, or with none."""
    spellings = ("thoughtSignature", "thought_signature")
    unsigned = {name: value for name, value in part.items() if name not in spellings}
    return {**unsigned, "thoughtSignature": signature} if signature else unsigned
