"""Sends one file by Google's resumable upload protocol.

A first request announces the file, and gets a URL for it. The bytes then go to that URL in pieces,
each with its offset. After a fault, the server is asked how much it has, and the rest follows.
"""

import base64
import contextlib
import hashlib
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from .._errors import GeminiError, InvalidRequest, ProtocolError
from .._http.session import Session
from .._request import media
from .._request.encoding import serialize
from .._turn.retries import Retries
from ..wire import Json

Uploadable = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

_PIECE = 8 * 1024 * 1024  # The server takes multiples of this, except at the end.
_MAX_BYTES = 2 * 1024**3


class Content(NamedTuple):
    """The bytes to upload: `size` of them, from `start` in `file`."""

    file: IO[bytes]
    start: int
    size: int
    name: str  # The file's own, or "" if it has none.
    mime_type: str

    def digest(self) -> str:
        """Return the hash of the bytes, spelt as Google spells a file's `sha256Hash`."""
        digest = hashlib.sha256()
        self.file.seek(self.start)
        while data := self.file.read(1024 * 1024):
            digest.update(data)
        return base64.b64encode(digest.hexdigest().encode()).decode()


@contextlib.contextmanager
def opened(given: Uploadable, mime_type: str | None) -> Iterator[Content]:
    """Make a path, bytes or an open file ready to upload. An open file is left open."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes]
        name = ""
        if isinstance(given, (str, os.PathLike)):
            name = os.fspath(given)
            media.file_size(name)  # This refuses a folder or a device.
            file = stack.enter_context(media.open_file(name))
        elif isinstance(given, (bytes, bytearray, memoryview)):
            if mime_type is None:
                raise InvalidRequest("bytes need a type, such as 'image/png'", option="mime_type")
            file = io.BytesIO(given)
        elif _is_binary_file(given):
            file = given
            if isinstance(getattr(given, "name", None), str):
                name = given.name
        else:
            raise InvalidRequest(
                "upload takes a path, bytes, or a file that is open for reading in binary mode "
                f"('rb'), not this {type(given).__name__}"
            )
        shown = name or "the data"

        # The size is announced first and a piece may be needed twice, so a pipe is stored.
        if not (hasattr(file, "seekable") and file.seekable()):
            file = _stored(file.read, shown, stack)
        _size_from_here(file, shown)
        mime_type = media.media_type(shown, mime_type, file)
        if media.is_text(mime_type) and not media.is_clean_text(file, shown):  # REQ-16
            with media.as_text(file, shown) as text:
                file = _stored(lambda size: text.read(size).encode(), shown, stack)
        size = _size_from_here(file, shown)
        yield Content(file, file.tell(), size, os.path.basename(name), mime_type)


class Upload:
    """One file on its way. The server has acknowledged the bytes before `_offset`."""

    def __init__(self, session: Session, options: Mapping[str, Any], content: Content) -> None:
        self._session, self._options, self._content = session, options, content
        self._url = ""
        self._offset = 0
        self._failure: GeminiError | None = None  # Set while the server's offset is not known.

    def run(self, display_name: str, progress: Callable[[int, int], object]) -> Json:
        """Send the file, and return it as the server describes it."""
        size = self._content.size
        self._start(display_name)
        while True:
            progress(self._offset, size)
            file = self._session.retrying(self._advance, self._options, repeatable=True)
            if file is not None:
                progress(size, size)
                return file

    def _start(self, display_name: str) -> None:
        endpoint = self._session.endpoint
        headers = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(self._content.size),
            "x-goog-upload-header-content-type": self._content.mime_type,
        }
        described = {}
        if display_name:
            described["displayName"] = display_name
        body = serialize({"file": described})
        answer, _ = self._session.retrying(
            lambda retries: self._session.exchange(
                "POST", endpoint.upload_url(), headers, body, self._options, retries
            ),
            self._options,
            repeatable=False,
        )
        self._url = _through(endpoint.gateway, answer.get("x-goog-upload-url", ""))

    def _advance(self, retries: Retries) -> Json | None:
        """Send the next piece, and return the file if that was the last."""
        if self._failure is not None and (file := self._recover(self._failure, retries)):
            return file
        piece = self._read_piece()
        is_last = self._offset + len(piece) == self._content.size
        command = "upload, finalize" if is_last else "upload"
        try:
            _, answer = self._command(command, piece, retries)
        except GeminiError as error:
            self._failure = error
            raise
        self._offset += len(piece)
        if is_last:
            return _file_in(answer)
        return None

    def _read_piece(self) -> bytes:
        file, wanted = self._content.file, min(_PIECE, self._content.size - self._offset)
        file.seek(self._content.start + self._offset)
        piece = file.read(wanted)
        while len(piece) < wanted:  # An unbuffered file may give less than was asked for.
            more = file.read(wanted - len(piece))
            if not more:
                raise InvalidRequest("the file became shorter during the upload")
            piece += more
        return piece

    def _recover(self, failure: GeminiError, retries: Retries) -> Json | None:
        """Ask how much arrived, since sending a piece twice could make a second or damaged file."""
        try:
            headers, answer = self._command("query", b"", retries)
        except GeminiError:
            raise failure from None
        if headers.get("x-goog-upload-status") == "final":
            return _file_in(answer)
        received = headers.get("x-goog-upload-size-received", "")
        if not re.fullmatch("[0-9]{1,15}", received):
            raise failure
        if not self._offset <= int(received) <= self._content.size:
            raise ProtocolError("the server has lost a part of the upload that it had accepted")
        self._offset, self._failure = int(received), None
        return None

    def _command(
        self, command: str, data: bytes, retries: Retries
    ) -> tuple[Mapping[str, str], Json]:
        headers = {"x-goog-upload-command": command, "content-type": "application/octet-stream"}
        if command != "query":
            headers["x-goog-upload-offset"] = str(self._offset)
        return self._session.exchange("POST", self._url, headers, data, self._options, retries)


def _through(gateway: str, given: str) -> str:
    """Return the upload's URL as it is reached through the client's own base URL (URL-9).

    Google names its own host there, which would take the bytes round a gateway.
    """
    match = re.fullmatch(r"(https?://[^/?#]+)/?([!-\"$-~]*)", given)
    if match is None:
        raise ProtocolError("the server gave no usable URL for the upload")
    their_origin, target = match[1], f"/{match[2]}"
    gateway_path = urlsplit(gateway).path
    origin = gateway.removesuffix(gateway_path)
    is_rewritten = their_origin == origin and not target.startswith("/upload/")
    if is_rewritten or target.startswith(f"{gateway_path}/"):
        return origin + target  # The gateway has put its own path there already.
    return gateway + target


def _is_binary_file(value: Any) -> bool:
    try:
        return isinstance(value.read(0), bytes)
    except (AttributeError, OSError, ValueError):  # It is no file, is for writing, or is closed.
        return False


def _size_from_here(file: IO[bytes], name: str) -> int:
    start = file.tell()
    file.seek(0, os.SEEK_END)
    size = file.tell() - start
    file.seek(start)
    if not 0 < size <= _MAX_BYTES:
        where = " after its position" if start else ""
        raise InvalidRequest(
            f"{name!r} has {size:,} bytes{where}; a file must have from 1 byte to 2 GB"
        )
    return size


def _stored(read: Callable[[int], bytes], name: str, stack: contextlib.ExitStack) -> IO[bytes]:
    """Return a temporary file that holds all that `read` returns, and lasts as long as `stack`."""
    import tempfile

    try:
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while file.tell() <= _MAX_BYTES and (data := read(256 * 1024)):
            file.write(data)
    except OSError as error:
        raise InvalidRequest(f"cannot make a copy of {name!r} to upload: {error}") from None
    file.seek(0)
    return file


def _file_in(answer: Json) -> Json:
    file = answer.get("file")
    if not isinstance(file, dict) or not isinstance(file.get("name"), str):
        raise ProtocolError("the upload ended, but the server did not describe the file")
    return file
