"""The rows of `map --each`: one for each file, however its path is spelt (FILE-7)."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence

from .._client import Client
from .._errors import InvalidRequest
from .._jobs.results import JobResult
from ..wire import Json
from . import _attachments as attachments
from . import _shell as shell
from ._arguments import Attachment, is_uri
from ._template import Row, Template, folded


def paths(words: Sequence[str], template: Template) -> list[str]:
    """Return each file or URI once, as it was first spelt."""
    for name in template.names:
        if folded(name) != "file":
            raise InvalidRequest(f"with --each the template can use only {{file}}, not {{{name}}}")
    found: dict[str, str] = {}
    for name in (name for word in words for name in shell.expand(word)):
        if not (is_uri(name) or os.path.isfile(name)):
            raise InvalidRequest(f"--each takes files and URIs, and {name!r} is neither")
        found.setdefault(name if is_uri(name) else os.path.realpath(name), name)
    return list(found.values())


def prompt(
    paths: list[str], template: Template, args: Namespace, client: Client, job: Json
) -> Callable[[Row], list[Json]]:
    """Return the function that makes a row's contents. `job` has the arguments of `Client.map`."""
    old: set[str] = set()  # A journal of 0.2.0 knows these files by their paths as typed.

    def contents(row: Row, as_typed: bool = True) -> list[Json]:
        path = name = row["file"]
        [loaded] = attachments.load([Attachment(path)], args.encoding)
        if not (as_typed or is_uri(path)):
            path, name = os.path.normpath(path), os.path.basename(path)
        # Nothing is uploaded, since a plan makes these parts too, and must change nothing.
        parts = attachments.as_parts([loaded._replace(name=name)], client, can_upload=False)
        text = template.fill({"file": path})
        return [*parts, {"text": text}] if text.strip() else parts

    def note(result: JobResult[Row]) -> None:
        if result.reply is not None or getattr(result.error, "rows_waiting", None):
            old.add(result.item["file"])

    if os.path.exists(args.journal or ""):
        in_folders = [{"file": path} for path in paths if os.path.dirname(path)]
        job = {**job, "prompt": contents}
        client.plan(items=in_folders, each=note, **job)
    return lambda row: contents(row, as_typed=row["file"] in old)
