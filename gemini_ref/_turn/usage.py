"""Token counts: those of one request as Google reports them, and their sum over an answer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import pricing

Counts = Mapping[str, Any]  # One request's usageMetadata.


class Usage(NamedTuple):
    """Token counts, summed over requests. Usages add up with `+` and `sum`.

    Attributes:
        input_tokens: The prompts, cached tokens included.
        cached_tokens: The part of the prompts that came from a cache.
        output_tokens: The answer, without the thinking.
        reasoning_tokens: The thinking, which is billed as output.
        tool_use_tokens: What hosted tools fed back to the model.
        total_tokens: Input, output, reasoning and tool use together.
        initial_input_tokens: A size and not a charge: the prompt of the first request.
        context_tokens: A size and not a charge: that prompt, and all thinking and output.
    """

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    tool_use_tokens: int = 0
    total_tokens: int = 0
    initial_input_tokens: int = 0
    context_tokens: int = 0

    def __add__(self, later: "Usage") -> "Usage":  # type: ignore[override]
        """Add the billed counts. The sizes are those of the first prompt and the last context."""
        billed = [ours + theirs for ours, theirs in zip(self[:6], later[:6], strict=True)]
        initial = self.initial_input_tokens or later.initial_input_tokens
        context = later.context_tokens or self.context_tokens
        return Usage._make([*billed, initial, context])

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented  # `sum` starts from 0.


def summed(requests: Sequence[Counts]) -> Usage:
    """Return the usage of the requests that make up one answer (LONG-6)."""
    if not requests:
        return Usage()
    prompts = cached = output = reasoning = tool_use = total = 0
    for counts in requests:
        prompt, fed_back = _prompt(counts), counts.get("toolUsePromptTokenCount") or 0
        prompts += prompt
        cached += counts.get("cachedContentTokenCount") or 0
        output += counts.get("candidatesTokenCount") or 0
        reasoning += counts.get("thoughtsTokenCount") or 0
        tool_use += fed_back
        total += counts.get("totalTokenCount") or prompt + generated(counts) + fed_back  # USAGE-2
    first = _prompt(requests[0])
    context = first + output + reasoning  # LONG-14
    return Usage(prompts, cached, output, reasoning, tool_use, total, first, context)


def generated(counts: Counts) -> int:
    """Return the thinking and output of one request."""
    return int((counts.get("candidatesTokenCount") or 0) + (counts.get("thoughtsTokenCount") or 0))


def excess(later: Counts, earlier: Counts) -> dict[str, Any]:
    """Return what one request reported beyond an earlier report of its own, if anything."""
    if later == earlier:
        return {}
    extra = {name: later[name] for name in ("serviceTier", "trafficType") if name in later}
    extra["promptTokenCount"] = max(_prompt(later) - _prompt(earlier), 0)
    for name in ("candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount"):
        extra[name] = max((later.get(name) or 0) - (earlier.get(name) or 0), 0)
    return extra


def _prompt(counts: Counts) -> int:
    reported: int | None = counts.get("promptTokenCount")
    return reported or pricing.prompt_tokens(counts)  # USAGE-3
