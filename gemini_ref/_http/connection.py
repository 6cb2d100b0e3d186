"""The connection that urllib3's pools make for us. It adds three things to urllib3's own:

- One allowance of time covers every read and write of a request (LIMIT-1). A socket's time-out
  starts again with each byte, so a server that drips its headers would never meet it.
- It notes whether the request can have reached the server (RETRY-7).
- Another thread can end it at any point, from the moment that it has a socket (LIMIT-7).

A pool does not show which connection a request gets. So the transport puts an `Exchange` in
`current`, and the connection finds it there.
"""

import contextlib
import contextvars
import http.client
import io
import queue
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, TypeVar

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

_T = TypeVar("_T")
_CONNECT_SECONDS = 10
BLOCK = 256 * 1024  # The most bytes in one read or write.

# LIMIT-6: a model can think in silence for longer than some NATs remember a connection.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 5}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _KEEPALIVE.items()
    if hasattr(socket, name)
]


class Exchange:
    """One request and its response: the time that they may take, and how far they have got."""

    def __init__(self, seconds: float, expires: float, query: str) -> None:
        # SECRET-2: a pool logs what it requests, and an upload's query is a credential for that
        # upload. So the pool gets the path alone, and the connection adds this.
        self.query = query
        self.seconds = seconds  # What is left of the time for waiting on the network.
        self.expires = expires  # A reading of `time.monotonic` after which there is no waiting.
        self.reused = False  # Its connection had served another request.
        self.sent = False  # All of the request was written, so the server may have acted on it.
        self._ended = False
        self._socket: Any = None

    def time_left(self) -> float:
        """Return the seconds that the next wait may take, or raise `TimeoutError`."""
        left = min(self.seconds, self.expires - time.monotonic())
        if left <= 0:
            raise TimeoutError
        return left

    def wait(self, sock: Any, operation: Callable[[Any], _T], argument: Any) -> _T:
        """Do one blocking operation on a socket, and charge its time to the allowance."""
        sock.settimeout(self.time_left())
        start = time.monotonic()
        result = operation(argument)
        self.seconds -= time.monotonic() - start
        return result

    def watch(self, sock: Any) -> None:
        """Note the socket that `end` must shut down, or raise if it has been called already."""
        # `end` sets and reads these two in the opposite order, so one side always sees the other.
        self._socket = sock
        if self._ended:
            raise ConnectionAbortedError

    def end(self) -> None:
        """Wake the thread that waits on this exchange, and make it fail."""
        self._ended = True
        if self._socket is not None:
            plain = getattr(self._socket, "socket", self._socket)  # Under TLS within TLS.
            with contextlib.suppress(OSError):
                # An SSLSocket's own method would also drop its TLS state, under the reader.
                socket.socket.shutdown(plain, socket.SHUT_RDWR)


current: contextvars.ContextVar[Exchange] = contextvars.ContextVar("exchange")


class _TimedReader(io.RawIOBase):
    """A socket's file, whose reads are charged to an exchange."""

    def __init__(self, file: Any, sock: Any, exchange: Exchange) -> None:
        self._file, self._sock, self._exchange = file, sock, exchange

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        return self._exchange.wait(self._sock, self._file.readinto, buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_TimedReader(self.fp.detach(), sock, current.get()), 64 * 1024)

    def begin(self) -> None:
        super().begin()
        # LIMIT-8: a gateway may send 103 Early Hints first. http.client passes over 100 only.
        while 102 <= self.status < 200:
            self.headers = None  # type: ignore[assignment]  # This lets it begin again.
            super().begin()
        if self.headers.defects or self.headers.get_payload():
            # SECRET-2: urllib3 would log the malformed lines, and they may echo a credential.
            raise http.client.HTTPException("malformed response headers")


class _Timed(HTTPConnection):
    response_class = _TimedResponse
    _has_served = False
    _pending: list[bytes] | None = None  # A request's head and body, while they are gathered.

    def connect(self) -> None:
        """Open the socket, any tunnel through a proxy, and TLS."""
        exchange = current.get()
        self._has_served = False
        start, seconds, expires = time.monotonic(), exchange.seconds, exchange.expires
        self._handle: socket.socket | None = None
        try:
            super().connect()
        finally:
            if self._handle is not None:
                self._handle.close()
            exchange.seconds, exchange.expires = seconds - (time.monotonic() - start), expires

    def _new_conn(self) -> socket.socket:
        """Return a TCP connection. urllib3's own would hide its socket until it was connected."""
        exchange = current.get()
        family = urllib3.util.connection.allowed_gai_family()
        host = self._dns_host.strip("[]")
        *others, last = socket.getaddrinfo(host, self.port, family, socket.SOCK_STREAM)
        for address in others:
            with contextlib.suppress(OSError):
                return self._connect_to(address, exchange)
        return self._connect_to(last, exchange)

    def _connect_to(self, address: Any, exchange: Exchange) -> socket.socket:
        family, kind, protocol, _, peer = address
        sock = socket.socket(family, kind, protocol)
        start = time.monotonic()
        try:
            for option in _SOCKET_OPTIONS:
                sock.setsockopt(*option)
            exchange.watch(sock)
            sock.settimeout(min(_CONNECT_SECONDS, exchange.time_left()))
            sock.connect(peer)
            # TLS takes the socket over, so the handshake is watched through a second handle.
            self._handle = sock.dup()
            exchange.watch(self._handle)
            # The tunnel and the handshake get the rest of this address's time to connect.
            exchange.expires = min(exchange.expires, start + _CONNECT_SECONDS)
            sock.settimeout(exchange.time_left())
        except BaseException:
            sock.close()
            raise
        finally:
            exchange.seconds -= time.monotonic() - start
        return sock

    def request(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        """Write a request, and note whether all of it went out."""
        if self.sock is None:
            self.connect()
        exchange = current.get()
        exchange.watch(self.sock)
        exchange.reused, self._has_served = self._has_served, True
        pieces: list[bytes] = []
        self._pending = pieces
        try:
            super().request(method, url + exchange.query, *args, **kwargs)
        finally:
            self._pending = None
        if sum(map(len, pieces)) <= BLOCK:  # A small request takes one write, in place of two.
            pieces = [b"".join(pieces)]
        # A server may refuse and hang up before it has read the body. Its answer says why.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            for piece in pieces:
                self.send(piece)
            exchange.sent = True

    def send(self, data: Any) -> None:
        """Write bytes, a block at a time, so that a slow reader is timed out too."""
        if self._pending is not None:
            self._pending.append(data)
            return
        exchange, view = current.get(), memoryview(data)
        for start in range(0, len(view), BLOCK):
            exchange.wait(self.sock, self.sock.sendall, view[start : start + BLOCK])


class _TimedTLS(_Timed, HTTPSConnection):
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
    ConnectionCls = _Timed
    QueueCls = _IdleConnections


class _TLSPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TimedTLS
    QueueCls = _IdleConnections


POOL_CLASSES = {"http": _Pool, "https": _TLSPool}
