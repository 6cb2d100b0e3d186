"""Reads the text of an answer as JSON, or as a Python type."""

from __future__ import annotations

import contextlib
from typing import Any

from . import values
from .values import Mismatch


def read(text: str, into: Any = None) -> Any:
    """Return the value that `text` holds: plain JSON, or with `into` a value of that type.

    Raises `Mismatch` if the text is not JSON or does not fit the type (TYPE-1), and
    `InvalidRequest` if the type cannot be described.
    """
    try:
        if into is None:
            return values.parse_plain(text)
        return _read_as(text, into)
    except Mismatch as mismatch:
        # This error is for the application, so it may quote the application's own exceptions.
        mismatch.about("the answer", with_private=True)
        raise
    except RecursionError:
        raise Mismatch("the answer nests too deeply") from None


def _read_as(text: str, into: Any) -> Any:
    from .shapes import describe  # It needs `inspect`, which is slow to import.

    described = describe(into)
    if described.adapter:
        with contextlib.suppress(Mismatch):
            return described.adapter.read_quickly(text)
    return described.convert(values.parse(text, every_digit=described.has_decimal))
