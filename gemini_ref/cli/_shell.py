"""What a shell does with words, for where none has done it: on Windows, and after /attach."""

import glob
import os
import shlex
from collections.abc import Sequence

from .._errors import InvalidRequest


def expand(word: str) -> list[str]:
    """Return the files that a pattern stands for, or else the word itself.

    cmd and PowerShell pass `*.pdf` and `~` on as they were typed. A file of that very name wins.
    """
    if os.path.lexists(word):
        return [word]
    pattern = os.path.expanduser(word)
    # Brackets are common in the names of folders, and mean nothing to Windows.
    brackets_as_text = pattern.replace("[", "[[]")
    found = glob.glob(brackets_as_text, recursive=True) or glob.glob(pattern, recursive=True)
    return sorted(found) or [word]


def split(line: str, what: str) -> list[str]:
    """Return the words of a line, without their quotes. `what` names the line in an error."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if os.name == "nt":
        words.escape = ""  # A backslash separates folders there.
    try:
        return list(words)
    except ValueError as error:
        raise InvalidRequest(f"cannot read {what}: {error}") from None


def join(words: Sequence[str]) -> str:
    """Return a command as the user can paste it."""
    if os.name != "nt":
        return shlex.join(words)
    import subprocess  # It is slow to import.

    return subprocess.list2cmdline(words)
