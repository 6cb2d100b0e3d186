"""Compares what happened with what a case expects."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$any": lambda choices, actual: any(not differences(choice, actual) for choice in choices),
    "$all": lambda patterns, actual: not any(differences(each, actual) for each in patterns),
    "$not": lambda pattern, actual: bool(differences(pattern, actual)),
    "$exactly": lambda value, actual: bool(value == actual),
    "$has": lambda pattern, actual: any(not differences(pattern, item) for item in _within(actual)),
    "$regex": lambda regex, actual: isinstance(actual, str) and bool(re.search(regex, actual)),
    "$length": lambda size, actual: isinstance(actual, (str, list)) and len(actual) == size,
    "$min": lambda low, actual: isinstance(actual, (int, float)) and actual >= low,
    "$max": lambda high, actual: isinstance(actual, (int, float)) and actual <= high,
}
OPERATORS = frozenset(_OPERATORS)


def differences(pattern: Any, actual: Any, where: str = "") -> list[str]:
    """Return a line for each place where `actual` does not fit `pattern`.

    An object fits if the fields that the pattern names do, with null for an absent one. A list
    must have the same length. An object whose keys are operators tests the value as a whole.
    """
    if isinstance(pattern, dict) and pattern and pattern.keys() <= OPERATORS:
        fits = all(_OPERATORS[name](argument, actual) for name, argument in pattern.items())
    elif isinstance(pattern, dict) and (isinstance(actual, dict) or (pattern and actual is None)):
        inner = ((f"{where}.{k}".lstrip("."), p, (actual or {}).get(k)) for k, p in pattern.items())
        return [line for place, p, value in inner for line in differences(p, value, place)]
    elif isinstance(pattern, list) and isinstance(actual, list) and len(pattern) == len(actual):
        pairs = enumerate(zip(pattern, actual, strict=True))
        return [line for i, (p, value) in pairs for line in differences(p, value, f"{where}[{i}]")]
    else:
        fits = pattern == actual and isinstance(pattern, bool) == isinstance(actual, bool)
    return [] if fits else [f"{where}: expected {show(pattern)}, got {show(actual)}"]


def show(value: Any, width: int = 300) -> str:
    """Return a value as one short line of ASCII JSON."""
    text = json.dumps(value)
    return text if len(text) <= width else f"{text[:width]}... ({len(text):,} characters)"


def _within(value: Any) -> list[Any]:
    """Return a value and everything inside it, at any depth."""
    found = [value]
    for item in found:
        if isinstance(item, (dict, list)):
            found.extend(item.values() if isinstance(item, dict) else item)
    return found
