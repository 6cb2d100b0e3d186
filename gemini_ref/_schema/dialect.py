"""Rewrites a generated schema in the part of JSON Schema that Google supports (TYPE-3, TYPE-4).

The source is the discovery document of the Developer API: `GenerationConfig._responseJsonSchema`
and `Schema`. A schema that the caller wrote never comes here.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from ..wire import Json
from .digits import copied
from .mending import BLANKS, DECIMAL
from .subschemas import DEFINITIONS, alternatives, children, walk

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
_NOT_FOR_THE_MODEL = {"$schema", "$comment", "discriminator", "readOnly", "writeOnly"}
_NOT_FOR_THE_MODEL |= {DECIMAL, BLANKS}


def with_note(schema: Json, note: str, *, first: bool = False) -> Json:
    """Return the schema with a sentence added to its description."""
    old = schema.get("description")
    if old and old != note:
        note = f"{note} {old}" if first else f"{old} {note}"
    return {**schema, "description": note}


def translate(root: Json, keywords: frozenset[str]) -> Json:
    """Return the schema with only these keywords. What they cannot say goes into descriptions."""
    root = dict(copied(root))
    for _, schema in walk(root):
        _list_keys(schema, root)
    # The inner ones come first, since a description may quote them.
    for _, schema in reversed(list(walk(root))):
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if len(schema.get("allOf", ())) == 1 and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("allOf")
        _include_bounds(schema)
        _split_enum(schema)
        _keep_only(keywords, schema)
        # Only keywords that start with "$" may stand beside `$ref`, so it moves a level down.
        if "$ref" in schema and not all(keyword.startswith("$") for keyword in schema):
            schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
    return root


def _list_keys(schema: Json, root: Json) -> None:
    """Declare a dict with constrained keys by `properties` or `additionalProperties`."""
    patterns = schema.get("patternProperties", {})
    if len(patterns) == 1:
        [(pattern, schema["additionalProperties"])] = schema.pop("patternProperties").items()
        schema["propertyNames"] = {**schema.get("propertyNames", {}), "pattern": pattern}
    names = list(alternatives(schema.get("propertyNames"), root))
    if names and all("enum" in each or "const" in each for each in names):
        item = schema.get("additionalProperties")
        keys = [key for each in names for key in each.get("enum") or [each["const"]]]
        schema["properties"] = {str(key): item if isinstance(item, dict) else {} for key in keys}
        schema["additionalProperties"] = False
        del schema["propertyNames"]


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
    listed = [each for each in options if type(each) in (str, int, float)]
    if len(listed) == len(options):
        return
    del schema["enum"]
    branches: list[Json] = [{"enum": listed}] if listed else []
    for each in options:
        if each is None:
            branches.append({"type": "null"})
        elif type(each) not in (str, int, float):
            kind = {bool: "boolean", list: "array"}.get(type(each), "object")
            branches.append({"type": kind, "description": f"Must be {json.dumps(each)}."})
    if len(branches) > 1:
        schema["anyOf"] = branches
        return
    schema["type"] = branches[0]["type"]
    if "description" in branches[0]:
        schema.update(with_note(schema, branches[0]["description"]))


def _keep_only(keywords: frozenset[str], schema: Json) -> None:
    notes = []
    for keyword, value in list(schema.items()):
        try:
            written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError):  # Such as a default of infinity.
            del schema[keyword]
            continue
        if keyword not in keywords:
            del schema[keyword]
            if value is not None and keyword not in _NOT_FOR_THE_MODEL:
                notes.append(f"{keyword}: {value if keyword == 'pattern' else written}")
    if notes:
        schema.update(with_note(schema, f"({', '.join(notes)})"))


def open_cycles(root: Json) -> Json:
    """TYPE-4: Google allows a cycle of references only through a property that is not required.

    Return a copy with one property of each cycle made optional.
    """
    root = dict(copied(root))
    candidates = [
        (DEFINITIONS + name, owner, key, _blanks(child, root))
        for name, definition in root.get("$defs", {}).items()
        for owner in _required_parts(definition)
        for key, child in owner.get("properties", {}).items()
    ]
    candidates.sort(key=lambda each: not each[-1])  # A property that has a blank is chosen first.
    for reference, owner, key, blanks in candidates:
        child = owner["properties"][key]
        if key in owner.get("required", ()) and _leads_to(reference, child, root["$defs"]):
            owner["required"] = [other for other in owner["required"] if other != key]
            if blanks:
                owner.setdefault(BLANKS, {})[key] = blanks[0]
            else:
                owner["properties"][key] = with_note(child, "Always give this.")
    return root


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
