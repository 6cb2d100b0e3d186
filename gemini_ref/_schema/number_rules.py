"""TYPE-5: reads JSON, and gives its numbers their types, so that none changes on the way.

Until then a number is an `int` if it was written as one, and otherwise a float with its digits.
"""

from __future__ import annotations

import json
import math
from decimal import Decimal
from typing import Any

from .digits import EXACT_INTEGERS, WrittenNumber, copied, digits_of, keep_digits
from .mismatch import Mismatch

NUMBERS = frozenset((int, float, WrittenNumber))
_MAX_EXPONENT = 4300  # Python's own limit on the digits of an integer.


def parse(text: str, *, with_digits: bool = True) -> Any:
    """Return the value that JSON text holds, or raise `Mismatch`."""
    parse_float = keep_digits if with_digits else _finite_float
    try:
        return json.loads(text, parse_float=parse_float, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"is not JSON ({error})") from None


def _finite_float(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError("one of its numbers is out of range")
    return number


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")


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
        number = Decimal(value if type(value) is int else digits_of(value))
    except ArithmeticError:
        raise Mismatch("is out of range") from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise Mismatch("is out of range")
    return number


def to_plain(value: Any) -> Any:
    """Return a value as `json.loads` would have given it. This is the conversion for `Any`."""
    return copied(value, lambda each: to_float(each) if isinstance(each, float) else each)
