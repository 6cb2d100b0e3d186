"""Packs the command into one file, a zipapp, that runs with nothing but Python.

The file holds this package, `spec/` and urllib3, which is pure Python, with their licences.
"""

import importlib.metadata
import importlib.resources
import io
import zipfile
from collections.abc import Iterator
from typing import Any

from ..._rules.tables import spec_files

_MAIN = b"import sys\n\nfrom gemini_ref.cli import main\n\nsys.exit(main())\n"
_SHEBANG = b"#!/usr/bin/env python3\n"
_PACKED = (".py", ".typed", ".json", ".md", ".mjs", ".R", ".txt")
_LEFT_OUT = ("__pycache__", "node_modules")


def build() -> bytes:
    """Return the content of the file. The same sources always give the same bytes."""
    package = __name__.rsplit(".", 3)[0]
    files = {"__main__.py": _MAIN}
    files.update(_walk(importlib.resources.files(package), "gemini_ref"))
    files.update(_walk(spec_files(), "gemini_ref/spec"))
    files.update(_walk(importlib.resources.files("urllib3"), "urllib3"))
    files.update(_licences("gemini_ref"))
    files.update(_licences("urllib3"))

    content = io.BytesIO()
    content.write(_SHEBANG)
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in sorted(files.items()):
            # A bare ZipInfo has a fixed date, where a name alone would get the present time.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _walk(folder: Any, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name in the archive and the content of each file to pack, at any depth."""
    for entry in folder.iterdir():
        name = f"{prefix}/{entry.name}"
        if entry.name.startswith(".") or entry.name in _LEFT_OUT:
            continue
        if entry.is_dir():
            yield from _walk(entry, name)
        elif entry.name.endswith(_PACKED):
            yield name, entry.read_bytes()


def _licences(distribution: str) -> Iterator[tuple[str, bytes]]:
    """Yield the licence files of an installed distribution."""
    for found in importlib.metadata.distributions(name=distribution):
        for file in found.files or ():
            if file.name.startswith("LICENSE"):
                yield f"{distribution}/LICENSE.txt", file.read_binary()
