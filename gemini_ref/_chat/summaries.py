"""What a summary replaces, how large a history is, and when to try again (CHAT-4, CHAT-5)."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._errors import GeminiError
from .._turn.reply import Reply
from ..wire import Json, field
from .history import open_calls, task_index

_REQUEST = (
    "Summarise our conversation so far, for your own use in continuing it. Keep every fact, "
    "decision, tool result and open question that may matter later."
)
_BYTES_PER_TOKEN = 4
_MEDIA_TOKENS = 1000  # About one image. A file that is given by URI may well be larger.
_BASE64_PER_TOKEN = 700  # Audio at 128 kbit/s, which is 32 tokens a second.
_FIRST_PAUSE = 8  # Messages.


class Split(NamedTuple):
    """The messages that are summarised, and those that follow the summary word for word."""

    older: list[Json]
    kept: list[Json]

    def request(self) -> list[Json]:
        """Return the contents that ask for the summary."""
        return [*self.older, _message("user", _REQUEST)]

    def history_with(self, summary: str) -> list[Json]:
        return [_message("user", _REQUEST), _message("model", summary), *self.kept]


def before_a_message(history: list[Json]) -> Split | None:
    """Keep the latest exchange, unless it is all there is."""
    start = task_index(history) or len(history)
    older = history[:start]
    if open_calls(older) or len(older) <= len(earlier_summary(history)):
        return None
    return Split(older, history[start:])


def between_rounds(history: list[Json]) -> Split | None:
    """Keep the task, and the latest step: its calls, with their signatures, and their results."""
    older = history[:-2]
    if len(older) <= len(earlier_summary(history)) + 1:
        return None  # There is nothing but the task to replace.
    task = history[task_index(history)]  # CHAT-1: even a trimmed history has one before a call.
    return Split(older, [task, *history[-2:]])


def earlier_summary(history: list[Json]) -> list[Json]:
    """Return the two messages of the summary that a history opens with, or none."""
    if history[:1] == [_message("user", _REQUEST)]:
        return history[:2]
    return []


def problem_with(outcome: Reply | GeminiError) -> str | None:
    """Return why the answer to the request for a summary is not one, or None if it is."""
    if isinstance(outcome, GeminiError):
        return str(outcome)
    if not outcome.ok:
        return outcome.error_message or str(outcome.stop)
    if outcome.tool_calls:  # A cache can offer it tools. Its text is then only "Let me look."
        return "the model called a tool instead"
    if not outcome.text.strip():
        return "it has no text"
    return None


def next_at(summarize_at: int, size_after_last: int) -> int:
    """Return the size at which a summary is due. The history must have grown since the last one.

    CHAT-5: what that one could not remove, such as a large task, another would not remove either.
    """
    if size_after_last >= summarize_at:
        return size_after_last + summarize_at // 2 + 1
    return max(summarize_at, size_after_last + summarize_at // 4)


def estimated_tokens(messages: Iterable[Json]) -> int:
    """Return the rough size of messages that the server has not yet counted for us."""
    return sum(_estimated(part) for message in messages for part in message["parts"])


def _estimated(part: Any) -> int:
    if not isinstance(part, dict):
        return _text_tokens(str(part))
    if isinstance(part.get("text"), str):
        return _text_tokens(part["text"])
    if inline := field(part, "inlineData"):
        size = len(str(field(inline, "data")))
        kind = str(field(inline, "mimeType"))
        if kind.startswith(("text/", "application/json")):
            return size * 3 // 4 // _BYTES_PER_TOKEN
        if kind.startswith("image/"):
            return _MEDIA_TOKENS
        return max(size // _BASE64_PER_TOKEN, _MEDIA_TOKENS)
    if field(part, "fileData"):
        return _MEDIA_TOKENS
    if answer := field(part, "functionResponse"):
        attached = sum(map(_estimated, field(answer, "parts") or ()))
        return _text_tokens(str(field(answer, "response"))) + attached
    return sum(_text_tokens(str(value)) for value in part.values() if isinstance(value, dict))


def _text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
    return size // _BYTES_PER_TOKEN + 1


def _message(role: str, text: str) -> Json:
    return {"role": role, "parts": [{"text": text}]}


def _mark(history: list[Json], length: int) -> tuple[int, int]:
    """Return that by which the first `length` messages are known again after a reload."""
    return length, hash(repr(history[max(length - 2, 0) : length]))


class FailedSummaries:
    """Remembers failed summaries, so that one is not bought again for every message.

    The pause doubles with each failure. A client's chats share one of these, and a conversation is
    known by its messages, so the pause also holds for a history that is reloaded for each message.
    """

    def __init__(self) -> None:
        self._marks: collections.deque[tuple[int, int]] = collections.deque(maxlen=1000)

    def note(self, history: list[Json]) -> None:
        self._marks.append(_mark(history, len(history)))

    def too_soon(self, history: list[Json]) -> bool:
        marks = set(self._marks)  # Another thread may add to it.
        lengths = {length for length, _ in marks if length <= len(history)}
        failed_at = [length for length in lengths if _mark(history, length) in marks]
        if not failed_at:
            return False
        pause: int = _FIRST_PAUSE * 2 ** (len(failed_at) - 1)
        return len(history) < max(failed_at) + pause
