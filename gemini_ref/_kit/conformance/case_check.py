"""Finds the slips in a case file, so that none makes a case pass, or go unrun, in silence.

The shape of a case is stated once, in `spec/case.schema.json`.
"""

import difflib
import functools
import json
import re
from collections.abc import Iterable
from typing import Any

from ..._rules.tables import spec_files
from ..._schema.checker import Checker
from ..simulator.call import Json
from ..simulator.fields import within
from .patterns import show


def slips(case: Any) -> list[str]:
    """Return a line for each thing that is wrong with the content of a case file."""
    if found := misfits(case, schema(), "the case"):
        return found
    for pattern in within([case.get("receive"), case["accept"]]):
        if isinstance(pattern, dict) and isinstance(pattern.get("$regex"), str):
            try:
                re.compile(pattern["$regex"])
            except re.error as error:
                found.append(f"{show(pattern['$regex'])} is no regular expression: {error}")
    return found


@functools.cache
def schema(name: str = "case") -> Json:
    """Return one of the JSON Schemas in `spec/`."""
    found: Json = json.loads(spec_files(f"{name}.schema.json").read_bytes())
    return found


def suggestion(word: Any, choices: Iterable[Any]) -> str:
    """Return the words that offer the nearest choice to a misspelt one, or "" if none is near."""
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    for near in difflib.get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f" (did you mean {show(by_lower_case[near])}?)"
    return ""


def misfits(value: Any, shape: Json, name: str) -> list[str]:
    """Return a line for each way in which `value`, called `name`, breaks a JSON Schema."""
    problems = Checker(shape, suggest=suggestion).problems(value)
    return [f"{problem.path.lstrip('.') or name} {problem.text}" for problem in problems]
