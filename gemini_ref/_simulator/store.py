"""The simulator's caches, files and list of models."""

from __future__ import annotations

import base64
import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from .._rules.tables import BUNDLED
from .answers import count_tokens
from .fields import normalize
from .server import Refusal, Request, Response, document
from .validate import Json, check_contents, check_credentials

_PATH = re.compile(
    r"/v1\w*/(?P<parent>projects/[^/]+/locations/[^/]+/|publishers/google/)?"
    r"(?P<collection>cachedContents|files|models)(?:/(?P<id>[^/:]+))?"
)
_GRANULARITY = 8 * 1024 * 1024
_PAGE_SIZE = 10  # Smaller than clients ask for, so that they have to follow pages.


@dataclass
class _Upload:
    file: Json
    received: int = 0
    digest: Any = field(default_factory=hashlib.sha256)


class Store:
    def __init__(self, generate: Callable[[Request], Response]) -> None:
        self._generate = generate
        self.caches: dict[str, Json] = {}
        self.files: dict[str, Json] = {}
        self._uploads: dict[str, _Upload] = {}
        self._numbers = itertools.count(1)

    def respond(self, request: Request, url: str) -> Response:
        if re.fullmatch(r"/upload/v1\w*/files", request.path) and request.method == "POST":
            if "upload_id" in request.query:
                return self._receive(request)
            check_credentials(request)
            return self._start_upload(request, url)
        match = _PATH.fullmatch(request.path)
        if not match or (match["parent"] and match["collection"] == "files"):
            raise Refusal(f"There is no method at {request.method} {request.path}.", 404)
        check_credentials(request)
        prefix, vertex = f"{match['parent'] or ''}{match['collection']}/", bool(match["parent"])
        kind, name = match["collection"], prefix + (match["id"] or "")
        items = {"cachedContents": self.caches, "files": self.files}.get(kind)
        items = _models(prefix) if items is None else items

        if not match["id"] and request.method == "GET":
            key = "publisherModels" if vertex and kind == "models" else kind
            return _page(request, key, [v for k, v in items.items() if k.startswith(prefix)])
        if not match["id"] and request.method == "POST" and kind == "cachedContents":
            return document(self._create_cache(request, prefix, vertex))
        if name not in items:
            raise missing(name, vertex or kind == "models")
        if request.method == "DELETE" and kind != "models":
            del items[name]
            return document({})
        if request.method == "PATCH" and kind == "cachedContents":
            body = normalize(request.body, "CachedContent", "developer")
            if not body or body.keys() - {"ttl", "expireTime", "name"}:
                raise Refusal("Only the expiry of a cache can change.")
            items[name]["expireTime"] = _expiry(body)
        elif request.method != "GET":
            raise Refusal(f"There is no method at {request.method} {request.path}.", 404)
        elif kind == "files":
            items[name]["state"] = "ACTIVE"
        return document(items[name])

    def _create_cache(self, request: Request, prefix: str, vertex: bool) -> Json:
        body = normalize(request.body, "CachedContent", "vertex" if vertex else "developer")
        if not body.get("model", "").startswith("projects/" if vertex else "models/"):
            raise Refusal("model must be a full resource name.")
        if "contents" in body:
            check_contents(body["contents"])
        name = f"{prefix}cache{next(self._numbers)}"
        content = [body.get(key) for key in ("contents", "systemInstruction", "tools")]
        self.caches[name] = {
            "name": name,
            "model": body["model"],
            "displayName": body.get("displayName", ""),
            "expireTime": _expiry(body),
            "usageMetadata": {"totalTokenCount": count_tokens(content)},
        }
        return self.caches[name]

    def _start_upload(self, request: Request, url: str) -> Response:
        size = request.headers.get("x-goog-upload-header-content-length", "")
        if request.headers.get("x-goog-upload-command") != "start" or not size.isdecimal():
            raise Refusal("An upload starts with the start command and the content's length.")
        key = f"file{next(self._numbers)}"
        described = request.body.get("file") if isinstance(request.body, dict) else None
        file = {
            "name": f"files/{key}",
            "displayName": described.get("displayName", "") if isinstance(described, dict) else "",
            "mimeType": request.headers.get("x-goog-upload-header-content-type", ""),
            "sizeBytes": size,
            "uri": f"{url}/v1beta/files/{key}",
            "state": "PROCESSING",  # Until it is first asked for.
        }
        self._uploads[key] = _Upload(file)
        location = f"{url}{request.path}?upload_id={key}"
        return Response(headers={"x-goog-upload-url": location, "x-goog-upload-status": "active"})

    def _receive(self, request: Request) -> Response:
        upload = self._uploads.get(request.query["upload_id"])
        if upload is None:
            raise Refusal("There is no such upload.", 404)
        command, file = request.headers.get("x-goog-upload-command", ""), upload.file
        if command != "query":
            if "sha256Hash" in file or request.headers.get("x-goog-upload-offset") != str(
                upload.received
            ):
                raise Refusal(f"The upload has ended or stands at offset {upload.received}.")
            final, total = "finalize" in command, upload.received + len(request.data)
            if total != int(file["sizeBytes"]) if final else len(request.data) % _GRANULARITY:
                raise Refusal("The piece has the wrong size.")
            upload.received = total
            upload.digest.update(request.data)
            if final:
                file["sha256Hash"] = base64.b64encode(upload.digest.hexdigest().encode()).decode()
                self.files[file["name"]] = file
        if "sha256Hash" in file:
            return document({"file": file}, headers={"x-goog-upload-status": "final"})
        progress = {"x-goog-upload-size-received": str(upload.received)}
        return Response(headers={"x-goog-upload-status": "active", **progress})


def missing(name: str, plainly: bool) -> Refusal:
    """The Developer API does not tell a cache or file that is missing from one that is barred."""
    return Refusal(f"{name} is not found (or permission is denied).", 404 if plainly else 403)


def _models(prefix: str) -> dict[str, Json]:
    return {
        prefix + row["id"]: {
            "name": prefix + row["id"],
            "inputTokenLimit": row["input_limit"],
            "outputTokenLimit": row["output_limit"],
            "supportedGenerationMethods": ["generateContent", "countTokens"],
        }
        for row in BUNDLED["models"]["rows"]
    }


def _page(request: Request, key: str, items: list[Json]) -> Response:
    start, size = request.query.get("pageToken", "0"), request.query.get("pageSize", "0")
    if not (start.isdecimal() and size.isdecimal()):
        raise Refusal("pageToken or pageSize is not valid.")
    stop = int(start) + min(int(size) or _PAGE_SIZE, _PAGE_SIZE)
    page = {key: items[int(start) : stop], "nextPageToken": str(stop) if stop < len(items) else ""}
    return document({name: value for name, value in page.items() if value})


def _expiry(body: Json) -> str:
    if "expireTime" in body:
        return str(body["expireTime"])
    ttl = re.fullmatch(r"([0-9]{1,11}(\.[0-9]+)?)s", body.get("ttl", "3600s"))
    if not ttl:
        raise Refusal('ttl must be a duration such as "300s".')
    return f"{datetime.now(timezone.utc) + timedelta(seconds=float(ttl[1])):%Y-%m-%dT%H:%M:%SZ}"
