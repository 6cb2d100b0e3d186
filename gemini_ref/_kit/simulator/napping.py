"""A socket that waits in naps, since on Windows `shutdown` does not wake a blocked thread."""

import contextlib
import io
import math
import socket
import time
from collections.abc import Callable
from typing import Any

_NAP = 0.1  # Seconds.


class NappingSocket(io.RawIOBase):
    """The server's end of a connection, as a file. Another thread can `drop` it."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._dropped = False

    def drop(self) -> None:
        self._dropped = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        return self._within(math.inf, self.sock.recv_into, buffer)

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            rest = rest[self._within(math.inf, self.sock.send, rest) :]
        return len(data)

    def pause(self, seconds: float) -> None:
        """Wait, unless the client leaves. It has no other reason to make the socket readable."""
        if self._within(seconds, self.sock.recv, 1) is not None:
            raise ConnectionAbortedError

    def _within(self, seconds: float, operation: Callable[[Any], Any], argument: Any) -> Any:
        end = time.monotonic() + seconds
        while (nap := min(_NAP, end - time.monotonic())) > 0:
            if self._dropped:
                raise ConnectionAbortedError
            if nap != self.sock.gettimeout():
                self.sock.settimeout(nap)
            with contextlib.suppress(TimeoutError):
                return operation(argument)
        return None
