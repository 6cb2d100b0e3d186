"""Writes every file that this package saves: chats, answers, recordings and reports.

What holds:

1. A crash, a kill or a full disk leaves a file's old content or its new, never a part of either.
2. Only a regular file that may be written is ever replaced. A device, a FIFO, a folder and a
   read-only file are refused, for root too.
3. While one process holds the `lock` of a path, no other gets it. The system frees the lock when
   its holder dies, however it dies.

A refusal is an `InvalidRequest`. A fault of the disk is an `OSError` that names the file.
"""

import contextlib
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ._errors import InvalidRequest

AnyPath = str | os.PathLike[str]
_T = TypeVar("_T")
_WINDOWS = sys.platform == "win32"


def check_writable(path: AnyPath) -> None:
    """Raise `InvalidRequest` unless `path` can be saved to. Nothing is created or changed.

    Call it before buying what is to be saved.
    """
    problem = _why_not_writable(os.fspath(path))
    if problem:
        raise InvalidRequest(f"cannot save to {os.fspath(path)}: {problem}")


def write_atomically(
    path: AnyPath, content: str | bytes | Iterable[bytes], *, private: bool = True
) -> None:
    """Create or replace a file in one step. Text is written as UTF-8, with a final newline added.

    A new file is readable by its owner only, unless `private` is false. (On Windows, its folder
    decides.) An old one keeps its permissions, and a symbolic link keeps pointing at it.
    """
    check_writable(path)
    pieces = [_encode(content)] if isinstance(content, (str, bytes)) else content
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".gemini-{os.urandom(8).hex()}.tmp")
    permissions = 0o600 if private or os.path.exists(target) else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, how: os.open(name, how, permissions)) as new:
            new.writelines(pieces)
            new.flush()
            os.fsync(new.fileno())
        with contextlib.suppress(FileNotFoundError):
            os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
        _patiently(os.replace, temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def append_line(path: AnyPath, line: str) -> None:
    """Add a line to the end of a file that exists.

    What the file held is safe, but a crash can leave the new line unfinished. So the reader must
    ignore a last line that has no newline, and after an `OSError` the file must be written anew.
    """
    check_writable(path)
    with open(path, "r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(_encode(line))


@contextlib.contextmanager
def lock(path: AnyPath) -> Iterator[None]:
    """Keep `path` for this block alone. Raise `InvalidRequest` if it is in use or not writable.

    The lock is on an empty, hidden file beside `path`, since saving replaces `path` itself. A
    process that is killed leaves that file behind, unlocked, and the next holder removes it.
    """
    check_writable(path)
    folder, name = os.path.split(os.path.realpath(path))
    marker = os.path.join(folder, f".{name}.lock")
    while True:
        handle = _patiently(os.open, marker, os.O_RDONLY | os.O_CREAT, 0o666)
        if not _try_to_lock(handle):
            os.close(handle)
            raise InvalidRequest(f"{os.fspath(path)} is in use by another process")
        # The last holder may have removed the marker between our opening and our locking it.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(handle), os.stat(marker)):
                break
        os.close(handle)
    try:
        yield
    finally:
        # Removing a marker that another process has locked would let a third one in. So it goes
        # while we hold it, or on Windows afterwards: there, no open file can be removed.
        if _WINDOWS:
            os.close(handle)
        with contextlib.suppress(OSError):
            os.remove(marker)
        if not _WINDOWS:
            os.close(handle)


def _patiently(operation: Callable[..., _T], *arguments: Any) -> _T:
    """Give others two seconds to let go of a file, which Windows refuses us in the meantime.

    A virus scanner opens each new file, and a lock's last holder may be removing its marker.
    """
    for _ in range(40 if _WINDOWS else 0):
        with contextlib.suppress(PermissionError):
            return operation(*arguments)
        time.sleep(0.05)
    return operation(*arguments)


def _try_to_lock(handle: int) -> bool:
    try:
        if sys.platform == "win32":  # pragma: no cover
            import msvcrt

            msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        pass  # Some network file systems have no locks. Saving there must still work.
    return True


def _why_not_writable(path: str) -> str | None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if not os.path.basename(path):
            return "that is not the name of a file"
    except OSError as error:
        return error.strerror
    else:
        if not stat.S_ISREG(mode):
            return "it is not a regular file"
        if not mode & 0o222 or not os.access(path, os.W_OK):
            return "it is read-only"
        if _WINDOWS:
            try:
                _patiently(open, path, "r+b").close()
            except PermissionError:  # Excel, for one, keeps what it shows to itself.
                return "it is open in another program, or is not yours to change"
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        return "its folder does not exist"
    if not os.access(folder, os.W_OK | os.X_OK):
        return "its folder is read-only"
    return None


def _encode(content: str | bytes) -> bytes:
    if isinstance(content, str):
        # A lone surrogate becomes \udXXX, which is also how JSON spells it.
        return content.encode("utf-8", "backslashreplace") + b"\n"
    return content
