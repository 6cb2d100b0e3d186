"""TYPE-5: reads, copies and writes JSON, and gives its numbers their types, so that none changes.

Until its type is known, a number is an `int` if it was written as one, and otherwise a float with
its digits.
"""

import json
import math
import numbers
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from .mismatch import Mismatch

# From here on a float skips integers, so it may have been rounded from a neighbour.
EXACT_INTEGERS = 2**53
_MAX_EXPONENT = 4300  # Python's own limit on the digits of an integer.
_UNCHANGING = frozenset((str, int, bool, type(None)))


class WrittenNumber(float):
    """The nearest float to a JSON number that Python would write otherwise, such as 1.10.

    `digits` is the number as it was written. The float is infinite if that is too large for one.
    """

    __slots__ = ("digits",)
    digits: str


NUMBERS = frozenset((int, float, WrittenNumber))


def keep_digits(text: str) -> float:
    """Read a number that has a point or an exponent. This is a `parse_float` for `json.loads`."""
    nearest = float(text)
    if repr(nearest) == text:
        return nearest
    number = WrittenNumber(nearest)
    number.digits = text
    return number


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
        fields = {**value}
        for key in value:
            if type(value[key]) not in _UNCHANGING:  # Most are strings, which need no copy.
                fields[key] = copied(value[key], change)
        return fields
    if isinstance(value, list):
        items = []
        for item in value:  # Before Python 3.12, a comprehension costs a call.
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


def parse(text: str, *, with_digits: bool = True) -> Any:
    """Return the value that JSON text holds, or raise `Mismatch`."""
    parse_float = keep_digits if with_digits else _finite_float
    try:
        return json.loads(text, parse_float=parse_float, parse_constant=_finite_float)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"is not JSON ({error})") from None


def _finite_float(digits: str) -> float:
    number = float(digits)
    if not math.isfinite(number):
        raise ValueError(f"{digits[:40]} is out of range")
    return number


def to_int(value: Any) -> int:
    """Take 3.0 as 3, because Google writes it so at times, but never round."""
    if type(value) is int:
        return value
    if type(value) not in NUMBERS:
        raise Mismatch("must be of type integer")
    number = to_decimal(value)
    if number.copy_abs() >= EXACT_INTEGERS:
        raise Mismatch("is too large to be exact in this form; write all its digits, with no point")
    if number != int(number):
        raise Mismatch("must be of type integer")
    return int(number)


def to_float(value: Any) -> float:
    """A fraction becomes the nearest float, but an integer must stay the same."""
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    exact = to_decimal(value)
    number = float(exact)
    if math.isinf(number):
        raise Mismatch("is out of range")
    if number != value and to_decimal(number) != exact:
        raise Mismatch("has more digits than a float can hold")
    return number


def to_decimal(value: Any) -> Decimal:
    """A `Decimal` has the digits that were written."""
    if type(value) not in NUMBERS:
        raise Mismatch("must be of type number")
    try:
        number = Decimal(value.digits if type(value) is WrittenNumber else repr(value))
    except ArithmeticError:
        raise Mismatch("is out of range") from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise Mismatch("is out of range")
    return number


def to_plain(value: Any) -> Any:
    """Return a value as `json.loads` would have given it. This is the conversion for `Any`."""
    return copied(value, lambda each: to_float(each) if isinstance(each, float) else each)
