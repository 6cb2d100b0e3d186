"""Records a client's exchanges to a file, which `replay` serves back.

What holds:

- No credential is stored: not a request header, an upload's URL or a tool's key.
- Prompts and answers are stored as they were. The one exception is a credential that stands in one.
- A run that went wrong never takes the place of a better recording.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..._errors import InvalidRequest, NetworkError, Redactor, is_secret_header
from ..._files import check_writable, write_atomically
from .call import Json

FORMAT = 1
UPLOAD_URL = "x-goog-upload-url"
REPLAYED_UPLOAD = "/upload/session"  # The real URL is itself a credential for that upload.

_KEPT_HEADERS = re.compile(
    "content-type|retry-after|x-gemini-service-tier|x-goog-upload-(?!control-url).*"
)
_MIN_CREDENTIAL = 16  # A shorter value could be an ordinary word of a prompt.
_TOOL_SECRETS = re.compile("api_?key(_?string)?|(access|id)_?token", re.IGNORECASE)
_BATCH_LABEL = re.compile("gemini-ref-[0-9a-f]+")  # A job makes up a new one for each batch.
_MASK = "[redacted]"


class Recorder:
    """Stands in for a client's transport, and notes what passes through it."""

    def __init__(self, transport: Any, path: str | os.PathLike[str]) -> None:
        """Raise `InvalidRequest` now, before anything is bought, if `path` will not do."""
        self.transport = transport
        self._path = Path(path).absolute()
        self._exchanges: list[tuple[Json, _Tee, Redactor]] = []
        self._credentials = Redactor()
        check_writable(path)
        self._answers_on_file = 0
        if self._path.exists() and self._path.stat().st_size:
            self._answers_on_file = sum(map(_succeeded, read(path)))

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | list[bytes | memoryview] | None,
        limits: Any,
        redactor: Redactor,
    ) -> _Tee:
        """Send a request as the transport does."""
        self._note_credentials(headers)
        target = url
        if headers.get("x-goog-upload-command", "start") != "start":
            target = REPLAYED_UPLOAD
        data = b"".join(body) if isinstance(body, list) else body
        request = describe(method, target, data or b"")
        for holder in _setups(request["body"]):
            if "tools" in holder:
                holder["tools"] = self._without_secrets(holder["tools"])
        tee = _Tee()
        self._exchanges.append((request, tee, redactor))
        tee.attach(self.transport.send(method, url, headers, body, limits, redactor))
        return tee

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transport, name)

    def save(self, block_failed: bool) -> None:
        """Write the recording, or put it beside a better one that is there already."""
        exchanges = [self._stored(*exchange) for exchange in self._exchanges]
        if not exchanges and (block_failed or self._path.exists()):
            return
        answers = sum(map(_succeeded, exchanges))
        lost_answers = answers < len(exchanges) and answers < self._answers_on_file
        text = json.dumps({"format": FORMAT, "exchanges": exchanges}, indent=1)
        if not self._answers_on_file or not (block_failed or lost_answers):
            write_atomically(self._path, text)
            return
        message = f"this run went wrong, so the recording {str(self._path)!r} stays as it was"
        if answers:  # They were paid for.
            beside = self._path.with_name(f"{self._path.name}.failed")
            write_atomically(beside, text)
            message += f"; what it did get is in {str(beside)!r}"
        if not block_failed:  # An exception says enough, and a warning could take its place.
            warnings.warn(message, stacklevel=4)

    def _note_credentials(self, headers: Mapping[str, Any]) -> None:
        for name, value in headers.items():
            if is_secret_header(name):
                for word in re.split(r"[\s;,=]+", str(value)):  # As in "Bearer x", or "a=x; b=y".
                    if len(word) >= _MIN_CREDENTIAL:
                        self._credentials.add(word)

    def _without_secrets(self, value: Any) -> Any:
        """Return `tools` without an MCP server's headers or a search provider's key."""
        if isinstance(value, list):
            return [self._without_secrets(item) for item in value]
        if not isinstance(value, dict):
            return value
        result = {}
        for name, item in value.items():
            if name in ("functionDeclarations", "function_declarations"):
                result[name] = item
            elif name == "headers" and isinstance(item, dict):
                self._note_credentials(item)
                result[name] = dict.fromkeys(item, _MASK)
            elif _TOOL_SECRETS.fullmatch(name):
                self._note_credentials({name: item})
                result[name] = _MASK
            else:
                result[name] = self._without_secrets(item)
        return result

    def _stored(self, request: Json, tee: _Tee, redactor: Redactor) -> Json:
        headers = {name.lower(): value for name, value in tee.headers.items()}
        headers = {name: value for name, value in headers.items() if _KEPT_HEADERS.fullmatch(name)}
        if UPLOAD_URL in headers:
            headers[UPLOAD_URL] = REPLAYED_UPLOAD
        body = b"".join(tee.pieces).decode("utf-8", "surrogateescape")

        # `redactor` also knows values that may be ordinary words, such as "production". So it
        # gets only errors and the like, in which a server may echo a request.
        if tee.status != 200:
            body = redactor.scrub(body)
        elif not _is_answer(body):
            lines = body.split("\n")
            body = "\n".join(line if _is_answer(line) else redactor.scrub(line) for line in lines)

        response = {"status": tee.status, "headers": headers, "body": body, "end": tee.end}
        exchange: Json = self._credentials.scrub({"request": request, "response": response})
        if exchange["request"] != request:
            exchange["digest"] = digest(request)  # So that the real request still finds it.
        return exchange


class _Tee:
    """A response that keeps a copy of what is read from it."""

    def __init__(self) -> None:
        self.status = 0  # Stays 0 if there was no response.
        self.headers: Mapping[str, str] = {}
        self.pieces: list[bytes] = []
        self.end = "drop"

    def attach(self, response: Any) -> None:
        self._response = response
        self.status = response.status
        self.headers = response.headers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._response, name)

    def read(self) -> bytes:
        try:
            data: bytes = self._response.read()
        except NetworkError as error:
            self.end = "hang" if error.timed_out else "drop"
            raise
        self.pieces.append(data)
        if not data:
            self.end = "finish" if self._response.delimited else "close"
        return data


def describe(method: str, url: str, data: bytes) -> Json:
    """Return a request as a recording holds it: with no host, API version, project or location."""
    address = urlsplit(url)
    path = re.sub(r"^.*?/v1(alpha|beta1?)?(?=/)", "", address.path)
    body: Any = None
    if data:
        body = {"sha256": hashlib.sha256(data).hexdigest()}
    if path != REPLAYED_UPLOAD:
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(data)
    for holder in _setups(body):
        for name in ("model", "cachedContent"):
            if isinstance(holder.get(name), str):
                holder[name] = _placeless(holder[name])
    return {"method": method, "path": _placeless(path), "query": address.query, "body": body}


def comparable(request: Json) -> Json:
    """Return a described request without what may differ between a recording and its replay."""
    result: Json = json.loads(json.dumps(request), object_hook=_masked, parse_float=_number)
    return result


def digest(request: Json) -> str:
    """Return a short text that is the same for described requests that match."""
    return hashlib.sha256(json.dumps(comparable(request), sort_keys=True).encode()).hexdigest()


def read(path: str | os.PathLike[str]) -> list[Json]:
    """Return the exchanges in a recording, or raise `InvalidRequest`."""
    try:
        saved = json.loads(Path(path).read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"it has format {saved['format']!r}, and this version reads {FORMAT}")
        exchanges: list[Json] = saved["exchanges"]
        for number, exchange in enumerate(exchanges, 1):
            response = exchange["response"]
            fields = exchange["request"], *(response[key] for key in ("status", "headers", "body"))
            well_typed = all(map(isinstance, fields, (dict, int, dict, str)))
            if not well_typed or response["end"] not in ("finish", "close", "drop", "hang"):
                raise ValueError(f"exchange {number} has a field of the wrong type")
        return exchanges
    except KeyError as error:
        reason = f"it lacks the field {error}"
    except (OSError, ValueError, TypeError) as error:
        reason = str(error)
    raise InvalidRequest(f"cannot read the recording {os.fspath(path)!r}: {reason}")


def _succeeded(exchange: Json) -> bool:
    response = exchange["response"]
    whole = response["status"] == 200 and response["end"] in ("finish", "close")
    return whole and not re.search(r'^(data:)?\s*\{\s*"error"', response["body"], re.MULTILINE)


def _is_answer(text: str) -> bool:
    """Whether `text` is a JSON object, bare or as an event, that is not an error."""
    try:
        value = json.loads(text.removeprefix("data:"))
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and "error" not in value


def _setups(body: Any) -> list[Json]:
    """Return the objects of a body that can hold `tools`, `model` and `cachedContent`."""
    if not isinstance(body, dict):
        return []
    return [body, *_setups(body.get("generateContentRequest"))]


def _masked(fields: Json) -> Json:
    """Blank each secret, place and batch's label, at any depth, as format 1 may have stored it."""
    for name, value in fields.items():
        if name == "headers" and "url" in fields and isinstance(value, dict):
            fields[name] = dict.fromkeys(value, _MASK)
        elif name in ("model", "cachedContent") and isinstance(value, str):
            fields[name] = _placeless(value)
        elif _TOOL_SECRETS.fullmatch(name):
            fields[name] = _MASK
        elif name == "displayName" and _BATCH_LABEL.fullmatch(str(value)):
            fields[name] = "a batch's label"
    return fields


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number  # 1.0 matches 1.


def _placeless(name: str) -> str:
    return re.sub(r"projects/[^/]+/locations/[^/]+", "projects/-/locations/-", name)
