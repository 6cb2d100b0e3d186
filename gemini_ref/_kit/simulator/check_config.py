"""The rules of spec/refusals.md about `generationConfig`, safety settings, labels and caches."""

import math
import re
from collections.abc import Iterator

from ..._rules.lookup import thinking_config
from .call import Call, Finding
from .check_schemas import check_answer_schema, check_openapi
from .fields import LIMITS, TABLE
from .models import refuses
from .server import Path

_CONFIG = "generationConfig"
# The Developer API's enum still lists the categories of its PaLM models.
_PALM_CATEGORY = re.compile(".*_(DEROGATORY|TOXICITY|VIOLENCE|SEXUAL|MEDICAL|DANGEROUS)")


def check(call: Call) -> Iterator[Finding]:
    """Yield the findings in everything but a call's contents and tools."""
    if call.config:
        yield from _check_ranges(call)
        yield from _check_sampling(call)
        yield from _check_thinking(call)
        yield from _check_output_format(call)
    yield from _check_safety(call)
    if call.vertex:
        yield from _check_labels(call)
    if call.body.get("cachedContent"):
        yield from _check_cache_reference(call)


def _check_ranges(call: Call) -> Iterator[Finding]:
    for name, (least, most) in TABLE["ranges"].items():
        if not least <= call.config.get(name, least) <= most:
            reason = f"It must be from {least} to {most}, not {call.config[name]}."
            yield Finding("REFUSE-34", (_CONFIG, name), reason)
    if len(call.config.get("stopSequences", [])) > LIMITS["stop_sequences"]:
        reason = f"There may be at most {LIMITS['stop_sequences']}."
        yield Finding("REFUSE-34", (_CONFIG, "stopSequences"), reason)

    limit = call.profile.output_limit
    if limit and call.config.get("maxOutputTokens", 0) > limit:
        reason = f"This model gives at most {limit} tokens."
        yield Finding("REFUSE-35", (_CONFIG, "maxOutputTokens"), reason)


def _check_sampling(call: Call) -> Iterator[Finding]:
    config, model = call.config, call.profile
    for name in ("temperature", "topP", "topK"):
        if name in config and not model.sampling:
            yield Finding("IGNORE-1", (_CONFIG, name), "This model ignores sampling controls.")
    for name in ("presencePenalty", "frequencyPenalty"):
        if config.get(name) and not model.penalties:
            yield Finding("REFUSE-36", (_CONFIG, name), "This model takes no penalty.")

    if config.get("candidateCount", 1) > 1:
        path = (_CONFIG, "candidateCount")
        if call.vertex and call.streamed:
            yield Finding("REFUSE-37", path, "A stream has only one candidate.")
        elif reason := refuses(call, "logprobs or several candidates"):
            yield Finding("REFUSE-37", path, reason)
    if config.get("responseLogprobs"):
        path = (_CONFIG, "responseLogprobs")
        if not call.vertex and call.streamed:
            yield Finding("REFUSE-37", path, "The Developer API gives no logprobs in a stream.")
        elif reason := refuses(call, "logprobs or several candidates"):
            yield Finding("REFUSE-37", path, reason)
    elif config.get("logprobs"):
        yield Finding("REFUSE-37", (_CONFIG, "logprobs"), "It needs responseLogprobs.")


def _check_thinking(call: Call) -> Iterator[Finding]:
    thinking = call.config.get("thinkingConfig", {})
    path = (_CONFIG, "thinkingConfig")
    level = thinking.get("thinkingLevel", "THINKING_LEVEL_UNSPECIFIED")
    if level != "THINKING_LEVEL_UNSPECIFIED":
        levels = _thinking_levels(call)
        if "thinkingBudget" in thinking:
            yield Finding("REFUSE-38", path, "Set thinkingLevel or thinkingBudget, not both.")
        if levels is not None and level not in levels:
            taken = ", ".join(levels) or "only a thinkingBudget"
            reason = f"Thinking level {level} is not supported for this model. It takes {taken}."
            yield Finding("REFUSE-39", (*path, "thinkingLevel"), reason)
    elif "thinkingBudget" in thinking:
        yield from _check_budget(call, thinking["thinkingBudget"], (*path, "thinkingBudget"))


def _thinking_levels(call: Call) -> tuple[str, ...] | None:
    """Return the levels that the model takes, or None if that is not known."""
    model = call.profile
    if model.known:
        return model.thinking_levels
    if refuses(call, "any thinking level"):
        return ()
    if refuses(call, "a level that the thinking table never sends"):
        configs = (thinking_config(model.id, level) for level in ("minimal", "medium", "high"))
        levels = [config.get("thinkingLevel") for config in configs if config]
        return tuple(dict.fromkeys(filter(None, levels))) or None
    return None


def _check_budget(call: Call, budget: int, path: Path) -> Iterator[Finding]:
    """The models table says where a budget does not work. This says where it is an error."""
    model = call.profile
    least, most = model.budget_range or (1, math.inf)
    takes_budget = model.zero_budget if budget == 0 else model.thinking_budget
    if budget < -1:
        yield Finding("REFUSE-40", path, "A budget is a number of tokens, or -1.")
    elif budget > 0 and not least <= budget <= most:
        yield Finding("REFUSE-40", path, f"This model takes a budget from {least} to {most}.")
    elif not takes_budget:
        reason = refuses(call, "any thinking budget")
        if budget == 0:
            reason = reason or refuses(call, "a thinking budget of 0")
        if reason:
            yield Finding("REFUSE-40", path, f"{reason} Use thinkingLevel.")
        else:
            yield Finding("IGNORE-2", path, "This model is not held to it. Use thinkingLevel.")


def _check_output_format(call: Call) -> Iterator[Finding]:
    config = call.config
    if call.profile.known:  # Every model in the table answers in text alone.
        for modality in config.get("responseModalities", []):
            if modality in ("IMAGE", "AUDIO", "VIDEO"):
                reason = f"This model gives only text, not {modality}."
                yield Finding("REFUSE-52", (_CONFIG, "responseModalities"), reason)
    mime_type = config.get("responseMimeType") or "text/plain"
    schemas = [name for name in ("responseSchema", "responseJsonSchema") if name in config]
    if len(schemas) > 1:
        reason = "Set responseSchema or responseJsonSchema, not both."
        yield Finding("REFUSE-41", (_CONFIG, "responseJsonSchema"), reason)
    if mime_type not in TABLE["response_types"]:
        reason = f"{mime_type!r:.80} is not one of {', '.join(TABLE['response_types'])}."
        yield Finding("REFUSE-41", (_CONFIG, "responseMimeType"), reason)
    elif schemas and mime_type == "text/plain":
        reason = f"{schemas[0]} needs the responseMimeType application/json."
        yield Finding("REFUSE-41", (_CONFIG, "responseMimeType"), reason)

    yield from check_openapi(call, config.get("responseSchema", {}), (_CONFIG, "responseSchema"))
    yield from check_answer_schema(
        config.get("responseJsonSchema"), (_CONFIG, "responseJsonSchema")
    )
    text: Path = (0, "text") if call.vertex else ("text",)
    path = (_CONFIG, "responseFormat", *text, "schema")
    yield from check_answer_schema(call.text_format.get("schema"), path)


def _check_safety(call: Call) -> Iterator[Finding]:
    settings = call.body.get("safetySettings", [])
    if settings and "modelArmorConfig" in call.body:
        yield Finding("REFUSE-43", ("safetySettings",), "modelArmorConfig excludes them.")
    seen = set()
    for index, setting in enumerate(settings):
        category = setting.get("category", "")
        path = ("safetySettings", index, "category")
        if category.endswith("UNSPECIFIED") or _PALM_CATEGORY.fullmatch(category):
            yield Finding("REFUSE-43", path, f"Gemini does not support {category}.")
        elif category and category in seen:
            yield Finding("REFUSE-43", path, f"{category} is set twice.")
        seen.add(category)


def _check_labels(call: Call) -> Iterator[Finding]:
    for key, value in call.body.get("labels", {}).items():
        if not (key[:1].isalpha() and _is_label_text(key) and _is_label_text(value)):
            reason = (
                "A label's key and value are at most 63 lower-case letters, digits, _ and -, "
                "and the key starts with a letter."
            )
            yield Finding("REFUSE-44", ("labels", key), reason)


def _is_label_text(text: str) -> bool:
    return text == text.lower() and re.fullmatch(r"[\w-]{0,63}", text) is not None


def _check_cache_reference(call: Call) -> Iterator[Finding]:
    shape = TABLE["cache_names"][call.backend]
    if not re.fullmatch(shape.replace("*", "[^/]+"), call.body["cachedContent"]):
        yield Finding("REFUSE-45", ("cachedContent",), f"A cache's name has the form {shape}.")
    if call.method == "countTokens":
        return
    if not call.profile.explicit_cache:
        yield Finding("REFUSE-45", ("cachedContent",), "This model does not support cachedContent.")
    for name in ("systemInstruction", "tools", "toolConfig"):
        if call.body.get(name):
            reason = "systemInstruction, tools and toolConfig belong in the cached content."
            yield Finding("REFUSE-46", (name,), reason)
    if call.body.get("cacheControl", {}).get("mode", "OFF") != "OFF":
        yield Finding("REFUSE-46", ("cacheControl",), "Beside cachedContent, it can only be OFF.")
