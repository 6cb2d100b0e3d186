"""Checks an answer against a JSON Schema that was given as a plain dict.

Google does not always keep to a schema, least of all in a batch, so a job checks each row (JOB-2).
These keywords of draft 2020-12 are checked:

    any value   type  enum  const  allOf  anyOf  oneOf  not  if  then  else  $ref
    numbers     minimum  maximum  exclusiveMinimum  exclusiveMaximum  multipleOf
    strings     minLength  maxLength  pattern
    arrays      items  prefixItems  minItems  maxItems  uniqueItems  contains  min/maxContains
    objects     properties  required  additionalProperties  patternProperties  propertyNames
                minProperties  maxProperties  dependentRequired  dependentSchemas

A `$ref` must point into the schema itself. Google's own spellings are understood too: type names
in capitals, and `nullable`. A schema with any other constraint is refused, so that none is dropped.
`format`, like `title` and `description`, constrains nothing.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from .._errors import InvalidRequest

_Schema = Mapping[str, Any]
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_UNCHECKED = (
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
    *("additionalItems", "dependencies"),
)
# Each bound: the test that the value, or its length, must pass, and the words for a failure.
_Bounds = dict[str, tuple[Callable[[Any, Any], bool], str]]
_NUMBER_BOUNDS: _Bounds = {
    "minimum": (operator.ge, "is below {}"),
    "maximum": (operator.le, "is above {}"),
    "exclusiveMinimum": (operator.gt, "is not above {}"),
    "exclusiveMaximum": (operator.lt, "is not below {}"),
}
_STRING_BOUNDS: _Bounds = {
    "minLength": (operator.ge, "has fewer than {} characters"),
    "maxLength": (operator.le, "has more than {} characters"),
}
_ARRAY_BOUNDS: _Bounds = {
    "minItems": (operator.ge, "has fewer than {} items"),
    "maxItems": (operator.le, "has more than {} items"),
}
_OBJECT_BOUNDS: _Bounds = {
    "minProperties": (operator.ge, "has fewer than {} fields"),
    "maxProperties": (operator.le, "has more than {} fields"),
}
_NUMERIC = (
    *(*_NUMBER_BOUNDS, *_STRING_BOUNDS, *_ARRAY_BOUNDS, *_OBJECT_BOUNDS),
    *("multipleOf", "minContains", "maxContains"),
)
# The keywords whose value is a schema, a list of schemas, or schemas by name.
_ONE = ("not", "if", "then", "else", "items", "contains", "additionalProperties", "propertyNames")
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


class Checker:
    """A schema, ready to check values. Making one raises `InvalidRequest` if that is impossible."""

    def __init__(self, schema: _Schema) -> None:
        self._root = schema
        self._targets: dict[str, Any] = {}  # What each $ref points at.
        self._enums: dict[int, set[Hashable]] = {}  # By the id of the schema that has the enum.
        references: list[str] = []
        self._inspect(schema, references)
        while references:
            reference = references.pop()
            if reference not in self._targets:
                self._targets[reference] = self._follow(reference)
                self._inspect(self._targets[reference], references)

    def problem(self, value: Any) -> str | None:
        """Return the first way in which a parsed JSON value does not fit, or None if it fits."""
        try:
            return next(self._problems(self._root, value, "the answer"), None)
        except RecursionError:
            return "the answer, or its schema, is nested too deeply to check"

    # Reading the schema

    def _inspect(self, schema: Any, references: list[str]) -> None:
        """Refuse what cannot be checked, here and below, and collect every $ref."""
        if isinstance(schema, bool):
            return
        if not isinstance(schema, Mapping):
            raise _refusal(f"{_show(schema)} stands where a schema is expected")
        for keyword, value in schema.items():
            if keyword in _UNCHECKED:
                raise _refusal(f"{keyword} is not a keyword that a job can check")
            if not _is_well_formed(keyword, value):
                raise _refusal(f"{keyword} cannot be {_show(value)}")
            if keyword in _ONE:
                self._inspect(value, references)
            elif keyword in _LISTED or keyword in _NAMED:
                for inner in value.values() if keyword in _NAMED else value:
                    self._inspect(inner, references)
        if "$ref" in schema:
            references.append(schema["$ref"])
        if "$anchor" in schema:
            self._targets[f"#{schema['$anchor']}"] = schema
        if "$id" in schema:
            self._targets[str(schema["$id"])] = schema
        if "enum" in schema:
            self._enums[id(schema)] = set(map(_comparable, schema["enum"]))

    def _follow(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        target: Any = self._root
        try:
            if start != "#":
                raise LookupError
            for step in steps:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target[name] if isinstance(target, Mapping) else target[int(name)]
        except (LookupError, TypeError, ValueError):
            raise _refusal(f"the $ref {reference!r} points at nothing in it") from None
        return target

    # Checking a value

    def _fits(self, schema: Any, value: Any) -> bool:
        return next(self._problems(schema, value, ""), None) is None

    def _problems(self, schema: Any, value: Any, where: str) -> Iterator[str]:
        if schema is False:
            yield f"{where} is not allowed"
        if isinstance(schema, bool) or (value is None and schema.get("nullable") is True):
            return
        if "type" in schema:
            allowed = _type_names(schema["type"])
            if not any(_has_type(value, name) for name in allowed):
                yield f"{where} should be of type {' or '.join(allowed)}, not {_show(value)}"
        if "enum" in schema and _comparable(value) not in self._enums[id(schema)]:
            yield f"{where} should be one of {_show(schema['enum'])}, not {_show(value)}"
        if "const" in schema and _comparable(value) != _comparable(schema["const"]):
            yield f"{where} should be {_show(schema['const'])}, not {_show(value)}"

        if isinstance(value, str):
            yield from _bound_problems(_STRING_BOUNDS, schema, len(value), where)
            if "pattern" in schema and not re.search(schema["pattern"], value):
                yield f"{where} does not match {schema['pattern']!r}"
        elif isinstance(value, dict):
            yield from self._object_problems(schema, value, where)
        elif isinstance(value, list):
            yield from self._array_problems(schema, value, where)
        elif _has_type(value, "number"):
            yield from _bound_problems(_NUMBER_BOUNDS, schema, value, where)
            if "multipleOf" in schema and not _is_multiple(value, schema["multipleOf"]):
                yield f"{where} is not a multiple of {schema['multipleOf']}"
        yield from self._combined_problems(schema, value, where)

    def _combined_problems(self, schema: _Schema, value: Any, where: str) -> Iterator[str]:
        if "$ref" in schema:
            yield from self._problems(self._targets[schema["$ref"]], value, where)
        for inner in schema.get("allOf", ()):
            yield from self._problems(inner, value, where)
        if "anyOf" in schema and not any(self._fits(inner, value) for inner in schema["anyOf"]):
            yield f"{where} fits none of the choices in anyOf: {_show(value)}"
        if "oneOf" in schema:
            fitting = sum(self._fits(inner, value) for inner in schema["oneOf"])
            if fitting != 1:
                yield f"{where} fits {fitting} of the choices in oneOf: {_show(value)}"
        if "not" in schema and self._fits(schema["not"], value):
            yield f"{where} must not be {_show(value)}"
        if "if" in schema:
            branch = "then" if self._fits(schema["if"], value) else "else"
            yield from self._problems(schema.get(branch, True), value, where)

    def _array_problems(self, schema: _Schema, items: list[Any], where: str) -> Iterator[str]:
        yield from _bound_problems(_ARRAY_BOUNDS, schema, len(items), where)
        first = schema.get("prefixItems", ())
        for index, item in enumerate(items):
            inner = first[index] if index < len(first) else schema.get("items", True)
            yield from self._problems(inner, item, f"{where}[{index}]")
        if schema.get("uniqueItems") and len(set(map(_comparable, items))) < len(items):
            yield f"{where} has the same item twice"
        if "contains" in schema:
            fitting = sum(self._fits(schema["contains"], item) for item in items)
            if not schema.get("minContains", 1) <= fitting <= schema.get("maxContains", fitting):
                yield f"{where} has {fitting} items that fit its `contains`"

    def _object_problems(self, schema: _Schema, fields: _Schema, where: str) -> Iterator[str]:
        yield from _bound_problems(_OBJECT_BOUNDS, schema, len(fields), where)
        required = list(schema.get("required", ()))
        for name, companions in schema.get("dependentRequired", {}).items():
            if name in fields:
                required += companions
        for name in required:
            if name not in fields:
                yield f"{where} lacks {name!r}"
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        for name, value in fields.items():
            inners = [inner for pattern, inner in patterns.items() if re.search(pattern, name)]
            if name in named:
                inners.append(named[name])
            for inner in inners or [schema.get("additionalProperties", True)]:
                yield from self._problems(inner, value, f"{where}[{name!r}]")
            if "propertyNames" in schema:
                yield from self._problems(schema["propertyNames"], name, f"a name in {where}")
        for name, inner in schema.get("dependentSchemas", {}).items():
            if name in fields:
                yield from self._problems(inner, fields, where)


def _is_well_formed(keyword: str, value: Any) -> bool:
    if keyword in _NUMERIC:
        return _has_type(value, "number") and (keyword != "multipleOf" or value > 0)
    if keyword == "type":
        return all(name in _TYPES for name in _type_names(value))
    if keyword in _LISTED or keyword == "enum":
        return isinstance(value, (list, tuple))
    if keyword == "required":
        return isinstance(value, (list, tuple)) and all(isinstance(name, str) for name in value)
    if keyword == "dependentRequired":
        return isinstance(value, Mapping) and all(
            _is_well_formed("required", names) for names in value.values()
        )
    if keyword == "patternProperties":
        return isinstance(value, Mapping) and all(_is_well_formed("pattern", key) for key in value)
    if keyword in _NAMED:
        return isinstance(value, Mapping)
    if keyword == "pattern":
        try:
            re.compile(value)
        except (re.error, TypeError):
            return False
    return keyword != "$ref" or isinstance(value, str)


def _type_names(declared: Any) -> list[str]:
    if isinstance(declared, (list, tuple)):
        return [str(name).lower() for name in declared]
    return [str(declared).lower()]


def _has_type(value: Any, name: str) -> bool:
    if value is None:
        return name == "null"
    if isinstance(value, bool):
        return name == "boolean"
    if isinstance(value, (int, float)):
        return name == "number" or (name == "integer" and value % 1 == 0)
    if isinstance(value, str):
        return name == "string"
    return name == ("array" if isinstance(value, list) else "object")


def _bound_problems(bounds: _Bounds, schema: _Schema, measure: float, where: str) -> Iterator[str]:
    for keyword, (passes, words) in bounds.items():
        if keyword in schema and not passes(measure, schema[keyword]):
            yield f"{where} {words.format(schema[keyword])}"


def _is_multiple(value: float, step: float) -> bool:
    """Go by the digits as written: 19.99 is a multiple of 0.01, although its float is not."""
    try:
        return Fraction(str(value)) % Fraction(str(step)) == 0
    except ValueError:  # Too large for a float.
        return False


def _comparable(value: Any) -> Hashable:
    """Return a form in which values are equal as in JSON: 1 is 1.0, but not true."""
    if isinstance(value, Mapping):
        return frozenset((name, _comparable(item)) for name, item in value.items())
    if isinstance(value, (list, tuple)):
        return ("array", *map(_comparable, value))
    return (isinstance(value, bool), value)


def _show(value: Any) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 80 else text[:77] + "..."


def _refusal(reason: str) -> InvalidRequest:
    return InvalidRequest(f"the answers cannot be checked against response_schema: {reason}")
