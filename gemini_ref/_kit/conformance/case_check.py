"""Finds the slips in a case file, so that none makes a case pass, or go unrun, in silence.

The shape of a case is stated once, in `spec/case.schema.json`. This file checks that, and then
what a schema cannot say.
"""

from __future__ import annotations

import difflib
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..._rules.tables import spec_files
from ..._schema import Checker
from ..simulator.fields import decode_bytes
from ..simulator.server import Refusal
from ..simulator.validate import Json
from .patterns import OPERATORS, show

_OPERANDS: dict[str, Json] = {
    "$any": {"type": "array", "minItems": 1},
    "$all": {"type": "array", "minItems": 1},
    "$distinct": {"type": "boolean"},
    "$regex": {"type": "string"},
    "$length": {"type": "integer", "minimum": 0},
    "$min": {"type": "number"},
    "$max": {"type": "number"},
}
# A pattern for a request may name these fields of the JSON Schema in it. They are no operators.
_SCHEMA_FIELDS = {"$ref", "$defs", "$schema", "$id", "$comment", "$anchor"}


def slips(case: Any) -> list[str]:
    """Return a line for each thing that is wrong with the content of a case file."""
    # The later checks rely on the shape, so they wait until it is right.
    return list(_misfits(case, schema(), "")) or list(_other_slips(case))


@functools.cache
def schema() -> Json:
    """Return the JSON Schema of a case."""
    found: Json = json.loads(spec_files("case.schema.json").read_bytes())
    return found


def suggestion(word: Any, choices: Iterable[Any]) -> str:
    """Return the words that offer the nearest choice to a misspelt one, or "" if none is near."""
    by_lower_case = {str(choice).lower(): choice for choice in choices}
    for near in difflib.get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f" (did you mean {show(by_lower_case[near])}?)"
    return ""


def _misfits(value: Any, shape: Json, where: str) -> Iterator[str]:
    """Yield a line for each way in which `value` breaks the JSON Schema `shape`."""
    for problem in Checker(shape, suggest=suggestion).problems(value):
        yield f"{(where + problem.path).lstrip('.') or 'the case'} {problem.text}"


def _other_slips(case: Json) -> Iterator[str]:
    call = case["call"]
    needed = "messages" if call["op"] == "chat" else "contents"
    if needed not in call:
        yield f"call lacks {show(needed)}, which the op {show(call['op'])} needs"
    for index, response in enumerate(case["server"]):
        yield from _response_slips(response, f"server[{index}]")
    for name in ("receive", "accept"):
        yield from _pattern_slips(case.get(name, []), name)


def _response_slips(response: Json, where: str) -> Iterator[str]:
    try:
        decode_bytes(response.get("token", ""), "token")
    except Refusal:
        yield f"{where}.token must be base64"
    status = response.get("status", 200)
    if status != 0 and not 100 <= status <= 999:
        yield f"{where}.status must be an HTTP status, or 0"
    for name, value in response.get("headers", {}).items():
        if not (name + value).isascii():
            yield f"{where}.headers.{name} must be ASCII"


def _pattern_slips(pattern: Any, where: str) -> Iterator[str]:
    if isinstance(pattern, list):
        for index, item in enumerate(pattern):
            yield from _pattern_slips(item, f"{where}[{index}]")
    if not isinstance(pattern, dict):
        return
    if pattern.keys() & OPERATORS and pattern.keys() - OPERATORS:
        yield f"{where} mixes operators with fields; put both in an $all"
    for name, operand in pattern.items():
        inside = f"{where}.{name}"
        if name.startswith("$") and name not in OPERATORS | _SCHEMA_FIELDS:
            yield f"{where} has the unknown operator {show(name)}{suggestion(name, OPERATORS)}"
        if name in _OPERANDS:
            yield from _misfits(operand, _OPERANDS[name], inside)
        if name == "$regex" and isinstance(operand, str):
            try:
                re.compile(operand)
            except re.error as error:
                yield f"{inside} is no regular expression: {error}"
        elif name != "$exactly":  # Its operand is a value, not a pattern.
            yield from _pattern_slips(operand, inside)
