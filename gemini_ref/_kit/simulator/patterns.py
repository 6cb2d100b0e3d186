"""Proposes strings that match a regular expression, for a schema's `pattern`."""

from __future__ import annotations

import importlib
import math
import random
import re
import string
import sys
from typing import Any

# Python's own parser and compiler of regular expressions, which have been renamed once.
_IS_RENAMED = sys.version_info >= (3, 11)
_parser = importlib.import_module("re._parser" if _IS_RENAMED else "sre_parse")
_compiler = importlib.import_module("re._compiler" if _IS_RENAMED else "sre_compile")

_ASCII = string.ascii_letters + string.digits + string.punctuation + " \n"
_MAX_REPEATS = 10_000


def likely_match(pattern: str, least: int, n: int) -> str:
    """Return the nth proposal of `least` characters or more. Check it: look-arounds are ignored."""
    tree = _parser.parse(pattern)
    length = max(least, (n // 6 + 1) % 10)  # Each short length gets six tries.
    text = _Speller(n, spare=length - tree.getwidth()[0]).write(tree)
    # Padding suits a pattern that is not anchored at that end.
    padded = text.ljust(least, "x")
    return padded if re.search(pattern, padded) else text.rjust(least, "x")


class _Speller:
    """Spells out a parsed pattern. `spare` is the number of characters to add by repeating."""

    def __init__(self, n: int, spare: int) -> None:
        self._n = n
        self._random = random.Random(n)
        self._spare = spare
        self._groups: dict[int, str] = {}
        self._classes: dict[str, list[str]] = {}

    def write(self, tree: Any) -> str:
        return "".join(map(self._node, tree))

    def _node(self, node: Any) -> str:
        code, argument = str(node[0]), node[1]
        if code == "LITERAL":
            return chr(argument)
        if code in ("IN", "ANY", "NOT_LITERAL"):  # Such as `[a-f]`, `.` and `[^,]`.
            if str(node) not in self._classes:
                find = _compiler.compile(_parser.SubPattern(_parser.State(), [node])).findall
                self._classes[str(node)] = find(_ASCII) or find("".join(map(chr, range(0xD800))))
            members = self._classes[str(node)]
            return self._random.choice(members) if self._n else members[0]
        if code == "BRANCH":
            return self.write(argument[1][self._n % len(argument[1])])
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
