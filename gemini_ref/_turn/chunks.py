"""Reads the body of a response into chunks whose shape has been checked.

Later code relies on the types of the fields that are checked here, and on nothing else.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .. import sse
from .._errors import ProtocolError, Redactor
from ..wire import Json
from .parsing import parse
from .parts import check_call
from .status import api_error
from .usage import COUNTS

_HEAD_BYTES = 16_384
_SSE_STARTS = (b"data:", b":", b"event:", b"id:", b"retry:", b"{", b"[")


class Chunk:
    """One `GenerateContentResponse`, taken apart. `fields` and `candidate` hold what is left."""

    __slots__ = ("candidate", "fields", "finish", "others", "parts", "token", "usage")

    def __init__(self, fields: Any, redactor: Redactor) -> None:
        if type(fields) is not dict:
            raise _misshapen("a response", "an object")
        if fields.get("error") is not None:
            raise api_error(fields, redactor)
        usage = fields.pop("usageMetadata", None)
        self.usage = None if usage is None else _usage(usage)
        self.fields: Json = fields

        candidates = fields.pop("candidates", None)
        if candidates is None:
            candidates = []
        elif type(candidates) is not list:
            raise _misshapen("candidates", "a list")
        self.others: list[Json] = []  # Candidates after the first, which are passed through.
        candidate: Json = {}
        for item in candidates:
            if type(item) is not dict:
                raise _misshapen("a candidate", "an object")
            if candidate or item.get("index"):
                self.others.append(item)
            else:
                candidate = item
        self.candidate = candidate

        content = candidate.pop("content", None)
        self.parts = [] if content is None else _parts(content)
        self.finish: str | None = candidate.pop("finishReason", None)
        self.token: str | None = candidate.pop("continuationToken", None)
        if self.finish is not None or self.token is not None:
            if not all(isinstance(text, (str, type(None))) for text in (self.finish, self.token)):
                raise _misshapen("finishReason or continuationToken", "a string")
            self.finish = redactor.scrub(self.finish)
        if type(fields.get("modelVersion", "")) is not str:
            del fields["modelVersion"]
        if "finishMessage" in candidate:
            candidate["finishMessage"] = redactor.scrub(candidate["finishMessage"])
        if "promptFeedback" in fields:
            if type(fields["promptFeedback"] or {}) is not dict:
                raise _misshapen("promptFeedback", "an object")
            fields["promptFeedback"] = redactor.scrub(fields["promptFeedback"] or {})


class Reader:
    """Reads one successful response: a stream of events, or one JSON document if `unary`.

    The iterators raise `APIError` or `ProtocolError` after yielding the chunks that came before.
    """

    def __init__(self, unary: bool, max_bytes: int, redactor: Redactor) -> None:
        self._redactor = redactor
        self._decoder = None if unary else sse.Decoder(max_bytes)
        self._kept = bytearray()  # All of a unary body; of a stream, what came before any event.
        self._seen_event = False
        self.started = False  # Some of an answer has arrived, not just keep-alive comments.

    def read(self, data: bytes, *, last: bool = False, complete: bool = True) -> Iterator[Chunk]:
        """Take a piece of the body. One that is not `complete` may end anywhere, and be valid."""
        if self._decoder is None:
            self._kept += data
            self.started = self.started or bool(data.strip())
            events = self._document(complete) if last else []
        else:
            try:
                events = self._decoder.close() if last else self._decoder.feed(data)
            except sse.SSEError as error:
                raise ProtocolError(str(error)) from None
            if events:
                self._seen_event = self.started = True
            elif not self._seen_event:
                self.started = self.started if last else self._decoder.buffered > 0
                self._kept += data[: _HEAD_BYTES - len(self._kept)]
                if last:
                    self._check_head()
        for text, _ in events:
            if text not in ("", "[DONE]"):  # Google sends neither, but gateways do.
                value = parse(text, self._redactor)
                for item in value if type(value) is list else (value,):
                    yield Chunk(item, self._redactor)

    def _document(self, complete: bool) -> list[sse.Event]:
        text = self._kept.decode("utf-8-sig", "replace")
        if not complete and text.lstrip()[:1] in "{[":
            try:
                parse(text, self._redactor)
            except ProtocolError:
                return []  # It is cut short, which is the network's fault and not the server's.
        return [sse.Event(text)]

    def _check_head(self) -> None:
        head = bytes(self._kept).lstrip(b"\xef\xbb\xbf \t\r\n")
        if not any(start.startswith(head[: len(start)]) for start in _SSE_STARTS):
            excerpt = self._redactor.excerpt(head.decode("utf-8", "replace"))
            raise ProtocolError(f"the response is not an event stream: {excerpt}")


def _parts(content: Any) -> list[Json]:
    parts = content.get("parts") or [] if type(content) is dict else None
    if type(parts) is not list:
        raise _misshapen("content", "an object with a list of parts")
    for part in parts:
        if type(part) is not dict:
            raise _misshapen("a part", "an object")
        if len(part) != 1 or type(part.get("text")) is not str:
            for key in [key for key, value in part.items() if value is None]:
                del part[key]  # In Google's JSON, null means unset.
            if type(part.get("text", "")) is not str:
                raise _misshapen("a part's text", "a string")
            if "functionCall" in part:
                check_call(part["functionCall"])
    return parts


def _usage(usage: Any) -> Json | None:
    """Return the usage, or None if it has no counts, as on Vertex before the last chunk."""
    if type(usage) is not dict:
        raise _misshapen("usageMetadata", "an object")
    counted = False
    for name in usage:
        if name in COUNTS and (count := usage[name]) is not None:
            if type(count) is not int or not 0 <= count < 2**53:
                raise _misshapen(name, "a count")
            counted = True
    return usage if counted else None


def _misshapen(what: str, expected: str) -> ProtocolError:
    return ProtocolError(f"the response is not Gemini's: {what} is not {expected}")
