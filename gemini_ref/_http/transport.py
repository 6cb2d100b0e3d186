"""HTTP, on urllib3's pools. What holds here:

1. A request is sent once. urllib3's retries are off, and no redirect is followed (SECRET-3).
2. A connection is used again only if its response was read to the end, and never on both sides
   of a `fork` (LIMIT-6).
3. Once its scope is closed, no more of a request is sent (LIMIT-7).
4. Every fault comes out as one of our errors, with no credential in it or behind it (SECRET-2).
"""

import errno
import http.client
import os
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import urllib3

from .._errors import GeminiError, NetworkError, ProtocolError, Redactor
from .._request.encoding import Body
from . import connection, environment
from .connection import BLOCK, Trip
from .waiting import Allowance

_FAULTS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
_NO_RETRIES = urllib3.Retry(False)
_CONNECT_SECONDS = 10  # For each address of a host, and again for a tunnel and for TLS.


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
        self._unread: set[Trip] = set()  # Those whose responses have not been closed.
        self._pid = os.getpid()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: Body | None,
        allowance: Allowance,
        redactor: Redactor,
    ) -> "Response":
        """Return the response once its headers are in. The caller must close it."""
        self._leave_parent()
        scheme, _, netloc, path = url.split("/", 3)
        path, mark, query = path.partition("?")
        origin, routes = f"{scheme}//{netloc}", self._routes
        route = routes.get(origin) or routes.setdefault(origin, _new_route(origin))
        for secret in route.secrets:
            redactor.add(secret)
        if isinstance(body, list):  # urllib3 would send it in chunks, which not all servers take.
            headers = {**headers, "content-length": str(sum(map(len, body)))}

        while True:
            trip = Trip(allowance, mark + query)
            previous = connection.current.set(trip)
            try:
                raw = route.pool.urlopen(
                    method,
                    f"{route.prefix}/{path}",
                    body,  # type: ignore[arg-type]
                    headers,
                    retries=_NO_RETRIES,
                    redirect=False,
                    assert_same_host=False,
                    preload_content=False,
                )
                return Response(raw, trip, route.peer, redactor, self._unread)
            except _FAULTS as cause:
                error = _explain(cause, trip, route.peer, redactor)
            finally:
                connection.current.reset(previous)
            # If the server closed a kept connection just as we wrote, another try risks nothing.
            was_stale = trip.reused and not trip.sent
            if not was_stale or not error.retryable or error.timed_out:
                raise error  # Out here it has no chained cause, which could hold a credential.

    def close(self) -> None:
        """Close idle connections, and hang up those of streams that nobody may be reading."""
        self._leave_parent()
        for trip in list(self._unread):
            trip.sock.hang_up()
        self._close_pools()

    def _close_pools(self) -> None:
        routes, self._routes = self._routes, {}
        for route in list(routes.values()):
            route.pool.close()

    def _leave_parent(self) -> None:
        """After a fork the sockets are the parent's. Closing our copies does not disturb them."""
        if self._pid != os.getpid():
            self._close_pools()
            self._unread = set()
            self._pid = os.getpid()


def _new_route(origin: str) -> _Route:
    address = urlsplit(origin)
    host = str(address.hostname)
    port = address.port or urllib3.connection.port_by_scheme[address.scheme]
    proxy = environment.proxy_for(address.scheme, host, port)
    settings: dict[str, Any] = {"timeout": _CONNECT_SECONDS}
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


class Response:
    """A status, headers, and a body to be read as it arrives."""

    def __init__(
        self,
        raw: urllib3.BaseHTTPResponse,
        trip: Trip,
        peer: str,
        redactor: Redactor,
        unread: set[Trip],
    ) -> None:
        self.status = raw.status
        self.headers: Mapping[str, str] = raw.headers
        # Without a length or chunks, the end of the body looks the same as a lost connection.
        self.delimited = raw.chunked or raw.length_remaining is not None
        self._raw, self._trip, self._peer, self._redactor = raw, trip, peer, redactor
        self._room = trip.allowance.max_bytes
        self._encoding = raw.headers.get("content-encoding", "identity").lower()
        trip.sent = True  # It was answered, even if the server did not wait for all of it.
        self._unread = unread
        unread.add(trip)

    def read(self) -> bytes:
        """Return whatever has arrived, waiting only if nothing has. At the end, return b""."""
        if self._encoding not in ("identity", "gzip"):  # Only gzip is asked for and known bounded.
            raise ProtocolError("the response has a Content-Encoding that was not asked for")
        error: GeminiError
        try:
            data = self._raw.read1(BLOCK, decode_content=self._encoding == "gzip")
        except urllib3.exceptions.DecodeError:
            error = ProtocolError("the response is labelled gzip but is not valid gzip")
        except _FAULTS as cause:
            error = _explain(cause, self._trip, self._peer, self._redactor)
        else:
            self._room -= len(data)
            if self._room >= 0:
                return data
            error = ProtocolError(  # LIMIT-4
                f"the response is over the limit of {self._trip.allowance.max_bytes:,} bytes",
                option="max_response_bytes",
                advice="max_response_bytes sets another",
            )
            error.over_limit = True
        raise error

    def close(self) -> None:
        """Close the connection (LIMIT-5), unless it went back to its pool at the body's end."""
        self._raw.close()
        self._unread.discard(self._trip)


def _explain(cause: BaseException, trip: Trip, peer: str, redactor: Redactor) -> NetworkError:
    """Return our error for a fault of the socket, of TLS or of HTTP."""
    cause = _unwrapped(cause)
    # A malformed line is left out: http.client may have cut it in the middle of a credential.
    detail = type(cause).__name__
    if isinstance(cause, OSError):
        detail = redactor.excerpt(str(cause))
    distrusted = isinstance(cause, ssl.SSLCertVerificationError)
    if distrusted:
        detail += f". {environment.IF_NO_AUTHORITY}"
    elif getattr(cause, "errno", None) == errno.EMFILE:
        detail += f". {environment.IF_NO_DESCRIPTOR}"

    closed, timed_out = trip.allowance.scope.closed, isinstance(cause, TimeoutError)
    if closed:
        message = f"the {closed} was closed during a request to {peer}"
    elif timed_out and trip.sent:
        message = f"timed out waiting for {peer}"
    elif timed_out:
        message = f"timed out reaching {peer}"
    elif isinstance(cause, http.client.IncompleteRead):
        message = f"the connection to {peer} closed in the middle of the response"
    elif trip.sent:
        message = f"the connection to {peer} failed: {detail}"
    else:
        message = f"cannot reach {peer}: {detail}"
    error = NetworkError(message)
    error.timed_out, error.sent = timed_out, trip.sent
    error.retryable = not closed and not distrusted
    return error


def _unwrapped(error: BaseException) -> BaseException:
    """Return the error that says what happened, from inside those that urllib3 wraps it in."""
    while isinstance(error, urllib3.exceptions.HTTPError):
        inner = [item for item in (*error.args, error.__cause__) if isinstance(item, Exception)]
        if not inner:
            break
        error = inner[0]
    return error
