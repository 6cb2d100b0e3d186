"""Reads the text of an answer as JSON, or as a Python type."""

from __future__ import annotations

import json
from typing import Any

from .shapes import Mismatch, describe


def read(text: str, into: Any = None) -> Any:
    """Return the value that `text` holds: plain JSON, or with `into` a value of that type.

    Raises `Mismatch` if the text is not JSON or does not fit the type.
    """
    shape = describe(Any if into is None else into)
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"the answer is not JSON ({error})") from None
    return shape.convert(value, "the answer")


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a JSON value")
