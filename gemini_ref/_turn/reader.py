"""Turns the bytes of a successful response into parsed chunks."""

from collections.abc import Iterator
from typing import Any

from .. import sse
from .._errors import ProtocolError, Redactor
from .parsing import parse

_OPENING_BYTES = 16_384
_SSE_STARTS = (b"data:", b":", b"event:", b"id:", b"retry:", b"{", b"[")
_KEEP_ALIVE_TYPES = ("ping", "keepalive", "keep-alive", "heartbeat")


class StreamReader:
    """Reads a body of server-sent events.

    Its iterators yield each chunk. They raise `ProtocolError` only after the chunks before a fault.
    """

    def __init__(self, max_bytes: int, redactor: Redactor) -> None:
        self._decoder = sse.Decoder(max_bytes)
        self._redactor = redactor
        self._opening: bytes | None = b""  # The start of the body, until there has been an event.

    def read(self, data: bytes | None) -> Iterator[Any]:
        """Take a piece of the body, or None after the last."""
        try:
            events = self._decoder.close() if data is None else self._decoder.feed(data)
        except sse.SSEError as error:
            raise ProtocolError(str(error)) from None
        if events:
            self._opening = None
        elif data and self._opening is not None:
            self._opening += data[: _OPENING_BYTES - len(self._opening)]
        for text, kind in events:
            if kind != "message" or text[:1] != "{":  # Google's own events are never like this.
                if kind == "error" and not _looks_like_json(text):
                    yield {"error": {"message": text}}
                    continue
                if _is_from_a_gateway(text, kind):
                    continue
            value = parse(text, self._redactor)
            if type(value) is list:  # ERR-3: an error may come in a list.
                yield from value
            else:
                yield value

    def end(self, dropped: bool) -> Iterator[Any]:
        """Take the end of the body. A whole last event counts, `dropped` connection or not."""
        yield from self.read(None)
        if self._opening is not None:  # END-6: perhaps a gateway's page.
            opening = self._opening.lstrip(b"\xef\xbb\xbf \t\r\n")
            if not any(start.startswith(opening[: len(start)]) for start in _SSE_STARTS):
                excerpt = self._redactor.excerpt(opening.decode("utf-8", "replace"))
                raise ProtocolError(f"the response is not an event stream: {excerpt}")


class UnaryReader:
    """Reads a body that is one JSON document."""

    def __init__(self, redactor: Redactor) -> None:
        self._body = bytearray()
        self._redactor = redactor

    def read(self, data: bytes) -> Iterator[Any]:
        """Take a piece of the body. There is nothing to parse before its end."""
        self._body += data
        return iter(())

    def end(self, dropped: bool) -> Iterator[Any]:
        """Take the end of the body. If the connection `dropped`, the body may stop anywhere."""
        text = self._body.decode("utf-8-sig", "replace")
        self._body = bytearray()
        try:
            value = parse(text, self._redactor)
        except ProtocolError:
            if dropped and (_looks_like_json(text) or not text.strip()):
                return  # END-2: it is cut short, which is the network's fault and not the server's.
            raise
        yield from value if type(value) is list else [value]


def _is_from_a_gateway(text: str, kind: str) -> bool:
    """Whether an event is one that gateways add, and no part of the answer (SSE-10)."""
    if kind == "message":
        return text in ("", "[DONE]")
    return kind in _KEEP_ALIVE_TYPES or not _looks_like_json(text) or text == "[DONE]"


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))
