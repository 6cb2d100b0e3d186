"""Output. Text from a model or a server is never allowed to steer a terminal."""

from __future__ import annotations

import contextlib
import io
import json
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

# C0 and C1 controls but tab and newline, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_lock = threading.RLock()
_status_width = 0  # Of the status line that is on the screen.
_mid_line = False  # The answer is on the screen too, and its last line is unfinished.


def prepare_streams() -> None:
    """Make pipes UTF-8 whatever the locale, and let no character stop the output."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def write(text: str) -> None:
    """Write a piece of the answer: exactly to a pipe or file, and made harmless to a terminal."""
    global _mid_line
    with _lock:
        if sys.stdout.isatty() and text:
            _draw("")
            text, _mid_line = visible(text), not text.endswith("\n")
        sys.stdout.write(text)
        sys.stdout.flush()


def write_json(value: Any) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    write(_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n")


def write_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def note(text: str) -> None:
    """Write one line to standard error."""
    global _mid_line
    with _lock:
        _draw("")
        start, _mid_line = "\n" if _mid_line and sys.stderr.isatty() else "", False
        print(start + visible(text).replace("\n", " "), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    note(f"gemini-ref: {text}")


def status(text: str) -> None:
    """Show a line that the next output replaces. It needs a terminal."""
    with _lock:
        if sys.stderr.isatty():
            _draw(visible(text)[: shutil.get_terminal_size().columns - 1])


def bar(label: str, done: int, total: int) -> None:
    status(f"[{'#' * (20 * done // total):20}] {100 * done // total:3}% {label}")


@contextlib.contextmanager
def ticking(line: Callable[[], str]) -> Iterator[None]:
    """Keep a status line up to date during a block, which may wait in silence for minutes."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(0.2):
            if text := line():
                status(text)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        status("")


def _draw(text: str) -> None:
    global _status_width
    if not text and not _status_width:
        return
    if _mid_line:
        # Draw below the answer: make room (index, up), save the cursor, go down, and come back.
        room = "" if _status_width else "\x1bD\x1b[A"
        sys.stderr.write(f"{room}\x1b7\x1b[B\r\x1b[K{text}\x1b8")
    else:
        sys.stderr.write(f"\r{text:{_status_width}}" + ("" if text else "\r"))
    sys.stderr.flush()
    _status_width = len(text)
