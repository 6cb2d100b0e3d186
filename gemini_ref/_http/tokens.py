"""Asks the caller's function for a Vertex token (AUTH-3)."""

import os
import threading
from collections.abc import Callable

from .._errors import NetworkError
from .waiting import Allowance

# One lock for each function, whichever clients share it, since credentials are seldom safe for
# threads. A child after `fork` gets new ones: it may have inherited a lock that is held.
_locks: "dict[tuple[int, int], threading.RLock]" = {}


def ask(function: Callable[[], str], refused: str | None, allowance: Allowance) -> str:
    """Return a token. If one was `refused` with a 401, first tell a function that wants to know.

    A function usually fails because its own server did, so that is a fault of the network.
    """
    owner = getattr(function, "__self__", function)  # A method is a new object at each mention.
    lock = _locks.setdefault((os.getpid(), id(owner)), threading.RLock())
    try:
        allowance.wait(lambda nap: lock.acquire(timeout=nap) or None)
    except OSError:
        why = f"the {allowance.scope.closed} was closed" if allowance.scope.closed else "timed out"
        error = NetworkError(f"{why} while another thread was getting a token")
        error.sent, error.timed_out = False, not allowance.scope.closed
        error.retryable = error.timed_out
        raise error from None
    try:
        if refused is not None and hasattr(function, "refused"):
            function.refused(refused)
        return function()
    except NetworkError as error:
        error.sent = False
        raise
    except Exception as cause:
        # SECRET-2: its message could hold a credential.
        failure = NetworkError(f"the token function raised {type(cause).__name__}")
        failure.sent = False
        raise failure from cause
    finally:
        lock.release()
