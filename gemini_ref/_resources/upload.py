"""Google's resumable upload protocol, for one file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from .._errors import GeminiError, InvalidRequest, ProtocolError
from .._http.session import Session
from .._request.prepare import serialize
from .._turn.turn import Retries
from ..wire import Json

_PIECE = 8 * 1024 * 1024  # The server takes multiples of this, except at the end.
_ORIGIN = r"(https?)://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?(?=[/?]|$)"


class Upload:
    def __init__(
        self, session: Session, options: Mapping[str, Any], source: BinaryIO, size: int
    ) -> None:
        self._session, self._options, self._source, self._size = session, options, source, size
        self._url = ""
        self._trusted = False
        self._offset = 0
        self._failure: GeminiError | None = None  # Set while the server's offset is not known.

    def run(
        self, start_url: str, name: str, mime_type: str, progress: Callable[[int, int], object]
    ) -> Json:
        """Send the file, and return it as the server describes it."""
        self._start(start_url, name, mime_type)
        progress(0, self._size)
        file = None
        while file is None:
            file = self._session.retrying(self._advance, self._options, repeatable=True)
            progress(self._offset if file is None else self._size, self._size)
        return file

    def _start(self, url: str, name: str, mime_type: str) -> None:
        headers = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(self._size),
            "x-goog-upload-header-content-type": mime_type,
        }
        body = serialize({"file": {"displayName": name}})
        answer, _ = self._session.retrying(
            lambda retries: self._session.exchange(
                "POST", url, headers, body, self._options, retries
            ),
            self._options,
            repeatable=False,
        )
        self._url = answer.get("x-goog-upload-url", "")
        ours, theirs = _origin(url), _origin(self._url)
        if theirs is None or ours is None:
            raise ProtocolError("the server gave no usable URL for the upload")
        if ours[0] == "https" and theirs[0] != "https":
            raise ProtocolError("the server asked for the file to be uploaded without TLS")
        self._trusted = ours == theirs

    def _advance(self, retries: Retries) -> Json | None:
        """Send the next piece, and return the file if that was the last."""
        if self._failure is not None and (file := self._recover(self._failure, retries)):
            return file
        self._source.seek(self._offset)
        wanted = min(_PIECE, self._size - self._offset)
        piece = self._source.read(wanted)
        if len(piece) < wanted:
            raise InvalidRequest("the file became shorter during the upload")
        last = self._offset + wanted == self._size
        try:
            _, answer = self._command("upload, finalize" if last else "upload", piece, retries)
        except GeminiError as error:
            self._failure = error
            raise
        self._offset += wanted
        return _file(answer) if last else None

    def _recover(self, failure: GeminiError, retries: Retries) -> Json | None:
        """Ask how much arrived, since sending a piece twice could make a second or damaged file."""
        try:
            headers, answer = self._command("query", b"", retries)
        except GeminiError:
            raise failure from None
        if headers.get("x-goog-upload-status") == "final":
            return _file(answer)
        received = headers.get("x-goog-upload-size-received", "")
        if not re.fullmatch("[0-9]{1,15}", received):
            raise failure
        if not self._offset <= int(received) <= self._size:
            raise ProtocolError("the server has lost a part of the upload that it had accepted")
        self._offset, self._failure = int(received), None
        return None

    def _command(
        self, command: str, data: bytes, retries: Retries
    ) -> tuple[Mapping[str, str], Json]:
        headers = {"x-goog-upload-command": command, "content-type": "application/octet-stream"}
        if command != "query":
            headers["x-goog-upload-offset"] = str(self._offset)
        return self._session.exchange(
            "POST", self._url, headers, data, self._options, retries, trusted=self._trusted
        )


def _origin(url: str) -> tuple[str, str, int] | None:
    match = re.match(_ORIGIN, url)
    if not match or not re.fullmatch("[!-~]+", url):
        return None
    port = int(match[3] or (443 if match[1] == "https" else 80))
    return (match[1], match[2].lower(), port) if port < 65536 else None


def _file(answer: Json) -> Json:
    file = answer.get("file")
    if not isinstance(file, dict) or not isinstance(file.get("name"), str):
        raise ProtocolError("the upload ended, but the server did not describe the file")
    return file
