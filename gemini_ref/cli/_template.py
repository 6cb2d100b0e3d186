"""The prompt of `map`: text in which `{name}` stands for a field of each row."""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any

from .._errors import InvalidRequest
from .._schema import write_json

Row = dict[str, Any]

# A name holds a letter or a digit, and no quotes. So an example such as {"a": 1} stays text.
_NAME = r'\{(?P<name>(?=[^{}"\n]*\w)[^{}"\n]*)\}'


def folded(name: str) -> str:
    """Return the form in which names are compared: "Ticket ID" is the same as "ticket_id"."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def field_text(row: Row, name: str) -> str:
    """Return a field as it goes into a prompt. Raise `ValueError` if the row has none such."""
    return as_text(_field(row, name))


def as_text(value: Any) -> str:
    """Return a value as text: a string as it is, null as nothing, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return write_json(value, lambda plain: json.dumps(plain, ensure_ascii=False))


def _field(record: Any, name: str) -> Any:
    """Look a name up. Unless a field has that very name, `user.name` is a field of `user`."""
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
    value = _field(record, outer)
    return None if value is None else _field(value, inner)


class Template:
    """A parsed template. `names` lists the fields that it uses, each once."""

    def __init__(self, text: str) -> None:
        # As in Python's format strings, doubled braces stand for single ones. But in a template
        # with no {{ at all, a }} is more likely the end of some nested JSON.
        pattern = r"\{\{|\}\}|" + _NAME if "{{" in text else _NAME
        self._texts = [""]  # What stands before, between and after the fields.
        self._fields: list[str] = []
        spellings: dict[str, str] = {}
        position = 0
        for match in re.finditer(pattern, text):
            self._texts[-1] += text[position : match.start()]
            position = match.end()
            if match["name"] is None:
                self._texts[-1] += match[0][0]
            else:
                name = match["name"].strip()
                self._fields.append(spellings.setdefault(folded(name), name))
                self._texts.append("")
        self._texts[-1] += text[position:]
        self.names = list(spellings.values())

    def fill(self, row: Row) -> str:
        """Return the text with each field's value. A value is never searched for braces."""
        pieces = [self._texts[0]]
        for name, text in zip(self._fields, self._texts[1:], strict=True):
            pieces += (field_text(row, name), text)
        return "".join(pieces)

    def prompt(self, row: Row) -> str:
        """Fill the template, unless that would buy an answer about nothing, as a totals row does."""
        if not any(field_text(row, name).strip() for name in self.names):
            raise InvalidRequest(f"nothing was sent, since {self.names[0]!r} is empty in this row")
        return self.fill(row)
