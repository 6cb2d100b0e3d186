"""HTTP, on urllib3's pools. What holds here:

1. A request is sent once. urllib3's retries are off, and no redirect is followed (SECRET-3).
2. A connection is used again only if its response was read to the end, and never on both sides
   of a `fork` (LIMIT-6).
3. After `close`, nothing more is sent, and every wait on a socket ends (LIMIT-7).
4. Every fault comes out as one of our errors, with no credential in it or behind it (SECRET-2).
"""

import http.client
import os
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3

from .._errors import GeminiError, InvalidRequest, NetworkError, ProtocolError, Redactor
from .._request.encoding import Pieces
from . import connection, environment
from .connection import BLOCK, Exchange

_FAULTS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
_NO_RETRIES = urllib3.Retry(False, redirect=False)


class Limits(NamedTuple):
    """What one request may take."""

    timeout: float  # Seconds spent waiting on the network. The caller's own time is not counted.
    expires: float  # A reading of `time.monotonic` after which there is no more waiting.
    max_bytes: int  # Of the response's body, after decompression.


class _Route(NamedTuple):
    """How one origin is reached."""

    pool: urllib3.HTTPConnectionPool
    peer: str  # The origin and any proxy, for error messages.
    prefix: str  # What goes before the path. A proxy that is no tunnel needs the whole URL.
    secrets: list[str]  # The proxy's.


class Transport:
    """The connections of one client. Any number of threads can use it."""

    def __init__(self) -> None:
        self._routes: dict[str, _Route] = {}
        self._running: set[Exchange] = set()
        self._pid = os.getpid()
        self._closed = False

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Pieces | None,
        limits: Limits,
        redactor: Redactor,
    ) -> "Response":
        """Return the response once its headers are in. The caller must close it."""
        self._leave_parent()
        scheme, _, netloc, path = url.split("/", 3)
        path, mark, query = path.partition("?")
        route = self._route(f"{scheme}//{netloc}")
        for secret in route.secrets:
            redactor.add(secret)
        if isinstance(body, Pieces):  # urllib3 would send it in chunks, which not all servers take.
            headers = {**headers, "content-length": str(len(body))}

        exchange = Exchange(limits.timeout, limits.expires, mark + query)
        while True:
            raw, exchange.reused = None, False
            try:
                self._running.add(exchange)  # From here on, `close` finds it.
                if self._closed:
                    raise InvalidRequest("the client is closed")
                raw = _open(route, exchange, method, f"{route.prefix}/{path}", headers, body)
                return Response(self, route, exchange, raw, limits.max_bytes, redactor)
            except InvalidRequest:  # It is a ValueError, but no fault of the network.
                raise
            except _FAULTS as cause:
                error = self._explain(cause, route, exchange, redactor)
            finally:
                if raw is None:
                    self._running.discard(exchange)
            # If the server closed a kept connection just as we wrote, another try risks nothing.
            was_stale = exchange.reused and not exchange.sent
            if not was_stale or not error.retryable or getattr(error, "timed_out", False):
                raise error  # Out here it has no chained cause, which could hold a credential.

    def close(self) -> None:
        """Close idle connections, and end those in use, whichever thread is waiting on them."""
        self._closed = True
        self._leave_parent()
        for exchange in list(self._running):
            exchange.end()
        self._close_pools()

    def _close_pools(self) -> None:
        routes, self._routes = self._routes, {}
        for route in list(routes.values()):
            route.pool.close()

    def _leave_parent(self) -> None:
        """After a fork the sockets are the parent's. Closing our copies does not disturb them."""
        if self._pid != os.getpid():
            self._close_pools()
            self._running = set()
            self._pid = os.getpid()

    def _route(self, origin: str) -> _Route:
        routes = self._routes
        if origin not in routes:
            routes.setdefault(origin, self._new_route(origin))
        return routes[origin]

    def _new_route(self, origin: str) -> _Route:
        address = urlsplit(origin)
        host = str(address.hostname)
        port = address.port or urllib3.connection.port_by_scheme[address.scheme]
        proxy = environment.proxy_for(address.scheme, host, port)
        settings: dict[str, Any] = {"retries": _NO_RETRIES, "timeout": None}
        if origin.startswith("https:") or (proxy and proxy.url.startswith("https:")):
            settings["ssl_context"] = environment.tls_context()

        peer, prefix, secrets = f"{host}:{port}", "", []
        if proxy is None:
            manager = urllib3.PoolManager(**settings)
        else:
            tls = settings.get("ssl_context")
            manager = urllib3.ProxyManager(
                proxy.url, proxy_headers=proxy.headers, proxy_ssl_context=tls, **settings
            )
            peer, secrets = f"{peer} through the proxy {proxy.url}", proxy.secrets
            if address.scheme == "http":
                prefix = origin
        manager.pool_classes_by_scheme = connection.POOL_CLASSES
        # Asking the manager once, and then its pool, saves parsing the URL for each request.
        pool = manager.connection_from_host(host, port, address.scheme)
        return _Route(pool, peer, prefix, secrets)

    def _explain(
        self, cause: BaseException, route: _Route, exchange: Exchange, redactor: Redactor
    ) -> GeminiError:
        """Return our error for a fault of the socket, of TLS or of HTTP."""
        if isinstance(cause, urllib3.exceptions.DecodeError):
            return ProtocolError("the response is labelled gzip but is not valid gzip")
        cause = _unwrapped(cause)
        # A malformed line is left out: http.client may have cut it in the middle of a credential.
        detail = type(cause).__name__
        if isinstance(cause, OSError):
            detail = redactor.excerpt(str(cause))

        timed_out = isinstance(cause, TimeoutError)
        if self._closed:
            message = f"the client was closed during a request to {route.peer}"
        elif timed_out and exchange.sent:
            message = f"timed out waiting for {route.peer}"
        elif timed_out:
            message = f"timed out reaching {route.peer}"
        elif isinstance(cause, http.client.IncompleteRead):
            message = f"the connection to {route.peer} closed in the middle of the response"
        elif exchange.sent:
            message = f"the connection to {route.peer} failed: {detail}"
        else:
            message = f"cannot reach {route.peer}: {detail}"
        error = NetworkError(message)
        error.timed_out, error.sent = timed_out, exchange.sent
        error.retryable = not self._closed and not isinstance(cause, ssl.SSLCertVerificationError)
        return error


class Response:
    """A status, headers, and a body to be read as it arrives."""

    def __init__(
        self,
        transport: Transport,
        route: _Route,
        exchange: Exchange,
        raw: urllib3.BaseHTTPResponse,
        max_bytes: int,
        redactor: Redactor,
    ) -> None:
        self.status = raw.status
        self.headers: Mapping[str, str] = raw.headers
        # Without a length or chunks, the end of the body looks the same as a lost connection.
        self.delimited = raw.chunked or raw.length_remaining is not None
        self._transport, self._route, self._exchange = transport, route, exchange
        self._raw, self._redactor = raw, redactor
        self._max_bytes = self._room = max_bytes
        self._encoding = raw.headers.get("content-encoding", "identity").lower()
        exchange.sent = True  # It was answered, even if the server did not wait for all of it.

    def read(self) -> bytes:
        """Return whatever has arrived, waiting only if nothing has. At the end, return b""."""
        if self._encoding not in ("identity", "gzip"):  # Only gzip is asked for and known bounded.
            raise ProtocolError("the response has a Content-Encoding that was not asked for")
        try:
            data = self._raw.read1(BLOCK, decode_content=self._encoding == "gzip")
        except _FAULTS as cause:
            error = self._transport._explain(cause, self._route, self._exchange, self._redactor)
        else:
            self._room -= len(data)
            if self._room >= 0:
                return data
            error = ProtocolError(  # LIMIT-4
                f"the response is over the limit of {self._max_bytes:,} bytes; "
                "max_response_bytes sets another"
            )
            error.over_limit = True
        raise error

    def close(self) -> None:
        """Close the connection (LIMIT-5), unless it went back to its pool at the body's end."""
        self._raw.close()
        self._transport._running.discard(self._exchange)


def _open(
    route: _Route,
    exchange: Exchange,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: Any,
) -> urllib3.BaseHTTPResponse:
    previous = connection.current.set(exchange)
    try:
        return route.pool.urlopen(
            method,
            target,
            body,
            headers,
            retries=_NO_RETRIES,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
    finally:
        connection.current.reset(previous)


def _unwrapped(error: BaseException) -> BaseException:
    """Return the error that says what happened, from inside those that urllib3 wraps it in."""
    while isinstance(error, urllib3.exceptions.HTTPError):
        inner = [item for item in (*error.args, error.__cause__) if isinstance(item, Exception)]
        if not inner:
            break
        error = inner[0]
    return error
