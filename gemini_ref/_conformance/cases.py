"""Loads the cases and the rules that they cite. `spec/conformance.md` defines the format."""

from __future__ import annotations

import fnmatch
import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._rules.tables import spec_path
from .._simulator.validate import Json

FORMAT = 1
KINDS = ("protocol", "robustness", "policy")
_RULE = re.compile(r"^- \*\*([A-Z]+-[0-9]+)\*\* \((\w+)(, local)?\) (.+(?:\n  .+)*)", re.MULTILINE)


class KitError(Exception):
    """The run cannot go on. The message says why."""


@dataclass(frozen=True)
class Rule:
    id: str
    basis: str  # "docs", "traffic" or "policy".
    local: bool  # Not visible over HTTP, so no case can test it.
    text: str


@dataclass(frozen=True)
class Case:
    name: str
    about: str
    kind: str
    rule: str
    call: Json
    server: list[Json]
    receive: list[Any]
    accept: list[Json]
    needs: frozenset[str]


@functools.cache
def load_rules() -> dict[str, Rule]:
    pages = (path.read_text("utf-8") for path in sorted(Path(spec_path()).glob("*.md")))
    found = (match for page in pages for match in _RULE.finditer(page))
    return {m[1]: Rule(m[1], m[2], bool(m[3]), " ".join(m[4].split())) for m in found}


def load_cases(folder: str | Path | None = None) -> list[Case]:
    root = Path(folder or spec_path("cases"))
    cases = [_load(path) for path in sorted(root.glob("*.json"))]
    if not cases:
        raise KitError(f"there are no cases in {root}")
    return cases


def select(cases: list[Case], patterns: Sequence[str], kinds: Sequence[str]) -> list[Case]:
    """Return the cases whose name matches a shell pattern and whose kind is listed, if any is."""
    for pattern in patterns:
        if not any(fnmatch.fnmatchcase(case.name, pattern) for case in cases):
            raise KitError(f"no case is named {pattern!r}; --list shows the names")
    chosen = [
        case
        for case in cases
        if any(fnmatch.fnmatchcase(case.name, pattern) for pattern in patterns or ["*"])
        and case.kind in (kinds or KINDS)
    ]
    if not chosen:
        raise KitError("no case has both that name and that kind")
    return chosen


def read_known_failures(path: str | Path, cases: list[Case]) -> set[str]:
    """Read a file with a case's name on each line. `#` starts a comment."""
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise KitError(f"cannot read the known failures as UTF-8 text: {error}") from None
    names = {line.partition("#")[0].strip() for line in lines} - {""}
    if unknown := names - {case.name for case in cases}:
        raise KitError(f"{path} lists what is not a case: {', '.join(sorted(unknown))}")
    return names


def _load(path: Path) -> Case:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise KitError(f"{path} has format {data['format']!r}; this version reads {FORMAT}")
        call = {"backend": "developer", "options": {}, **data["call"]}
        needs = frozenset({call["op"], call["backend"], *call["options"], *data.get("needs", ())})
        head = (path.stem, data["about"], data["kind"], data["rule"])
        return Case(*head, call, data["server"], data.get("receive", []), data["accept"], needs)
    except (ValueError, KeyError, TypeError) as error:
        raise KitError(f"{path} is not a case: {error!r}") from None
