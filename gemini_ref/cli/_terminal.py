"""Standard output and standard error.

Text from a model or a server never steers a terminal. A failure of standard error never stops a
command. A failure of standard output is an `OSError` from `write`.
"""

import contextlib
import errno
import functools
import io
import json
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

# C0 and C1 controls but tab and newline, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_lock = threading.RLock()  # The status line is drawn by a thread of its own.
_status_width = 0  # Of the status line that is on the screen.
_mid_line = False  # The answer is on the screen too, and its last line is unfinished.
_cut_short = False  # The last write to standard output did not finish.

quiet = False  # Set by -q, which hides the status line and what `inform` writes.
has_written = False  # This command has tried to write to standard output.


def prepare_streams() -> None:
    """Make pipes and files take the exact text as UTF-8, and let no character stop the output."""
    global quiet, has_written, _cut_short
    quiet = has_written = _cut_short = False
    # Python has None for a stream that the shell closed. Writing to these stand-ins fails.
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
    # Under PYTHONUNBUFFERED, Python takes a write that a full disk cut short for a whole one.
    original = sys.__stdout__
    if original and original is sys.stdout and isinstance(original.buffer, io.RawIOBase):
        sys.stdout = os.fdopen(original.fileno(), "w", closefd=False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if not stream.isatty():  # Windows would write its code page, and CR LF for a newline.
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


@contextlib.contextmanager
def waiting_streams() -> Iterator[None]:
    """Make the three streams wait for their other end during the block.

    A parent process can leave a pipe or a terminal non-blocking. A pause in the input then looks
    like its end, and a slow reader like a failure. The parent may share the mode, so we restore it.
    """
    with contextlib.ExitStack() as restore:
        for descriptor in range(3) if os.name == "posix" else ():
            with contextlib.suppress(OSError):  # It is closed.
                if not os.get_blocking(descriptor):
                    os.set_blocking(descriptor, True)
                    restore.callback(os.set_blocking, descriptor, False)
        yield


def has_piped_input() -> bool:
    """Return whether standard input is a pipe or a file that can be read."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    try:
        os.read(sys.stdin.fileno(), 0)
    except OSError as error:
        return error.errno != errno.EBADF  # `nohup` leaves it open for writing only.
    return True


def visible(text: str) -> str:
    """Return `text` with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def write(text: str) -> None:
    """Write to standard output: exactly to a pipe or file, and made harmless to a terminal."""
    global _mid_line, has_written, _cut_short
    with _lock:
        has_written = True
        if text and _is_terminal(sys.stdout):
            _draw("")
            text = visible(text)
            _mid_line = not text.endswith("\n")
        _cut_short = True
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError as error:
            # Windows says EINVAL for a pipe with no reader. For EPIPE, this is a BrokenPipeError.
            number = errno.EPIPE if error.errno == errno.EINVAL else error.errno
            raise OSError(number, error.strerror, "standard output") from None
        _cut_short = False


def end_output() -> None:
    """Flush standard output, unless the last write to it failed or was interrupted."""
    if _cut_short:
        _abandon(sys.stdout)
    else:
        write("")


def json_encoder(indent: int | None = None) -> json.JSONEncoder:
    """Return the encoder for JSON on standard output."""
    # PowerShell 5.1 reads what it redirects in the console's code page, so only ASCII survives.
    is_redirected_on_windows = os.name == "nt" and not _is_terminal(sys.stdout)
    return json.JSONEncoder(indent=indent, ensure_ascii=is_redirected_on_windows)


def safe_json(text: str) -> str:
    """Return the text of some JSON so that it is safe to show, with a final newline."""
    if text.isascii() and "\x7f" not in text:  # `json` has escaped every other control of ASCII.
        return text + "\n"
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def json_text(value: Any) -> str:
    """Return a value as indented JSON that is safe to show."""
    return safe_json(json_encoder(indent=2).encode(value))


def write_json(value: Any) -> None:
    """Write a value to standard output as indented JSON."""
    write(json_text(value))


def write_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Write rows to standard output in aligned columns."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def note(text: str) -> None:
    """Write one line to standard error, even with -q."""
    note_lines(text.replace("\r\n", " ").replace("\n", " "))


def note_lines(text: str) -> None:
    """Write text of any number of lines to standard error, even with -q."""
    global _mid_line
    with _lock:
        _draw("")
        if _mid_line and sys.stderr.isatty():
            text = "\n" + text
        _mid_line = False
        write_error(visible(text) + "\n")


def inform(text: str) -> None:
    """Write one line to standard error, unless -q was given."""
    if not quiet:
        note(text)


def complain(text: str) -> None:
    """Write an error to standard error."""
    note(f"gemini-ref: {text}")


def shows_status() -> bool:
    """Return whether there is a status line. It needs a terminal, and -q hides it."""
    return not quiet and sys.stderr.isatty()


def status(text: str) -> None:
    """Show a line that the next output replaces."""
    with _lock:
        if shows_status():
            _draw(visible(text).replace("\n", " ")[: shutil.get_terminal_size().columns - 1])


def bar(label: str, done: int, total: int) -> None:
    """Show a progress bar as the status line."""
    status(f"[{'#' * (20 * done // total):20}] {100 * done // total:3}% {label}")


@contextlib.contextmanager
def ticking(line: Callable[[], str]) -> Iterator[None]:
    """Keep the status line up to date during a block, which may wait in silence for minutes."""
    if not shows_status():
        yield
        return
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


@functools.lru_cache(maxsize=1)
def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty()  # A system call, which is too slow to make for each piece of text.


def _draw(text: str) -> None:
    """Replace the status line. An empty text removes it."""
    global _status_width
    if not text and not _status_width:
        return
    if _mid_line:
        if not _status_width:
            write_error("\x1bD\x1b[A")  # Make room below the answer: scroll, and go back up.
        # Save the cursor, go down, clear that line, write, and restore the cursor.
        write_error(f"\x1b7\x1b[B\r\x1b[K{text}\x1b8")
    elif text:
        write_error("\r" + text.ljust(_status_width))
    else:
        write_error("\r" + " " * _status_width + "\r")
    _status_width = len(text)


def write_error(text: str) -> None:
    """Write to standard error as it is, with no newline."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)


def _abandon(stream: TextIO) -> None:
    """Send what is left in a stream's buffer nowhere.

    Python flushes it once more on its way out, which would fail again, or wait for ever.
    """
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
