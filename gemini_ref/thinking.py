# From gemini_ref (gemini_ref/thinking.py). Copyright (c) 2026 the gemini_ref authors.
# SPDX-License-Identifier: MIT
"""Turns a thinking level into the `thinkingConfig` that a given Gemini model accepts.

To vendor it, copy this file and `spec/tables/thinking.json`. It needs only the standard library.

>>> import json, pathlib
>>> table = json.loads(pathlib.Path("thinking.json").read_bytes())
>>> resolve(table, "gemini-3.6-flash", "minimal")
{'thinkingLevel': 'MINIMAL'}
>>> resolve(table, "models/gemini-3.8-flash", "minimal")
{'thinkingLevel': 'LOW'}
>>> resolve(table, "gemini-2.5-flash", "medium", include_thoughts=True)
{'thinkingBudget': 8192, 'includeThoughts': True}

Older models take a budget in tokens, and newer ones a level. Each takes only some of the levels,
and answers the others with a 400. This file knows no model: a row of the table matches the id and
names a scale, and the scale says what to send for each level.

Ids such as THINK-1 name the rules in `spec/thinking.md`.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any


class ThinkingError(ValueError):
    """The arguments are invalid, or the table has no row for the model."""


def resolve(
    table: Mapping[str, Any],
    model: str,
    level: str | None = None,
    *,
    budget: int | None = None,
    include_thoughts: bool | None = None,
    force: str | None = None,
) -> dict[str, Any] | None:
    """Return the `thinkingConfig` to send, or None to leave it out.

    - `level` is "off" or one of the table's levels, in any letter case. "off" sends nothing,
      which leaves the model at its default; "minimal" asks for the least.
    - `budget` is a number of tokens, or -1 to let the model choose. It excludes a level.
    - `include_thoughts` asks for summaries of the thinking.
    - `force` is "level" or "budget": the field to send, whatever the id suggests.

    Raises `ThinkingError` if an argument is invalid, or two contradict each other.
    """
    if isinstance(level, str):
        level = level.lower()
    _check(table, level, budget, force)
    if include_thoughts not in (None, True, False):
        raise ThinkingError(f"include_thoughts must be True or False, not {include_thoughts!r}")
    row = find_row(table, model)
    if level == "off" or row["scale"] is None:  # THINK-5
        return None

    config: dict[str, Any] = {}
    if budget is not None:
        config["thinkingBudget"] = budget
    if level is not None:
        scale = table["scales"][row["scale"]]
        if force is not None and scale["field"] != table["forced"][force]["field"]:  # THINK-6
            scale = table["scales"][table["forced"][force]["scale"]]
        config[scale["field"]] = scale["values"][level]  # THINK-3: the level is mapped here.
    if include_thoughts:  # THINK-2
        config["includeThoughts"] = True
    return config or None


def find_row(table: Mapping[str, Any], model: str) -> Mapping[str, Any]:
    """Return the row that governs `model`. Its `default` is the level used when none is sent."""
    if not isinstance(model, str):
        raise ThinkingError(f"a model id must be a string, not {type(model).__name__}")
    # THINK-4: "models/Gemini-3.8-Flash" and "google:gemini-3.8-flash@1" are both gemini-3.8-flash.
    name = model.strip().lower().rpartition("/")[2].removeprefix("google:").partition("@")[0]
    version = re.match(r"gemini-([0-9]{1,3})(\.[0-9]+)?(-|$)", name)
    major = int(version[1]) if version else 0
    rows: list[Mapping[str, Any]] = table["rows"]
    for row in rows:
        if _matches(row["pattern"], name) and major >= row.get("min_major", 0):
            return row
    raise ThinkingError(f"the thinking table has no row for {model!r}")


@functools.lru_cache(maxsize=1024)  # It is keyed by the pattern itself, so it is never stale.
def _matches(pattern: str, name: str) -> bool:
    return re.search(pattern, name) is not None


def _check(table: Mapping[str, Any], level: object, budget: object, force: object) -> None:
    levels = ["off", *table["levels"]]
    if level is not None and level not in levels:
        raise ThinkingError(f"unknown thinking level {level!r}; use one of {', '.join(levels)}")
    if force not in (None, "level", "budget"):
        raise ThinkingError(f"force must be 'level' or 'budget', not {force!r}")
    if budget is None:
        return
    if type(budget) is not int or budget < -1:  # THINK-8
        raise ThinkingError(f"a thinking budget is a number of tokens or -1, not {budget!r}")
    if level is not None:  # THINK-1, THINK-7
        raise ThinkingError("give a thinking level or a thinking budget, not both")
    if force == "level":
        raise ThinkingError("a budget cannot be forced to be a level; give a level instead")
