"""Fits contents to a model and a back end, for every call.

A conversation is kept in one form, so that it can move between models and back ends. Each of
those refuses some things that another takes, or that it sent itself. These are the only changes:

- FIT-1: media that a tool's result cannot hold follows it, in a user turn of its own.
- FIT-2: on Vertex, tool results get a turn to themselves.
- FIT-3: the steps of the model's video processing are left out.
- FIT-4: on Vertex, a message with no role gets one.
- FIT-5: the result of a computer-use action has its `url` at the top.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from ..wire import Json, field

_SIGNATURE_ONLY = {"thoughtSignature", "thought_signature"}


class Target(NamedTuple):
    """What the contents are fitted to."""

    vertex: bool
    result_media: Collection[str]  # The MIME types that the model takes inside a tool's result.
    functions: Collection[str] | None  # With computer use, the names that are not its actions.


def fit(contents: list[Json], target: Target) -> list[Json]:
    """Return the messages as the target takes them. Those given are not changed."""
    fitted: list[Json] = []
    displaced: list[Json] = []  # Parts that wait until all the results of a round have gone.
    fits_all_results = target.vertex or target.functions is not None  # FIT-2, FIT-5
    for message in contents:
        if displaced and not _has(message, "functionResponse"):
            fitted.append({"role": "user", "parts": displaced})
            displaced = []
        if target.vertex and message.get("role") is None:  # FIT-4
            message = {**message, "role": "model" if _has(message, "functionCall") else "user"}
        for part in message["parts"]:
            if part.get("text") is not None:
                continue
            if (fits_all_results and "functionResponse" in part) or may_hold_media(part):
                message, moved = _fit_parts(message, target)
                displaced += moved
                break
        if message["parts"]:  # REQ-10
            fitted.append(message)
    if displaced:
        fitted.append({"role": "user", "parts": displaced})
    return fitted


def may_hold_media(part: Json) -> bool:
    """Whether a part that is not text needs a closer look. A call or a plain result does not."""
    result = part.get("functionResponse")
    if isinstance(result, dict):
        return "parts" in result
    return "functionCall" not in part


def _has(message: Json, kind: str) -> bool:
    return any(field(part, kind) is not None for part in message["parts"])


def _fit_parts(message: Json, target: Target) -> tuple[Json, list[Json]]:
    """Return a message with the parts that it may hold, and those that must follow it instead."""
    if message.get("role") == "model":
        kept = [part for part in message["parts"] if not _is_video_step(part, target)]
        return {**message, "parts": kept}, []
    only_results = target.vertex and _has(message, "functionResponse")  # FIT-2
    kept, media, others = [], [], []
    for part in message["parts"]:
        key = "function_response" if "function_response" in part else "functionResponse"
        if isinstance(part.get(key), dict):
            result, moved = _without_unfit_media(_with_url_on_top(part[key], target), target)
            kept.append({**part, key: result})
            media += moved
        elif only_results:
            others.append(part)
        else:
            kept.append(part)
    return {**message, "parts": kept}, media + others


def _is_video_step(part: Json, target: Target) -> bool:
    """FIT-3: the model reports how it looked through a video, and refuses to get that back."""
    for kind in ("toolCall", "toolResponse"):
        if field(part, kind) is not None:
            return field(field(part, kind), "toolType") is None
    return target.vertex and part.keys() <= _SIGNATURE_ONLY


def _with_url_on_top(result: Json, target: Target) -> Json:
    """FIT-5: an action's result is read by Google itself, which does not look under "output"."""
    if target.functions is None or result.get("name") in target.functions:
        return result
    response = result.get("response")
    if not isinstance(response, dict) or not isinstance(response.get("output"), dict):
        return result
    if "url" not in response["output"]:
        return result
    beside = {name: value for name, value in response.items() if name != "output"}
    return {**result, "response": {**response["output"], **beside}}


def _without_unfit_media(result: Json, target: Target) -> tuple[Json, list[Json]]:
    """FIT-1: return a result with the media that it may hold, and the rest, each under a label."""
    attached = result.get("parts")
    if not isinstance(attached, (list, tuple)):
        return result, []
    kept, moved, moved_names = [], [], []
    for number, part in enumerate(attached, 1):
        media = field(part, "inlineData") or field(part, "fileData")
        mime_type = str(field(media, "mimeType")).partition(";")[0].strip().lower()
        if not isinstance(media, dict) or mime_type in target.result_media:
            kept.append(part)
            continue
        name = field(media, "displayName") or f"attachment {number}"
        call = " ".join(str(result[key]) for key in ("name", "id") if result.get(key))
        # The label keeps the model from taking what a tool fetched for something the user said.
        moved += [{"text": f"[{name}] is this data, returned by the tool call {call}:"}, part]
        moved_names.append(name)
    if not moved:
        return result, []
    result = {name: value for name, value in result.items() if name != "parts"}
    if "response" in result:
        result["response"] = _without_references(result["response"], moved_names)
    if kept:
        result["parts"] = kept
    return result, moved


def _without_references(value: Any, names: list[str]) -> Any:
    """Replace each `{"$ref": name}` by the label of the media, which is no longer in the result."""
    if isinstance(value, list):
        return [_without_references(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and value.get("$ref") in names:  # TOOL-6
        return f"[{value['$ref']}]"
    return {key: _without_references(item, names) for key, item in value.items()}
