"""How the client waits, so that every wait can be ended (LIMIT-7).

On Windows, neither Ctrl-C nor another thread can wake a thread that is blocked on a socket or a
lock. So on every system, a wait is a series of naps. Invariants:

1. The client never blocks its caller for more than `NAP` seconds at a time. Python raises
   `KeyboardInterrupt` between two naps.
2. Before each nap a wait looks at its `Scope`, and ends if that is closed. A closed scope stays
   closed, and so does every scope inside it. No other scope notices.
3. A nap ends as soon as what it waits for is there, so a busy stream takes none.
4. All the naps of one request are charged to one `Allowance` (LIMIT-1). A socket's own time-out
   starts again with each byte, so a server that drips would never meet it.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
NAP = 0.25


class Scope:
    """Something whose waits any thread can end: a client, or a stream or job inside one."""

    def __init__(self, name: str, outer: Scope | None = None) -> None:
        self.closed: str | None = None  # The name of what was closed: this, or one around it.
        self._name = name
        self._inner: set[weakref.ref[Scope]] = set()  # Not a WeakSet: threads cannot share one.
        if outer is not None:
            outer._inner.add(weakref.ref(self, outer._inner.discard))
            if outer.closed:  # `close` does these two in the other order, so neither misses.
                self.closed = outer.closed

    def close(self, by: str | None = None) -> None:
        """End the waits of this scope and of those inside it, now and from now on."""
        self.closed = self.closed or by or self._name
        for reference in self._inner.copy():
            if inner := reference():
                inner.close(by=self.closed)

    def sleep(self, seconds: float) -> None:
        """Wait for so long, or until the scope is closed."""
        end = time.monotonic() + seconds
        while not self.closed and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, NAP))


class Allowance:
    """What one request may still take."""

    def __init__(self, scope: Scope, seconds: float, expires: float, max_bytes: int) -> None:
        self.scope = scope
        self.seconds = seconds  # Of waiting. The caller's own time between events is not counted.
        self.expires = expires  # A reading of `time.monotonic` after which there is no waiting.
        self.max_bytes = max_bytes  # Of the response's body, after decompression.

    def wait(self, attempt: Callable[..., _T | None], *arguments: Any) -> _T:
        """Repeat `attempt(nap, *arguments)`, which blocks for at most `nap`, until it is not None.

        Raise `ConnectionAbortedError` if the scope is closed, and `TimeoutError` if time runs out.
        """
        while not self.scope.closed:
            start = time.monotonic()
            nap = min(NAP, self.seconds, self.expires - start)
            if nap <= 0:
                raise TimeoutError
            result = attempt(nap, *arguments)
            self.seconds -= time.monotonic() - start
            if result is not None:
                return result
        raise ConnectionAbortedError
