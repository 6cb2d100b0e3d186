"""Makes parts from files, bytes and URIs, and holds the one rule for text files.

That rule (REQ-16) is the same for a path, for bytes and for an upload: the text must be UTF-8,
and it is sent without a BOM and with LF line ends.
"""

import base64
import codecs
import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any, BinaryIO, TextIO
from urllib.parse import urlsplit

from .._errors import InvalidRequest
from .._rules.tables import BUNDLED
from ..wire import Json, field

MAX_REQUEST_BYTES = 100_000_000
_MAX_PDF_BYTES = 50_000_000
_TYPE_ADVICE = "write gemini_ref.part(source, 'image/png')"
_YOUTUBE = ("youtube.com", "www.youtube.com", "m.youtube.com", "youtu.be")
_BLOCK = 256 * 1024


class MediaPart(dict[str, Any]):
    """A part that `part` made. Inside a tool's result, only such a dict counts as media."""


def part(
    data: bytes | bytearray | memoryview | str | os.PathLike[str] | Mapping[str, Any],
    mime_type: str | None = None,
) -> Json:
    """Return a part that holds an image, a PDF, audio, video or a text file.

    `data` is bytes, a `Path`, a URI, or a file from `client.files`. Bytes need a `mime_type`. For
    the others the extension decides, and a file whose extension we do not know is text if it reads
    as UTF-8. A type that you give is sent as it is, and the server judges it.

    Raises `InvalidRequest` if the file cannot be read, is empty, or is too large to go inline.
    """
    if isinstance(data, Mapping) and "uri" in data:
        return _by_uri(data["uri"], mime_type or field(dict(data), "mimeType"))
    if isinstance(data, str):
        return _by_uri(data, mime_type)
    if isinstance(data, os.PathLike):
        path = os.fspath(data)
        size = file_size(path)
        with open_file(path) as file:
            mime_type = media_type(path, mime_type, file)
            _check_size(repr(path), size, mime_type)
            return _inline(file.read(), path, mime_type)
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise InvalidRequest(
            f"a part is made from a string, a dict, a Path or bytes, not {type(data).__name__}"
        )
    if mime_type is None:
        raise InvalidRequest("bytes need a type", option="mime_type", advice=_TYPE_ADVICE)
    mime_type = media_type("", mime_type)
    _check_size("the data", memoryview(data).nbytes, mime_type)
    return _inline(data, "the data", mime_type)


def media_type(name: str, given: str | None = None, source: IO[bytes] | None = None) -> str:
    """Return `given` once checked, or else the type that the extension of `name` stands for.

    Failing both, a `source` that reads as text from here to its end is "text/plain".
    """
    if given is not None:
        if not isinstance(given, str) or not re.fullmatch(r"[!-.0-~]+/[ -~]+", given):
            raise InvalidRequest(
                f"{given!r} is not a MIME type such as 'image/png'", option="mime_type"
            )
        return given
    extension = os.path.splitext(name)[1][1:].lower()
    for row in BUNDLED["media"]["rows"]:
        if extension in row["extensions"]:
            return str(row["type"])
    problem = f"cannot tell the type of {name!r} from its extension"
    if source is not None:
        if _reads_as_text(source):
            return "text/plain"
        problem += ", and it is not UTF-8 text"
    problem += "; rename it, or give its MIME type"
    raise InvalidRequest(problem, option="mime_type", advice=_TYPE_ADVICE)


def is_text(mime_type: str) -> bool:
    """Whether the rule for text applies to media of this type."""
    essence = mime_type.partition(";")[0].strip().lower()
    return essence.startswith("text/") or essence.endswith("json")


def file_size(path: str) -> int:
    """Return the size of a file that can be sent."""
    if not os.path.exists(path):
        raise InvalidRequest(f"{path!r} does not exist; check the path")
    if not os.path.isfile(path):
        raise InvalidRequest(f"{path!r} is not a file")
    return os.path.getsize(path)


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    """Open a file to read its bytes, or say why that cannot be done."""
    try:
        return open(path, "rb")
    except OSError as error:
        raise InvalidRequest(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


@contextlib.contextmanager
def as_text(source: IO[bytes], name: str) -> Iterator[TextIO]:
    """Read `source` by the rule for text (REQ-16). It stays open afterwards."""
    text = io.TextIOWrapper(source, "utf-8-sig")
    try:
        yield text
    except UnicodeDecodeError:
        raise InvalidRequest(f"{name!r} is not UTF-8 text; save it as UTF-8") from None
    finally:
        text.detach()


def decode_text(data: bytes | bytearray | memoryview, name: str) -> str:
    """Return the text in `data`. `name` says where it came from, for the error."""
    with as_text(io.BytesIO(data), name) as text:
        return text.read()


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the text in a file."""
    with open_file(path) as file:
        return decode_text(file.read(), os.fspath(path))


def is_clean_text(source: IO[bytes], name: str) -> bool:
    """Whether the rule for text would leave the rest of `source` as it is. Refuses non-UTF-8."""
    start = source.tell()
    has_bom = source.read(3) == codecs.BOM_UTF8
    source.seek(start)
    with as_text(source, name) as text:
        while text.read(_BLOCK):
            pass
        line_ends = text.newlines
    source.seek(start)
    return not has_bom and line_ends in (None, "\n")


def too_large(what: str, size: int, limit: int) -> InvalidRequest:
    """Return the error for something that is too large to go inline."""
    return InvalidRequest(
        f"{what} has {size:,} bytes, over the inline limit of {limit:,}",
        advice="send large files through client.files.upload(), or by gs:// URI on Vertex",
    )


def _reads_as_text(source: IO[bytes]) -> bool:
    """Whether `source` is UTF-8 with no NUL, which only binary files and UTF-16 have."""
    start = source.tell()
    try:
        with as_text(source, "") as text:
            return not any("\0" in block for block in iter(lambda: text.read(_BLOCK), ""))
    except InvalidRequest:
        return False
    finally:
        source.seek(start)


def _inline(data: bytes | bytearray | memoryview, name: str, mime_type: str) -> Json:
    if is_text(mime_type):
        data = decode_text(data, name).encode()
        _check_size(repr(name), len(data), mime_type)  # It may have held only a BOM.
    data = base64.b64encode(data)  # This lets go of a file's bytes before the next copy is made.
    return MediaPart(inlineData={"mimeType": mime_type, "data": data.decode()})  # REQ-4


def _by_uri(uri: str, mime_type: str | None) -> Json:
    if not re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]+://[\w.:@~%-]+([/?#]|$)", str(uri), re.ASCII):
        raise InvalidRequest(
            "this is no URI such as gs://bucket/name", advice="for a file, pass a Path"
        )
    address = urlsplit(uri)
    if mime_type is None and address.hostname in _YOUTUBE:
        mime_type = "video/mp4"
    if mime_type is None and re.fullmatch(r"/v1\w*/files/[\w-]+", address.path):
        return MediaPart(fileData={"fileUri": uri})  # The Files API knows the type.
    return MediaPart(fileData={"fileUri": uri, "mimeType": media_type(address.path, mime_type)})


def _check_size(what: str, size: int, mime_type: str) -> None:
    limit = MAX_REQUEST_BYTES * 3 // 4  # Base64 makes four bytes of three.
    if mime_type == "application/pdf":
        limit = _MAX_PDF_BYTES
    if size == 0:
        raise InvalidRequest(f"{what} is empty")
    if size > limit:
        raise too_large(what, size, limit)
