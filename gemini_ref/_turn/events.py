"""What a stream yields. A function call is a `ToolCall`, the same as on a reply."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._errors import GeminiError
from ..response import Json, has_content, is_fragment
from .reply import Reply, ToolCall, tool_call


class _Piece:
    """Not a tuple, since a thought would then equal a text with the same words."""

    __slots__ = __match_args__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.text == self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"


class Text(_Piece):
    """A piece of the answer, in `text`."""

    __slots__ = ()


class Thought(_Piece):
    """A piece of the summary of the model's thinking, in `text`. It needs `include_thoughts`."""

    __slots__ = ()


class Part(NamedTuple):
    """Any other part, in Google's shape: code, its result, an image, or a hosted tool's call."""

    part: Json


class Checkpoint(NamedTuple):
    """A point from which a long answer can be resumed, with `continuation_token=token`.

    The token continues exactly where the events before this one end. `stream.partial` holds the
    answer up to the latest checkpoint, with its own token.
    """

    token: str


class Progress(NamedTuple):
    """A sign of life. It comes while output is held back, when a hop starts, and before a retry.

    `hop` counts from 1, `tokens` is the thinking and output so far, and `retry` counts the failed
    attempts of this hop. Before a retry, `error` says why, and `wait` for how many seconds.
    """

    hop: int
    tokens: int
    retry: int = 0
    error: GeminiError | None = None
    wait: float = 0.0


class ToolResult(NamedTuple):
    """What came of a call that a chat ran: the `value` that it returned, or else the `error`.

    `error` is the exception itself, of which the model may have been told less.
    """

    call: ToolCall
    value: Any
    error: Exception | None


class Summarized(NamedTuple):
    """A chat has replaced the first `messages` messages of its history with `summary`.

    `context_tokens` is the size that the conversation had reached.
    """

    summary: str
    messages: int
    context_tokens: int


class Done(NamedTuple):
    """The last event of a stream, with its `reply`."""

    reply: Reply


Event = Text | Thought | ToolCall | ToolResult | Part | Checkpoint | Progress | Summarized | Done


def events_for(parts: Iterable[Json]) -> list[Event]:
    """Return the events for some parts. A call that is streamed in pieces has none yet."""
    events: list[Event] = []
    for part in parts:
        text = part.get("text")
        if text and not part.get("thought"):
            events.append(Text(text))
        elif text:
            events.append(Thought(text))
        elif "functionCall" in part:
            if not is_fragment(part["functionCall"]):
                events.append(tool_call(part["functionCall"]))
        elif has_content(part):
            events.append(Part(part))
    return events
