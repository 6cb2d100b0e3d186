"""Makes parts from files, bytes and URIs."""

from __future__ import annotations

import base64
import io
import os
import re
from collections.abc import Mapping
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from .._errors import InvalidRequest
from ..wire import Json

MAX_REQUEST_BYTES = 100_000_000
_MAX_PDF_BYTES = 50_000_000
UPLOAD_ADVICE = "send large files through client.files.upload(), or by gs:// URI on Vertex"

# Spelled out because `mimetypes` differs between Python versions and reads the Windows registry.
_EXTENSIONS = {
    "application/pdf": "pdf",
    "application/json": "json",
    "application/rtf": "rtf",
    "application/x-ipynb+json": "ipynb",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": "pptx",
    "audio/mp4": "m4a",
    "audio/mpeg": "mp3 mpga",
    "audio/aiff": "aif aiff",
    "audio/ogg": "oga ogg opus",
    "audio/webm": "weba",
    **{f"audio/{name}": name for name in ("aac", "flac", "wav")},
    "image/jpeg": "jfif jpeg jpg",
    **{f"image/{name}": name for name in ("avif", "bmp", "gif", "heic", "heif", "png", "webp")},
    "text/html": "htm html",
    "text/javascript": "js mjs",
    "text/markdown": "markdown md",
    "text/plain": "c cfg cpp go h ini java jsonl log rb rs rst sh sql srt toml tsv txt yaml yml",
    "text/x-python": "py",
    "text/x-typescript": "ts",
    **{f"text/{name}": name for name in ("css", "csv", "xml")},
    "video/3gpp": "3gp 3gpp",
    "video/mp4": "m4v mp4",
    "video/mpeg": "mpeg mpg",
    "video/quicktime": "mov",
    "video/x-flv": "flv",
    **{f"video/{name}": name for name in ("avi", "webm", "wmv")},
}
_YOUTUBE = ("youtube.com", "www.youtube.com", "m.youtube.com", "youtu.be")


class MediaPart(dict[str, Any]):
    """A part that `part` made. Inside a tool's result, only such a dict counts as media."""


def part(
    data: bytes | str | os.PathLike[str] | Mapping[str, Any], mime_type: str | None = None
) -> Json:
    """Return a media part for bytes, a `Path`, a URI, or a file from `client.files`.

    Without `mime_type`, the extension decides. With it, any type goes, and the server judges it.
    """
    if isinstance(data, Mapping) and "uri" in data:
        return _by_uri(data["uri"], mime_type or data.get("mimeType"))
    if isinstance(data, str):
        return _by_uri(data, mime_type)
    if isinstance(data, os.PathLike):
        path = os.fspath(data)
        size = file_size(path)
        mime_type = media_type(path, mime_type)
        _check_size(repr(path), size, mime_type)
        data = _read(path, mime_type)
    elif not isinstance(data, (bytes, bytearray, memoryview)):
        raise InvalidRequest(
            f"a part is made from a string, a dict, a Path or bytes, not {type(data).__name__}"
        )
    elif mime_type is None:
        raise InvalidRequest("bytes need a type, as in gemini_ref.part(data, 'image/png')")
    else:
        mime_type = media_type("", mime_type)
        _check_size("the data", memoryview(data).nbytes, mime_type)
    return MediaPart(inlineData={"mimeType": mime_type, "data": base64.b64encode(data).decode()})


def media_type(name: str, given: str | None = None) -> str:
    """Return `given` once checked, or else the type that the extension of `name` stands for."""
    if given is not None:
        if not isinstance(given, str) or not re.fullmatch(r"[!-.0-~]+/[ -~]+", given):
            raise InvalidRequest(f"{given!r} is not a MIME type such as 'image/png'")
        return given
    extension = os.path.splitext(name)[1][1:].lower()
    for mime_type, extensions in _EXTENSIONS.items():
        if extension in extensions.split():
            return mime_type
    raise InvalidRequest(
        f"cannot tell the type of {name!r} from its extension; rename it, or give its MIME type, "
        "as in gemini_ref.part(source, 'image/png')"
    )


def file_size(path: str) -> int:
    """Return the size of a file that can be sent."""
    if not os.path.isfile(path):
        problem = "is not a file" if os.path.exists(path) else "does not exist; check the path"
        raise InvalidRequest(f"{path!r} {problem}")
    return os.path.getsize(path)


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InvalidRequest(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a text file without its BOM, and with LF line ends."""
    try:
        with io.TextIOWrapper(open_file(path), "utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise InvalidRequest(f"{os.fspath(path)!r} is not UTF-8 text; save it as UTF-8") from None


def _by_uri(uri: str, mime_type: str | None) -> Json:
    if not re.match(r"(?!file:)[A-Za-z][A-Za-z0-9+.-]+://[\w.:@~%-]+([/?#]|$)", str(uri), re.ASCII):
        raise InvalidRequest("a string given to part() must be a URI; for a file, pass a Path")
    address = urlsplit(uri)
    if mime_type is None and address.hostname in _YOUTUBE:
        mime_type = "video/mp4"
    if mime_type is None and re.fullmatch(r"/v1\w*/files/[\w-]+", address.path):
        return MediaPart(fileData={"fileUri": uri})  # The Files API knows the type.
    return MediaPart(fileData={"fileUri": uri, "mimeType": media_type(address.path, mime_type)})


def _check_size(what: str, size: int, mime_type: str) -> None:
    limit = _MAX_PDF_BYTES if mime_type == "application/pdf" else MAX_REQUEST_BYTES * 3 // 4
    if size == 0:
        raise InvalidRequest(f"{what} is empty")
    if size > limit:
        raise InvalidRequest(
            f"{what} has {size:,} bytes, over the inline limit of {limit:,}; {UPLOAD_ADVICE}"
        )


def _read(path: str, mime_type: str) -> bytes:
    if mime_type.startswith("text/") or mime_type.endswith("json"):
        return read_text(path).encode()
    with open_file(path) as file:
        return file.read()
