"""Loads the cases. `spec/conformance.md` defines the format."""

from __future__ import annotations

import dataclasses
import fnmatch
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._rules.tables import spec_files, without_repeats
from ..simulator.call import Json
from . import case_check

FORMAT = 1
KINDS = ("protocol", "robustness", "policy")

# Whether a model takes these options, and how it takes them, differs from one model to the next.
_MODEL_OPTIONS = {"thinking_level", "thinking_budget", "temperature", "top_p", "cached_content"}


class KitError(Exception):
    """The run cannot go on. The message says why."""


@dataclass(frozen=True)
class Case:
    """One scenario: a call to make, the server's responses, and what must come of them."""

    name: str
    about: str
    kind: str
    rule: str
    call: Json
    server: list[Json]
    receive: list[Any]
    accept: list[Json]
    needs: frozenset[str]  # Every feature that the adapter must have.
    fixed_model: bool = False
    formerly: Sequence[str] = ()  # The names of the cases that were merged into this one.
    each: dict[str, Json] = dataclasses.field(default_factory=dict)  # Its variants, by label.
    variant: str = ""  # The label, if this is one of them.

    def variants(self) -> list[Case]:
        """Return the case once for each of its variants, with their values in place."""
        fields = {name: getattr(self, name) for name in ("call", "server", "receive", "accept")}
        found = []
        for label, values in self.each.items():
            filled = _filled(fields, {"each": label, **values})
            found.append(dataclasses.replace(self, **filled, variant=label))
        return found or [self]


def load_cases(folder: str | Path | None = None) -> list[Case]:
    """Return the cases in a folder, or the bundled ones, in order of name.

    Raise `KitError`, naming every slip in every file, unless all of them are right.
    """
    if folder is None:  # The tests check these, so a run need not.
        files = _files(spec_files("cases"))
    elif not Path(folder).is_dir():
        raise KitError(f"{folder} is not a folder of cases")
    else:
        files = _files(Path(folder))
        if slips := list(filter(None, map(_what_is_wrong, files))):
            raise KitError("\n".join(slips))
    if not files:
        raise KitError(f"there are no cases in {folder}: each is a file whose name ends in .json")
    return [_as_case(file.name, json.loads(file.read_bytes())) for file in files]


def passed_over(folder: Path) -> list[str]:
    """Return the names in a folder that `load_cases` does not read, hidden ones aside."""
    read = _files(folder)
    others = [path.name for path in folder.iterdir() if path not in read]
    return sorted(name for name in others if not name.startswith("."))


def select(
    cases: list[Case], patterns: Sequence[str], kinds: Sequence[str], skip: Sequence[str] = ()
) -> list[Case]:
    """Return the cases that fit one of `patterns` and `kinds`, if given, and nothing in `skip`."""
    names = by_any_name(cases)
    wanted = _matching(names, patterns or ["*"]) - _matching(names, skip)
    chosen = [case for case in cases if case.name in wanted and case.kind in (kinds or KINDS)]
    if not chosen:
        raise KitError("--case, --kind and --skip together leave no case to run")
    return chosen


def by_any_name(cases: list[Case]) -> dict[str, Case]:
    """Return the cases by their names, and by the names of those that were merged into them."""
    return {name: case for case in cases for name in (case.name, *case.formerly)}


def with_model(case: Case, model: str) -> Case:
    """Return the case with `model` for the default one, unless it depends on which is used."""
    default = case_check.schema()["properties"]["call"]["properties"]["model"]["default"]
    depends_on_model = (
        case.fixed_model
        or case.call["model"] != default
        or case.call["options"].keys() & _MODEL_OPTIONS
        or default in json.dumps([case.receive, case.accept]).replace("\\", "")  # Also in a regex.
    )
    if depends_on_model:
        return case
    # The responses name the model too, in `modelVersion`.
    server = json.dumps(case.server).replace(json.dumps(default), json.dumps(model))
    return dataclasses.replace(case, call={**case.call, "model": model}, server=json.loads(server))


def _filled(value: Any, values: Json) -> Any:
    """Return `value` with each string of the form `<name>` replaced, if `values` has that name."""
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    if isinstance(value, str) and value.startswith("<") and value.endswith(">"):
        return values.get(value[1:-1], value)
    return value


def _matching(names: dict[str, Case], patterns: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        matches = [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            hint = case_check.suggestion(pattern, names)
            raise KitError(f"no case is named {pattern!r}{hint}; --list shows the names")
        found.update(names[name].name for name in matches)
    return found


def _files(folder: Any) -> list[Any]:
    """Return the JSON files in a folder, which may be inside a zip file."""
    files = [
        file
        for file in folder.iterdir()
        if file.name.lower().endswith(".json") and not file.name.startswith(".")
    ]
    return sorted(files, key=lambda file: file.name)


def _what_is_wrong(path: Path) -> str | None:
    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=without_repeats)
        if isinstance(data, dict):
            data.pop("$schema", None)  # It tells an editor where case.schema.json is.
            if data.get("format", FORMAT) != FORMAT:
                return f"{path} has format {data['format']!r}; this version reads {FORMAT}"
        slips = case_check.slips(data)
    except (OSError, ValueError, RecursionError) as error:
        slips = [str(error)]
    return f"{path} is not a case: {'; '.join(slips)}" if slips else None


def _as_case(file_name: str, data: Json) -> Case:
    call = {"backend": "developer", "options": {}, **data["call"]}
    needs = frozenset({call["op"], call["backend"], *call["options"], *data.get("needs", ())})
    fields = {"receive": [], **data, "call": call, "needs": needs}
    fields = {name: fields[name] for name in fields.keys() - {"format", "$schema"}}
    return Case(name=file_name.rpartition(".")[0], **fields)
