"""A generation request as Google reads it, and what a check of it can find."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._rules.profiles import Profile, confirmed, profile
from .server import Path, Refusal, path_text
from .tokens import count_by_modality

Json = dict[str, Any]


@dataclass
class Call:
    """A request to a model. Its `body` is in canonical spelling, with every field of its type."""

    backend: str  # "developer" or "vertex".
    model: str
    method: str  # "generateContent", "streamGenerateContent" or "countTokens".
    body: Json = field(default_factory=dict)
    sse: bool = False  # The query asks for server-sent events.
    # The simulator adds these.
    cached_tokens: int = 0
    cached_body: Json = field(default_factory=dict)  # What its cache was created with.
    number: int = 0  # Counts the simulator's responses.
    prompt: str = ""  # The last text that the user wrote.

    def __post_init__(self) -> None:
        self.profile: Profile = confirmed(profile(self.model, backend=self.backend))

    @property
    def vertex(self) -> bool:
        """Whether the request goes to Vertex, and not to the Developer API."""
        return self.backend == "vertex"

    @property
    def streamed(self) -> bool:
        """Whether the answer comes in chunks."""
        return self.method == "streamGenerateContent"

    @property
    def in_array(self) -> bool:
        """Whether the chunks come as the items of one JSON array, and not as events."""
        return self.streamed and not self.sse

    @functools.cached_property
    def body_tokens(self) -> dict[str, int]:
        """The made-up count of the body's tokens, by modality."""
        return count_by_modality(self.body)

    @property
    def prompt_tokens(self) -> dict[str, int]:
        """The same with its cache's tokens, which count as text."""
        counts = {"TEXT": 0, **self.body_tokens}
        counts["TEXT"] += self.cached_tokens
        return counts

    @property
    def config(self) -> Json:
        """The `generationConfig`, or {}."""
        config: Json = self.body.get("generationConfig", {})
        return config

    @property
    def text_format(self) -> Json:
        """The `mimeType` and `schema` that `responseFormat` asks for, or {}."""
        formats = self.config.get("responseFormat", [])
        if isinstance(formats, dict):  # The Developer API takes one, and Vertex a list.
            formats = [formats]
        return next((each["text"] for each in formats if "text" in each), {})

    @property
    def wants_json(self) -> bool:
        """Whether the answer has to be JSON."""
        return (
            self.config.get("responseMimeType") == "application/json"
            or self.text_format.get("mimeType") == "APPLICATION_JSON"
        )


class Finding(NamedTuple):
    """One place where a request meets a rule of spec/refusals.md."""

    rule: str
    path: Path  # Empty if the finding is not about a part of the body.
    reason: str
    code: int = 400  # The HTTP status, if it is a refusal.
    part: Any = None  # The value at `path`, or the object that lacks it.

    @property
    def refused(self) -> bool:
        """Whether Google refuses the request. If not, it answers but ignores something."""
        return self.rule.startswith("REFUSE-")

    def __str__(self) -> str:
        if self.path and self.rule != "REFUSE-5":  # Whose reason names the place, as Google's does.
            return f"{path_text(self.path)}: {self.reason} ({self.rule})"
        return f"{self.reason} ({self.rule})"

    def refusal(self) -> Refusal:
        """Return the exception that makes the server answer with this finding."""
        return Refusal(str(self), self.code, self.rule, self.path, self.part)


def function_declarations(body: Json) -> list[Json]:
    """Return every function that a request or a cache declares."""
    tools = body.get("tools", [])
    return [function for tool in tools for function in tool.get("functionDeclarations", [])]
