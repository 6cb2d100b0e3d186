"""`client.caches`, `client.files` and `client.models`.

Each resource is a dict in Google's shape. Wherever a name is wanted, the resource itself will do.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, TypeVar
from urllib.parse import quote

from .._errors import APIError, InvalidRequest, NetworkError, ProtocolError
from .._http.session import Session
from .._request import prepare
from .._request.encoding import serialize
from .._request.options import combine
from .._rules import profiles
from .._turn.status import api_error
from ..wire import Json
from .by_content import Made, digest_by_content
from .upload import Upload, Uploadable, opened

Name = str | Mapping[str, Any]
Duration = float | timedelta | str
_T = TypeVar("_T")
_MAX_PAGES = 10_000


def pages(session: Session, url: str, key: str, options: Mapping[str, Any]) -> list[Json]:
    """Return the items in the field `key` of every page of a list."""
    items: list[Json] = []
    tokens: set[str] = set()
    query = "?pageSize=100"
    while True:
        page = session.call("GET", url + query, None, options)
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


class _Collection:
    def __init__(self, session: Session, options: Mapping[str, Any], made: Made) -> None:
        self._session, self._options, self._made = session, options, made

    def _resource(
        self, method: str, url: str, body: Json | bytes | None, options: Mapping[str, Any]
    ) -> Json:
        """Make a call that answers with one resource."""
        found = self._session.call(method, url, body, options, repeatable=method != "POST")
        if not isinstance(found.get("name"), str):
            raise ProtocolError("the response is not Gemini's: the resource has no name")
        return found


class Models(_Collection):
    """The models that the server offers. `gemini_ref.profile` answers offline instead."""

    def list(self) -> Sequence[Json]:
        """Return the server's description of every model."""
        url, key = self._session.endpoint.catalogue_url(), self._session.endpoint.models_key
        return self._with_quota_project(lambda options: pages(self._session, url, key, options))

    def get(self, model: str) -> Json:
        """Return the server's description of one model."""
        url = self._session.endpoint.catalogue_url(model)
        return self._with_quota_project(lambda options: self._resource("GET", url, None, options))

    def _with_quota_project(self, call: Callable[[Mapping[str, Any]], _T]) -> _T:
        """AUTH-5: a user's token must name a project here, and some service accounts may not."""
        own = self._options.get("headers", {})
        headers = {**self._session.endpoint.catalogue_headers, **own}
        try:
            return call({**self._options, "headers": headers})
        except APIError as error:
            if (
                error.code != 403
                or headers == own
                or "USER_PROJECT_DENIED" not in str(error.details)
            ):
                raise
        return call(self._options)


class _Stored(_Collection):
    """Resources that the caller makes and deletes."""

    _kind: str  # The collection's name, in URLs and in pages.

    def get(self, name: Name) -> Json:
        """Return one, as it is now. Raises `APIError` if it has expired or never was."""
        return self._resource("GET", self._url(name), None, self._options)

    def list(self) -> Sequence[Json]:
        """Return all that the project has."""
        url = self._session.endpoint.resource_url(self._kind)
        return pages(self._session, url, self._kind, self._options)

    def delete(self, name: Name) -> None:
        """Delete one."""
        self._session.call("DELETE", self._url(name), None, self._options)

    def _url(self, name: Name) -> str:
        return self._session.endpoint.resource_url(self._kind, name or "")


class Caches(_Stored):
    """Explicit caches: the opening of a prompt, stored once and then used at a discount.

    Google bills their storage until they expire or are deleted.
    """

    _kind = "cachedContents"

    def create(
        self,
        model: str,
        contents: object = None,
        *,
        system: object = None,
        tools: Sequence[Any] | None = None,
        tool_config: Mapping[str, Any] | None = None,
        ttl: Duration | None = None,
        expire_time: datetime | None = None,
        display_name: str | None = None,
    ) -> Json:
        """Store contents, a system instruction or tools, and return the cache.

        Give it to a call on the same model as `cached_content=`. It lasts for `ttl`, which is
        seconds, a `timedelta` or a string such as "3600s", or until `expire_time`. Google's
        default is an hour.
        """
        if contents is None and not system and not tools:
            raise InvalidRequest("a cache needs contents, a system instruction or tools")
        endpoint, tables = self._session.endpoint, self._session.tables
        url, name = endpoint.resource_url(self._kind), endpoint.model_name(model)
        profile = profiles.profile(model, backend=endpoint.backend, tables=tables)
        strict = self._options.get("strict", True)
        if strict and not profile.explicit_cache:  # REQ-13
            raise InvalidRequest(
                f"{profile.id} caches implicitly only; just send the content", option="strict"
            )

        # The client's defaults are for answers, so none of them goes into a cache.
        given = {"system": system, "tools": tools, "tool_config": tool_config, "strict": strict}
        options = combine({}, given)
        messages = [] if contents is None else prepare.messages_in(contents)
        content, _ = prepare.body_for(endpoint, tables, model, messages, options)
        fields = {**content, **_expiry(ttl, expire_time), "model": name}
        if display_name is not None:
            fields["displayName"] = display_name
        # The tools are named so that their credentials stay out of any error.
        cache = self._resource("POST", url, serialize(fields), {**self._options, "tools": tools})
        self._made[cache["name"]] = digest_by_content(serialize(content), self._made.get)
        return cache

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
        self, name: Name, *, ttl: Duration | None = None, expire_time: datetime | None = None
    ) -> Json:
        """Change when a cache expires, which is all that can change, and return it."""
        body = _expiry(ttl, expire_time)
        if not body:
            raise InvalidRequest("give ttl or expire_time")
        url = f"{self._url(name)}?updateMask={','.join(body)}"
        return self._resource("PATCH", url, body, self._options)


class Files(_Stored):
    """Uploaded files, on the Developer API. Google deletes each after 48 hours."""

    _kind = "files"

    def upload(
        self,
        file: Uploadable,
        *,
        mime_type: str | None = None,
        display_name: str | None = None,
        progress: Callable[[int, int], object] | None = None,
        wait: float = 600,
    ) -> Json:
        """Upload a file and return it once it is ready. The result can go straight in `contents`.

        `file` is a path, bytes, or an open binary file, which is read from its position and left
        open. Its type is found as for `gemini_ref.part`, so bytes need a `mime_type`. `progress`
        is called with the bytes sent and the total. `wait` is how many seconds Google may take to
        process the file; with 0 it is returned in whatever state it is.
        """
        self._session.endpoint.upload_url()  # Vertex has none. Say so before a large file is read.
        if not isinstance(wait, (int, float)) or not wait >= 0:
            raise InvalidRequest(f"wait must be a number of seconds, not {wait!r}")
        with opened(file, mime_type) as content:
            # A file's name need not be UTF-8, and is only a label.
            name = display_name or os.fsencode(content.name).decode("utf-8", "replace")
            upload = Upload(self._session, self._options, content)
            uploaded = upload.run(name, progress or (lambda sent, total: None))
            digest = str(uploaded.get("sha256Hash") or content.digest())
        self._made[str(uploaded.get("uri"))] = digest
        return self._when_ready(uploaded, wait) if wait else uploaded

    def _when_ready(self, file: Json, wait: float) -> Json:
        expires, pause = time.monotonic() + wait, 0.1
        while file.get("state") == "PROCESSING":
            if time.monotonic() >= expires:
                late = NetworkError(
                    f"{file['name']!r} is uploaded but not ready after {wait:g} s",
                    advice="client.files.get() shows its state",
                )
                late.timed_out, late.retryable = True, False
                raise late
            self._session.scope.sleep(min(pause, expires - time.monotonic()))
            pause = min(pause * 2, 5)
            file = self.get(file)
        if file.get("state") == "FAILED":
            redactor = self._session.redactor(self._options)
            error = api_error({"error": file.get("error") or "no reason given"}, redactor)
            error.args = (f"Google could not process {file['name']!r}: {error}",)
            raise error
        return file


def _expiry(ttl: Duration | None, expire_time: datetime | None) -> Json:
    """Return the field that says when a cache expires, or none."""
    if ttl is not None and expire_time is not None:
        raise InvalidRequest("give ttl or expire_time, not both")
    if expire_time is not None:
        if not isinstance(expire_time, datetime) or expire_time.utcoffset() is None:
            raise InvalidRequest("expire_time must be a datetime with a time zone")
        in_utc = expire_time.astimezone(timezone.utc)
        return {"expireTime": in_utc.isoformat().replace("+00:00", "Z")}
    if ttl is None:
        return {}

    seconds: Any = ttl
    if isinstance(ttl, timedelta):
        seconds = ttl.total_seconds()
    elif isinstance(ttl, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)?s", ttl):  # As Google writes it.
        seconds = float(ttl[:-1])
    if type(seconds) not in (int, float) or not 0.001 <= seconds < 1e11:
        raise InvalidRequest(
            "ttl must be a number of seconds above 0, a timedelta, or a string such as '3600s'; "
            f"not {ttl!r}"
        )
    return {"ttl": f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"}
