"""Writes a request body as UTF-8 JSON, with as few copies of large media as can be."""

import io
import json
from typing import Any

from .._errors import InvalidRequest
from .._schema.digits import builtin_number
from ..wire import Json
from .contents import may_hold_media
from .media import MAX_REQUEST_BYTES, too_large

Body = bytes | list[bytes | memoryview]  # A list is sent piece by piece, and so is never copied.
_SLICE = 256 * 1024  # Characters. Longer media is written a slice at a time.
_STAND_IN = "\udfff"  # For such media. No valid text holds this, since it is half of a pair.
# The fields that lead from a message to its media, in both spellings.
_PATH_TO_MEDIA = ("parts", "inlineData", "inline_data", "functionResponse", "function_response")


def _plain_number(value: object) -> object:
    """Return a number that `json` does not know, such as one of numpy's, as Python's own."""
    number = builtin_number(value)
    if number is value:
        raise TypeError(f"a value of type {type(value).__name__} has no JSON form")
    return number


to_json = json.JSONEncoder(
    ensure_ascii=False,
    separators=(",", ":"),
    allow_nan=False,
    check_circular=False,
    default=_plain_number,
).encode


def serialize(body: Json) -> bytes:
    """Return `body` as JSON in UTF-8 (REQ-1), or refuse it."""
    try:
        try:
            data = _encode(body)
        except UnicodeEncodeError:
            data = _encode(_with_mended_answers(body))
    except UnicodeEncodeError as error:  # REQ-15
        character = ascii(error.object[error.start])
        raise InvalidRequest(
            f"the request holds {character}, a lone surrogate, which has no UTF-8 form. Such text "
            "comes from a file name, argument or file that was not UTF-8; decode that properly"
        ) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None
    if len(data) > MAX_REQUEST_BYTES:
        raise too_large("the request", len(data), MAX_REQUEST_BYTES)
    return data


def _encode(body: Json) -> bytes:
    messages = body.get("contents", ())
    not_text = (part for message in messages for part in message["parts"] if "text" not in part)
    if not any(map(may_hold_media, not_text)):
        return to_json(body).encode()
    # Python stores a string at the width of its widest character. If the whole body were one
    # string, a single emoji in the prompt would make a video take four times its size.
    media: list[str] = []
    body = {**body, "contents": _without_large_media(messages, media)}
    texts = to_json(body).split(_STAND_IN, len(media))
    output = io.BytesIO()
    for text, data in zip(texts, [*media, ""], strict=True):
        output.write(text.encode())  # A stand-in of the caller's own is left over, and fails here.
        for start in range(0, len(data), _SLICE):
            output.write(to_json(data[start : start + _SLICE])[1:-1].encode())
    return output.getvalue()


def _without_large_media(item: Any, media: list[str]) -> Any:
    """Return messages or parts with a stand-in for each large `data`, which `media` gets."""
    if isinstance(item, list):
        return [_without_large_media(each, media) for each in item]
    if not isinstance(item, dict) or "text" in item:
        return item
    copy = dict(item)
    for name, value in item.items():
        if name in _PATH_TO_MEDIA:
            copy[name] = _without_large_media(value, media)
        elif name == "data" and isinstance(value, str) and len(value) > _SLICE:
            copy[name] = _STAND_IN
            media.append(value)
    return copy


def _with_mended_answers(body: Json) -> Json:
    """Return the body with no surrogate in the model's own turns.

    A server can send one as a JSON escape. The caller is not to blame, and a refusal would end the
    conversation for good. So two halves are joined, and a lone one becomes U+FFFD.
    """
    contents: list[Json] = []
    for message in body.get("contents", ()):
        if message.get("role") == "model":
            units = to_json(message).encode("utf-16", "surrogatepass")
            message = json.loads(units.decode("utf-16", "replace"))
        contents.append(message)
    return {**body, "contents": contents}
