"""Turns arguments, files and piped input into a client, contents and options."""

from __future__ import annotations

import argparse
import functools
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from .. import tools
from .._client import Client
from .._errors import InvalidRequest
from .._request import media
from .._rules.tables import Tables
from ..wire import Json
from . import _terminal as terminal

_UPLOAD_ABOVE = 15_000_000  # Bytes of attachments. Beyond it, a retry would resend too much.


def tables(args: argparse.Namespace) -> Tables:
    if args.tables is None:
        return Tables()
    paths = {
        name: args.tables / f"{name}.json" for name in ("models", "thinking", "prices", "outcomes")
    }
    found = {name: path for name, path in paths.items() if path.exists()}
    if not found:
        raise InvalidRequest(
            f"{args.tables} holds none of {', '.join(p.name for p in paths.values())}"
        )
    return Tables(**found)


def client(args: argparse.Namespace) -> Client:
    shared: dict[str, Any] = {
        "base_url": args.base_url,
        "tables": tables(args),
        "timeout": args.timeout,
    }
    if args.vertex is None:
        if args.location is not None:
            raise InvalidRequest("--location is for Vertex; add --vertex PROJECT")
        return Client(**shared)
    token = os.environ.get("GEMINI_REF_VERTEX_TOKEN")
    if not token:
        raise InvalidRequest(
            "set GEMINI_REF_VERTEX_TOKEN to the output of 'gcloud auth print-access-token'"
        )
    return Client.vertex(token, args.vertex, args.location, **shared)


def options(args: argparse.Namespace) -> Json:
    schema = read_json(args.schema) if args.schema else None
    if args.schema and not isinstance(schema, dict):
        raise InvalidRequest(f"{args.schema} must hold a JSON Schema, which is an object")
    given = {
        "system": media.read_text(args.system_file) if args.system_file else args.system,
        "thinking_level": args.thinking,
        "max_output_tokens": args.max_tokens,
        "response_schema": schema,
        "tools": [tools.google_search()] if args.search else None,
    }
    return {name: value for name, value in given.items() if value is not None}


def contents(args: argparse.Namespace, client: Client) -> list[Json]:
    """Return the attachments, piped input and prompt as parts. Large files are uploaded."""
    texts = [text for text in (_piped(), " ".join(args.prompt)) if text.strip()]
    sources = [name if "://" in name else Path(name) for name in args.attach]
    if not texts and not sources:
        raise InvalidRequest("there is no prompt: give one in quotes, or pipe it in")
    # Every attachment is checked before the first is uploaded.
    sizes = {path: media.file_size(str(path)) for path in sources if isinstance(path, Path)}
    for path in sizes:
        media.media_type(str(path))
    uploads: list[Path] = []
    while args.vertex is None and sum(sizes.values()) > _UPLOAD_ABOVE:
        uploads.append(max(sizes, key=sizes.__getitem__))
        del sizes[uploads[-1]]
    parts = {source: media.part(source) for source in sources if source not in uploads}
    for path in uploads:
        try:
            file = client.files.upload(path, progress=functools.partial(terminal.bar, path.name))
        finally:
            terminal.status("")
        terminal.note(f"uploaded {path.name} as {file['name']}, which Google keeps for 48 hours")
        parts[path] = media.part(file)
    return [parts[source] for source in sources] + [{"text": text} for text in texts]


def read_json(path: Path) -> Any:
    with media.open_file(path) as file:
        try:
            return json.load(file)
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{path} is not valid JSON: {error}") from None


def use_utf8_for_piped_input() -> None:
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    use_utf8_for_piped_input()
    try:
        text: str = sys.stdin.read(media.MAX_REQUEST_BYTES + 1)
    except UnicodeDecodeError:
        raise InvalidRequest("the piped input is not UTF-8 text; attach a file with -a") from None
    if len(text) > media.MAX_REQUEST_BYTES:
        raise InvalidRequest("the piped input is over 100 MB; attach it as a file with -a")
    return text
