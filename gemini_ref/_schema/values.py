"""JSON values on their way to a Python type: parsing, the rules for numbers, and `Mismatch`.

In this package a JSON number is an `int` if it was written as one. Any other is a finite `float`,
or a `Decimal` where a float might lose digits that matter.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from .digits import EXACT_INTEGERS as EXACT_INTEGERS
from .mismatch import Mismatch as Mismatch
from .mismatch import Problem as Problem
from .mismatch import refusal as refusal

_FLOAT_DIGITS = 15  # A float holds any number that has no more digits than this.
_MAX_EXPONENT = 4300  # Python's own limit on the digits of an integer.


def parse(text: str, *, every_digit: bool) -> Any:
    """Parse JSON. `every_digit` is for a type with a `Decimal`, where 1.10 is not 1.1."""
    if every_digit:
        return _loads(text, Decimal)
    return _loads(text, _float_or_decimal)


def parse_plain(text: str) -> Any:
    """Parse JSON to what `json.loads` gives, but never to infinity or NaN."""
    return _loads(text, _finite_float)


def _loads(text: str, parse_float: Callable[[str], Any]) -> Any:
    try:
        return json.loads(text, parse_float=parse_float, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"is not JSON ({error})") from None
    except ArithmeticError:
        raise Mismatch("holds a number that is out of range") from None


def _float_or_decimal(digits: str) -> float | Decimal:
    """Keep the digits of a number that may have been rounded to a whole one, or to infinity."""
    number = float(digits)
    if number % 1 > 0 or (len(digits) <= _FLOAT_DIGITS and digits.endswith(".0")):
        return number
    return Decimal(digits)


def _finite_float(digits: str) -> float:
    number = float(digits)
    if math.isinf(number):
        raise OverflowError
    return number


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")


def from_arguments(value: Any) -> Any:
    """Return a copy of a call's arguments, with its numbers as this package holds them."""
    if isinstance(value, dict):
        return {key: from_arguments(item) for key, item in value.items()}
    if isinstance(value, list):
        return [from_arguments(item) for item in value]
    # The parser of responses leaves `digits` on a float that could not hold them all.
    if isinstance(value, float) and (type(value) is not float or not math.isfinite(value)):
        try:
            return Decimal(getattr(value, "digits", None) or repr(float(value)))
        except ArithmeticError:
            return Decimal("NaN")  # No type takes it.
    return value


def to_int(value: Any) -> int:
    """TYPE-5: take 3.0 as 3, because Google writes it so at times, but never round."""
    if type(value) is int:
        return value
    if type(value) not in (float, Decimal):
        raise Mismatch("must be of type integer")
    number = to_decimal(value)
    if number.copy_abs() >= EXACT_INTEGERS:
        raise Mismatch("is too large to be exact in this form; write all its digits, with no point")
    if number != int(number):
        raise Mismatch("must be of type integer")
    return int(number)


def to_float(value: Any) -> float:
    """TYPE-5: a fraction becomes the nearest float, but an integer must stay the same."""
    if type(value) is float:
        return value
    exact = to_decimal(value)
    number = float(exact)
    if math.isinf(number):
        raise Mismatch("is out of range")
    if type(value) is int and number != value and to_decimal(number) != exact:
        raise Mismatch("has more digits than a float can hold")
    return number


def to_decimal(value: Any) -> Decimal:
    """TYPE-5: a `Decimal` has the digits that were written."""
    if type(value) is float:
        return Decimal(repr(value))
    if type(value) not in (int, Decimal):
        raise Mismatch("must be of type number")
    number = Decimal(value)
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        raise Mismatch("is out of range")
    return number


def to_plain(value: Any) -> Any:
    """Return a value as `json.loads` would have given it. This is the conversion for `Any`."""
    if type(value) is dict:
        return {key: to_plain(item) for key, item in value.items()}
    if type(value) is list:
        return [to_plain(item) for item in value]
    if type(value) is Decimal:
        return to_float(value)
    return value
