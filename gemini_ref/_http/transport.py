"""HTTP, and the only importer of urllib3. It sends a request once and never follows a redirect.

It keeps urllib3 connections itself rather than in a `PoolManager`, for two things that a pool
hides. One allowance of time has to cover every read and write of an exchange, or a server that
drips its headers or chunk sizes is never timed out. And callers must know whether a failed
request can have reached the server.

A connection is either idle or owned by one `Response`. There is no lock to be caught by `fork`:
`list.pop` and `list.append` are atomic.
"""

import base64
import contextlib
import http.client
import io
import ipaddress
import os
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig

from .._errors import GeminiError, InvalidRequest, NetworkError, ProtocolError, Redactor

_T = TypeVar("_T")
_CONNECT_SECONDS = 10
_BLOCK = 256 * 1024
_MAX_IDLE = 64  # Connections kept for each origin.
_FAULTS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)

# A model can think for minutes in silence, which is longer than some NATs remember a connection.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 5}
_SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, k), v)
        for k, v in _KEEPALIVE.items()
        if k in dir(socket)
    ),
]


class Limits(NamedTuple):
    timeout: float  # Seconds spent waiting on the network. The caller's own time is not counted.
    expires: float  # A reading of `time.monotonic` after which there is no more waiting.
    max_bytes: int  # Of the body, after decompression.


class _Allowance:
    def __init__(self, seconds: float, expires: float) -> None:
        self.seconds = seconds
        self.expires = expires

    def left(self) -> float:
        left = min(self.seconds, self.expires - time.monotonic())
        if left <= 0:
            raise TimeoutError
        return left

    def spend(self, sock: Any, operation: Callable[[Any], _T], argument: Any) -> _T:
        sock.settimeout(self.left())
        start = time.monotonic()
        result = operation(argument)
        self.seconds -= time.monotonic() - start
        return result


class _TimedReader(io.RawIOBase):
    def __init__(self, raw: Any, sock: Any, allowance: _Allowance) -> None:
        self._raw, self._sock, self._allowance = raw, sock, allowance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        return self._allowance.spend(self._sock, self._raw.readinto, buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _HTTPResponse(http.client.HTTPResponse):
    def begin(self) -> None:
        super().begin()
        if self.headers.defects or self.headers.get_payload():
            # urllib3 would log the malformed lines, and they may echo a credential.
            raise http.client.HTTPException("malformed response headers")


class _Timed(HTTPConnection):
    """Charges every read and write, a proxy's tunnel included, to `allowance`."""

    allowance: _Allowance

    def response_class(self, sock: Any, *args: Any, **kwargs: Any) -> _HTTPResponse:  # type: ignore[override]
        response = _HTTPResponse(sock, *args, **kwargs)
        reader = _TimedReader(response.fp.detach(), sock, self.allowance)
        response.fp = io.BufferedReader(reader, 64 * 1024)
        return response

    def send(self, data: Any) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _BLOCK):
            self.allowance.spend(self.sock, self.sock.sendall, view[start : start + _BLOCK])


class _TimedTLS(_Timed, HTTPSConnection):
    pass


class _Route(NamedTuple):
    """How to reach one origin."""

    scheme: str
    host: str
    port: int
    proxy: urllib3.util.Url | None
    proxy_headers: dict[str, str]
    proxy_secrets: list[str]
    idle: list[_Timed]


class Transport:
    def __init__(self) -> None:
        self._routes: dict[tuple[str, str], _Route] = {}
        self._busy: set[Any] = set()
        self._tls: ssl.SSLContext | None = None
        self._pid = os.getpid()
        self._closed = False

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        limits: Limits,
        redactor: Redactor,
    ) -> "Response":
        """Return the response once its headers are in. The caller must close it."""
        if self._closed:
            raise InvalidRequest("the client is closed")
        self._leave_parent()
        scheme, netloc, path, query, _ = urlsplit(url)
        route = self._routes.get((scheme, netloc))
        route = route or self._routes.setdefault((scheme, netloc), _route(url))
        for secret in route.proxy_secrets:
            redactor.add(secret)
        target = f"{path or '/'}?{query}" if query else path or "/"
        if route.proxy and scheme == "http":
            target, headers = f"http://{netloc}{target}", {**headers, **route.proxy_headers}

        allowance = _Allowance(limits.timeout, limits.expires)
        while True:
            connection = self._take(route)
            reused, sent, sock, raw = not connection.is_closed, False, None, None
            try:
                if not reused:
                    _connect(connection, allowance)
                sock, connection.allowance = connection.sock, allowance
                self._busy.add(sock)
                # A server may refuse and hang up before it has read the body. Its answer says why.
                with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                    connection.request(method, target, body, headers, preload_content=False)
                    sent = True
                raw = connection.getresponse()
                return Response(self, route, connection, sock, raw, limits.max_bytes, redactor)
            except _FAULTS as cause:
                error = _explain(cause, route, redactor, sent)
                error.retryable &= not self._closed
                stale = reused and not sent and not isinstance(cause, TimeoutError)
            finally:
                if raw is None:
                    self._release(route, connection, sock, reusable=False)
            # If the server closed a kept connection just as we wrote, another try risks nothing.
            if not stale or self._closed:
                raise error  # Out here it has no chained cause, which could hold a credential.

    def close(self) -> None:
        """Close idle connections, and end those in use, whichever thread is reading them."""
        self._closed = True
        self._leave_parent()
        self._close_idle()
        for sock in list(self._busy):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(getattr(sock, "socket", sock), socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._close_idle()

    def _close_idle(self) -> None:
        for route in list(self._routes.values()):
            while connection := _pop(route.idle):
                connection.close()

    def _leave_parent(self) -> None:
        """After a fork the sockets are the parent's. Closing our copies does not disturb them."""
        if self._pid != os.getpid():
            self._close_idle()
            self._busy = set()
            self._pid = os.getpid()

    def _take(self, route: _Route) -> _Timed:
        while connection := _pop(route.idle):
            if connection.is_connected:  # False once the server has closed it.
                return connection
            connection.close()
        proxy = route.proxy
        options: dict[str, Any] = {"socket_options": _SOCKET_OPTIONS}
        host, port = (
            (str(proxy.host).strip("[]"), proxy.port) if proxy else (route.host, route.port)
        )
        if route.scheme == "http" and not (proxy and proxy.scheme == "https"):
            return _Timed(host, port, **options)
        self._tls = self._tls or _tls_context()
        if proxy and route.scheme == "https":
            config = ProxyConfig(self._tls, False, None, None)
            options.update(proxy=proxy, proxy_config=config)
        connection = _TimedTLS(host, port, ssl_context=self._tls, **options)
        if proxy and route.scheme == "https":
            connection.set_tunnel(route.host, route.port, route.proxy_headers, str(proxy.scheme))
        return connection

    def _release(self, route: _Route, connection: _Timed, sock: Any, reusable: bool) -> None:
        ours = sock in self._busy and self._pid == os.getpid()
        self._busy.discard(sock)
        if reusable and ours and not self._closed and len(route.idle) < _MAX_IDLE:
            route.idle.append(connection)
        else:
            connection.close()


class Response:
    """A status, headers, and a body to be read as it arrives."""

    def __init__(
        self,
        transport: Transport,
        route: _Route,
        connection: _Timed,
        sock: Any,
        raw: urllib3.HTTPResponse,
        max_bytes: int,
        redactor: Redactor,
    ) -> None:
        self.status = raw.status
        self.headers: Mapping[str, str] = raw.headers
        # Without a length or chunks, the end of the body looks the same as a lost connection.
        self.delimited = raw.chunked or raw.length_remaining is not None
        self._transport, self._route, self._connection, self._sock = (
            transport,
            route,
            connection,
            sock,
        )
        self._raw, self._redactor = raw, redactor
        self._max_bytes = self._room = max_bytes
        self._encoding = raw.headers.get("content-encoding", "identity").lower()
        self._complete = self._closed = False

    def read(self) -> bytes:
        """Return whatever has arrived, waiting only if nothing has; b"" at the end."""
        if self._encoding not in ("identity", "gzip"):  # Only gzip is asked for and known bounded.
            raise ProtocolError("the response has a Content-Encoding that was not asked for")
        try:
            data = self._raw.read1(_BLOCK)
        except _FAULTS as cause:
            error = _explain(cause, self._route, self._redactor, sent=True)
            error.retryable &= not self._transport._closed
        else:
            self._room -= len(data)
            if self._room >= 0:
                self._complete = not data
                return data
            error = ProtocolError(
                f"the response is over the limit of {self._max_bytes:,} bytes; "
                "max_response_bytes sets another"
            )
            error.over_limit = True
        raise error

    def close(self) -> None:
        """Give the connection back if the body was read to its end, and otherwise close it."""
        if not self._closed:
            self._closed = True
            self._raw.close()
            self._transport._release(self._route, self._connection, self._sock, self._complete)


def _connect(connection: _Timed, allowance: _Allowance) -> None:
    start = time.monotonic()
    connection.timeout = seconds = min(_CONNECT_SECONDS, allowance.left())
    connection.allowance = _Allowance(seconds, start + seconds)
    connection.connect()
    allowance.seconds -= time.monotonic() - start


def _pop(idle: list[_Timed]) -> _Timed | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _route(url: str) -> _Route:
    address = urlsplit(url)
    host, port = str(address.hostname), address.port or (443 if address.scheme == "https" else 80)
    direct = _Route(address.scheme, host, port, None, {}, [], [])
    if _is_loopback(host):
        return direct
    from urllib import request  # Slow to import, and a loopback address never needs it.

    proxies = request.getproxies_environment()
    setting = proxies.get(address.scheme)
    if not setting or request.proxy_bypass_environment(f"{host}:{port}", proxies):  # type: ignore[attr-defined]
        return direct
    proxy = None
    with contextlib.suppress(ValueError):
        proxy = urllib3.util.parse_url(setting if "://" in setting else f"http://{setting}")
    if proxy is None or proxy.scheme not in ("http", "https") or not proxy.host:
        raise InvalidRequest(
            f"{address.scheme.upper()}_PROXY must look like http://[user:password@]host:port"
        )
    if proxy.auth:
        user, _, password = map(unquote, proxy.auth.partition(":"))
        basic = base64.b64encode(f"{user}:{password}".encode()).decode()
        direct.proxy_headers["proxy-authorization"] = f"Basic {basic}"
        direct.proxy_secrets.extend((basic, password))
    return direct._replace(proxy=proxy._replace(auth=None))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".") == "localhost"


def _tls_context() -> ssl.SSLContext:
    context = urllib3.util.create_urllib3_context()
    names = [name for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE") if os.environ.get(name)]
    if not names:
        context.load_default_certs()
    for name in names:
        path = os.environ[name]
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as error:
            raise InvalidRequest(f"cannot load {name} ({path!r}): {error}") from None
    return context


def _explain(cause: BaseException, route: _Route, redactor: Redactor, sent: bool) -> GeminiError:
    if isinstance(cause, urllib3.exceptions.DecodeError):
        return ProtocolError("the response is labelled gzip but is not valid gzip")
    cause = cause.__cause__ or cause  # urllib3 wraps the error that says what happened.
    peer = f"{route.host}:{route.port}"
    if route.proxy:
        peer += f" through the proxy {route.proxy.netloc}"
    timed_out = isinstance(cause, TimeoutError)
    if timed_out:
        message = f"timed out {'waiting for' if sent else 'reaching'} {peer}"
    elif isinstance(cause, http.client.IncompleteRead):
        message = f"the connection to {peer} closed in the middle of the response"
    else:
        what = f"the connection to {peer} failed" if sent else f"cannot reach {peer}"
        # A malformed line is left out: http.client may have cut it in the middle of a credential.
        detail = str(cause) if isinstance(cause, OSError) else type(cause).__name__
        message = f"{what}: {redactor.excerpt(detail)}"
    error = NetworkError(message)
    error.timed_out, error.sent = timed_out, sent
    error.retryable = not isinstance(cause, ssl.SSLCertVerificationError)
    return error
