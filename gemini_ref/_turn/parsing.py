"""Parses a server's JSON, strictly, into values that later code can walk recursively."""

import json
import math
from typing import Any

from .._errors import ProtocolError, Redactor
from .._schema.digits import keep_digits

MAX_DEPTH = 256


def parse(text: str, redactor: Redactor) -> Any:
    """Return the value that `text` holds, or raise `ProtocolError`."""
    text = text.strip()
    try:
        value, end = _decode(text, 0)
        if end < len(text):
            raise ValueError
        # Each level takes two brackets, so most texts are too short to need a look.
        if end > 2 * MAX_DEPTH and _may_be_deep(text) and _too_deep([value], MAX_DEPTH + 1):
            raise RecursionError
        return value
    except ValueError:
        problem = f"is not valid JSON: {redactor.excerpt(text) or '(empty)'}"
    except RecursionError:
        problem = f"nests deeper than {MAX_DEPTH} levels"
    raise ProtocolError(f"the response {problem}")  # Not chained: the cause holds the whole text.


def _number(text: str) -> float:
    number = keep_digits(text)  # TYPE-5: a tool that takes a Decimal gets every digit.
    if not math.isfinite(number):  # NaN and Infinity are not JSON, and 1e999 cannot go back.
        raise ValueError(text)
    return number


_decode = json.JSONDecoder(parse_float=_number, parse_constant=_number).raw_decode


def _may_be_deep(text: str) -> bool:
    """Whether a text has brackets enough to nest too deeply, or is too long to count them."""
    half = MAX_DEPTH // 2  # `replace` finds a character several times faster than `count`.
    if len(text) > 20_000:
        return True
    return "{" in text.replace("{", " ", half) or "[" in text.replace("[", " ", half)


def _too_deep(value: Any, levels: int) -> bool:
    """Whether a dict or a list nests more than so many levels, its own included."""
    if levels == 0:
        return True
    for item in value.values() if type(value) is dict else value:
        if type(item) in (dict, list) and _too_deep(item, levels - 1):
            return True
    return False
