"""A loopback HTTP server that writes exactly the bytes, pauses and drops that it is told to."""

import contextlib
import http.server
import json
import socket
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl, urlsplit

from ..._rules.tables import BUNDLED

_Server = TypeVar("_Server", bound="Server")
_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_FOR_EVER = 1_000_000  # Seconds. Sockets on some systems take nothing much longer.
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

Path = tuple[str | int, ...]  # The keys and indexes that lead to one value in a request's body.


@dataclass
class Request:
    """One HTTP request, as the server received it."""

    method: str
    target: str  # The path and the query.
    headers: dict[str, str] = field(repr=False)  # Names in lower case.
    data: bytes = field(repr=False)
    connection: int  # Counts the connections that the server has accepted.
    time: float = field(default_factory=time.monotonic)
    # Set when the client leaves before the response has been written.
    abandoned: threading.Event = field(default_factory=threading.Event, repr=False)

    @property
    def path(self) -> str:
        """The URL's path."""
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        """The URL's query."""
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def body(self) -> Any:
        """The body as JSON, or None if it is not JSON. It is parsed once."""
        # Not functools.cached_property: before Python 3.12, all instances share its lock.
        if "_body" not in vars(self):
            self._body: Any = None
            with contextlib.suppress(ValueError, RecursionError, zlib.error):
                self._body = strict_json(self._unpacked())
        return self._body

    @property
    def prompt(self) -> str:
        """The last text that the user wrote, or "". Several parts are joined by line breaks.

        In a tool loop it stays the question that started the loop.
        """
        for turn in reversed(self._turns()):
            texts = [p["text"] for p in objects(turn, "parts") if isinstance(p.get("text"), str)]
            if texts and turn.get("role") != "model":
                return "\n".join(texts)
        return ""

    @property
    def results(self) -> list[dict[str, Any]]:
        """The `functionResponse` objects in the last turn: empty, unless a tool has just run."""
        results = []
        for turn in self._turns()[-1:]:
            for part in objects(turn, "parts"):
                results += objects(part, "functionResponse") + objects(part, "function_response")
        return results

    def _turns(self) -> list[dict[str, Any]]:
        wrapped = objects(self.body, "generateContentRequest")  # As countTokens may send it.
        return objects(wrapped[0] if wrapped else self.body, "contents")

    def _unpacked(self) -> bytes:
        if self.headers.get("content-encoding") != "gzip":
            return self.data
        return zlib.decompressobj(wbits=31).decompress(self.data, _MAX_REQUEST_BYTES)


def strict_json(data: bytes) -> Any:
    """Parse JSON. Unlike `json.loads`, raise `ValueError` for NaN and Infinity."""
    return json.loads(data, parse_constant=_not_json)


def _not_json(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")


def objects(parent: Any, name: str) -> list[dict[str, Any]]:
    """Return the objects in a field that holds one, a list of them, or anything else."""
    value = parent.get(name) if isinstance(parent, dict) else None
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


@dataclass
class Response:
    """One HTTP response, step by step. A step is bytes to write at once, or seconds to pause.

    With `end="drop"` the connection closes without ending the body. With "hang" it stays open until
    the client gives up. A status of 0 sends no head, so the steps are all that the client gets.
    """

    steps: Iterable[bytes | float] = ()
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    framing: Literal["chunked", "length", "close"] = "chunked"
    end: Literal["finish", "drop", "hang"] = "finish"


class Refusal(Exception):
    """Raised by a handler to answer with an error in Google's shape.

    A refusal by a rule of spec/refusals.md has that `rule`. Its `path` leads to the offending
    `part` of the body. Where a field is missing, `part` is the object that lacks it.
    """

    def __init__(
        self, message: str, code: int = 400, rule: str = "", path: Path = (), part: Any = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.rule = rule
        self.path = path
        self.part = part
        self.retry_after: float | None = None  # The seconds that the client is asked to wait.

    @property
    def where(self) -> str:
        """The path as text, such as "contents[2].parts[0]"."""
        return path_text(self.path)


def path_text(path: Path) -> str:
    """Write a path as it would be typed in JavaScript."""
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in path]
    return "".join(steps).removeprefix(".")


def encode(value: Any) -> bytes:
    """Return `value` as compact JSON in UTF-8."""
    return _ENCODER.encode(value).encode("utf-8", "replace")


def event(value: Any) -> bytes:
    """Return `value` as a server-sent event, with the line ends that Google uses."""
    return b"data: %b\r\n\r\n" % encode(value)


def document(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return a response whose body is one JSON value."""
    kind = {"content-type": "application/json; charset=UTF-8"}
    return Response([encode(value)], status, {**kind, **(headers or {})}, "length")


def page(request: Request, key: str, items: list[Any], most: int) -> Response:
    """Return a page of up to `most` items. Like Google, it leaves out a field that is empty."""
    token, size = request.query.get("pageToken", "0"), request.query.get("pageSize", "0")
    if not (token.isdecimal() and size.isdecimal()):
        raise Refusal("pageToken or pageSize is not valid.")
    start = int(token)
    stop = start + min(int(size) or most, most)
    fields: dict[str, Any] = {}
    if items[start:stop]:
        fields[key] = items[start:stop]
    if stop < len(items):
        fields["nextPageToken"] = str(stop)
    return document(fields)


def error_body(code: int, message: str) -> dict[str, Any]:
    """Return the body of an error (ERR-1)."""
    status = BUNDLED["simulator"]["statuses"].get(str(code), "UNKNOWN")
    return {"error": {"code": code, "message": message, "status": status}}


class Server:
    """Serves `handler` on 127.0.0.1 from threads, until `close` or the end of a `with` block.

    An exception from the handler, other than a `Refusal`, is a mistake in the test. The client gets
    a 400 that names it, and `raise_failure`, or closing the server, raises it again.
    """

    def __init__(
        self,
        handler: Callable[[Request], Response],
        port: int = 0,
        *,
        tls: ssl.SSLContext | None = None,
        keep_requests: bool = True,
    ) -> None:
        self.requests: list[Request] = []
        self._failures: list[BaseException] = []
        self._handler = handler
        self._tls = tls
        self._keep = keep_requests
        self._listener = socket.create_server(("127.0.0.1", port), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        # Each open connection, with its thread and a lock that is held while the handler runs.
        self._open: dict[socket.socket, tuple[threading.Thread, threading.Lock]] = {}
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Stop listening, close every connection, and raise what a handler has raised."""
        if self._closing:
            return
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes `accept` everywhere.
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()
        self.raise_failure()

    def drop_connections(self) -> None:
        """Close every open connection, as a server does with idle ones."""
        for sock, (thread, handling) in self._open.copy().items():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
            with handling:  # A handler that is still running may yet raise.
                pass
            # On Windows `shutdown` wakes no thread. There it ends once the client has closed too.
            thread.join(0 if sys.platform == "win32" else 2)

    def __enter__(self: _Server) -> _Server:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def raise_failure(self) -> None:
        """Raise, in the caller's thread, the first exception that a handler has raised so far."""
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]

    def respond(self, request: Request) -> Response:
        """Return the handler's response to `request`, or the error that it raised."""
        if self._keep:
            self.requests.append(request)
        try:
            response = self._handler(request)
            if not isinstance(response, Response):
                raise TypeError(f"a handler must return a Response, not {response!r}")
            return response
        except Refusal as refusal:
            body = error_body(refusal.code, str(refusal))
            if refusal.path:
                violation = {"field": refusal.where, "description": str(refusal)}
                kind = "type.googleapis.com/google.rpc.BadRequest"
                body["error"]["details"] = [{"@type": kind, "fieldViolations": [violation]}]
            elif refusal.retry_after is not None:
                kind = "type.googleapis.com/google.rpc.RetryInfo"
                delay = f"{refusal.retry_after:g}s"
                body["error"]["details"] = [{"@type": kind, "retryDelay": delay}]
        except BaseException as error:  # What `pytest.fail` raises is no Exception.
            self._failed(error)
            # A 400, because no client retries it.
            body = error_body(400, f"The simulator's script raised {error!r}.")
        # ERR-2: the error of a streaming call is plain JSON, labelled as events.
        headers = {"content-type": "text/event-stream"} if request.query.get("alt") == "sse" else {}
        return document(body, body["error"]["code"], headers)

    def _failed(self, error: BaseException) -> None:
        self._failures.append(error)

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
            self._open[sock] = thread, threading.Lock()
            thread.start()

    def _serve(self, sock: socket.socket, number: int) -> None:
        try:
            with sock, contextlib.suppress(OSError):
                _ServerEnd(sock, ("127.0.0.1", number), self)  # type: ignore[arg-type]
        finally:
            del self._open[sock]


class _ServerEnd(http.server.BaseHTTPRequestHandler):
    """Reads the requests of one connection, and writes their responses."""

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
        _, handling = self.server._open[self.request]
        with handling:
            response = self.server.respond(request)
        try:
            self._write(response)
        except OSError:
            request.abandoned.set()
            raise
        except BaseException as error:  # Steps may come from a generator, which runs only now.
            self.server._failed(error)
            self.close_connection = True

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = answer

    def do_OPTIONS(self) -> None:
        """Say that this is a simulator, for a job that asks (JOB-9). No test sees this request."""
        self._write(Response(framing="length"))

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self._read(int(self.headers.get("content-length", 0)))
        data = bytearray()
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            data += self._read(size + 2, already=len(data))[:-2]
        self.rfile.readline(100)
        return bytes(data)

    def _read(self, size: int, already: int = 0) -> bytes:
        if not 0 <= size <= _MAX_REQUEST_BYTES - already:
            raise ValueError(size)
        data = self.rfile.read(size)
        if len(data) < size:
            raise ValueError(size)
        return data

    def _write(self, response: Response) -> None:
        steps = response.steps
        headers = {**response.headers, "x-gemini-ref-simulator": "1"}
        chunked = response.framing == "chunked" and response.status != 0
        if chunked:
            headers["transfer-encoding"] = "chunked"
        elif response.framing == "length":
            steps = list(steps)
            size = sum(len(step) for step in steps if isinstance(step, bytes))
            if response.end != "finish":
                size += 1  # Promise a byte that never comes.
            headers["content-length"] = str(size)
        else:
            headers["connection"] = "close"
        if response.end != "finish" or "connection" in headers:
            self.close_connection = True
        if response.status:
            phrase, _ = self.responses.get(response.status, ("-", ""))
            lines = [f"HTTP/1.1 {response.status} {phrase}"]
            lines += [f"{name}: {value}" for name, value in headers.items()]
            self.wfile.write("\r\n".join([*lines, "", ""]).encode("latin-1"))
        for step in steps:
            if not isinstance(step, bytes):
                self._pause(step)
            elif not chunked:
                self.wfile.write(step)
            elif step:  # An empty chunk would end the body.
                self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
        if response.end == "hang":
            self._pause(_FOR_EVER)
        elif response.end == "finish" and chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _pause(self, seconds: float) -> None:
        """Wait, unless the client leaves. It has no other reason to make the socket readable."""
        if seconds <= 0:
            return
        self.request.settimeout(min(seconds, _FOR_EVER))
        with contextlib.suppress(TimeoutError):
            self.request.recv(1)
            raise ConnectionAbortedError
        self.request.settimeout(None)
