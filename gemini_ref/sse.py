# From gemini_ref (gemini_ref/sse.py). Copyright (c) 2026 the gemini_ref authors.
# SPDX-License-Identifier: MIT
"""An incremental decoder for Gemini's server-sent events: bytes in, events out.

To vendor it, copy this file. It needs only the standard library.

>>> decoder = Decoder()
>>> decoder.feed(b'data: {"text": "caf\\xc3')
[]
>>> [event.data for event in decoder.feed(b'\\xa9"}\\r\\n\\r\\n')]
['{"text": "café"}']
>>> decoder.close()
[]

It follows the WHATWG event-stream rules, with two additions that Gemini needs. JSON that stands
among the events with no `data:` before it is handed up as an event of type "bare", because Google
sends errors that way. And a last event counts without its blank line if it is whole JSON.
`id` and `retry` are ignored: they serve a kind of reconnection that Gemini does not have.

The events are the same however the bytes are cut, and time is linear in their number.
Ids such as SSE-2 name rules in `spec/responses.md`.
"""

import json
from typing import Any, NamedTuple

_CR, _LF = b"\r\n"
_BOM = b"\xef\xbb\xbf"
_new_tuple = tuple.__new__  # Makes an Event in half the time that calling the class takes.


class SSEError(ValueError):
    """An event is larger than the decoder's limit."""


class Event(NamedTuple):
    """One event. Its `type` is "message", the value of its `event:` line, or "bare"."""

    data: str
    type: str = "message"


class Decoder:
    """Decodes one response body. Call `feed` with each piece of it, then `close`.

    An event above `max_event_bytes` is an `SSEError` (SSE-8). The events before it are never lost:
    if the same call completed some, they are returned, and the next call raises.
    """

    def __init__(self, max_event_bytes: int = 64 * 1024 * 1024) -> None:
        self._limit = max_event_bytes
        self._failed = False
        self._at_start = True
        self._after_cr = False  # The last byte was a CR, so an LF would be part of that line end.
        self._tail = bytearray()  # A line whose end has not arrived.
        self._type = ""
        self._data: list[str] = []  # The `data:` lines of the event so far.
        self._data_size = 0
        self._bare: list[bytes] = []  # Lines that look like the start of bare JSON.
        self._bare_size = 0
        self._depth = 0  # Brackets left open in `_bare`.

    @property
    def buffered(self) -> int:
        """How many bytes are held for an event that is not complete."""
        return self._data_size + self._bare_size + len(self._tail)

    def feed(self, data: bytes) -> list[Event]:
        """Return the events that `data` completes (SSE-7)."""
        events: list[Event] = []
        try:
            self._check_size(0)
            if self._after_cr and data:
                self._after_cr = False
                data = data.removeprefix(b"\n")
            self._read_blocks(data, events)
        except SSEError:
            if not events:
                raise
        return events

    def close(self) -> list[Event]:
        """Return a last event that lacks only its line ends (SSE-6). The rest is dropped."""
        self._check_size(0)
        events: list[Event] = []
        if self._tail:
            last_line, self._tail = bytes(self._tail), bytearray()
            self._read_line(last_line, events)
        if self._data and _is_json("\n".join(self._data)):
            self._dispatch(events)
        self._data, self._data_size = [], 0
        self._drop_bare()
        return events

    def _read_blocks(self, data: bytes, events: list[Event]) -> None:
        """Read bytes. Gemini's events are each one `data: ` line and a blank line (SSE-1), and
        those are taken whole. Anything else is read line by line, with the same result.
        """
        if _LF not in data:
            self._read_bytes(data, events)
            return
        blank_line = b"\r\n\r\n" if _CR in data else b"\n\n"
        *blocks, rest = data.split(blank_line)
        between_events = not (self.buffered or self._type)
        for block in blocks:
            one_line = _LF not in block and _CR not in block
            if between_events and one_line and block[:6] == b"data: " and len(block) <= self._limit:
                self._at_start = False
                events.append(_new_tuple(Event, (block[6:].decode("utf-8", "replace"), "message")))
            else:
                self._read_bytes(block + blank_line, events)
                between_events = not self.buffered
        if rest:
            self._read_bytes(rest, events)

    def _read_bytes(self, data: bytes, events: list[Event]) -> None:
        if _LF in data or _CR in data:
            lines: list[Any] = data.splitlines()  # SSE-3: bytes split at CR and LF only.
            self._after_cr = data[-1] == _CR
            data = b"" if data[-1] in (_CR, _LF) else lines.pop()
            if self._tail:
                self._tail += lines[0]
                lines[0], self._tail = self._tail, bytearray()  # Not copied: it can be megabytes.
            for line in lines:
                self._read_line(line, events)
        self._tail += data
        self._check_size(0)

    def _read_line(self, line: bytes, events: list[Event]) -> None:
        """Read a whole line (SSE-4). Only now is it safe to decode UTF-8 (SSE-2)."""
        self._check_size(len(line))
        if self._at_start:
            self._at_start = False
            if line.startswith(_BOM):
                line = line[len(_BOM) :]
        if not line:
            self._dispatch(events)  # Bare JSON goes on, since there it is only white space.
        elif line.startswith(b"data:") or line == b"data":
            start = 6 if line.startswith(b"data: ") else 5
            self._data.append(str(memoryview(line)[start:], "utf-8", "replace"))
            self._data_size += len(line)
            self._drop_bare()  # What looked like the start of bare JSON was not.
        elif line.startswith(b"event:") or line == b"event":
            self._type = line[6:].removeprefix(b" ").decode("utf-8", "replace")
        elif line.startswith(b":"):
            pass  # A comment.
        elif self._bare or line.lstrip().startswith((b"{", b"[")):
            self._read_bare(line, events)

    def _read_bare(self, line: bytes, events: list[Event]) -> None:
        """Collect lines until their brackets close, and hand them up if they are JSON (SSE-5)."""
        # A JSON string cannot span lines, so without its escapes every second piece is outside one.
        pieces = line.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        syntax = b"".join(pieces[::2])
        self._depth += syntax.count(b"{") + syntax.count(b"[")
        self._depth -= syntax.count(b"}") + syntax.count(b"]")
        self._bare.append(line)
        self._bare_size += len(line)
        if self._depth <= 0:
            text = b"\n".join(self._bare).decode("utf-8", "replace")
            self._drop_bare()
            if _is_json(text):
                self._dispatch(events)
                events.append(Event(text, "bare"))

    def _drop_bare(self) -> None:
        self._bare, self._bare_size, self._depth = [], 0, 0

    def _dispatch(self, events: list[Event]) -> None:
        if self._data:
            events.append(Event("\n".join(self._data), self._type or "message"))
        self._data, self._data_size, self._type = [], 0, ""

    def _check_size(self, more: int) -> None:
        if self._failed or self.buffered + more > self._limit:
            self._failed = True
            raise SSEError(f"an event is larger than the limit of {self._limit:,} bytes")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    except RecursionError:
        pass  # Too deep to tell. Handing it up lets the caller refuse it aloud.
    return True
