"""Rewrites a generated schema in the part of JSON Schema that Google supports (TYPE-3).

The source is the discovery document of the Developer API: `GenerationConfig._responseJsonSchema`
and `Schema`. A schema that the caller wrote never comes here.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from ..wire import Json
from .constraints import with_note

ANSWER_KEYWORDS = frozenset(
    (
        *("$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum"),
        *("items", "prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf"),
        *("properties", "additionalProperties", "required", "propertyOrdering"),
    )
)
# The parameters of a function may also use these fields of Google's `Schema`.
PARAMETER_KEYWORDS = ANSWER_KEYWORDS | {
    *("default", "pattern", "minLength", "maxLength", "minProperties", "maxProperties")
}
DEFINITIONS = "#/$defs/"
# Two keywords of our own, which are never sent.
DECIMAL = "$decimal"  # The value is for a Decimal of pydantic's.
BLANKS = "$blanks"  # By key, the value that stands in for a property that the model left out.

_NOT_FOR_THE_MODEL = {"$schema", "$comment", "discriminator", "readOnly", "writeOnly"}
_NOT_FOR_THE_MODEL |= {DECIMAL, BLANKS}
_HOLDS_ONE = ("items", "additionalProperties", "propertyNames", "contentSchema", "not")
_HOLDS_LIST = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_NAMED = ("properties", "patternProperties", "$defs")


def map_children(schema: Json, change: Callable[[Json], Json]) -> Json:
    """Return a copy of a schema with `change` applied to each schema directly inside it.

    It goes by position, so a property that is named "title" or "$ref" is not taken for a keyword.
    """

    def changed(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_ONE:
            copy[keyword] = changed(value)
        elif keyword in _HOLDS_LIST:
            copy[keyword] = [changed(child) for child in value]
        elif keyword in _HOLDS_NAMED:
            copy[keyword] = {name: changed(child) for name, child in value.items()}
    return copy


def children(schema: Json) -> list[Json]:
    """Return the schemas directly inside a schema."""
    found = [schema.get(keyword) for keyword in _HOLDS_ONE]
    for keyword in _HOLDS_LIST:
        found += schema.get(keyword, ())
    for keyword in _HOLDS_NAMED:
        found += schema.get(keyword, {}).values()
    return [child for child in found if isinstance(child, dict)]


def alternatives(schema: Any, definitions: Json, seen: tuple[str, ...] = ()) -> Iterator[Json]:
    """Yield the plain schemas that a value might be meant for, through references and unions."""
    if not isinstance(schema, dict):
        return
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if "$ref" in schema:
        name = schema["$ref"].removeprefix(DEFINITIONS)
        if name not in seen:
            yield from alternatives(definitions.get(name), definitions, (*seen, name))
    elif branches and DECIMAL not in schema:
        for branch in branches:
            yield from alternatives(branch, definitions, seen)
    else:
        yield schema


def translate(root: Json, keywords: frozenset[str]) -> Json:
    """Return the schema with only these keywords. What they cannot say goes into descriptions."""
    definitions = root.get("$defs", {})

    def rewrite(schema: Json) -> Json:
        schema = map_children(_with_listed_keys(schema, definitions), rewrite)
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if len(schema.get("allOf", ())) == 1 and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("allOf")
        _include_bounds(schema)
        _split_enum(schema)
        return _with_lone_reference(_with_keywords(schema, keywords))

    return rewrite(root)


def _with_listed_keys(schema: Json, definitions: Json) -> Json:
    """Declare a dict with constrained keys by `properties` or `additionalProperties`."""
    schema = dict(schema)
    patterns = schema.get("patternProperties", {})
    if len(patterns) == 1:
        [(pattern, schema["additionalProperties"])] = schema.pop("patternProperties").items()
        schema["propertyNames"] = {**schema.get("propertyNames", {}), "pattern": pattern}
    names = list(alternatives(schema.get("propertyNames"), definitions))
    if names and all("enum" in each or "const" in each for each in names):
        item = schema.get("additionalProperties")
        keys = [key for each in names for key in each.get("enum") or [each["const"]]]
        schema["properties"] = {str(key): item if isinstance(item, dict) else {} for key in keys}
        schema["additionalProperties"] = False
        del schema["propertyNames"]
    return schema


def _include_bounds(schema: Json) -> None:
    """Google has only inclusive bounds. For integers, those can say the same."""
    low, high = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    is_integer = schema.get("type") == "integer"
    if isinstance(low, (int, float)) and abs(low) != math.inf:
        if is_integer:
            low = math.floor(schema.pop("exclusiveMinimum")) + 1
        schema["minimum"] = max(low, schema.get("minimum", -math.inf))
    if isinstance(high, (int, float)) and abs(high) != math.inf:
        if is_integer:
            high = math.ceil(schema.pop("exclusiveMaximum")) - 1
        schema["maximum"] = min(high, schema.get("maximum", math.inf))


def _split_enum(schema: Json) -> None:
    """Google's `enum` is for strings and numbers. Give each other value a branch of its own."""
    options = schema.get("enum", ())
    others = [each for each in options if type(each) not in (str, int, float)]
    if not others:
        return
    branches: list[Json] = []
    listed = [each for each in options if type(each) in (str, int, float)]
    if listed:
        branches.append({"enum": listed})
    for each in others:
        if each is None:
            branches.append({"type": "null"})
        else:
            kind = {bool: "boolean", list: "array"}.get(type(each), "object")
            branches.append({"type": kind, "description": f"Must be {json.dumps(each)}."})
    del schema["enum"]
    if len(branches) > 1:
        schema["anyOf"] = branches
        return
    schema["type"] = branches[0]["type"]
    if "description" in branches[0]:
        schema.update(with_note(schema, branches[0]["description"]))


def _with_keywords(schema: Json, keywords: frozenset[str]) -> Json:
    kept, notes = {}, []
    for keyword, value in schema.items():
        if keyword in _NOT_FOR_THE_MODEL:
            continue
        if keyword in keywords and keyword not in ("default", "minimum", "maximum"):
            kept[keyword] = value
            continue
        try:
            written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError):  # Such as a default of infinity.
            continue
        if keyword in keywords:
            kept[keyword] = value
        elif value is not None:
            notes.append(f"{keyword}: {value if keyword == 'pattern' else written}")
    if notes:
        return with_note(kept, f"({', '.join(notes)})")
    return kept


def _with_lone_reference(schema: Json) -> Json:
    """Only keywords that start with "$" may stand beside `$ref`, so move it a level down."""
    if "$ref" in schema and not all(keyword.startswith("$") for keyword in schema):
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
    return schema


def open_cycles(root: Json) -> Json | None:
    """TYPE-4: Google allows a cycle only through a property that is not required.

    Return a copy of the schema in which one property of each cycle is optional, or None if
    nothing has to change. Properties that have an obvious blank, such as a list, are chosen first.
    """
    if "$defs" not in root:
        return None

    def copied(schema: Json) -> Json:
        return map_children(schema, copied)

    root = copied(root)
    definitions = root["$defs"]
    candidates = [
        (name, owner, key)
        for name, definition in definitions.items()
        for owner in _required_parts(definition)
        for key in owner.get("required", ())
        if key in owner.get("properties", ())
    ]
    changed = False
    for needs_blank in (True, False):
        for name, owner, key in candidates:
            child = owner["properties"][key]
            blanks = _blanks(child, definitions)
            if key not in owner["required"] or (needs_blank and not blanks):
                continue
            if not _leads_to(name, child, definitions):
                continue
            changed = True
            owner["required"] = [other for other in owner["required"] if other != key]
            if blanks:
                owner[BLANKS] = {**owner.get(BLANKS, {}), key: blanks[0]}
            else:
                owner["properties"][key] = with_note(child, "Always give this.")
    return root if changed else None


def _required_parts(schema: Any) -> Iterator[Json]:
    """Yield a schema and those inside it, apart from what lies behind an optional property."""
    if not isinstance(schema, dict):
        return
    yield schema
    properties = schema.get("properties", {})
    children = [properties.get(key) for key in schema.get("required", ())]
    children += [schema.get("items"), schema.get("additionalProperties")]
    for keyword in _HOLDS_LIST:
        children += schema.get(keyword, ())
    for child in children:
        yield from _required_parts(child)


def _leads_to(target: str, start: Json, definitions: Json) -> bool:
    seen, waiting = set(), [start]
    while waiting:
        for part in _required_parts(waiting.pop()):
            name = part.get("$ref", "").removeprefix(DEFINITIONS)
            if name == target:
                return True
            if name and name not in seen:
                seen.add(name)
                waiting.append(definitions.get(name, {}))
    return False


def _blanks(schema: Json, definitions: Json) -> list[Any]:
    """Return the values that fit a schema and hold nothing: null, or an empty list or dict."""
    blanks: list[Any] = []
    for each in alternatives(schema, definitions):
        if each.get("type") == "null":
            blanks.insert(0, None)
        elif each.get("type") == "array" and not each.get("minItems"):
            blanks.append([])
        elif each.get("type") == "object" and not each.keys() & {"properties", "minProperties"}:
            blanks.append({})
    return blanks
