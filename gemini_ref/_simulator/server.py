"""A loopback HTTP server that writes exactly the bytes, pauses and drops that it is told to."""

from __future__ import annotations

import contextlib
import http.server
import json
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, urlsplit

_Server = TypeVar("_Server", bound="Server")
_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str] = field(repr=False)  # Names in lower case.
    data: bytes = field(repr=False)
    connection: int  # Counts the connections that the server has accepted.
    time: float = field(default_factory=time.monotonic)
    abandoned: threading.Event = field(default_factory=threading.Event, repr=False)

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def body(self) -> Any:
        """The body as JSON, or None if it is not JSON."""
        try:
            return json.loads(self.data)
        except (ValueError, RecursionError):
            return None


@dataclass
class Response:
    """Each step is bytes to write at once, or seconds to pause.

    "drop" closes the connection without ending the body; "hang" leaves it open until the client
    gives up. A status of 0 sends no head, so the steps are all that the client gets.
    """

    steps: Iterable[bytes | float] = ()
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    framing: Literal["chunked", "length", "close"] = "chunked"
    end: Literal["finish", "drop", "hang"] = "finish"


class Refusal(Exception):
    """Raised by a handler to answer with an error in Google's shape."""

    def __init__(self, message: str, code: int = 400) -> None:
        super().__init__(message)
        self.code = code


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "replace")


def event(value: Any) -> bytes:
    return b"data: %b\r\n\r\n" % encode(value)


def document(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    kind = {"content-type": "application/json; charset=UTF-8"}
    return Response([encode(value)], status, {**kind, **(headers or {})}, "length")


def error_body(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message, "status": _STATUSES.get(code, "UNKNOWN")}}


class Server:
    """Serves `handler` on 127.0.0.1 from threads, until `close` or the end of a `with` block."""

    def __init__(
        self,
        handler: Callable[[Request], Response],
        port: int = 0,
        *,
        tls: ssl.SSLContext | None = None,
        keep_requests: bool = True,
    ) -> None:
        self.requests: list[Request] = []
        self._handler, self._tls, self._keep = handler, tls, keep_requests
        self._listener = socket.create_server(("127.0.0.1", port), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._open: dict[threading.Thread, socket.socket] = {}
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        if self._closing:
            return
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes `accept` everywhere.
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()

    def drop_connections(self) -> None:
        """Close every open connection, as a server does with idle ones."""
        for thread, sock in list(self._open.items()):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
            thread.join()

    def __enter__(self: _Server) -> _Server:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def respond(self, request: Request) -> Response:
        if self._keep:
            self.requests.append(request)
        try:
            return self._handler(request)
        except Refusal as refusal:
            return document(error_body(refusal.code, str(refusal)), refusal.code)

    def _accept(self) -> None:
        number = 0
        while True:
            sock, _ = self._listener.accept()
            if self._closing:
                sock.close()
                return
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            number += 1
            thread = threading.Thread(target=self._serve, args=(sock, number), daemon=True)
            self._open[thread] = sock
            thread.start()

    def _serve(self, sock: socket.socket, number: int) -> None:
        try:
            with sock, contextlib.suppress(OSError):
                _Connection(sock, ("127.0.0.1", number), self)  # type: ignore[arg-type]
        finally:
            del self._open[threading.current_thread()]


class _Connection(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def answer(self) -> None:
        try:
            data = self._read_body()
        except ValueError:
            self.send_error(400, "The request's body is cut short, malformed or too large")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, data, self.client_address[1])
        response = self.server.respond(request)
        try:
            self._write(response)
        except OSError:
            request.abandoned.set()
            raise

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self._read(int(self.headers.get("content-length", 0)))
        data = bytearray()
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            data += self._read(size + 2, already=len(data))[:-2]
        self.rfile.readline(100)
        return bytes(data)

    def _read(self, size: int, already: int = 0) -> bytes:
        if (
            not 0 <= size <= _MAX_REQUEST_BYTES - already
            or len(data := self.rfile.read(size)) < size
        ):
            raise ValueError(size)
        return data

    def _write(self, response: Response) -> None:
        steps, headers = response.steps, dict(response.headers)
        chunked = response.framing == "chunked" and response.status != 0
        if chunked:
            headers["transfer-encoding"] = "chunked"
        elif response.framing == "length":
            steps = list(steps)
            size = sum(len(step) for step in steps if isinstance(step, bytes))
            headers["content-length"] = str(size + (response.end != "finish"))
        else:
            headers["connection"] = "close"
        if response.end != "finish" or "connection" in headers:
            self.close_connection = True
        if response.status:
            lines = [f"HTTP/1.1 {response.status} {self.responses.get(response.status, ('-',))[0]}"]
            lines += [f"{name}: {value}" for name, value in headers.items()]
            self.connection.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        for step in steps:
            if not isinstance(step, bytes):
                self._pause(step)
            elif step:
                self.connection.sendall(b"%x\r\n%b\r\n" % (len(step), step) if chunked else step)
        if response.end == "hang":
            self._pause(None)
        elif response.end == "finish" and chunked:
            self.connection.sendall(b"0\r\n\r\n")

    def _pause(self, seconds: float | None) -> None:
        """Wait, unless the client leaves. It has no other reason to make the socket readable."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            if selector.select(seconds):
                raise ConnectionAbortedError
