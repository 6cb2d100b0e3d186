"""Keeps a conversation in the form that the API accepts.

That form: each model turn with calls is followed by one user turn that holds one result for each
call, in call order, and nothing else. Only the last turn may have calls with no results yet.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .. import wire
from .._errors import InvalidRequest
from .._request import media
from .._turn.reply import ToolCall
from ..wire import Json, field
from .results import tool_result

_NOT_RUN = "This call was not run."
_SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's value for another model's calls.


def messages_of(contents: object) -> list[Json]:
    """Return `contents` as messages of plain JSON that share nothing with the caller's."""
    try:
        messages: list[Json] = json.loads(
            json.dumps(wire.encode_contents(contents, media.part), allow_nan=False)
        )
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(str(error)) from None
    return messages


def load(history: Any) -> list[Json]:
    """Return a saved history, which may be another client's, in the accepted form."""
    if not isinstance(history, (list, tuple)) or not all(
        isinstance(message, dict) and "parts" in message for message in history
    ):
        raise InvalidRequest(
            "history must be a list of messages such as {'role': ..., 'parts': []}"
        )
    history = [message for message in history if message["parts"] != []]
    runs: list[Json] = []
    for message in messages_of(history) if history else []:
        last = runs[-1] if runs else {"parts": []}
        # Some clients save each chunk of an answer, or each result, as a turn of its own.
        same_answer = message.get("role") == last.get("role") == "model"
        if same_answer or (results_in(message) and results_in(last)):
            last["parts"] += message["parts"]
        else:
            runs.append(message)
    loaded: list[Json] = []
    for message in runs:
        calls = open_calls(loaded)
        if calls or results_in(message):
            loaded.append(results_turn(calls, match_results(calls, results_in(message))))
        loaded += without_results([message])
    return loaded


def calls_in(message: Json) -> list[ToolCall]:
    calls = (field(part, "functionCall") for part in message["parts"])
    return [ToolCall.from_wire(call) for call in calls if isinstance(call, dict)]


def results_in(message: Json) -> list[Json]:
    return [part for part in message["parts"] if field(part, "functionResponse") is not None]


def without_results(messages: list[Json]) -> list[Json]:
    kept = []
    for message in messages:
        parts = [part for part in message["parts"] if field(part, "functionResponse") is None]
        if parts:
            kept.append({**message, "parts": parts})
    return kept


def open_calls(history: Sequence[Json]) -> list[ToolCall]:
    return calls_in(history[-1]) if history else []


def match_results(calls: list[ToolCall], results: list[Json]) -> list[Json | None]:
    """Return each call's result, or None. They are matched by id, or else by name and order."""
    matched: list[Json | None] = [None] * len(calls)
    for result in results:
        response = field(result, "functionResponse")
        name, result_id = field(response, "name"), field(response, "id")
        for index, call in enumerate(calls):
            same = call.id == result_id if call.id and result_id else call.name == name
            if same and matched[index] is None:
                matched[index] = result
                break
        else:
            raise InvalidRequest(f"the result for {name!r} answers no call that is waiting for one")
    return matched


def results_turn(calls: list[ToolCall], results: list[Json | None]) -> Json:
    """Return the turn that answers `calls`, saying of any without a result that it was not run."""
    pairs = zip(calls, results, strict=True)
    return {"role": "user", "parts": [part or tool_result(c, error=_NOT_RUN) for c, part in pairs]}


def turn_start(history: Sequence[Json]) -> int:
    """Return the index of the last user message that is not tool results."""
    for index in range(len(history) - 1, -1, -1):
        if history[index].get("role") != "model" and not results_in(history[index]):
            return index
    return 0


def signed(history: list[Json], foreign: int) -> list[Json]:
    """Return the history with unsigned calls among its first `foreign` messages marked as such.

    Google checks only the first call of each step, and only in the current turn.
    """
    marked = list(history)
    for index in range(turn_start(history), min(foreign, len(history))):
        parts = list(history[index]["parts"])
        first = next((i for i, part in enumerate(parts) if field(part, "functionCall")), None)
        if first is not None and not field(parts[first], "thoughtSignature"):
            kept = {k: v for k, v in parts[first].items() if k != "thought_signature"}
            parts[first] = {**kept, "thoughtSignature": _SKIP_SIGNATURE}
            marked[index] = {**history[index], "parts": parts}
    return marked
