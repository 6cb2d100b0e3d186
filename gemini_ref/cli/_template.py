"""The prompt of `map`: text in which `{name}` stands for a field of each row."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

# A name holds a letter or a digit, and no quotes. So an example such as {"a": 1} stays text.
_NAME = r'\{(?P<name>(?=[^{}"\n]*\w)[^{}"\n]*)\}'


def folded(name: str) -> str:
    """Return the form in which names are compared: "Ticket ID" is the same as "ticket_id"."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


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

    def fill(self, value_of: Callable[[str], str]) -> str:
        """Return the text with each field's value. A value is never searched for braces."""
        pieces = [self._texts[0]]
        for name, text in zip(self._fields, self._texts[1:], strict=True):
            pieces += (value_of(name), text)
        return "".join(pieces)
