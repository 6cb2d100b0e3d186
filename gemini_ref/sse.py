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
from typing import NamedTuple

_CR, _LF = b"\r\n"
_BOM = b"\xef\xbb\xbf"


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
        self._at_start = True  # A byte order mark may still come.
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
        self._check_size()
        events: list[Event] = []
        for line in self._whole_lines(data):
            if not line:
                self._dispatch(events)  # Bare JSON goes on, since there it is only white space.
                continue
            if self._data_size + self._bare_size + len(line) > self._limit:
                self._tail = bytearray(line)  # It stays unread, so every later call fails too.
                break
            name, _, value = line.partition(b":")  # SSE-4: a line with no name is a comment.
            if name == b"data":
                # SSE-2: only a whole line is safe to decode.
                self._data.append(value.removeprefix(b" ").decode("utf-8", "replace"))
                self._data_size += len(line)
                if self._bare:
                    self._drop_bare()  # What looked like the start of bare JSON was not.
            elif name == b"event":
                self._type = value.removeprefix(b" ").decode("utf-8", "replace")
            elif name and (self._bare or name.lstrip().startswith((b"{", b"["))):
                self._read_bare(line, events)
        if not events:
            self._check_size()
        return events

    def close(self) -> list[Event]:
        """Return a last event that lacks only its line ends (SSE-6). The rest is dropped."""
        events = self.feed(b"\n" if self._tail else b"")
        if self._data and not _is_json("\n".join(self._data)):
            self._data = []
        self._dispatch(events)
        self._drop_bare()
        return events

    def _whole_lines(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` ends, and keep what follows them in `_tail`."""
        if self._at_start:
            data, self._tail = bytes(self._tail) + data, bytearray()
            self._at_start = data != _BOM and _BOM.startswith(data)
            data = data.removeprefix(_BOM)
        if self._after_cr and data:
            self._after_cr = False
            data = data.removeprefix(b"\n")
        if _LF not in data and _CR not in data:
            self._tail += data
            return []
        lines = data.splitlines()  # SSE-3: bytes split at CR and LF only.
        self._after_cr = data[-1] == _CR
        rest = b"" if data[-1] in (_CR, _LF) else lines.pop()
        lines[0] = b"".join([self._tail, lines[0]])
        self._tail = bytearray(rest)
        return lines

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

    def _check_size(self) -> None:
        if self.buffered > self._limit:
            raise SSEError(f"an event is larger than the limit of {self._limit:,} bytes")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    except RecursionError:
        pass  # Too deep to tell. Handing it up lets the caller refuse it aloud.
    return True
