"""Records a client's exchanges to a file, and serves such a file back."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._errors import InvalidRequest, NetworkError, Redactor
from .._files import write_atomically
from .server import Refusal, Request, Response, Server
from .validate import Json

FORMAT = 1
_KEPT_HEADERS = re.compile("content-type|retry-after|x-gemini-service-tier|x-goog-upload-.*")
_UPLOAD_URL = "x-goog-upload-url"
_REPLAYED_UPLOAD = "/upload/session"  # The real URL is itself a credential for that upload.


class Recorder:
    """Stands in for a client's transport, and notes what passes through it."""

    def __init__(self, transport: Any) -> None:
        self.transport = transport
        self._exchanges: list[tuple[Json, _Tee, Redactor]] = []
        self._upload_urls: set[str] = set()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        limits: Any,
        redactor: Redactor,
    ) -> _Tee:
        target = _REPLAYED_UPLOAD if url in self._upload_urls else url
        request = _describe(method, target, body or b"")
        tee = _Tee()
        self._exchanges.append((request, tee, redactor))
        tee.attach(self.transport.send(method, url, headers, body, limits, redactor))
        self._upload_urls.add(tee.headers.get(_UPLOAD_URL, ""))
        return tee

    def close(self) -> None:
        self.transport.close()

    def save(self, path: str | os.PathLike[str]) -> None:
        exchanges = []
        for request, tee, redactor in self._exchanges:
            headers = {
                k.lower(): v for k, v in tee.headers.items() if _KEPT_HEADERS.fullmatch(k.lower())
            }
            headers.pop("x-goog-upload-control-url", None)
            if _UPLOAD_URL in headers:
                headers[_UPLOAD_URL] = _REPLAYED_UPLOAD
            body = b"".join(tee.pieces).decode("utf-8", "surrogateescape")
            response = {"status": tee.status, "headers": headers, "body": body, "end": tee.end}
            exchanges.append(redactor.scrub({"request": request, "response": response}))
        write_atomically(path, json.dumps({"format": FORMAT, "exchanges": exchanges}, indent=1))


class _Tee:
    def __init__(self) -> None:
        self.status = 0  # Stays 0 if there was no response.
        self.headers: Mapping[str, str] = {}
        self.pieces: list[bytes] = []
        self.end = "drop"

    def attach(self, response: Any) -> None:
        self._response = response
        self.status, self.headers = response.status, response.headers
        self.delimited, self.close = response.delimited, response.close

    def read(self) -> bytes:
        try:
            data: bytes = self._response.read()
        except NetworkError as error:
            self.end = "hang" if error.timed_out else "drop"
            raise
        self.pieces.append(data)
        if not data and self.delimited:
            self.end = "finish"
        elif not data:
            self.end = "close"
        return data


class Replay(Server):
    """Answers each request with the first unused exchange that had the same target and body."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.unused = list(_read(Path(path)))
        self._lock = threading.Lock()
        super().__init__(self._answer)

    def _answer(self, request: Request) -> Response:
        wanted = _describe(request.method, request.target, request.data)
        with self._lock:
            found = next((item for item in self.unused if item["request"] == wanted), None)
            if found is None:
                raise Refusal(
                    "The recording has no unused exchange with this request; record again."
                )
            self.unused.remove(found)
        saved = found["response"]
        headers = dict(saved["headers"])
        if _UPLOAD_URL in headers:
            headers[_UPLOAD_URL] = self.url + _REPLAYED_UPLOAD
        steps = [saved["body"].encode("utf-8", "surrogateescape")]
        if saved["end"] == "close":
            return Response(steps, saved["status"], headers, "close")
        return Response(steps, saved["status"], headers, end=saved["end"])


def _describe(method: str, url: str, data: bytes) -> Json:
    """Return a request without what differs between the real server and a replay of it."""
    address = urlsplit(url)
    path = re.sub(r"^.*?/v1(alpha|beta1?)?(?=/)", "", address.path)
    body: Any = {"sha256": hashlib.sha256(data).hexdigest()} if data else None
    with contextlib.suppress(ValueError, RecursionError):
        body = body if path == _REPLAYED_UPLOAD else json.loads(data, object_hook=_masked)
    return {"method": method, "path": _placeless(path), "query": address.query, "body": body}


def _masked(fields: Json) -> Json:
    if "url" in fields and isinstance(fields.get("headers"), dict):  # An MCP server's credentials.
        return {**fields, "headers": dict.fromkeys(fields["headers"], "[redacted]")}
    names = [name for name in ("model", "cachedContent") if isinstance(fields.get(name), str)]
    return {**fields, **{name: _placeless(fields[name]) for name in names}}


def _placeless(name: str) -> str:
    return re.sub(r"projects/[^/]+/locations/[^/]+", "projects/-/locations/-", name)


def _read(path: Path) -> Iterator[Json]:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"it has format {saved['format']!r}, and this version reads {FORMAT}")
        for item in saved["exchanges"]:
            response = {key: item["response"][key] for key in ("status", "headers", "body", "end")}
            yield {"request": item["request"], "response": response}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidRequest(f"cannot read the recording {str(path)!r}: {error}") from None
