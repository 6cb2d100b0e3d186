"""Notices any attempt to reach beyond loopback. Child processes load this through PYTHONPATH."""

import os
import sys

attempts = []


def watch(event, args):
    if event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    else:
        return
    if __name__ == "sitecustomize" and "guard.sitecustomize" in sys.modules:
        return  # This is a worker of pytest-xdist, in which the tests' own copy watches.
    if host not in ("127.0.0.1", "::1", "localhost"):
        if __name__ == "sitecustomize":
            os._exit(97)
        attempts.append(host)  # The error alone would pass for an ordinary network fault.
        raise OSError(f"the tests may not reach {host!r}")


sys.addaudithook(watch)
