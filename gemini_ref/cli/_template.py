"""The prompt of `map`: text in which `{name}` stands for a field of each row."""

import functools
import json
import re
import unicodedata
from typing import Any

from .._errors import InvalidRequest
from .._schema.digits import write_json

Row = dict[str, Any]

# A name holds a letter or a digit, and no quotes. So an example such as {"a": 1} stays text.
_NAME = r'\{(?P<name>(?=[^{}"\n]*\w)[^{}"\n]*)\}'


@functools.cache
def folded(name: str) -> str:
    """Return the form in which names are compared: "Ticket ID" is the same as "ticket_id"."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def as_text(value: Any) -> str:
    """Return a value as text: a string as it is, null as nothing, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return write_json(value, lambda plain: json.dumps(plain, ensure_ascii=False))


def field(record: Any, name: str) -> Any:
    """Return a field, or raise `ValueError`. `a.b` is inside `a`, unless a field is so named."""
    if not isinstance(record, dict):
        raise ValueError(f"{name!r} is looked up in a value that is not an object")
    if name in record:
        return record[name]
    alike = [key for key in record if folded(key) == folded(name)]
    if len(alike) == 1:
        return record[alike[0]]
    outer, dot, inner = name.partition(".")
    if not dot:
        listed = ", ".join(map(repr, list(record)[:30])) or "none"
        raise ValueError(f"no field is {name!r}; it has {listed}")
    value = field(record, outer)
    return None if value is None else field(value, inner)


class Template:
    """FILE-1: a template. `names` lists the fields that it uses, each once."""

    def __init__(self, text: str) -> None:
        self._text = text
        # As in Python's format strings, doubled braces stand for single ones. But in a template
        # with no {{ at all, a }} is more likely the end of some nested JSON.
        self._marks = re.compile(r"\{\{|\}\}|" + _NAME if "{{" in text else _NAME)
        spellings: dict[str, str] = {}
        for name in filter(None, self._marks.findall(text)):
            spellings.setdefault(folded(name), name.strip())
        self.names = list(spellings.values())

    def fill(self, row: Row) -> str:
        """Return the text with each field's value. A value is never searched for braces."""

        def replacement(mark: re.Match[str]) -> str:
            return as_text(field(row, mark["name"].strip())) if mark["name"] else mark[0][0]

        return self._marks.sub(replacement, self._text)

    def prompt(self, row: Row) -> str:
        """Fill the template, unless that would ask about nothing, as a row of totals does."""
        if not any(as_text(field(row, name)).strip() for name in self.names):
            raise InvalidRequest(f"nothing was sent, since {self.names[0]!r} is empty in this row")
        return self.fill(row)
