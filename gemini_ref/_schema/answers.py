"""Reads the text of an answer as JSON, and checks it against a Python type or a JSON Schema."""

from collections.abc import Mapping
from typing import Any

from .checker import Checker
from .digits import parse
from .mismatch import Mismatch, about


def read_answer(text: str, schema: Any = None) -> Any:
    """Return the value that `text` holds: plain JSON or, if `schema` is a type, a value of it.

    `schema` may also be a JSON Schema: a dict, or a `Checker` of one, which saves reading it again.
    Raises `Mismatch` if the text is not JSON or does not fit (TYPE-1), and `InvalidRequest` if the
    type cannot be described or the JSON Schema cannot be checked.
    """
    if isinstance(schema, Mapping):
        schema = Checker(schema)
    # This error is for the application, so it may quote the application's own exceptions.
    with about("the answer", with_private=True):
        if schema is not None and not isinstance(schema, Checker):
            from .describer import describe  # It needs `inspect`, which is slow to import.

            converter = describe(schema)
            return converter.read(text) if converter.read else converter.convert(parse(text))
        value = parse(text, with_digits=False)
        if schema and (problems := schema.problems(value)):
            raise Mismatch(*problems)
        return value
