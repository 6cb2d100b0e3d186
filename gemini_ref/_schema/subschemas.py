"""Finds the schemas inside a JSON Schema: by the keywords that hold them, and by `$ref`.

All of this goes by position, so a property that is named "items" or "$ref" is no keyword.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ..wire import Json

Path = tuple[str | int, ...]
DEFINITIONS = "#/$defs/"

# The keywords whose value is a schema, a list of schemas, or schemas by name.
HOLDS_ONE = (
    *("not", "if", "then", "else", "items", "contains"),
    *("additionalProperties", "propertyNames", "contentSchema"),
)
HOLDS_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
HOLDS_NAMED = "properties", "patternProperties", "dependentSchemas", "$defs", "defs", "definitions"


def children(schema: Json) -> Iterator[tuple[Path, Any]]:
    """Yield what stands in the place of a schema directly inside this one, with the way to it."""
    for keyword, value in schema.items():
        if keyword in HOLDS_ONE:
            yield (keyword,), value
        elif keyword in HOLDS_LIST and isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        elif keyword in HOLDS_NAMED and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())


def walk(root: Any) -> Iterator[tuple[Path, Json]]:
    """Yield a schema and those inside it, but for `true` and `false`. Each may be changed."""
    waiting: list[tuple[Path, Any]] = [((), root)]
    for path, schema in waiting:
        if isinstance(schema, dict):
            yield path, schema
            waiting += [(path + steps, child) for steps, child in children(schema)]


def resolve(root: Any, reference: str) -> Any:
    """Return what a `$ref` names, by a pointer, an anchor or an id, or raise `LookupError`."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        for _, schema in walk(root):
            if reference in (schema.get("$id"), f"#{schema.get('$anchor')}"):
                return schema
        raise LookupError(f"nothing is named {reference!r}")
    target = root
    try:
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target[int(name) if isinstance(target, list) else name]
    except (LookupError, TypeError, ValueError):
        raise LookupError(f"nothing is at {reference!r}") from None
    return target


def alternatives(schema: Any, root: Json, followed: tuple[str, ...] = ()) -> Iterator[Json]:
    """Yield the schemas that a value might be meant for, through references and unions."""
    if not isinstance(schema, dict):
        return
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if schema.keys() & {"type", "properties"} or not (branches or "$ref" in schema):
        yield schema
    if "$ref" in schema and schema["$ref"] not in followed:
        followed = (*followed, schema["$ref"])
        with contextlib.suppress(LookupError):  # A class may describe itself as it likes.
            branches.append(resolve(root, schema["$ref"]))
    for branch in branches:
        yield from alternatives(branch, root, followed)


def types_of(schema: Json) -> list[str]:
    """Return the names under `type`, which Google also writes in capitals."""
    names = schema.get("type", [])
    return [str(name).lower() for name in (names if isinstance(names, list) else [names])]
