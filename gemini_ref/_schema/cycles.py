"""TYPE-4: Google allows a cycle of references only through a property that is not required."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ..wire import Json
from .dialect import with_note
from .mending import BLANKS
from .subschemas import DEFINITIONS, alternatives, children


def open_cycles(root: Json) -> Json | None:
    """Return a copy with one property of each cycle made optional, or None if none need be."""
    if "$defs" not in root:
        return None
    root = copy.deepcopy(root)
    candidates = [
        (DEFINITIONS + name, owner, key, _blanks(child, root))
        for name, definition in root["$defs"].items()
        for owner in _required_parts(definition)
        for key, child in owner.get("properties", {}).items()
    ]
    candidates.sort(key=lambda each: not each[-1])  # A property that has a blank is chosen first.
    changed = False
    for reference, owner, key, blanks in candidates:
        child = owner["properties"][key]
        if key in owner.get("required", ()) and _leads_to(reference, child, root["$defs"]):
            changed = True
            owner["required"] = [other for other in owner["required"] if other != key]
            if blanks:
                owner.setdefault(BLANKS, {})[key] = blanks[0]
            else:
                owner["properties"][key] = with_note(child, "Always give this.")
    return root if changed else None


def _required_parts(schema: Any) -> Iterator[Json]:
    """Yield a schema and those inside it, apart from what lies behind an optional property."""
    if isinstance(schema, dict):
        yield schema
        for steps, child in children(schema):
            if steps[0] != "properties" or steps[1] in schema.get("required", ()):
                yield from _required_parts(child)


def _leads_to(target: str, start: Json, definitions: Json) -> bool:
    reached, waiting = set(), [start]
    for schema in waiting:
        for part in _required_parts(schema):
            if "$ref" in part and part["$ref"] not in reached:
                reached.add(part["$ref"])
                waiting.append(definitions.get(part["$ref"].removeprefix(DEFINITIONS), {}))
    return target in reached


def _blanks(schema: Json, root: Json) -> list[Any]:
    """Return the values that fit a schema and hold nothing: null, or an empty list or dict."""
    blanks: list[Any] = []
    for each in alternatives(schema, root):
        if each.get("type") == "null":
            blanks.insert(0, None)
        elif each.get("type") == "array" and not each.get("minItems"):
            blanks.append([])
        elif each.get("type") == "object" and not each.keys() & {"properties", "minProperties"}:
            blanks.append({})
    return blanks
