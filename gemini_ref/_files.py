"""Writes a file so that a crash leaves the old content or the new, never a part of either."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    """A new file is readable by its owner only. An old one keeps its permissions and its links."""
    target = os.path.realpath(path)
    handle, temporary = tempfile.mkstemp(dir=os.path.dirname(target), suffix=".tmp")
    try:
        with open(handle, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)
