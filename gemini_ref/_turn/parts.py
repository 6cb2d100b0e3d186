"""Joins the parts of a streamed answer into the model turn that is sent back."""

from __future__ import annotations

import itertools
import re
from typing import Any

from .._errors import ProtocolError
from ..wire import Json

_TEXT_KEYS = {"text", "thought"}
_NOT_CONTENT = {"text", "thought", "thoughtSignature", "partMetadata"}
_STEP = r"""\.([^.\[]+)|\[([0-9]{1,9})\]|\['([^']*)'\]|\["([^"]*)"\]"""
_PATH = rf"\$(?:{_STEP}){{1,100}}"


def has_content(part: Json) -> bool:
    """Whether a part holds more than empty text or a signature."""
    return bool(part.get("text")) or not part.keys() <= _NOT_CONTENT


def is_fragment(call: Json) -> bool:
    """Whether this is a piece of a call whose arguments Vertex is streaming."""
    return bool(call.get("willContinue") or call.get("partialArgs") or not call.get("name"))


def check_call(call: Any) -> None:
    """Raise `ProtocolError` unless `join` can read this `functionCall`."""
    types = {"name": str, "id": str, "args": dict, "partialArgs": list}
    if type(call) is not dict or not all(
        call.get(key) is None or type(call[key]) is kind for key, kind in types.items()
    ):
        raise ProtocolError("the response is not Gemini's: a functionCall has the wrong shape")
    for piece in call.get("partialArgs") or ():
        if type(piece) is not dict or not re.fullmatch(_PATH, str(piece.get("jsonPath"))):
            raise ProtocolError("the response streams an argument with an unreadable jsonPath")


def join(parts: list[Json]) -> tuple[list[Json], list[Json]]:
    """Return the parts of the turn, and those among them that were built from streamed pieces.

    Runs of bare text become one part, and so do runs of bare thought. A part with a signature or
    any other field stays as it is, even if its text is empty.
    """
    joined: list[Json] = []
    streamed: list[_StreamedCall] = []
    for kind, run in itertools.groupby(parts, _kind):
        if kind != "other":
            text = "".join([part.get("text", "") for part in run])
            if text:
                joined.append(
                    {"text": text, "thought": True} if kind == "thought" else {"text": text}
                )
            continue
        for part in run:
            call = part.get("functionCall")
            if call is None or not is_fragment(call):
                joined.append(part)
            elif call.get("name"):
                streamed.append(_StreamedCall(part))
                joined.append(streamed[-1].part)
            elif streamed:
                streamed[-1].add(part)
    return joined, [call.finish() for call in streamed]


def _kind(part: Json) -> str:
    if not part.keys() <= _TEXT_KEYS:
        return "other"
    return "thought" if part.get("thought") else "text"


class _StreamedCall:
    def __init__(self, first: Json) -> None:
        self.part: Json = {}
        self._call: Json = {}
        self._values: dict[str, Any] = {}  # By path. A string is a list of its pieces.
        self._unfinished: set[str] = set()  # Paths of which more was promised.
        self.add(first)

    def add(self, part: Json) -> None:
        self.part.update(part)
        self._call.update({key: value for key, value in part["functionCall"].items() if value})
        for piece in part["functionCall"].get("partialArgs") or ():
            path = piece["jsonPath"]
            (self._unfinished.add if piece.get("willContinue") else self._unfinished.discard)(path)
            if isinstance(piece.get("stringValue"), str):
                if not isinstance(self._values.get(path), list):
                    self._values[path] = []
                self._values[path].append(piece["stringValue"])
            elif piece.keys() & {"numberValue", "boolValue", "nullValue"}:
                value = piece.get("numberValue", piece.get("boolValue"))
                self._values[path] = value if isinstance(value, (int, float)) else None

    def finish(self) -> Json:
        args: Any = {}
        for path, value in self._values.items():
            steps = [int(m[2]) if m[2] else m[1] or m[3] or m[4] for m in re.finditer(_STEP, path)]
            if not isinstance(steps[0], int):
                args = _put(args, steps, "".join(value) if isinstance(value, list) else value)
        call = {k: v for k, v in self._call.items() if k not in ("partialArgs", "willContinue")}
        if self._unfinished:
            call["willContinue"] = True  # It is still a fragment.
        self.part["functionCall"] = {**call, "args": {**call.get("args", {}), **args}}
        return self.part


def _put(container: Any, steps: list[Any], value: Any) -> Any:
    if not steps:
        return value
    step = steps[0]
    if isinstance(step, int):
        container = container if isinstance(container, list) else []
        if step >= len(container):
            step = len(container)
            container.append(None)
        container[step] = _put(container[step], steps[1:], value)
    else:
        container = container if isinstance(container, dict) else {}
        container[step or ""] = _put(container.get(step or ""), steps[1:], value)
    return container
