"""Proposes strings that match a regular expression, for a schema's `pattern`."""

from __future__ import annotations

import importlib
import math
import re
import string
import sys
from collections.abc import Iterator
from typing import Any

# Python's own parser of regular expressions, which has been renamed once.
_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_CHARACTERS = string.ascii_letters + string.digits + string.punctuation + " \n"
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_MAX_REPEATS = 10_000
_VARIANTS = 12
# The last variants take each character from the next of these, for look-aheads that want a mix.
_MIX = (string.ascii_lowercase, string.ascii_uppercase, string.digits, "!@#_-")


def matches_of(pattern: str, least: int, most: int) -> Iterator[str]:
    """Yield strings of `least` to `most` characters that are likely to match. Check each one."""
    tree = _parser.parse(pattern)
    for variant in range(_VARIANTS):
        for length in (max(least, 1), least, min(most, least + 8)):
            writer = _Writer(variant, spare=length - tree.getwidth()[0])
            text = writer.write(tree)
            # Padding suits a pattern that is not anchored at that end.
            for padded in (text.ljust(least, "x"), text.rjust(least, "x")):
                if len(padded) <= most and re.search(pattern, padded):
                    yield padded
                    break


class _Writer:
    """`variant` picks among alternatives. `spare` is the characters to add by repeating."""

    def __init__(self, variant: int, spare: int) -> None:
        self._variant = variant
        self._spare = spare
        self._picks = 0
        self._groups: dict[int, str] = {}

    def write(self, tree: Any) -> str:
        return "".join(self._node(str(code), argument) for code, argument in tree)

    def _node(self, code: str, argument: Any) -> str:
        if code == "LITERAL":
            return chr(argument)
        if code == "NOT_LITERAL":
            return self._pick(_CHARACTERS.replace(chr(argument), ""))
        if code == "ANY":
            return self._pick(_CHARACTERS)
        if code == "IN":
            return self._pick(_members(argument))
        if code == "BRANCH":
            return self.write(argument[1][self._variant % len(argument[1])])
        if code == "SUBPATTERN":
            self._groups[argument[0]] = self.write(argument[-1])
            return self._groups[argument[0]]
        if code == "GROUPREF":
            return self._groups.get(argument, "")
        if code.endswith("_REPEAT"):
            least, most, inner = argument
            width = max(inner.getwidth()[0], 1)
            extra = max(min(most - least, math.ceil(self._spare / width)), 0)
            self._spare -= extra * width
            if (least + extra) * width > _MAX_REPEATS:
                raise ValueError("its pattern needs too long a string")
            return "".join(self.write(inner) for _ in range(least + extra))
        return ""  # An anchor or a look-around, which takes no room.

    def _pick(self, characters: str) -> str:
        if not characters:
            return ""
        if self._variant >= _VARIANTS - len(_MIX):
            self._picks += 1
            wanted = _MIX[(self._variant + self._picks) % len(_MIX)]
            return next((each for each in wanted if each in characters), characters[0])
        return characters[self._variant % len(characters)]


def _members(items: list[tuple[Any, Any]]) -> str:
    """Return some of the characters in a class such as `[a-f\\d]` or `[^,]`."""
    members = ""
    for code, argument in items:
        if str(code) == "LITERAL":
            members += chr(argument)
        elif str(code) == "RANGE":
            first, last = argument
            members += "".join(map(chr, range(first, min(last, first + 127) + 1)))
        elif str(code) == "CATEGORY":
            escape = _CATEGORIES[str(argument).rpartition("_")[2]]
            if "_NOT_" in str(argument):
                escape = escape.upper()
            members += "".join(re.findall(escape, _CHARACTERS))
    if str(items[0][0]) == "NEGATE":
        return "".join(each for each in _CHARACTERS if each not in members)
    return members
