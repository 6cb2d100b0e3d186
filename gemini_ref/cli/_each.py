"""The rows of `map --each`: one for each file, however its path is spelt (FILE-7)."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._client import Client
from .._errors import InvalidRequest
from ..wire import Json
from . import _attachments as attachments
from . import _shell as shell
from ._arguments import Attachment, is_uri
from ._rows import Input
from ._template import Row, Template, folded


def read(words: Sequence[str], template: Template) -> Input:
    """Return a row for each file or URI."""
    for name in template.names:
        if folded(name) != "file":
            raise InvalidRequest(f"with --each the template can use only {{file}}, not {{{name}}}")
    rows: dict[str, Row] = {}
    for name in (name for word in words for name in shell.expand(word)):
        if not (is_uri(name) or os.path.isfile(name)):
            raise InvalidRequest(f"--each takes files and URIs, and {name!r} is neither")
        rows.setdefault(name if is_uri(name) else os.path.realpath(name), {"file": name})
    return Input(list(rows.values()), {"file": "file"})


def prompt(
    template: Template, client: Client, encoding: str, row: Row, as_typed: bool
) -> list[Json]:
    """Return the file under its own name, with no folder, and then the template's text."""
    path = name = row["file"]
    [loaded] = attachments.load([Attachment(path)], encoding)
    if not (as_typed or is_uri(path)):
        path, name = os.path.normpath(path), os.path.basename(path)
    # Nothing is uploaded, since a plan makes these parts too, and must change nothing.
    parts = attachments.as_parts([loaded._replace(name=name)], client, can_upload=False)
    text = template.fill({"file": path})
    return [*parts, {"text": text}] if text.strip() else parts
