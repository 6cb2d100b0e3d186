"""What a stream yields. A function call is a `ToolCall`, the same as on a reply."""

from typing import NamedTuple

from .._errors import GeminiError
from ..wire import Json
from .parts import has_content, is_fragment
from .reply import Reply, ToolCall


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
    __slots__ = ()


class Thought(_Piece):
    __slots__ = ()


class Part(NamedTuple):
    """Any other part, in Google's shape: code, its result, an image, a hosted tool's call."""

    part: Json


class Progress(NamedTuple):
    """Sent while output is held back, when a hop starts, and before a retry."""

    hop: int  # From 1.
    tokens: int  # Thinking and output so far.
    retry: int = 0  # Failed attempts in this hop.
    error: GeminiError | None = None  # Set when a retry is about to wait `wait` seconds.
    wait: float = 0.0


class Done(NamedTuple):
    reply: Reply


Event = Text | Thought | ToolCall | Part | Progress | Done


def for_parts(parts: list[Json]) -> list[Event]:
    """Return the events for some parts. A call that is streamed in pieces has none yet."""
    events: list[Event] = []
    for part in parts:
        if text := part.get("text"):
            events.append(Thought(text) if part.get("thought") else Text(text))
        elif "functionCall" in part:
            if not is_fragment(part["functionCall"]):
                events.append(ToolCall.from_wire(part["functionCall"]))
        elif has_content(part):
            events.append(Part(part))
    return events
