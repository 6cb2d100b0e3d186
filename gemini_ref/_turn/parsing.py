"""Parses a server's JSON into values that later code can walk recursively."""

import json
from typing import Any

from .._errors import ProtocolError, Redactor
from ..wire import Json

MAX_DEPTH = 256


def parse(text: str, redactor: Redactor) -> Any:
    text = text.strip()
    try:
        value, end = _decode(text)
        if end < len(text):
            raise ValueError
        if end <= 2 * MAX_DEPTH or not _too_deep(text, value):  # A level takes two characters.
            return value
        raise RecursionError
    except ValueError:
        problem = f"is not valid JSON: {redactor.excerpt(text) or '(empty)'}"
    except RecursionError:
        problem = f"nests deeper than {MAX_DEPTH} levels"
    raise ProtocolError(f"the response {problem}")  # Not chained: the cause holds the whole text.


def objects(container: Any, key: str) -> list[Json]:
    """Return the objects in the list `container[key]`, whatever the shape of either."""
    items = container.get(key) if isinstance(container, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def refuse_constant(constant: str) -> None:
    """For `parse_constant`: Python reads NaN and Infinity, which JSON does not have."""
    raise ValueError(constant)


_decode = json.JSONDecoder(parse_constant=refuse_constant).raw_decode


def _too_deep(text: str, value: Any) -> bool:
    # Counting brackets is quicker than walking a short document, and slower for a long one.
    if len(text) < 10_000 and text.count("{") + text.count("[") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [v for item in containers for v in (item.values() if type(item) is dict else item)]
    return True
