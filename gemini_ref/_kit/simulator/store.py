"""What the simulator keeps between requests: caches, files, batches, and its list of models.

Every request that is no call of a model comes to `Store.respond`. The caller holds a lock.
"""

import base64
import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from ..._rules.tables import BUNDLED
from . import validate
from .batches import Batches
from .call import Json
from .fields import normalize
from .server import Refusal, Request, Response, document, objects, page
from .tokens import count_tokens

_RESOURCE = re.compile(
    r"/v1\w*/(?P<parent>projects/[^/]+/locations/[^/]+/|publishers/google/)?"
    r"(?P<collection>cachedContents|files|models)(?:/(?P<id>[^/:]+))?"
)
_PIECE_BYTES = 8 * 1024 * 1024  # Every piece of an upload but the last is a multiple of this.
_MAX_FILE_ID = 40
_PAGE_SIZE = 10  # Smaller than clients ask for, so that they have to follow pages.


@dataclass
class _Upload:
    """A file on its way in. Its bytes are `kept` only if it could be a batch's input."""

    file: Json
    received: int = 0
    digest: Any = field(default_factory=hashlib.sha256)
    kept: bytearray = field(default_factory=bytearray)
    finished: bool = False


class Store:
    """The resources of one simulator. `generate` answers the rows of its batches."""

    def __init__(self, generate: Callable[[Request], Response]) -> None:
        self.caches: dict[str, Json] = {}  # By name, as the API describes them.
        self.cache_bodies: dict[str, Json] = {}  # What each was created with.
        self.files: dict[str, Json] = {}
        self.batches = Batches(generate, self._read_lines)
        self._uploads: dict[str, _Upload] = {}  # By the name of their file.
        self._numbers = itertools.count(1)

    def respond(self, request: Request, url: str) -> Response:
        """Return the response to a request about a resource. `url` is the server's own."""
        if request.method == "POST" and re.fullmatch(r"/upload/v1\w*/files", request.path):
            if "upload_id" in request.query:  # The upload's URL stands in for a credential.
                return self._receive(request)
            validate.check_credentials(request)
            return self._start_upload(request, url)
        if (response := self.batches.respond(request, url)) is not None:
            return response

        match = _RESOURCE.fullmatch(request.path)
        if not match or (match["parent"] and match["collection"] == "files"):  # Vertex has none.
            raise _no_method(request)
        validate.check_credentials(request)
        collection, vertex = match["collection"], bool(match["parent"])
        prefix = f"{match['parent'] or ''}{collection}/"
        kept = {"cachedContents": self.caches, "files": self.files}
        items = kept[collection] if collection in kept else _models(prefix)

        if match["id"] is None:
            if request.method == "GET":
                key = "publisherModels" if vertex and collection == "models" else collection
                ours = [item for name, item in items.items() if name.startswith(prefix)]
                return page(request, key, ours, _PAGE_SIZE)
            if request.method == "POST" and collection == "cachedContents":
                return document(self._create_cache(request, prefix, vertex))
            raise _no_method(request)

        # This is why the file of a batch's results can be downloaded, but not got or deleted.
        if collection == "files" and len(match["id"]) > _MAX_FILE_ID:
            raise Refusal(f"A file's id cannot have more than {_MAX_FILE_ID} characters.")
        name = prefix + match["id"]
        if name not in items:
            raise missing(name, plainly=vertex or collection == "models")
        if request.method == "DELETE" and collection in kept:
            del items[name]
            self.cache_bodies.pop(name, None)
            self._uploads.pop(name, None)
            return document({})
        if request.method == "PATCH" and collection == "cachedContents":
            body = normalize(request.body, "CachedContent", "developer")
            if not body or body.keys() - {"ttl", "expireTime", "name"}:
                raise Refusal("Only the expiry of a cache can change.")
            items[name]["expireTime"] = _expiry(body)
        elif request.method != "GET":
            raise _no_method(request)
        if collection == "files":
            items[name]["state"] = "ACTIVE"  # Processing lasts until the file is first asked for.
        return document(items[name])

    def _create_cache(self, request: Request, prefix: str, vertex: bool) -> Json:
        backend, model_prefix = ("vertex", "projects/") if vertex else ("developer", "models/")
        body = normalize(request.body, "CachedContent", backend)
        if not body.get("model", "").startswith(model_prefix):
            raise Refusal("model must be a full resource name.")
        validate.check_cache(body, backend)
        name = f"{prefix}cache{next(self._numbers)}"
        content = [body.get(key) for key in ("contents", "systemInstruction", "tools")]
        self.caches[name] = {
            "name": name,
            "model": body["model"],
            "displayName": body.get("displayName", ""),
            "expireTime": _expiry(body),
            "usageMetadata": {"totalTokenCount": count_tokens(content)},
        }
        self.cache_bodies[name] = body
        return self.caches[name]

    def _read_lines(self, name: str) -> bytes:
        if name not in self.files:
            raise missing(name, plainly=False)
        return bytes(self._uploads[name].kept)

    def _start_upload(self, request: Request, url: str) -> Response:
        size = request.headers.get("x-goog-upload-header-content-length", "")
        if request.headers.get("x-goog-upload-command") != "start" or not size.isdecimal():
            raise Refusal("An upload starts with the start command and the content's length.")
        described = next(iter(objects(request.body, "file")), {})
        key = f"file{next(self._numbers)}"
        mime_type = request.headers.get("x-goog-upload-header-content-type", "")
        file = {
            "name": f"files/{key}",
            "displayName": described.get("displayName") or described.get("display_name", ""),
            "mimeType": mime_type,
            "sizeBytes": size,
            "uri": f"{url}/v1beta/files/{key}",
            "state": "ACTIVE" if "json" in mime_type else "PROCESSING",  # JSON needs no processing.
        }
        self._uploads[file["name"]] = _Upload(file)
        location = f"{url}{request.path}?upload_id={key}"
        return Response(headers={"x-goog-upload-url": location, "x-goog-upload-status": "active"})

    def _receive(self, request: Request) -> Response:
        """Take a piece of an upload, or the question of how much has arrived."""
        upload = self._uploads.get(f"files/{request.query['upload_id']}")
        if upload is None:
            raise Refusal("There is no such upload.", 404)
        command = request.headers.get("x-goog-upload-command", "")
        if command != "query":
            self._take_piece(upload, request, last="finalize" in command)
        if upload.finished:
            return document({"file": upload.file}, headers={"x-goog-upload-status": "final"})
        progress = {"x-goog-upload-size-received": str(upload.received)}
        return Response(headers={"x-goog-upload-status": "active", **progress})

    def _take_piece(self, upload: _Upload, request: Request, last: bool) -> None:
        if upload.finished or request.headers.get("x-goog-upload-offset") != str(upload.received):
            raise Refusal(f"The upload has ended or stands at offset {upload.received}.")
        total = upload.received + len(request.data)
        if last:
            right_size = total == int(upload.file["sizeBytes"])
        else:
            right_size = len(request.data) % _PIECE_BYTES == 0
        if not right_size:
            raise Refusal("The piece has the wrong size.")
        upload.received = total
        upload.digest.update(request.data)
        if "json" in upload.file["mimeType"]:
            upload.kept += request.data
        if not last:
            return
        upload.finished = True
        # Google encodes the digest's hexadecimal text, not its bytes.
        upload.file["sha256Hash"] = base64.b64encode(upload.digest.hexdigest().encode()).decode()
        self.files[upload.file["name"]] = upload.file


def missing(name: str, plainly: bool) -> Refusal:
    """Return the refusal of a resource that does not exist: `plainly` a 404, or else a 403.

    The Developer API does not tell a cache or file that is missing from one that is barred.
    """
    return Refusal(f"{name} is not found (or permission is denied).", 404 if plainly else 403)


def _no_method(request: Request) -> Refusal:
    return Refusal(f"There is no method at {request.method} {request.path}.", 404)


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


def _expiry(body: Json) -> str:
    """Return when a cache expires: at its `expireTime`, after its `ttl`, or in an hour."""
    if "expireTime" in body:
        return str(body["expireTime"])
    ttl = re.fullmatch(r"([0-9]{1,11}(\.[0-9]+)?)s", body.get("ttl", "3600s"))
    if not ttl:
        raise Refusal('ttl must be a duration such as "300s".')
    return f"{datetime.now(timezone.utc) + timedelta(seconds=float(ttl[1])):%Y-%m-%dT%H:%M:%SZ}"
