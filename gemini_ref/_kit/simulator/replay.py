"""Serves a recording, and says how a request that is not in it differs from the nearest that is."""

import collections
import difflib
import json
import os
import threading
from collections.abc import Iterator
from typing import Any

from . import recording
from .call import Json
from .server import Path, Refusal, Request, Response, Server, path_text

_ABSENT = object()
_MAX_DIFFERENCES = 3
_CONTEXT = 25  # Characters shown on each side of where two texts part.


class Replay(Server):
    """Answers each request with the first unused exchange that had the same path and body."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._exchanges = recording.read(path)
        # For the digest of each request, the positions of its exchanges that are still unused.
        self._waiting: dict[str, collections.deque[int]] = {}
        for position, exchange in enumerate(self._exchanges):
            key = exchange.get("digest") or recording.digest(exchange["request"])
            self._waiting.setdefault(key, collections.deque()).append(position)
        self._lock = threading.Lock()
        super().__init__(self._answer)

    @property
    def unused(self) -> list[Json]:
        """The recorded exchanges that no request has asked for, in their order."""
        with self._lock:
            positions = [position for each in self._waiting.values() for position in each]
        return [self._exchanges[position] for position in sorted(positions)]

    def _answer(self, request: Request) -> Response:
        wanted = recording.describe(request.method, request.target, request.data)
        positions = self._waiting.get(recording.digest(wanted))
        if positions is None:
            raise Refusal(f"The recording lacks this request; record again. {self._near(wanted)}")
        with self._lock:
            if not positions:
                raise Refusal("This request comes more often than it was recorded; record again.")
            saved = self._exchanges[positions.popleft()]["response"]

        headers = dict(saved["headers"])
        if recording.UPLOAD_URL in headers:
            headers[recording.UPLOAD_URL] = self.url + recording.REPLAYED_UPLOAD
        steps = [saved["body"].encode("utf-8", "surrogateescape")]
        if saved["end"] == "close":
            return Response(steps, saved["status"], headers, framing="close")
        return Response(steps, saved["status"], headers, end=saved["end"])

    def _near(self, wanted: Json) -> str:
        """Say how the nearest recorded request differs from `wanted`."""
        if not self._exchanges:
            return "It is empty."
        sent = recording.comparable(wanted)
        candidates = []
        for number, exchange in enumerate(self._exchanges, 1):
            found = list(_differences(recording.comparable(exchange["request"]), sent, ()))
            distance = sum(_distance(recorded, now) for _, recorded, now in found)
            candidates.append((distance, number, found))
        _, number, found = min(candidates)
        lines = [_line(*difference) for difference in found[:_MAX_DIFFERENCES]]
        if len(found) > _MAX_DIFFERENCES:
            lines.append(f"and {len(found) - _MAX_DIFFERENCES} more")
        return f"Against exchange {number}: {'; '.join(lines)}."


def _differences(recorded: Any, sent: Any, path: Path) -> Iterator[tuple[Path, str, str]]:
    """Yield each place where two JSON values differ, with what each has there, as JSON or ""."""
    if isinstance(recorded, list) and isinstance(sent, list):
        recorded, sent = dict(enumerate(recorded)), dict(enumerate(sent))
    if not (isinstance(recorded, dict) and isinstance(sent, dict)):
        if _text(recorded) != _text(sent):
            yield path, _text(recorded), _text(sent)
        return
    for key in {**recorded, **sent}:
        yield from _differences(recorded.get(key, _ABSENT), sent.get(key, _ABSENT), (*path, key))


def _text(value: Any) -> str:
    return "" if value is _ABSENT else json.dumps(value, ensure_ascii=False)


def common_start(first: str, second: str) -> int:
    """Return the number of characters that two texts begin with alike."""
    for position, (ours, theirs) in enumerate(zip(first, second, strict=False)):
        if ours != theirs:
            return position
    return min(len(first), len(second))


def _distance(first: str, second: str) -> float:
    """Return 0 to 1: the share of characters that two texts do not have in common."""
    return 1 - difflib.SequenceMatcher(None, first, second).quick_ratio()


def _line(path: Path, recorded: str, sent: str) -> str:
    parting = common_start(recorded, sent)
    start, stop = max(parting - _CONTEXT, 0), max(parting, _CONTEXT) + _CONTEXT

    def excerpt(text: str) -> str:
        before = "..." if start else ""
        after = "..." if len(text) > stop else ""
        return f"{before}{text[start:stop]}{after}" or "absent"

    return f"{path_text(path).removeprefix('body.')} was {excerpt(recorded)}, is {excerpt(sent)}"
