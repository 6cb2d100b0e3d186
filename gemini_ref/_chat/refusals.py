"""Finds the tool result, if there is one, for which a request is refused (CHAT-2).

A result stays in the history, so one that Google refuses would block every later message. Google's
errors seldom say which part is at fault, so it is found by trial: the request is sent again with
some results replaced by a short error. A refused request is not billed. The replacement is kept
only if that request is answered, so a refusal with another cause costs no result.
"""

from __future__ import annotations

import collections
import enum
import re
from collections.abc import Iterator

from .. import response
from .._errors import APIError, GeminiError
from .._turn.reply import Reply, ToolCall
from ..wire import Json, field
from .history import fingerprint, is_result
from .results import UNSENDABLE, tool_result, unmarked

_ABOUT_CONTENT = (
    r"too (large|long|big|many)|exceed|\bsize\b|function.?response"
    r"|mime|media|\bfile\b|image|audio|video|pdf|document"
)
_SINGLE_TRIALS = 4  # Of new results, and of old ones. Further trials replace several at once.

_Place = tuple[int, int]  # The index of a message, and of a part in it.


class Refusal(enum.Enum):
    """What is known of why a request was refused."""

    CONTENT = "its size or its media, by the error's own words"
    UNEXPLAINED = "something in it"
    BLOCKED = "a filter on the prompt"


def refusal_in(outcome: Reply | GeminiError) -> Refusal | None:
    """Return how the server refused a request, or None if a result cannot be the cause."""
    if isinstance(outcome, Reply):
        if outcome.stop == "refusal" and response.block_reason(outcome.raw):
            return Refusal.BLOCKED
        return None
    if not isinstance(outcome, APIError) or outcome.code not in (400, 403, 404, 413, 422):
        return None
    if outcome.partial is not None and outcome.partial.parts:
        return None  # The model had begun to answer, so the request was accepted.
    about_the_account = re.search("api.?key", f"{outcome.message} {outcome.details}", re.IGNORECASE)
    if about_the_account or outcome.status == "FAILED_PRECONDITION":  # ERR-1
        return None
    if outcome.code == 413 or re.search(_ABOUT_CONTENT, outcome.message, re.IGNORECASE):
        return Refusal.CONTENT
    if outcome.code in (403, 404):
        return None
    return Refusal.UNEXPLAINED


class RefusedHistories:
    """Remembers the histories that were refused, also for a chat that is made for each message."""

    def __init__(self) -> None:
        self._fingerprints: collections.deque[int] = collections.deque(maxlen=1000)

    def note(self, history: list[Json]) -> bool:
        """Take note of a refusal, and return whether this history has had one before."""
        known_as = fingerprint(history, len(history))
        again = known_as in list(self._fingerprints)  # Another thread may add to it.
        self._fingerprints.append(known_as)
        return again


def trials(history: list[Json], reason: str, *, old_too: bool) -> Iterator[list[Json]]:
    """Yield the history with some results replaced, starting with those that lose the least.

    New results are those that no answer has followed. Old ones were accepted once, but can be
    refused later: a file expires, or the conversation outgrows the model's window.
    """
    new, old = _suspects(history)
    if not old_too:
        old = []
    for place in (*new[:_SINGLE_TRIALS], *old[:_SINGLE_TRIALS]):
        yield _replaced(history, [place], reason)
    everything = new + old
    count = 1
    while count < len(everything):
        count *= 2
        yield _replaced(history, everything[:count], reason)


def _suspects(history: list[Json]) -> tuple[list[_Place], list[_Place]]:
    """Return the places of the new results and of the old: those with media, then the largest."""
    new: list[_Place] = []
    old: list[_Place] = []
    weights = {}
    for index, message in enumerate(history):
        if message.get("role") == "model":
            old += new
            new = []
        for position, part in enumerate(message["parts"]):
            answer = field(part, "functionResponse")
            if is_result(part) and not _is_replacement(answer):
                new.append((index, position))
                weights[index, position] = (bool(field(answer, "parts")), len(str(answer)))
    for places in (new, old):
        places.sort(key=weights.__getitem__, reverse=True)
    return new, old


def _is_replacement(answer: Json) -> bool:
    error = field(field(answer, "response"), "error")
    return isinstance(error, str) and error.startswith(UNSENDABLE)


def _replaced(history: list[Json], places: list[_Place], reason: str) -> list[Json]:
    lighter = list(history)
    for index in {index for index, _ in places}:
        lighter[index] = {**history[index], "parts": list(history[index]["parts"])}
    for index, position in places:
        answer = field(history[index]["parts"][position], "functionResponse")
        call = ToolCall(field(answer, "name"), {}, field(answer, "id"))
        replacement = tool_result(call, error=UNSENDABLE + reason[:200])
        lighter[index]["parts"][position] = unmarked(replacement)
    return lighter
