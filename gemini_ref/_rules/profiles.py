"""What a model accepts, and the check of a request against it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._errors import InvalidRequest
from ..wire import Json, field
from .tables import BUNDLED, Tables

INPUT_KINDS = ("text", "image", "audio", "video", "pdf")
_SAMPLING = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "presencePenalty": "presencePenalty",
    "frequencyPenalty": "frequencyPenalty",
}


class Profile(NamedTuple):
    """A limit of None means unknown, not unlimited."""

    id: str
    known: bool  # False for an id that the table lacks: then nothing is refused.
    signed_calls: bool  # Function calls sent back must carry a thought signature.
    input_limit: int | None
    output_limit: int | None = None  # For a whole turn, over all its hops.
    shared_window: bool = False  # Input, thinking and output together fit in `input_limit`.
    hop_limit: Mapping[str, int] | None = None  # "streamed" and "unary"; long-decode models only.
    inputs: tuple[str, ...] = INPUT_KINDS
    hosted_tools: tuple[str, ...] | None = None
    thinking_levels: tuple[str, ...] | None = None
    sampling: bool = True
    thinking_budget: bool = True
    explicit_cache: bool = True
    served_by: str | None = None  # The model that answers for this id, and lends it its limits.
    retires: str | None = None  # The earliest date. Information only.


def profile(model: str, *, backend: str = "developer", tables: Tables = BUNDLED) -> Profile:
    """Return what `model` accepts on a back end, "developer" or "vertex"."""
    if backend not in ("developer", "vertex"):
        raise InvalidRequest(f"backend must be 'developer' or 'vertex', not {backend!r}")
    table = tables["models"]
    name = model.strip().lower().rpartition("/")[2].removeprefix("google:").partition("@")[0]
    name = re.sub(r"-[0-9]{3}$", "", name)
    signed_calls = not re.search(table["unsigned_calls"]["pattern"], name)
    rows = {row["id"]: row for row in table["rows"]}
    if name not in rows:
        return Profile(name, False, signed_calls, table["assumed_window"])
    served_by = rows[name]["served_by"].get(backend)
    row = rows[served_by or name]
    return Profile(
        id=name,
        known=True,
        signed_calls=signed_calls,
        input_limit=row["input_limit"],
        output_limit=row["output_limit"],
        shared_window=row["shared_window"],
        hop_limit=row["hop_limit"],
        inputs=tuple(row["inputs"]),
        hosted_tools=tuple(row["hosted_tools"]),
        thinking_levels=tuple(row["thinking_levels"]),
        sampling=row["sampling"],
        thinking_budget=row["thinking_budget"],
        explicit_cache=row["explicit_cache"],
        served_by=served_by,
        retires=rows[name]["retires"].get(backend),
    )


def check(model: Profile, body: Json, *, budget_from_level: bool) -> None:
    """Refuse a body that the model would reject, or would silently ignore a part of.

    A budget that the thinking table made from a level is the table's choice, and passes.
    """
    config = field(body, "generationConfig")
    if config and not model.sampling:
        for name, option in _SAMPLING.items():
            if field(config, name) is not None:
                raise _refusal(model, f"takes no sampling controls; remove {option}")
    has_budget = field(field(config, "thinkingConfig"), "thinkingBudget") is not None
    if has_budget and not model.thinking_budget and not budget_from_level:
        raise _refusal(model, "takes no thinking_budget; use thinking_level")
    if not model.explicit_cache and field(body, "cachedContent") is not None:
        raise _refusal(model, "caches implicitly only; send the content in place of cached_content")
    output = field(config, "maxOutputTokens")
    if isinstance(output, (int, float)) and model.output_limit and output > model.output_limit:
        raise _refusal(model, f"takes a max_output_tokens of at most {model.output_limit:,}")
    if len(model.inputs) < len(INPUT_KINDS):
        for message in body["contents"]:
            for kind in _input_kinds(message["parts"]):
                if kind not in model.inputs:
                    raise _refusal(model, f"takes no {kind} input")


def _input_kinds(parts: Any) -> list[str]:
    kinds = []
    for part in parts:
        media = field(part, "inlineData") or field(part, "fileData")
        family, _, subtype = str(field(media, "mimeType")).lower().partition("/")
        kinds += [kind for kind in (family, subtype) if kind in INPUT_KINDS]
        kinds += _input_kinds(field(field(part, "functionResponse"), "parts") or [])
    return kinds


def _refusal(model: Profile, reason: str) -> InvalidRequest:
    name = f"{model.id} (served by {model.served_by})" if model.served_by else model.id
    return InvalidRequest(f"{name} {reason} (strict=False sends it all the same)")
