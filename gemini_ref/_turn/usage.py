"""Token counts: those of one request as Google reports them, and their sum over a turn."""

from collections.abc import Sequence
from typing import NamedTuple

from ..wire import Json

_PROMPT, _TOTAL = "promptTokenCount", "totalTokenCount"
_BESIDE_PROMPT = ("candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount")
COUNTS = frozenset({_PROMPT, _TOTAL, "cachedContentTokenCount", *_BESIDE_PROMPT})


class Usage(NamedTuple):
    """What is billed, summed over requests. The last two fields measure size instead."""

    input_tokens: int = 0  # Cached tokens included.
    cached_tokens: int = 0
    output_tokens: int = 0  # Thoughts excluded.
    reasoning_tokens: int = 0
    tool_use_tokens: int = 0
    total_tokens: int = 0
    initial_input_tokens: int = 0  # The prompt of the first request.
    context_tokens: int = 0  # That prompt, and all thinking and output.

    def __add__(self, later: "Usage") -> "Usage":  # type: ignore[override]
        """Add the billed counts. The sizes are those of the first prompt and the last context."""
        billed = (ours + theirs for ours, theirs in zip(self[:6], later[:6], strict=True))
        return Usage._make(
            (
                *billed,
                self.initial_input_tokens or later.initial_input_tokens,
                later.context_tokens or self.context_tokens,
            )
        )

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented  # `sum` starts from 0.


def summarize(requests: Sequence[Json]) -> Usage:
    """Sum the `usageMetadata` of the requests that make up one answer."""
    prompts = cached = output = reasoning = tool_use = total = 0
    for usage in requests:
        prompts += _prompt(usage)
        cached += usage.get("cachedContentTokenCount") or 0
        output += usage.get("candidatesTokenCount") or 0
        reasoning += usage.get("thoughtsTokenCount") or 0
        tool_use += usage.get("toolUsePromptTokenCount") or 0
        total += usage.get(_TOTAL) or _prompt(usage) + _beside_prompt(usage)
    first = _prompt(requests[0]) if requests else 0
    context = first + output + reasoning
    return Usage(prompts, cached, output, reasoning, tool_use, total, first, context)


def generated(usage: Json) -> int:
    return int((usage.get("candidatesTokenCount") or 0) + (usage.get("thoughtsTokenCount") or 0))


def excess(later: Json, earlier: Json) -> Json:
    """Return what one request reported beyond an earlier report of its own."""
    extra = {name: (later.get(name) or 0) - (earlier.get(name) or 0) for name in _BESIDE_PROMPT}
    extra[_PROMPT] = _prompt(later) - _prompt(earlier)
    tier: Json = {name: later[name] for name in ("serviceTier", "trafficType") if name in later}
    return {**tier, **{name: max(count, 0) for name, count in extra.items()}}


def _prompt(usage: Json) -> int:
    prompt: int | None = usage.get(_PROMPT)
    if prompt is None:  # Left out when media is given by URL, although the total includes it.
        return max((usage.get(_TOTAL) or 0) - _beside_prompt(usage), 0)
    return prompt


def _beside_prompt(usage: Json) -> int:
    return sum(usage.get(name) or 0 for name in _BESIDE_PROMPT)
