"""Compares what happened with what a case expects. `spec/conformance.md` defines patterns."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..simulator.fields import within
from ..simulator.replay import common_start

_LONGEST_STRING = 200
_LONGEST_LIST = 20
_DEEPEST = 40


class Difference(NamedTuple):
    """A place where a value does not fit its pattern."""

    where: str
    expected: Any
    actual: Any

    def __str__(self) -> str:
        where, expected, actual = self
        if isinstance(expected, str) and isinstance(actual, str):
            same = common_start(expected, actual)
            if same > _LONGEST_STRING // 2:
                where = f"{where}, after {same:,} equal characters"
                expected, actual = expected[same:], actual[same:]
        return f"{where}: expected {show(expected)}, got {show(actual)}"


def differences(pattern: Any, actual: Any, where: str = "") -> list[Difference]:
    """Return each place where `actual` does not fit `pattern`.

    An object fits if the fields that the pattern names do, with null for an absent one. A list
    must have the same length. An object whose keys are operators tests the value as a whole.
    """
    if isinstance(pattern, dict) and pattern.keys() == {"$all"}:
        return [found for each in pattern["$all"] for found in differences(each, actual, where)]
    if isinstance(pattern, dict) and pattern and pattern.keys() <= OPERATORS.keys():
        holds = all(OPERATORS[name](argument, actual) for name, argument in pattern.items())
        return [] if holds else [Difference(where, pattern, actual)]
    if isinstance(pattern, dict) and pattern and actual is None:
        actual = {}  # An absent object is one whose fields are all absent.

    found = []
    if isinstance(pattern, dict) and isinstance(actual, dict):
        for name, inner in pattern.items():
            found += differences(inner, actual.get(name), f"{where}.{name}".lstrip("."))
    elif isinstance(pattern, list) and isinstance(actual, list) and len(pattern) == len(actual):
        for index, inner in enumerate(pattern):
            found += differences(inner, actual[index], f"{where}[{index}]")
    elif pattern != actual or isinstance(pattern, bool) != isinstance(actual, bool):
        found.append(Difference(where, pattern, actual))  # In Python, True equals 1.
    return found


def show(value: Any, width: int = 600) -> str:
    """Return a value as one line of ASCII JSON.

    Long strings and lists are shortened first, so that a large prompt hides no field after it.
    """
    text = json.dumps(_abridge(value, _DEEPEST))
    if len(text) > width:
        return f"{text[:width]}... ({len(text):,} characters)"
    return text


def _abridge(value: Any, depth: int) -> Any:
    if depth == 0:
        return "..."
    if isinstance(value, str) and len(value) > _LONGEST_STRING:
        return f"{value[:_LONGEST_STRING]}... ({len(value):,} characters)"
    if isinstance(value, dict):
        return {name: _abridge(inner, depth - 1) for name, inner in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_abridge(inner, depth - 1) for inner in value[:_LONGEST_LIST]]
        if len(value) > _LONGEST_LIST:
            items.append(f"... ({len(value):,} items)")
        return items
    return value


def _fits(pattern: Any, actual: Any) -> bool:
    return not differences(pattern, actual)


def _distinct(value: Any) -> bool:
    """Say whether a value is a list in which no item but null stands twice."""
    return isinstance(value, list) and all(item is None or value.count(item) == 1 for item in value)


OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$any": lambda choices, actual: any(_fits(choice, actual) for choice in choices),
    "$all": lambda patterns, actual: all(_fits(each, actual) for each in patterns),
    "$not": lambda pattern, actual: not _fits(pattern, actual),
    "$exactly": lambda value, actual: bool(value == actual),
    "$has": lambda pattern, actual: any(_fits(pattern, item) for item in within(actual)),
    "$regex": lambda regex, actual: isinstance(actual, str) and bool(re.search(regex, actual)),
    "$length": lambda size, actual: isinstance(actual, (str, list)) and len(actual) == size,
    "$distinct": lambda wanted, actual: _distinct(actual) == wanted,
    "$min": lambda low, actual: isinstance(actual, (int, float)) and actual >= low,
    "$max": lambda high, actual: isinstance(actual, (int, float)) and actual <= high,
}
