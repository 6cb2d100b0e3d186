"""Turns attachments into parts, each after a line that gives its name.

There are two steps, so that every attachment is checked before the first is uploaded.
"""

import functools
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._client import Client
from .._errors import InvalidRequest
from .._request import media
from .._rules.tables import BUNDLED
from ..wire import Json
from . import _terminal as terminal
from ._arguments import STANDARD_INPUT, Attachment, is_uri

_UPLOAD_ABOVE = 15_000_000  # Bytes of attachments. Beyond it, a retry would resend too much.


class Loaded(NamedTuple):
    """An attachment that has been checked."""

    name: str  # As it was typed.
    source: Path | bytes | str  # A file of media, what was read, or a URI.
    mime_type: str | None
    size: int


def load(attachments: Sequence[Attachment], encoding: str = "utf-8") -> list[Loaded]:
    """Check the attachments, and read those that are pipes or text."""
    if sum(name in STANDARD_INPUT for name, _ in attachments) > 1:
        raise InvalidRequest("standard input can be attached only once")
    loaded = [_load(name, mime_type, encoding) for name, mime_type in attachments]
    # `-a *.py` often takes in an empty file. Alone, emptiness is a mistake.
    if len(loaded) == 1 and _is_empty(loaded[0]):
        raise InvalidRequest(f"{_title(loaded[0].name)} is empty")
    return loaded


def as_parts(loaded: Sequence[Loaded], client: Client, *, can_upload: bool) -> list[Json]:
    """Return the parts. While the total is too large to send inline, the largest is uploaded."""
    to_upload = set()
    inline_size = sum(item.size for item in loaded)
    for item in sorted(loaded, key=lambda item: item.size, reverse=True):
        if can_upload and inline_size > _UPLOAD_ABOVE:
            to_upload.add(item)
            inline_size -= item.size

    made = {
        item: media.part(item.source, item.mime_type)
        for item in loaded
        if item not in to_upload and not _is_empty(item)
    }
    parts: list[Json] = []
    for item in loaded:
        if _is_empty(item):
            parts.append({"text": f"File: {_title(item.name)} (empty)\n"})
            continue
        if item not in made:
            made[item] = _upload(item, client)
        parts += [{"text": f"File: {_title(item.name)}\n"}, made[item]]
    return parts


def read_bytes(name: str) -> bytes:
    """Return all of a file, a named pipe, or what is left of standard input if that is piped."""
    if name not in STANDARD_INPUT:
        with media.open_file(name) as file:
            data = file.read(media.MAX_REQUEST_BYTES + 1)
    elif terminal.has_piped_input():
        data = sys.stdin.buffer.read(media.MAX_REQUEST_BYTES + 1)
    else:
        return b""
    if len(data) > media.MAX_REQUEST_BYTES:
        raise InvalidRequest(
            f"{_title(name)} is over 100 MB, which is more text than any model takes. "
            "If it is no text, save it as a file, and attach that with --at FILE TYPE"
        )
    return data


def decode(data: bytes, encoding: str, what: str, otherwise: str = "") -> str:
    """Return text by the one rule for it (REQ-16), but from the encoding that the user named."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError:
        raise InvalidRequest(
            f"{what} is not {encoding.upper()} text; save it as UTF-8, or name its encoding, as in "
            f"--encoding cp1252 or --encoding utf-16{otherwise}"
        ) from None
    return text.removeprefix("\ufeff")


def _load(name: str, mime_type: str | None, encoding: str) -> Loaded:
    if is_uri(name):
        if name.lower().startswith("file:"):
            raise InvalidRequest("-a takes the path of a file, or a URI such as gs://bucket/name")
        return Loaded(name, name, mime_type, 0)
    if os.path.isdir(name):
        raise InvalidRequest(f"{name!r} is a folder; attach its files, as in -a {name}/*")
    try:
        mime_type = media.media_type(name, mime_type)
    except InvalidRequest:
        if mime_type is not None:
            raise  # Else it is only that the extension tells nothing.
    # Such as the /dev/fd/63 of <(...).
    is_pipe = name in STANDARD_INPUT or (os.path.exists(name) and not os.path.isfile(name))
    if not is_pipe:
        size = media.file_size(name)
        if mime_type is not None and not media.is_text(mime_type):
            return Loaded(name, Path(name), mime_type, size)

    data = read_bytes(name)
    # Where no extension tells the type, as for a pipe, some formats tell it in their first bytes.
    for row in BUNDLED["media"]["rows"]:
        if mime_type is None and "starts" in row and re.match(row["starts"], data[:16].hex()):
            mime_type = row["type"]
    if mime_type is None or media.is_text(mime_type):
        otherwise = "" if mime_type else ". If it is no text, `ask --at FILE TYPE` attaches it"
        data = decode(data, encoding, _title(name), otherwise).encode()
    if is_pipe and not data:
        raise InvalidRequest(f"{_title(name)} is empty")
    return Loaded(name, data, media.media_type(name, mime_type, io.BytesIO(data)), len(data))


def _upload(item: Loaded, client: Client) -> Json:
    name = os.path.basename(_title(item.name))
    progress = functools.partial(terminal.bar, name)
    try:
        file = client.files.upload(
            item.source, mime_type=item.mime_type, display_name=name, progress=progress
        )
    finally:
        terminal.status("")
    terminal.inform(f"uploaded {name} as {file['name']}, which Google keeps for 48 hours")
    return media.part(file)


def _is_empty(item: Loaded) -> bool:
    return item.size == 0 and not is_uri(item.name)


def _title(name: str) -> str:
    """Return a name as the model is told it. It may not be UTF-8, but a request must."""
    if name == "-":
        return "standard input"
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
