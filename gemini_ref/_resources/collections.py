"""`client.caches`, `client.files` and `client.models`. Each resource is a dict in Google's shape.

Wherever a name is wanted, the resource itself will do.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any
from urllib.parse import quote

from .._errors import APIError, InvalidRequest, NetworkError, ProtocolError, Redactor
from .._http.session import Session
from .._request import media
from .._request import prepare as request
from .._rules import profiles
from .._turn.status import api_error
from ..wire import Json
from .upload import Upload

Name = str | Mapping[str, Any]
_MAX_PAGES = 10_000
_MAX_FILE_BYTES = 2 * 1024**3


class _Collection:
    def __init__(self, session: Session, options: Mapping[str, Any]) -> None:
        self._session, self._endpoint, self._options = session, session.endpoint, options

    def _resource(self, method: str, url: str, body: Json | None = None) -> Json:
        options = {**self._options, "tools": (body or {}).get("tools")}  # For their credentials.
        found = self._session.call(method, url, body, options, repeatable=method != "POST")
        if not isinstance(found.get("name"), str):
            raise ProtocolError("the response is not Gemini's: the resource has no name")
        return found

    def _pages(self, url: str, key: str) -> list[Json]:
        items: list[Json] = []
        tokens: set[str] = set()
        query = "?pageSize=100"
        while True:
            page = self._session.call("GET", url + query, None, self._options)
            found, token = page.get(key) or [], page.get("nextPageToken")
            if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
                raise ProtocolError(f"the response is not Gemini's: {key} is not a list of objects")
            items += found
            if not token:
                return items
            if not isinstance(token, str) or token in tokens or len(tokens) >= _MAX_PAGES:
                raise ProtocolError("the server's pages do not come to an end")
            tokens.add(token)
            query = f"?pageSize=100&pageToken={quote(token, safe='', errors='replace')}"


class Models(_Collection):
    def list(self) -> Sequence[Json]:
        """Return the models that the server offers."""
        return self._pages(self._endpoint.catalogue_url(), self._endpoint.models_key)

    def get(self, model: str) -> Json:
        return self._resource("GET", self._endpoint.catalogue_url(model))


class _Stored(_Collection):
    """Resources that the caller makes and deletes."""

    _kind: str  # The collection's name, in URLs and in pages.

    def get(self, name: Name) -> Json:
        return self._resource("GET", self._url(name))

    def list(self) -> Sequence[Json]:
        return self._pages(self._endpoint.resource_url(self._kind), self._kind)

    def delete(self, name: Name) -> None:
        self._session.call("DELETE", self._url(name), None, self._options)

    def _url(self, name: Name) -> str:
        return self._endpoint.resource_url(self._kind, request.resource_name(name) or "")


class Caches(_Stored):
    """Explicit caches. Google bills their storage until they expire or are deleted."""

    _kind = "cachedContents"

    def create(
        self,
        model: str,
        contents: object = None,
        *,
        system: object = None,
        tools: Sequence[Any] | None = None,
        tool_config: Mapping[str, Any] | None = None,
        ttl: float | timedelta | None = None,
        expire_time: datetime | None = None,
        display_name: str | None = None,
    ) -> Json:
        """Cache a prompt's opening, for `cached_content=`. `ttl` is seconds; an hour by default."""
        if contents is None and not system and not tools:
            raise InvalidRequest("a cache needs contents, a system instruction or tools")
        endpoint, tables = self._endpoint, self._session.tables
        name = endpoint.model_name(model)
        profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
        strict = self._options.get("strict", True)
        if strict and not profile.explicit_cache:
            raise InvalidRequest(f"{profile.id} caches implicitly only; just send the content")
        given = {"system": system, "tools": tools, "tool_config": tool_config, "strict": strict}
        options = {key: value for key, value in given.items() if value is not None}
        prompt = "none" if contents is None else contents
        body = request.build_body(endpoint, tables, profile, model, prompt, options)
        if contents is None:
            del body["contents"]
        body.update(_expiry(ttl, expire_time), model=name)
        if display_name is not None:
            body["displayName"] = display_name
        return self._resource("POST", endpoint.resource_url(self._kind), body)

    @contextlib.contextmanager
    def temporary(self, model: str, contents: object = None, **fields: Any) -> Iterator[Json]:
        """Create a cache as `create` does, for a `with` block, and delete it however that ends."""
        cache = self.create(model, contents, **fields)
        try:
            yield cache
        finally:
            try:
                self.delete(cache)
            except APIError as error:
                if error.code not in (403, 404):  # How the two back ends say that it has expired.
                    raise

    def update(
        self,
        name: Name,
        *,
        ttl: float | timedelta | None = None,
        expire_time: datetime | None = None,
    ) -> Json:
        """Change when a cache expires, which is all that can change."""
        body = _expiry(ttl, expire_time)
        if not body:
            raise InvalidRequest("give ttl or expire_time")
        return self._resource("PATCH", f"{self._url(name)}?updateMask={next(iter(body))}", body)


class Files(_Stored):
    """Uploaded files, on the Developer API. Google deletes each after 48 hours."""

    _kind = "files"

    def upload(
        self,
        path: str | os.PathLike[str],
        *,
        mime_type: str | None = None,
        display_name: str | None = None,
        progress: Callable[[int, int], object] | None = None,
        wait: float = 600,
    ) -> Json:
        """Upload a file and return it once it is ready. The result can go straight in `contents`.

        `progress` is called with the bytes sent and the total. `wait` is how many seconds Google
        may take to process the file; with 0 it is returned in whatever state it is.
        """
        start_url = self._endpoint.upload_url()
        if not isinstance(path, (str, os.PathLike)):
            raise InvalidRequest(f"upload takes the path of a file, not {type(path).__name__}")
        path = os.fspath(path)
        size = media.file_size(path)
        if not 0 < size <= _MAX_FILE_BYTES:
            raise InvalidRequest(
                f"{path!r} has {size:,} bytes; a file must have from 1 byte to 2 GB"
            )
        mime_type = media.media_type(path, mime_type)
        with media.open_file(path) as source:
            upload = Upload(self._session, self._options, source, size)
            name = display_name or os.path.basename(path)
            file = upload.run(start_url, name, mime_type, progress or (lambda sent, total: None))
        return self._ready(file, wait) if wait else file

    def _ready(self, file: Json, wait: float) -> Json:
        expires, pause = time.monotonic() + wait, 0.1
        while file.get("state") == "PROCESSING":
            if time.monotonic() >= expires:
                late = NetworkError(
                    f"{file['name']!r} is uploaded but not ready after {wait:g} s; "
                    "client.files.get() shows its state"
                )
                late.timed_out, late.retryable = True, False
                raise late
            time.sleep(min(pause, max(expires - time.monotonic(), 0)))
            pause = min(pause * 2, 5)
            file = self.get(file)
        if file.get("state") == "FAILED":
            redactor = Redactor()
            self._endpoint.authorize(redactor)
            error = api_error({"error": file.get("error") or "no reason given"}, redactor)
            error.args = (f"Google could not process {file['name']!r}: {error}",)
            raise error
        return file


def _expiry(ttl: float | timedelta | None, expire_time: datetime | None) -> Json:
    if ttl is not None and expire_time is not None:
        raise InvalidRequest("give ttl or expire_time, not both")
    if expire_time is not None:
        if not isinstance(expire_time, datetime) or expire_time.utcoffset() is None:
            raise InvalidRequest("expire_time must be a datetime with a time zone")
        return {"expireTime": expire_time.astimezone(timezone.utc).isoformat()[:-6] + "Z"}
    if ttl is None:
        return {}
    seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
    if type(seconds) not in (int, float) or not 0.001 <= seconds < 1e11:
        raise InvalidRequest(
            f"ttl must be a number of seconds above 0, or a timedelta; not {ttl!r}"
        )
    return {"ttl": f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"}
