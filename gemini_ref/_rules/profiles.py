"""What a model accepts, by the models table, and the refusal of a request that it would not."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..pricing import model_name
from ..wire import Json, field
from .tables import BUNDLED, Tables, check_tables

BACKENDS = ("developer", "vertex")
INPUT_KINDS = ("text", "image", "audio", "video", "pdf")
# Each sampling control on the wire, and the option that sets it.
_SAMPLING = {"temperature": "temperature", "topP": "top_p", "topK": "top_k"}
_PENALTIES = ("presencePenalty", "frequencyPenalty")
# The facts on which no request is refused. The default of any other fact refuses nothing.
_HARMLESS = {"shared_window", "hop_limit", "hosted_tools", "served_by", "retires", "result_media"}


class Profile(NamedTuple):
    """What one model accepts on one back end: its limits, inputs, tools and thinking levels.

    None means that a limit or list is not known, not that there is no limit. For an id that the
    table lacks, `known` is false and nothing is refused.
    """

    id: str
    known: bool  # Whether the table has a row for the id.
    signed_calls: bool  # Function calls sent back must carry a thought signature.
    input_limit: int | None
    output_limit: int | None = None  # For a whole answer, over all its hops.
    shared_window: bool = False  # Input, thinking and output together fit in `input_limit`.
    hop_limit: Mapping[str, int] | None = None  # "streamed" and "unary"; long-decode models only.
    inputs: tuple[str, ...] = INPUT_KINDS
    hosted_tools: tuple[str, ...] | None = None  # Those that it is known to have.
    thinking_levels: tuple[str, ...] | None = None
    sampling: bool = True  # Temperature, top-p and top-k have an effect.
    thinking_budget: bool = True  # It takes a budget other than 0.
    explicit_cache: bool = True
    served_by: str | None = None  # The model that answers for this id, and lends it its limits.
    retires: str | None = None  # The earliest date. Information only.
    zero_budget: bool = True  # It takes a thinking budget of 0, which turns thinking off.
    budget_range: tuple[int, ...] | None = None  # The least and greatest budget above 0.
    penalties: bool = True  # It takes `presencePenalty` and `frequencyPenalty`.
    prefill: bool = True  # The contents may end with a turn of the model's.
    lacks_tools: tuple[str, ...] = ()  # The hosted tools that it is known not to have.
    result_media: tuple[str, ...] = ()  # The MIME types that `functionResponse.parts` may hold.
    unconfirmed: tuple[str, ...] = ()  # The fields above that are doubtful, and so refuse nothing.


def profile(model: str, *, backend: str = "developer", tables: Tables = BUNDLED) -> Profile:
    """Return what `model` accepts on a back end, "developer" or "vertex". No request is made."""
    if not isinstance(model, str):
        raise InvalidRequest(f"a model id must be a string, not {type(model).__name__}")
    if backend not in BACKENDS:
        raise InvalidRequest(f"backend must be 'developer' or 'vertex', not {backend!r}")
    check_tables(tables)
    return _look_up(model, backend, tables)


@functools.lru_cache(maxsize=256)  # Every request asks, and a `Tables` never changes.
def _look_up(model: str, backend: str, tables: Tables) -> Profile:
    table, name = tables["models"], model_name(model)
    # Signed calls and media in a tool's result both came with Gemini 3.
    is_modern = not re.search(table["unsigned_calls"]["pattern"], name)
    result_media = []
    if is_modern:
        result_media = (table.get("result_media") or BUNDLED["models"]["result_media"])["types"]

    rows = {row["id"]: row for row in table["rows"]}
    window = table["assumed_window"]
    unknown = Profile(name, False, is_modern, window, result_media=tuple(result_media))
    if name not in rows:
        return unknown

    served_by = rows[name]["served_by"].get(backend)
    row = rows[served_by or name]
    here = row.get("by_backend", {}).get(backend, {})
    doubtful = (set(row.get("unconfirmed", ())) - here.keys()) | set(here.get("unconfirmed", ()))
    row = {**row, **here}
    # A table may leave these two out. They then follow another fact, and are as sure as it is.
    for fact, leader in (("zero_budget", "thinking_budget"), ("penalties", "sampling")):
        if fact not in row:
            row[fact] = row[leader]
            if leader in doubtful:
                doubtful.add(fact)
    if "hosted_tools" not in doubtful:  # A doubtful list may be short of a tool that works.
        listed = [tool["name"] for tool in BUNDLED["tools"]["rows"] if tool["listed"]]
        row["lacks_tools"] = [tool for tool in listed if tool not in row["hosted_tools"]]
    row.update(id=name, served_by=served_by, retires=rows[name]["retires"].get(backend))
    # A fact has the same name in a row and in a profile, where its lists cannot be changed.
    facts = {fact: row[fact] for fact in Profile._fields if fact in row}
    facts |= {fact: tuple(value) for fact, value in facts.items() if isinstance(value, list)}
    found = unknown._replace(known=True, **facts)
    lax, doubtful = Profile._field_defaults, doubtful - _HARMLESS
    unconfirmed = [fact for fact in lax if fact in doubtful and getattr(found, fact) != lax[fact]]
    return found._replace(unconfirmed=tuple(unconfirmed))


def confirmed(model: Profile) -> Profile:
    """Return a profile without its unconfirmed facts. A false refusal is a fault too (REQ-13)."""
    if not model.unconfirmed:  # Every request asks, and nearly always this is so.
        return model
    return model._replace(**{fact: Profile._field_defaults[fact] for fact in model.unconfirmed})


def check(model: Profile, body: Json, *, from_level: bool, generates: bool) -> None:
    """REQ-13: refuse a body that the model would reject, or would silently ignore a part of.

    `from_level` says that the thinking table chose the body's level or budget, which then passes.
    `generates` is false for a body that is only counted or cached: it may end with a model turn.
    """
    model = confirmed(model)
    config = field(body, "generationConfig")
    if config:
        _check_sampling(model, config)
        _check_output_budget(model, field(config, "maxOutputTokens"))
        if not from_level:
            thinking = field(config, "thinkingConfig")
            _check_level(model, field(thinking, "thinkingLevel"))
            _check_thinking_budget(model, field(thinking, "thinkingBudget"))
    if not model.explicit_cache and field(body, "cachedContent") is not None:
        raise _refusal(model, "caches implicitly only; send the content in place of cached_content")
    for tool in model.lacks_tools:
        if any(field(entry, tool) is not None for entry in body.get("tools") or ()):
            raise _refusal(model, f"does not have the hosted tool {tool}; use another model")

    contents = body.get("contents") or ()
    if generates and not model.prefill and contents and contents[-1].get("role") == "model":
        raise _refusal(model, "cannot go on from a turn of its own; end with a user message")
    if len(model.inputs) < len(INPUT_KINDS):
        for message in contents:
            for kind in _input_kinds(message["parts"]):
                if kind not in model.inputs:
                    raise _refusal(model, f"takes no {kind} input")


def _check_sampling(model: Profile, config: Json) -> None:
    if not model.sampling:
        for name, option in _SAMPLING.items():
            if field(config, name) is not None:
                raise _refusal(model, f"takes no sampling controls; remove {option}", option)
    if not model.penalties:
        for name in _PENALTIES:
            if field(config, name) not in (None, 0):  # A penalty of 0 is none.
                raise _refusal(model, f"takes no penalties on this back end; remove {name}")


def _check_output_budget(model: Profile, budget: object) -> None:
    if isinstance(budget, (int, float)) and model.output_limit and budget > model.output_limit:
        reason = f"takes a max_output_tokens of at most {model.output_limit:,}"
        raise _refusal(model, reason, "max_output_tokens")


def _check_level(model: Profile, level: object) -> None:
    if not isinstance(level, str) or model.thinking_levels is None:
        return
    if level.upper() not in ("THINKING_LEVEL_UNSPECIFIED", *model.thinking_levels):
        cure = "use the option thinking_level, which sends what each model takes"
        reason = f"does not take the thinkingLevel {level!r}; {cure}"
        raise _refusal(model, reason, "thinking_level")


def _check_thinking_budget(model: Profile, budget: object) -> None:
    if budget is None or (budget == 0 and model.zero_budget):
        return
    if not model.thinking_budget:
        other = " other than 0" if model.zero_budget else ""
        reason = f"takes no thinking_budget{other}; use thinking_level"
        raise _refusal(model, reason, "thinking_level")
    if budget == 0:
        reason = 'takes no thinking_budget of 0 on this back end; the level "minimal" thinks least'
        raise _refusal(model, reason, "thinking_level")
    if model.budget_range and isinstance(budget, int) and budget > 0:
        least, greatest = model.budget_range
        if not least <= budget <= greatest:
            reason = f"takes a thinking_budget from {least:,} to {greatest:,}"
            raise _refusal(model, reason, "thinking_budget")


def _input_kinds(parts: Any) -> Iterator[str]:
    """Yield the kind of each piece of media in `parts`, those in tool results included."""
    for part in parts:
        media = field(part, "inlineData") or field(part, "fileData")
        family, _, subtype = str(field(media, "mimeType")).lower().partition("/")
        if family in INPUT_KINDS:
            yield family
        elif subtype == "pdf":
            yield "pdf"
        yield from _input_kinds(field(field(part, "functionResponse"), "parts") or ())


def _refusal(model: Profile, reason: str, option: str | None = None) -> InvalidRequest:
    name = model.id
    if model.served_by:
        name += f" (served by {model.served_by})"
    advice = "strict=False sends it all the same"
    error = InvalidRequest(f"{name} {reason}", option=option, advice=advice)
    error.overridable = True
    return error
