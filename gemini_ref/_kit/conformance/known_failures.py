"""Reads and updates the file of the cases that a client is known to fail.

Each line is a case's name, which must then fail, or a name and the word `flaky`, which may pass or
fail. `#` starts a comment.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from pathlib import Path

from .case_check import suggestion
from .cases import KINDS, KitError
from .results import Result, Run

HEADING = "# Cases that must fail. The word 'flaky' after a name lets that case pass or fail.\n"


def read(path: Path, names: Collection[str]) -> str:
    """Return the text of such a file, or raise `KitError` unless all its cases are in `names`."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise KitError(f"cannot read the known failures as UTF-8 text: {error}") from None
    unknown = [name for name in _entries(text) if name not in names]
    if unknown:
        listed = ", ".join(name + suggestion(name, names) for name in unknown[:10])
        raise KitError(f"{path} lists what is not a case: {listed}")
    return text


def apply(text: str, run: Run) -> Run:
    """Return the run with each result marked as the file lists it."""
    entries = _entries(text)
    results = [
        dataclasses.replace(result, listed=entries.get(result.case.name)) for result in run.results
    ]
    return dataclasses.replace(run, results=results)


def updated(text: str, run: Run) -> str:
    """Return the file as it must be for `run` to pass.

    Comments stay, and so do the lines of flaky cases and of those that this run did not judge.
    """
    judged = {result.case.name: result for result in run.results if result.status != "error"}
    lines = []
    for line in text.splitlines():
        name, listed = _entry(line)
        result = judged.get(name)
        if result is None or listed == "flaky":
            lines.append(line)
        elif result.flaky:
            lines.append(line.replace(name, _line(result), 1))
        elif result.status == "failed":
            lines.append(line)

    already = _entries(text)
    new = [r for name, r in judged.items() if r.status == "failed" and name not in already]
    for kind in KINDS:
        if of_kind := [_line(result) for result in new if result.case.kind == kind]:
            lines += ["", f"# {kind.title()}", *of_kind]
    return "".join(line + "\n" for line in lines)


def _line(result: Result) -> str:
    if result.flaky:
        return f"{result.case.name} flaky"
    return result.case.name


def _entries(text: str) -> dict[str, str]:
    entries = dict(_entry(line) for line in text.splitlines())
    entries.pop("", None)
    return entries


def _entry(line: str) -> tuple[str, str]:
    """Return the name on a line, or "", and whether it is listed as "failing" or as "flaky"."""
    content = line.partition("#")[0].strip()
    words = content.rsplit(maxsplit=1)
    if len(words) == 2 and words[1].lower() == "flaky":
        return words[0], "flaky"
    return content, "failing"
