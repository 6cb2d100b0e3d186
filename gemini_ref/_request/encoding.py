"""Writes a request body as UTF-8 JSON, with as few copies of large media as can be."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

from .._errors import InvalidRequest
from ..wire import Json
from .media import MAX_REQUEST_BYTES, UPLOAD_ADVICE

_to_json = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False
).encode

_SLICE = 256 * 1024  # Characters. Longer media is written a slice at a time.
_STAND_IN = "\udfff"  # For such media. No valid text holds this, since it is half of a pair.
# The fields that lead from a part to its media, in both spellings.
_PATH_TO_MEDIA = ("inlineData", "inline_data", "functionResponse", "function_response")


class Pieces:
    """A body that is sent piece by piece, and so is never copied. `bytes()` joins it."""

    def __init__(self, *pieces: bytes | memoryview) -> None:
        self._pieces = pieces

    def __iter__(self) -> Iterator[bytes | memoryview]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return sum(len(piece) for piece in self._pieces)

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces)


def serialize(body: Any, *, has_media: bool = False) -> bytes:
    """Return `body` as JSON in UTF-8 (REQ-1), or refuse it.

    `has_media` says that its `contents` hold large media. The bytes are the same either way.
    """
    try:
        try:
            data = _encode(body, has_media)
        except UnicodeEncodeError:
            data = _encode(_with_mended_answers(body), has_media)
    except UnicodeEncodeError as error:  # REQ-15
        character = ascii(error.object[error.start])
        raise InvalidRequest(
            f"the request holds {character}, a lone surrogate, which has no UTF-8 form. Such text "
            "comes from a file name, argument or file that was not UTF-8; decode that properly"
        ) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None
    if len(data) > MAX_REQUEST_BYTES:
        raise InvalidRequest(
            f"the request has {len(data):,} bytes, over the inline limit of "
            f"{MAX_REQUEST_BYTES:,}; {UPLOAD_ADVICE}"
        )
    return data


def has_large_media(messages: list[Json]) -> bool:
    """Whether any of the messages holds inline media that is worth writing in slices."""
    media: list[str] = []
    for message in messages:
        _without_large_media(message, media)
    return bool(media)


def _encode(body: Any, has_media: bool) -> bytes:
    if not has_media:
        return _to_json(body).encode()
    # Python stores a string at the width of its widest character. If the whole body were one
    # string, a single emoji in the prompt would make a video take four times its size.
    media: list[str] = []
    contents = [_without_large_media(message, media) for message in body["contents"]]
    texts = _to_json({**body, "contents": contents}).split(_STAND_IN, len(media))
    output = io.BytesIO()
    for text, data in zip(texts, [*media, ""], strict=True):
        output.write(text.encode())  # A stand-in of the caller's own is left over, and fails here.
        for start in range(0, len(data), _SLICE):
            output.write(_to_json(data[start : start + _SLICE])[1:-1].encode())
    return output.getvalue()


def _without_large_media(item: Any, media: list[str]) -> Any:
    """Return a message or part with a stand-in for each large `data`, which `media` gets."""
    if not isinstance(item, dict) or "text" in item:
        return item
    copy = dict(item)
    for name, value in item.items():
        if name == "parts" and isinstance(value, list):
            copy[name] = [_without_large_media(part, media) for part in value]
        elif name in _PATH_TO_MEDIA:
            copy[name] = _without_large_media(value, media)
        elif name == "data" and isinstance(value, str) and len(value) > _SLICE:
            copy[name] = _STAND_IN
            media.append(value)
    return copy


def _with_mended_answers(body: Any) -> Any:
    """Return the body with no surrogate in the model's own turns.

    A server can send one as a JSON escape. The caller is not to blame, and a refusal would end the
    conversation for good. So two halves are joined, and a lone one becomes U+FFFD.
    """
    if not isinstance(body, dict) or "contents" not in body:
        return body
    contents: list[Json] = []
    for message in body["contents"]:
        if message.get("role") == "model":
            units = _to_json(message).encode("utf-16", "surrogatepass")
            message = json.loads(units.decode("utf-16", "replace"))
        contents.append(message)
    return {**body, "contents": contents}
