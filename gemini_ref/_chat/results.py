"""Makes the `functionResponse` part that answers a call. The rules are in spec/types.md.

**Data stays data.** Whatever a tool returns, the part can be written as UTF-8 JSON, it attaches
only what the application marked as media, it changes no number, and it holds no exception's
message but a `ToolError`'s.
"""

import collections
import enum
import json
import math
import numbers
import os
import sys
from collections.abc import Coroutine, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from .. import _schema
from .._errors import InvalidRequest, ToolError
from .._request import media
from .._schema.digits import EXACT_INTEGERS
from .._turn.reply import ToolCall
from ..wire import Json

# What the model is told in place of a result.
NOT_RUN = "This call was not run."
INTERRUPTED = "This call was interrupted. It may or may not have had its effect."
UNSENDABLE = "The tool ran, but its result cannot be sent: "
EDITS = "arguments_changed_to"  # Beside a result, if the application edited the call (CHAT-8).

_ATTACHED = (".png", ".jpg", ".jpeg", ".webp", ".pdf")
# Google parses a result as protobuf, whose parsers stop at 100 nested messages. One level of JSON
# takes up to three.
_MAX_DEPTH_AS_JSON = 30
_MAX_DEPTH = 200


def tool_result(call: ToolCall, value: Any = None, *, error: object = None) -> Json:
    """Return the part that answers `call` with `{"output": value}`, or with `{"error": ...}`.

    `value` is JSON, or anything with an obvious JSON form, such as a dataclass, a date or a
    pydantic model. Media made with `part()`, anywhere in it, travels as media; so does a `Path` to
    an image or a PDF if it is the whole value.

    `error` is text for the model, or an exception; an exception as the value counts as one too. Of
    a `ToolError` the model is told the text, and of any other exception only the type.

    Raises `InvalidRequest` if the value has no JSON form.
    """
    if not isinstance(call, ToolCall):
        raise InvalidRequest("tool_result takes one of reply.tool_calls, then the value")
    if isinstance(value, BaseException):
        value, error = None, value
    if isinstance(value, os.PathLike) and os.fsdecode(value).lower().endswith(_ATTACHED):
        value = media.part(value)

    writer = _ResultWriter()
    response = {"output": writer.write(value)} if error is None else {"error": writer.write(error)}
    answer: Json = {"name": _text(call.name), "response": response}
    if call.id:
        answer["id"] = _text(call.id)
    if writer.attachments:
        answer["parts"] = writer.attachments
    return marked({"functionResponse": answer}, call)


class _Marked(dict[str, Any]):
    """A `functionResponse` with no id, which knows its call so that a chat can put it in order."""

    call: ToolCall | None = None


def marked(part: Json, call: ToolCall) -> Json:
    """Return a result that knows its call: by the id or, if there is none, by a mark."""
    if call.id:
        return part
    answer = _Marked(part["functionResponse"])
    answer.call = call
    return {**part, "functionResponse": answer}


def call_behind(part: Json) -> ToolCall | None:
    """Return the call that `tool_result` made a part for, if the part has no id to say so."""
    return getattr(part.get("functionResponse"), "call", None)


class _ResultWriter:
    """Turns one result into JSON, and collects the media in it."""

    def __init__(self) -> None:
        self.attachments: list[Json] = []
        self._needs_quoting = False
        self._model: Any = None  # The pydantic value whose dump we are inside of.
        self._dumpers: dict[type, Any] = {}

    def write(self, value: Any) -> Any:
        """Return the JSON for a whole value."""
        try:
            content = self._json(value, depth=0)
        except InvalidRequest:
            raise
        except RecursionError:
            raise InvalidRequest("the result contains itself, or nests too deeply") from None
        except Exception as error:  # RESULT-2: from a serializer or a property of the value's.
            raise InvalidRequest(f"reading the result raised {type(error).__name__}") from error
        if self._needs_quoting:  # RESULT-6
            return json.dumps(content, ensure_ascii=False)
        return content

    def _json(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return _text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return _integer(value)
        if kind is float:
            return value if math.isfinite(value) else str(value)

        if depth >= _MAX_DEPTH:
            raise RecursionError
        if depth >= _MAX_DEPTH_AS_JSON:
            self._needs_quoting = True
        if kind is list:
            return [self._json(item, depth + 1) for item in value]
        if isinstance(value, media.MediaPart) or (kind is dict and self._was_media(value)):
            # RESULT-1. A dict that only looks like a part could name any file for Google to read.
            self.attachments.append(_ResultWriter()._object(value, depth=0))
            return f"[attachment {len(self.attachments)}]"
        if kind is dict:
            return self._object(value, depth)
        if isinstance(value, BaseException):  # RESULT-2: its message could hold a password.
            is_for_the_model = isinstance(value, ToolError)
            return _text(str(value) if is_for_the_model else kind.__name__)
        if kind not in self._dumpers:  # RESULT-4
            self._dumpers[kind] = "pydantic" in sys.modules and _schema.delegation.dumper_for(kind)
        if not self._dumpers[kind]:
            return self._json(_simpler(value), depth)
        self._model = value
        written = self._json(self._dumpers[kind](value), depth)
        self._model = None
        return written

    def _object(self, value: dict[Any, Any], depth: int) -> Json:
        written = {}
        for key, item in value.items():
            name = _text(key) if type(key) is str else _key(key)
            if name in written:
                raise InvalidRequest(f"the result has two keys that are both written {name!r}")
            written[name] = self._json(item, depth + 1)
        if "$ref" in written:  # Google would read it as the name of an attachment.
            self._needs_quoting = True
        return written

    def _was_media(self, dumped: Json) -> bool:
        """Whether a dict in pydantic's dump is the copy of a part that the model itself holds."""
        if self._model is None or not dumped.keys() & {"inlineData", "fileData"}:
            return False
        return dumped in _media_in(self._model)


def _simpler(value: Any) -> Any:
    """Return a value as one that is nearer to JSON, or refuse it."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if type(value).__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist"):
        # As numbers, its dates would lose their unit, and its longest floats some digits.
        return (value.astype(str) if value.dtype.char in "Mmg" else value).tolist()
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):  # One from a call's arguments may have kept more digits.
        return getattr(value, "digits", None) or float(value)
    # RESULT-3: as text, a Decimal or a Fraction stays exact.
    if isinstance(value, (Decimal, numbers.Rational, timedelta, collections.UserString)):
        return str(value)
    if any(kind.__module__ in ("uuid", "ipaddress") for kind in type(value).__mro__):
        return str(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        raise InvalidRequest(
            "a result of type bytes has no JSON form; "
            "wrap media in gemini_ref.part(data, mime_type)"
        )
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return _in_order(value)
    if isinstance(value, (Sequence, Set, ValuesView)):
        return list(value)
    if hasattr(type(value), "__dataclass_fields__"):
        import dataclasses  # It is slow to import, unless the program has such a value.

        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    if isinstance(value, Coroutine):
        value.close()  # Otherwise Python warns that it was never awaited.
        raise InvalidRequest(
            "the result is a coroutine; have the tool return "
            "ThreadPoolExecutor().submit(asyncio.run, coroutine).result()"
        )
    raise InvalidRequest(f"a result of type {type(value).__name__} has no JSON form")


def _in_order(items: Set[Any]) -> list[Any]:
    """Sort a set, whose own order differs from run to run and would change the request."""
    try:
        return sorted(items)
    except (TypeError, ArithmeticError):
        return sorted(items, key=repr)


def _integer(value: int) -> int | str:
    """RESULT-3: Google holds every number of a result as a float, so a large one goes as text."""
    if -EXACT_INTEGERS <= value <= EXACT_INTEGERS:
        return value
    try:
        return str(value)
    except ValueError:
        raise InvalidRequest("the result holds an integer that is too long to write") from None


def _text(value: str) -> str:
    """RESULT-5: spell out a lone surrogate, as in an undecodable file name. UTF-8 has none."""
    if value.isascii():
        return value
    return value.encode(errors="backslashreplace").decode()


def _key(key: Any) -> str:
    written = _ResultWriter().write(key)
    return written if isinstance(written, str) else json.dumps(written, ensure_ascii=False)


def _media_in(value: Any) -> Iterator[Json]:
    """Yield the parts that a pydantic value holds, at any depth."""
    children: Any = ()
    if isinstance(value, media.MediaPart):
        yield value
    elif isinstance(value, Mapping):
        children = value.values()
    elif isinstance(value, (list, tuple, collections.deque)):
        children = value
    elif hasattr(value, "__pydantic_serializer__") or hasattr(value, "__dataclass_fields__"):
        children = (getattr(value, "__dict__", None), getattr(value, "__pydantic_extra__", None))
    for child in children:
        yield from _media_in(child)
