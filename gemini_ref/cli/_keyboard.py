"""Reads what the user of `chat` types, pastes or pipes in, as messages and commands.

Every message is a paid request, so lines that arrive together on a terminal are one message.
"""

import contextlib
import io
import os
import re
import select
import sys
from collections.abc import Iterator

from .._errors import InvalidRequest
from . import _attachments as attachments
from . import _terminal as terminal

COMMANDS = {
    "/attach": "FILE... [TYPE]: send files or URIs with the next message",
    "/undo": "drop the files that wait to be sent, or else the last exchange",
    "/cost": "show what this run has cost",
    "/help": "show this list",
    "/exit": "end the chat",
}
FENCE = '"""'  # On a line of its own, this opens and closes a message of several lines.
_PASTE_GAP = 0.05  # Seconds. Lines that follow each other faster than this were not typed.
_COMMAND = re.compile(r"(/[a-z]+)(?:[ \t]+(.*))?")


# A command such as "/attach" and the rest of its line, or None and a message.
Typed = tuple[str | None, str]


def is_interactive() -> bool:
    """Return whether a person is typing the input."""
    return sys.stdin is not None and sys.stdin.isatty()


class Keyboard:
    """Iterate over it for each command and message, up to the end of the input."""

    def __init__(self, encoding: str) -> None:
        self._interactive = is_interactive()
        self._ended = not (self._interactive or terminal.has_piped_input())
        self._has_readline = self._interactive and _start_readline()
        if isinstance(sys.stdin, io.TextIOWrapper):
            # Bytes that cannot be decoded are kept, so that only their message is refused.
            if self._interactive:
                sys.stdin.reconfigure(errors="surrogateescape")
            else:
                encoding = "utf-8-sig" if encoding == "utf-8" else encoding
                sys.stdin.reconfigure(encoding=encoding, errors="surrogateescape", newline=None)

    def __iter__(self) -> Iterator[Typed]:
        while not self._ended:
            lines: list[str] = []
            for line in self._lines_together("> "):
                command = self._command(line)
                if command is None or _is_open_block(lines):
                    lines.append(line)
                else:
                    yield from self._message(lines)
                    yield command
                    lines = []
            if _is_open_block(lines):
                lines += self._rest_of_block()
            yield from self._message(lines)

    def _command(self, line: str) -> Typed | None:
        """Return the command that a line gives. "/undo that change" is none, and undoes nothing."""
        found = _COMMAND.fullmatch(line.rstrip())
        if found and (found[0] in COMMANDS or found[1] == "/attach"):
            return found[1], found[2] or ""
        return None

    def _message(self, lines: list[str]) -> Iterator[Typed]:
        if lines[:1] == lines[-1:] == [FENCE]:
            lines = lines[1:-1]
        elif self._interactive and len(lines) == 1 and _COMMAND.fullmatch(lines[0]):
            yield lines[0], ""  # A mistyped command is not worth a request.
            return
        text = "\n".join(lines).strip("\n").rstrip()
        if "\n" not in text:  # In several lines, the first one's indent may matter.
            text = text.lstrip()
        if text:
            yield None, text

    def _rest_of_block(self) -> list[str]:
        lines: list[str] = []
        while not self._ended and lines[-1:] != [FENCE]:
            lines += self._lines_together("... ")
        if lines[-1:] != [FENCE]:
            raise InvalidRequest(f"the input ended before the closing {FENCE}; nothing was sent")
        return lines

    def _lines_together(self, prompt: str) -> list[str]:
        """Return the next line, and on a terminal those that were pasted with it."""
        lines = []
        try:
            lines.append(self._line(prompt))
            while self._interactive and _more_is_waiting():
                lines.append(self._line("... "))
        except EOFError:
            self._ended = True
        return lines

    def _line(self, prompt: str) -> str:
        """Return one line, or all the lines of a paste that the terminal marked as such."""
        if self._has_readline:
            with _echo_on_the_terminal():
                return input(prompt)
        if self._interactive:
            terminal.write_error(prompt)
        try:
            line: str = sys.stdin.readline()
        except UnicodeError as error:
            raise InvalidRequest(f"the input does not fit --encoding: {error}") from None
        if not line or line.strip() == "\x04":  # Windows passes Ctrl-D on as a character.
            raise EOFError
        return line.removesuffix("\n")


def _is_open_block(lines: list[str]) -> bool:
    return lines[:1] == [FENCE] and FENCE not in lines[1:]


def checked(text: str) -> str:
    """Return a message under the rule for all text, or refuse it."""
    if is_interactive() and "\x1b[" in text:
        raise InvalidRequest("this terminal has no line editing, so the message was not sent")
    return attachments.decode(text.encode("utf-8", "surrogateescape"), "utf-8", "the message")


def _start_readline() -> bool:
    if not (sys.stdout.isatty() or sys.stderr.isatty()):
        return False
    try:
        with _echo_on_the_terminal():  # Loading it can write to the terminal.
            import readline
    except ImportError:
        return False
    if "libedit" not in (readline.__doc__ or ""):
        readline.parse_and_bind("set enable-bracketed-paste on")  # Python turns it off.
        readline.parse_and_bind("tab: self-insert")
    return True


@contextlib.contextmanager
def _echo_on_the_terminal() -> Iterator[None]:
    """Readline draws on standard output. If that is redirected, lend it standard error's place."""
    if sys.stdout.isatty():
        yield
        return
    output = sys.stdout.fileno()
    redirected = os.dup(output)
    try:
        os.dup2(sys.stderr.fileno(), output)
        yield
    finally:
        os.dup2(redirected, output)
        os.close(redirected)


def _more_is_waiting() -> bool:
    if sys.platform == "win32":  # pragma: no cover
        import msvcrt

        return msvcrt.kbhit()
    return bool(select.select([sys.stdin], [], [], _PASTE_GAP)[0])
