"""Keeps the digits of a JSON number, from the text that is read to the text that is written."""

from __future__ import annotations

import json
import numbers
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

# From here on a float skips integers, so it may have been rounded from a neighbour.
EXACT_INTEGERS = 2**53
_UNCHANGING = frozenset((str, int, bool, type(None)))


class WrittenNumber(float):
    """The nearest float to a JSON number that Python would write otherwise, such as 1.10.

    `digits` is the number as it was written. The float is infinite if that is too large for one.
    """

    __slots__ = ("digits",)
    digits: str


def keep_digits(text: str) -> float:
    """Read a number that has a point or an exponent. This is a `parse_float` for `json.loads`."""
    nearest = float(text)
    if repr(nearest) == text:
        return nearest
    number = WrittenNumber(nearest)
    number.digits = text
    return number


def digits_of(number: float) -> str:
    """Return a number as it was written."""
    return number.digits if isinstance(number, WrittenNumber) else repr(number)


def write_json(value: Any, write_plain: Callable[[Any], str] = json.dumps) -> str:
    """Return one line of JSON with each number as it was read. `write_plain` writes the rest."""
    if isinstance(value, WrittenNumber):
        return value.digits
    if isinstance(value, list):
        return "[" + ", ".join([write_json(item, write_plain) for item in value]) + "]"
    if isinstance(value, dict):
        fields = [f"{write_plain(k)}: {write_json(v, write_plain)}" for k, v in value.items()]
        return "{" + ", ".join(fields) + "}"
    return write_plain(value)


def builtin_number(value: Any) -> Any:
    """Return a number of another library, such as numpy, as Python's own. Leave all else alone."""
    if isinstance(value, (bool, WrittenNumber)) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def copied(value: Any, change: Callable[[Any], Any] = lambda other: other) -> Any:
    """Return JSON that shares no dict or list with `value`. Quicker than `deepcopy`.

    `change` is given each float, and each thing that is not of one of JSON's own types.
    """
    if isinstance(value, dict):
        value = dict(value)
        for key, item in value.items():
            if type(item) is not str:  # Most are, and a string needs no copy.
                value[key] = copied(item, change)
        return value
    if isinstance(value, list):
        items = []
        for item in value:
            items.append(copied(item, change))
        return items
    return value if type(value) in _UNCHANGING else change(value)


def as_parsed(value: Any) -> Any:
    """Return a copy of JSON that a program has built, of the types that parsing would give."""
    if isinstance(value, (Mapping, list, tuple)):
        return copied(dict(value) if isinstance(value, Mapping) else list(value), as_parsed)
    if isinstance(value, Decimal):
        return keep_digits(str(value))
    return str.__str__(value) if isinstance(value, str) else builtin_number(value)
