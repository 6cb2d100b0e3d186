"""The connection that urllib3's pools make for us. It adds two things to urllib3's own:

- It connects, writes and reads in naps, as `waiting.py` describes.
- It notes whether the request can have reached the server (RETRY-7).

A pool does not show which connection a request gets. So the transport puts a `Trip` in `current`,
and the connection finds it there.
"""

import contextlib
import contextvars
import copy
import http.client
import io
import queue
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util.ssltransport import SSLTransport

from .waiting import Allowance

BLOCK = 256 * 1024  # The most bytes in one read or write.
# LIMIT-6: a model can think in silence for longer than some NATs remember a connection.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 5}


class Trip:
    """How far one request has got."""

    def __init__(self, allowance: Allowance, query: str) -> None:
        self.allowance = allowance
        # SECRET-2: a pool logs what it requests, and an upload's query is a credential for that
        # upload. So the pool gets the path alone, and the connection adds this.
        self.query = query
        self.reused = False  # Its connection had served another request.
        self.sent = False  # All of the request was written, so the server may have acted on it.
        self.sock: Any = None


current: contextvars.ContextVar[Trip] = contextvars.ContextVar("trip")


class _Socket:
    """Stands in for a connected socket, and does its reads and writes in naps."""

    allowance: Allowance | None = None  # Of the request that it serves, or served last.

    def __init__(self, sock: Any) -> None:
        self._sock = sock
        # For TLS inside a proxy's TLS, urllib3 lays an `SSLTransport` over the real socket.
        self._real: Any = sock.socket if isinstance(sock, SSLTransport) else sock
        self._nap = 0.0
        with contextlib.suppress(OSError):  # Wine and early WSL refuse some of these.
            self._real.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    self._real.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sock, name)

    def settimeout(self, seconds: object) -> None:
        """Pass over urllib3's time-outs. The allowance takes their place."""

    def sendall(self, data: Any) -> None:
        view = memoryview(data)
        for start in range(0, len(view), BLOCK):
            block = view[start : start + BLOCK]
            if self._sock is not self._real:  # Its own `send` would lose data when a nap ends.
                self._sock.sslobj.write(block)
                block = memoryview(self._sock.outgoing.read())
            while block:
                block = block[self.patiently(self._real.send, block) :]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self, self._sock), 64 * 1024)

    def hang_up(self) -> None:
        """Tell the server that we have left, whichever thread holds the socket."""
        with contextlib.suppress(OSError):
            # An SSLSocket's own method would also drop its TLS state, under the reader.
            socket.socket.shutdown(self._real, socket.SHUT_RDWR)

    def patiently(self, operation: Callable[[Any], int], buffer: Any) -> int:
        """Do one read or write, and return its count of bytes."""
        assert self.allowance is not None
        return self.allowance.wait(self._attempt, operation, buffer)

    def _attempt(self, nap: float, operation: Callable[[Any], int], buffer: Any) -> int | None:
        if nap != self._nap:
            self._real.settimeout(nap)
            self._nap = nap
        try:
            return operation(buffer)
        except TimeoutError as error:
            if error.errno is not None:  # It is the system's: keepalive has found the peer gone.
                raise
            return None


class _Reader(io.RawIOBase):
    """A socket's file. The usual one cannot be read again after a time-out."""

    def __init__(self, napping: _Socket, sock: Any) -> None:
        self._patiently, self._receive = napping.patiently, sock.recv_into
        self._file = sock.makefile("rb", 0)  # A socket stays open for as long as it has a file.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._patiently(self._receive, buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def begin(self) -> None:
        super().begin()
        # LIMIT-8: a gateway may send 103 Early Hints first. http.client passes over 100 only.
        while 102 <= self.status < 200:
            self.headers = None  # type: ignore[assignment]  # This lets it begin again.
            super().begin()
        if self.headers.defects or self.headers.get_payload():
            # SECRET-2: urllib3 would log the malformed lines, and they may echo a credential.
            raise http.client.HTTPException("malformed response headers")


class _Connection(HTTPConnection):
    response_class = _Response
    sock: Any

    def connect(self) -> None:
        """Look up the host, and open the socket, any tunnel through a proxy, and TLS.

        These steps cannot nap. So a thread takes them for a copy of this connection, while we nap.
        If we stop waiting, the thread closes the copy once it is done. It never sends a request.
        """
        twin = copy.copy(self)
        opening: futures.Future[None] = futures.Future()
        try:
            try:
                threading.Thread(target=twin._open, args=(opening,), daemon=True).start()
            except RuntimeError:  # Python starts no thread while it exits.
                twin._open(opening)
            current.get().allowance.wait(lambda nap: futures.wait([opening], nap).done or None)
            opening.result()
        except BaseException:
            opening.add_done_callback(lambda _: twin.close())
            raise
        vars(self).update(vars(twin), sock=_Socket(twin.sock))

    def _open(self, opening: futures.Future[None]) -> None:
        try:
            super().connect()
        except BaseException as error:
            opening.set_exception(error)
        else:
            opening.set_result(None)

    def request(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        """Write a request, and note whether all of it went out."""
        if self.sock is None:
            self.connect()
        trip = current.get()
        trip.sock, trip.reused = self.sock, self.sock.allowance is not None
        self.sock.allowance = trip.allowance
        # A server may refuse and hang up before it has read the body. Its answer says why.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            super().request(method, url + trip.query, *args, **kwargs)
            trip.sent = True


class _TLSConnection(_Connection, HTTPSConnection):
    pass


class _IdleConnections(queue.LifoQueue[Any]):
    """A pool's stack of connections, without the lock that a `fork` could leave held for ever.

    Our pools never wait for a connection, and `list.pop` and `list.append` are atomic.
    """

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        try:
            return self.queue.pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if item is not None:  # None stands for room for a connection, which there always is.
            self.queue.append(item)


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection
    QueueCls = _IdleConnections


class _TLSPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TLSConnection
    QueueCls = _IdleConnections


POOL_CLASSES = {"http": _Pool, "https": _TLSPool}
