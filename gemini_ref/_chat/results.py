"""Makes the `functionResponse` part that answers a call."""

from __future__ import annotations

import enum
import json
import math
import os
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from .._errors import InvalidRequest, ToolError
from .._request import media
from .._turn.reply import ToolCall
from ..wire import Json, field

_ATTACHED = (".png", ".jpg", ".jpeg", ".webp", ".pdf")


def tool_result(call: ToolCall, value: Any = None, *, error: object = None) -> Json:
    """Return the part that answers `call` with `{"output": value}`, or with `{"error": ...}`.

    `value` is JSON, or anything with an obvious JSON form, such as a dataclass or a date. Media
    made with `part()`, anywhere in it, travels as media; so does a `Path` to an image or a PDF if
    it is the whole value. An exception as the value counts as the error.
    """
    if not isinstance(call, ToolCall):
        raise InvalidRequest("tool_result takes one of reply.tool_calls, then the value")
    if isinstance(value, BaseException):
        error = value
    if isinstance(error, ToolError):
        error = str(error)
    elif isinstance(error, BaseException):
        error = type(error).__name__  # Its message could hold a password.
    if isinstance(value, os.PathLike) and os.fspath(value).lower().endswith(_ATTACHED):
        value = media.part(value)

    attachments: list[Json] = []
    try:
        content = _to_json(value if error is None else error, attachments)
        if _holds_ref(content):  # Google would read "$ref" as the name of an attachment.
            content = json.dumps(content, ensure_ascii=False)
    except RecursionError:
        raise InvalidRequest("the result contains itself, or nests too deeply") from None
    answer: Json = {
        "name": call.name,
        "response": {"output" if error is None else "error": content},
    }
    if call.id:
        answer["id"] = call.id
    if attachments:
        answer["parts"] = attachments
    return {"functionResponse": answer}


def _to_json(value: Any, attachments: list[Json]) -> Any:
    if isinstance(value, enum.Enum):
        return _to_json(value.value, attachments)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        blob = field(value, "inlineData") or field(value, "fileData")
        if len(value) == 1 and (field(blob, "mimeType") or field(blob, "fileUri")):
            attachments.append(dict(value))
            return f"[attachment {len(attachments)}]"
        return {_key(key): _to_json(item, attachments) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_to_json(item, attachments) for item in value]
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, (Decimal, timedelta, os.PathLike)) or type(value).__name__ == "UUID":
        return str(value)
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses  # Already loaded, by whoever made the value.

        names = [each.name for each in dataclasses.fields(value)]
        return {name: _to_json(getattr(value, name), attachments) for name in names}
    if hasattr(value, "model_dump"):
        return _to_json(value.model_dump(), attachments)
    advice = "; wrap media in gemini_ref.part(data, mime_type)" if isinstance(value, bytes) else ""
    raise InvalidRequest(f"a result of type {type(value).__name__} has no JSON form{advice}")


def _key(key: Any) -> str:
    plain = _to_json(key, [])
    return plain if isinstance(plain, str) else json.dumps(plain)


def _holds_ref(value: Any) -> bool:
    if isinstance(value, dict):
        return "$ref" in value or any(map(_holds_ref, value.values()))
    return isinstance(value, list) and any(map(_holds_ref, value))
