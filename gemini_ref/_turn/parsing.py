"""Parses a server's JSON, strictly, into values that later code can walk recursively."""

import json
import math
from decimal import Decimal
from typing import Any

from .._errors import ProtocolError, Redactor

MAX_DEPTH = 256


class LongNumber(float):
    """A JSON number with more digits than a float holds. `digits` is the number as written.

    It behaves as the nearest float, and lets a tool that takes a `Decimal` have every digit.
    """

    digits: str


def parse(text: str, redactor: Redactor) -> Any:
    """Return the value that `text` holds, or raise `ProtocolError`."""
    text = text.strip()
    try:
        value, end = _decode(text, 0)
        if end < len(text):
            raise ValueError
        if end <= 2 * MAX_DEPTH or not _too_deep(text, value):  # A level takes two characters.
            return value
        raise RecursionError
    except (ValueError, ArithmeticError):
        problem = f"is not valid JSON: {redactor.excerpt(text) or '(empty)'}"
    except RecursionError:
        problem = f"nests deeper than {MAX_DEPTH} levels"
    raise ProtocolError(f"the response {problem}")  # Not chained: the cause holds the whole text.


def copied(value: Any) -> Any:
    """Return a JSON value that shares no dict or list with `value`. Quicker than `deepcopy`."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value


def _number(text: str) -> float:
    nearest = float(text)
    if not math.isfinite(nearest):  # It could never be sent back.
        raise ValueError(text)
    if repr(nearest) == text or Decimal(repr(nearest)) == Decimal(text):
        return nearest
    number = LongNumber(nearest)
    number.digits = text
    return number


def _refuse(constant: str) -> None:
    raise ValueError(constant)  # Python reads NaN and Infinity, which JSON does not have.


_decode = json.JSONDecoder(parse_float=_number, parse_constant=_refuse).raw_decode


def _too_deep(text: str, value: Any) -> bool:
    # Most of a long chunk is usually the answer's text, which cannot nest.
    try:
        answer = value["candidates"][0]["content"]["parts"][0]["text"]
    except (LookupError, TypeError):
        answer = None
    if type(answer) is str and len(text) - len(answer) <= 2 * MAX_DEPTH:
        return False
    # Counting brackets is quicker than walking a short document, and slower for a long one.
    if len(text) < 10_000 and text.count("{") + text.count("[") <= MAX_DEPTH:
        return False
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level.extend(container.values() if type(container) is dict else container)
    return True
