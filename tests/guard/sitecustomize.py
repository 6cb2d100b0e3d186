"""Notices any attempt to reach beyond loopback. Child processes load this through PYTHONPATH.

It wraps the calls of `socket`. An audit hook would be shorter, but with one, Python 3.11 can fail
to start a thread under coverage.
"""

import functools
import os
import socket
import sys

attempts = []


def check(host):
    if __name__ == "sitecustomize" and "guard.sitecustomize" in sys.modules:
        return  # This is a worker of pytest-xdist, in which the tests' own copy watches.
    if host not in ("127.0.0.1", "::1", "localhost"):
        if __name__ == "sitecustomize":
            os._exit(97)
        attempts.append(host)  # The error alone would pass for an ordinary network fault.
        raise OSError(f"the tests may not reach {host!r}")


def watch_look_up(look_up):
    @functools.wraps(look_up)
    def watched(host, *arguments, **keywords):
        check(host)
        return look_up(host, *arguments, **keywords)

    return watched


def watch_connect(connect):
    def watched(sock, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(sock, address)

    return watched


for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
    setattr(socket, name, watch_look_up(getattr(socket, name)))
for name in ("connect", "connect_ex"):
    setattr(socket.socket, name, watch_connect(getattr(socket.socket, name)))
