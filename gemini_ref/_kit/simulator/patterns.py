"""Proposes strings that match a regular expression, for a schema's `pattern`."""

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
    spare = length - tree.getwidth()[0]  # The characters that are yet to be added by repeating.
    choose = random.Random(n).choice
    groups: dict[int, str] = {}
    classes: dict[str, list[str]] = {}

    def spell(node: Any) -> str:
        nonlocal spare
        code, argument = str(node[0]), node[1]
        if code == "LITERAL":
            return chr(argument)
        if code in ("IN", "ANY", "NOT_LITERAL"):  # Such as `[a-f]`, `.` and `[^,]`.
            if str(node) not in classes:
                find = _compiler.compile(_parser.SubPattern(_parser.State(), [node])).findall
                classes[str(node)] = find(_ASCII) or find("".join(map(chr, range(0xD800))))
            return choose(classes[str(node)]) if n else classes[str(node)][0]
        if code == "BRANCH":
            return "".join(map(spell, argument[1][n % len(argument[1])]))
        if code == "SUBPATTERN":
            groups[argument[0]] = "".join(map(spell, argument[-1]))
            return groups[argument[0]]
        if code == "GROUPREF":
            return groups.get(argument, "")
        if code.endswith("_REPEAT"):
            fewest, most, inner = argument
            width = max(inner.getwidth()[0], 1)
            extra = max(min(most - fewest, math.ceil(spare / width)), 0)
            spare -= extra * width
            if (fewest + extra) * width > _MAX_REPEATS:
                raise ValueError("its pattern needs too long a string")
            return "".join(map(spell, list(inner) * (fewest + extra)))
        return ""  # An anchor or a look-around, which takes no room.

    text = "".join(map(spell, tree))
    # Padding suits a pattern that is not anchored at that end.
    padded = text.ljust(least, "x")
    return padded if re.search(pattern, padded) else text.rjust(least, "x")
